# The implementation of the C interface in fastmlp/include/fastmlp.h.
#
# A handle is a single allocation that holds a deep copy of a model and preplanned jobs. It can
# therefore be used and freed on any thread, with or without Python.
#
# Uses: arrays, model, execution.

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from atomics cimport *
from job cimport *


cdef extern from "fastmlp.h" nogil:
    ctypedef struct fastmlp_model

    enum:
        FASTMLP_OK
        FASTMLP_NOT_FINITE

    struct fastmlp_head:
        size_t n_inputs, n_outputs, scratch_bytes
        int (*predict)(const fastmlp_model*, const double*, size_t, double*, void*) noexcept
        int (*predictf)(const fastmlp_model*, const float*, size_t, float*, void*) noexcept
        int (*jacobian)(const fastmlp_model*, const double*, size_t, double*, void*) noexcept
        int (*jacobianf)(const fastmlp_model*, const float*, size_t, float*, void*) noexcept
        void (*retain)(const fastmlp_model*) noexcept
        void (*release)(const fastmlp_model*) noexcept

cdef enum:
    PLANNED_BATCH_ROWS = 1 << 20  # this plan has full blocks, so it is valid for any row count

cdef struct Handle:
    fastmlp_head head
    void (*run_job)(Job*) noexcept nogil
    Job[2][2] jobs  # indexed by [is a Jacobian][has several rows]
    size_t job_bytes  # a memcpy of constant size would compile to a slow `rep movs`
    Model model
    uint64_t reference_count

cdef struct Arena:
    char* start  # NULL during the pass that only computes the size
    intp used_bytes


cdef void* copy_to_arena(Arena* arena, const void* source, intp size) noexcept:
    """Copy `size` bytes to the next cache line of `arena`, and reserve padding after them."""
    cdef char* copy = arena.start + arena.used_bytes if arena.start and source else NULL
    arena.used_bytes += round_up(size + PADDING * sizeof(double), CACHE_LINE_BYTES)
    return memcpy(copy, source, size) if copy else NULL


cdef void copy_scaling(Arena* arena, Scaling* scaling, intp count) noexcept:
    scaling.offset = <const double*>copy_to_arena(arena, scaling.offset, count * sizeof(double))
    scaling.inverse_scale = <const double*>copy_to_arena(
        arena, scaling.inverse_scale, count * sizeof(double)
    )
    scaling.scale = <const double*>copy_to_arena(arena, scaling.scale, count * sizeof(double))


cdef Model copy_model(Arena* arena, const Model* source, intp itemsize) noexcept:
    cdef Model model = source[0]
    cdef const Layer* layer
    cdef const uint8_t* codes
    cdef const void* packed_weights
    cdef const void* smoothing_scales
    cdef intp output_count = source.layers[source.depth - 1].unit_count
    cdef intp displacement, i
    model.parameters = copy_to_arena(arena, source.parameters, source.parameter_count * itemsize)
    model.segments = <Segment*>copy_to_arena(
        arena, source.segments, source.segment_count * sizeof(Segment)
    )
    model.layers = <Layer*>copy_to_arena(arena, source.layers, source.layer_count * sizeof(Layer))
    model.branches = <Branch*>copy_to_arena(
        arena, source.branches, source.branch_count * sizeof(Branch)
    )
    model.features = <Feature*>copy_to_arena(
        arena, source.features, source.feature_count * sizeof(Feature)
    )
    model.numeric_embeddings = <NumericEmbedding*>copy_to_arena(
        arena, source.numeric_embeddings, source.numeric_embedding_count * sizeof(NumericEmbedding)
    )
    model.knots = copy_to_arena(arena, source.knots, source.knot_count * itemsize)
    model.category_embeddings = <CategoryEmbedding*>copy_to_arena(
        arena, source.category_embeddings,
        source.category_embedding_count * sizeof(CategoryEmbedding),
    )
    model.terms = <DerivedTerm*>copy_to_arena(
        arena, source.terms, source.term_count * sizeof(DerivedTerm)
    )
    model.quantile_order = <intp*>copy_to_arena(
        arena, source.quantile_order, output_count * sizeof(intp)
    )
    copy_scaling(arena, &model.input_scaling, source.column_count)
    copy_scaling(arena, &model.output_scaling, output_count)
    for i in range(source.layer_count):
        layer = &source.layers[i]
        codes = <const uint8_t*>copy_to_arena(arena, layer.unit_activations, layer.unit_count)
        packed_weights = copy_to_arena(arena, layer.packed_weights, layer.packed_size * itemsize)
        smoothing_scales = copy_to_arena(
            arena, layer.smoothing_scales,
            layer.input_count * itemsize if layer.packed_weights else 0,
        )
        if model.layers:
            model.layers[i].packed_weights = packed_weights
            model.layers[i].smoothing_scales = smoothing_scales
            displacement = <char*>model.parameters - <char*>source.parameters
            model.layers[i].weights = <const char*>layer.weights + displacement
            model.layers[i].bias = <const char*>layer.bias + displacement
            model.layers[i].segment = model.segments + (layer.segment - source.segments)
            model.layers[i].unit_activations = codes
    return model


cdef Handle* create_handle(CompiledModel compiled) except NULL:
    cdef intp itemsize = cnp.PyArray_ITEMSIZE(compiled.parameters)
    cdef intp scratch_bytes = 0
    cdef Arena arena = Arena(NULL, 0)
    cdef int needs_jacobian, is_batch
    cdef Job* job
    copy_model(&arena, &compiled.model, itemsize)
    cdef Handle* handle = <Handle*>calloc(1, sizeof(Handle) + CACHE_LINE_BYTES + arena.used_bytes)
    if not handle:
        raise MemoryError(f"cannot allocate a snapshot of {arena.used_bytes:,} bytes")
    arena = Arena(align_to_cache_line(<char*>(handle + 1)), 0)
    handle.model = copy_model(&arena, &compiled.model, itemsize)
    handle.run_job = compiled.engine.run_job
    handle.job_bytes = sizeof(Job)
    handle.reference_count = 1
    for needs_jacobian in range(2):
        for is_batch in range(2):
            job = &handle.jobs[needs_jacobian][is_batch]
            init_job(job, INPUT_JACOBIAN if needs_jacobian else PREDICT, &handle.model)
            job.data.row_count = PLANNED_BATCH_ROWS if is_batch else 1
            job.data.inputs.column_count = handle.model.column_count
            job.data.inputs.has_native_rows = job.checks_inputs = True
            scratch_bytes = max(scratch_bytes, compiled.engine.make_plan(job) + CACHE_LINE_BYTES)
    handle.head = fastmlp_head(
        handle.model.column_count, get_result_width(job), scratch_bytes, predict_doubles,
        predict_floats, compute_jacobian_doubles, compute_jacobian_floats, retain_handle,
        release_handle,
    )
    return handle


cdef inline int run_snapshot_job(
    const fastmlp_model* model, bint needs_jacobian, int itemsize, const void* x, size_t row_count,
    void* out, void* scratch,
) noexcept nogil:
    cdef const Handle* handle = <const Handle*>model
    cdef Job job
    memcpy(&job, &handle.jobs[needs_jacobian][row_count != 1], handle.job_bytes)
    job.data.row_count = job.data.inputs.row_count = row_count
    job.data.inputs.dtype = FLOAT64 if itemsize == sizeof(double) else FLOAT32
    job.data.inputs.itemsize = job.data.inputs.column_stride = itemsize
    job.data.inputs.row_stride = job.data.inputs.column_count * itemsize
    job.data.inputs.data = <const char*>x
    job.data.inputs.end = <const char*>x + job.data.row_count * job.data.inputs.row_stride
    job.result.out = out
    job.result.out_is_double = itemsize == sizeof(double)
    job.control.scratch = align_to_cache_line(<char*>scratch)
    if row_count:
        handle.run_job(&job)
    return FASTMLP_NOT_FINITE if job.result.has_non_finite else FASTMLP_OK


cdef int predict_doubles(
    const fastmlp_model* model, const double* x, size_t row_count, double* y, void* scratch
) noexcept nogil:
    return run_snapshot_job(model, False, sizeof(double), x, row_count, y, scratch)


cdef int predict_floats(
    const fastmlp_model* model, const float* x, size_t row_count, float* y, void* scratch
) noexcept nogil:
    return run_snapshot_job(model, False, sizeof(float), x, row_count, y, scratch)


cdef int compute_jacobian_doubles(
    const fastmlp_model* model, const double* x, size_t row_count, double* dy_dx, void* scratch
) noexcept nogil:
    return run_snapshot_job(model, True, sizeof(double), x, row_count, dy_dx, scratch)


cdef int compute_jacobian_floats(
    const fastmlp_model* model, const float* x, size_t row_count, float* dy_dx, void* scratch
) noexcept nogil:
    return run_snapshot_job(model, True, sizeof(float), x, row_count, dy_dx, scratch)


cdef void retain_handle(const fastmlp_model* model) noexcept nogil:
    atomic_fetch_add(&(<Handle*>model).reference_count, 1, SEQ_CST)


cdef void release_handle(const fastmlp_model* model) noexcept nogil:
    if model and atomic_fetch_add(&(<Handle*>model).reference_count, <uint64_t>-1, SEQ_CST) == 1:
        free(<Handle*>model)


ENTRY_POINTS = {
    "predict": <size_t>predict_doubles,
    "predictf": <size_t>predict_floats,
    "jacobian": <size_t>compute_jacobian_doubles,
    "jacobianf": <size_t>compute_jacobian_floats,
    "retain": <size_t>retain_handle,
    "release": <size_t>release_handle,
}


@cython.auto_pickle(False)
cdef class HandleOwner:
    """The compiled base class of `Snapshot`, which owns one reference to a new handle."""

    cdef readonly size_t handle, n_inputs, n_outputs, scratch_bytes

    def __cinit__(self, CompiledModel compiled not None):
        cdef Handle* handle = create_handle(compiled)
        self.handle = <size_t>handle
        self.scratch_bytes = handle.head.scratch_bytes
        self.n_inputs = handle.head.n_inputs
        self.n_outputs = handle.head.n_outputs

    def __dealloc__(self):
        release_handle(<const fastmlp_model*>self.handle)
