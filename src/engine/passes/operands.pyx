# Selection of the layers that use integer GEMM, and quantization of their operands.
#
# A quantized model stores packed weights. Training packs them before each step, into scratch that
# holds one pointer per segment, followed by each selected layer's weights and their transpose.
#
# Uses: microkernel, integer_format, blocks, sparse.

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from job cimport *
from simd cimport *


cdef enum:  # cost of quantization in a training step, in floating-point multiply-adds
    WORK_PER_QUANTIZED_WEIGHT = 48
    WORK_PER_QUANTIZED_VALUE = 24  # per input or delta


cdef inline bint should_quantize(const Job* job, const Layer* layer, intp row_count) noexcept nogil:
    """Return whether quantizing costs less than it saves in the 3 GEMMs of a training step."""
    cdef double weight_count = layer.input_count * layer.unit_count
    cdef double saved_fraction = (
        0.7 if get_word_terms(job.model, job.optimizer.precision) == 4 else 0.45
    )
    cdef double cost = WORK_PER_QUANTIZED_WEIGHT * weight_count
    cost += WORK_PER_QUANTIZED_VALUE * row_count * (layer.input_count + layer.unit_count)
    return 3 * saved_fraction * weight_count * row_count > cost and not has_sparse_input(job, layer)


cdef inline intp get_input_delta_count(const Model* model, const Layer* layer) noexcept nogil:
    """Return the number of the layer's inputs whose deltas the backward pass computes."""
    return (
        model.branches[layer.segment.branch_index].embedded_input_count
        if layer.is_first
        else layer.input_count
    )


cdef inline intp get_packed_layer_size(const Job* job, const Layer* layer) noexcept nogil:
    cdef int word_terms = get_word_terms(job.model, job.optimizer.precision)
    cdef intp delta_count = get_input_delta_count(job.model, layer)
    return (
        get_packed_matrix_size(layer.input_count, layer.unit_count, word_terms)
        + get_packed_matrix_size(layer.unit_count, delta_count, word_terms)
    )


cdef inline intp get_pointer_table_bytes(const Model* model) noexcept nogil:
    return round_up(model.segment_count * sizeof(real*), CACHE_LINE_BYTES)


cdef intp get_packed_weights_bytes(const Job* job, intp row_count) noexcept nogil:
    """Return the scratch bytes for the packed weights of a training step on `row_count` rows."""
    cdef intp total = 0
    cdef intp i
    if not is_integer_gemm_faster(job.model, job.optimizer.precision):
        return 0
    for i in range(job.model.layer_count):
        if should_quantize(job, &job.model.layers[i], row_count):
            total += get_packed_layer_size(job, &job.model.layers[i]) * sizeof(real)
    return total and total + get_pointer_table_bytes(job.model)


cdef inline real** get_packed_pointer(const Job* job, const Layer* layer) noexcept nogil:
    cdef real** pointers = <real**>(job.control.scratch + job.plan.packed_weights_start)
    return pointers + (layer.segment - job.model.segments)


cdef inline real* get_packed_weights(const Block* block, const Layer* layer) noexcept nogil:
    """Return the layer's packed weights, or NULL if it uses floating-point GEMM."""
    cdef const Job* job = block.job
    if job.plan.precision == PRECISION_FULL:
        return NULL
    if job.task == PREDICT:
        return <real*>layer.packed_weights
    return NULL if is_row_major(block) else get_packed_pointer(job, layer)[0]


cdef inline real* get_packed_transpose(const Job* job, const Layer* layer) noexcept nogil:
    """Return the packed transpose of the layer's weights.

    `layer` may be a copy with a reduced `input_count`, so the count is taken from its segment.
    """
    cdef intp input_count = (layer.segment.stop - layer.segment.start) // layer.unit_count
    return (
        get_packed_pointer(job, layer)[0]
        + get_packed_matrix_size(input_count, layer.unit_count, job.plan.word_terms)
    )


cdef inline void quantize_columns(
    const Job* job, real* panel, const real* source, intp stride, intp count, intp depth,
    const Quantizer* quantizer, real* workspace,
) noexcept nogil:
    """Quantize up to NR columns of a row-major matrix into `panel`.

    Quantization reads its input twice, so the columns of a large matrix are first made contiguous.
    """
    cdef intp k
    if stride * depth > L2_ELEMENTS // 2 and count > LANES:
        for k in range(depth):
            prefetch(source + (k + 4 * PREFETCH_DISTANCE_ROWS) * stride)
            prefetch(source + (k + 4 * PREFETCH_DISTANCE_ROWS) * stride + LANES)
            memcpy(workspace + k * NR, source + k * stride, NR * sizeof(real))
        source = workspace
        stride = NR
    for k from 0 <= k < min(count, <intp>NR) by LANES:
        get_integer_kernels(job.model).quantize_lanes(
            panel + k, source + k, stride, depth, quantizer
        )


cdef void quantize_layer(
    const Block* block, const Layer* layer, Span part, Span _unused, real* workspace
) noexcept nogil:
    """Pack a range of panels. `part` indexes the columns of W, followed by those of Wᵀ."""
    cdef const Job* job = block.job
    cdef const real* weights = <const real*>layer.weights
    cdef Quantizer quantizer = Quantizer(SYMMETRIC, job.plan.precision, NULL, 0)
    cdef intp unit_count = layer.unit_count
    cdef intp padded_units = round_up(unit_count, NR)
    cdef intp j, k
    cdef intp input_count = get_input_delta_count(job.model, layer)
    cdef intp size = get_packed_panel_size(layer.input_count, job.plan.word_terms)
    for j from part.start <= j < min(part.stop, unit_count) by NR:
        quantize_columns(
            job, get_packed_columns(get_packed_pointer(job, layer)[0], j, size), weights + j,
            unit_count, unit_count - j, layer.input_count, &quantizer, workspace,
        )
    size = get_packed_panel_size(unit_count, job.plan.word_terms)
    for k from max(part.start - padded_units, <intp>0) <= k < part.stop - padded_units by LANES:
        get_integer_kernels(job.model).quantize_transposed(
            get_packed_columns(get_packed_transpose(job, layer), k, size), weights + k * unit_count,
            unit_count, input_count - k, NR, unit_count, &quantizer, workspace,
        )


cdef void quantize_weights(Job* job, intp row_count) noexcept nogil:
    cdef const Model* model = job.model
    cdef const Layer* layer
    cdef real* next_address = <real*>(
        job.control.scratch + job.plan.packed_weights_start + get_pointer_table_bytes(model)
    )
    cdef Block block
    cdef intp length, i
    block.job = job
    block.worker_index = 0
    block.thread_count = job.control.active_thread_count
    for i in range(model.layer_count):
        layer = &model.layers[i]
        get_packed_pointer(job, layer)[0] = (
            next_address if should_quantize(job, layer, row_count) else NULL
        )
        if get_packed_pointer(job, layer)[0]:
            next_address += get_packed_layer_size(job, layer)
            length = round_up(layer.unit_count, NR) + get_input_delta_count(model, layer)
            run_stage(
                quantize_layer, &block, layer, make_axis(length, NR), make_axis(1, 1),
                WORK_PER_QUANTIZED_WEIGHT * layer.input_count * layer.unit_count,
            )


cdef inline uint32_t make_dither_seed(const Block* block, intp index, intp panel) noexcept nogil:
    return <uint32_t>hash_splitmix64(hash_splitmix64(block.random_key + index) + panel) | 1


cdef inline void quantize_slots(
    const Block* block, Span panels, intp first, intp count, Quantizer* quantizer,
    bint should_dither,
) noexcept nogil:
    cdef const IntegerKernels* kernels = get_integer_kernels(block.job.model)
    cdef real* words
    cdef intp panel, lane_start
    for panel in range(panels.start, panels.stop):
        words = get_slot(block, panel, block.job.plan.quantized_slot)
        if is_row_major(block):
            kernels.quantize_row(
                words, get_slot(block, panel, first), quantizer.smoothing_scales, count,
                quantizer.precision,
            )
            continue
        for lane_start from 0 <= lane_start < get_panel_rows(block, panel) by LANES:
            quantizer.dither = (
                make_dither_seed(block, first, panel * NR + lane_start) if should_dither else 0
            )
            kernels.quantize_lanes(
                words + lane_start, get_slot(block, panel, first) + lane_start, NR, count, quantizer
            )


cdef inline void quantize_inputs(
    const Block* block, const Layer* layer, Span panels, Span _unused, real* _workspace
) noexcept nogil:
    cdef Quantizer quantizer = Quantizer(
        SMOOTHED if layer.smoothing_scales else ASYMMETRIC, block.job.plan.precision,
        <const real*>layer.smoothing_scales, 0,
    )
    quantize_slots(block, panels, layer.input_slot, layer.input_count, &quantizer, False)


cdef void quantize_deltas(
    const Block* block, const Layer* layer, Span panels, Span _unused, real* _workspace
) noexcept nogil:
    cdef Quantizer quantizer = Quantizer(ASYMMETRIC, block.job.plan.precision, NULL, 0)
    quantize_slots(
        block, panels, block.job.plan.deltas_slot + layer.output_slot, layer.unit_count, &quantizer,
        True,
    )


cdef void quantize_gradient_operand(
    real* out, const Block* block, intp first, intp count, Scheme scheme, real* workspace
) noexcept nogil:
    """Pack `count` slots as an operand of the weight gradient, whose K is the block's rows."""
    cdef Quantizer quantizer = Quantizer(scheme, block.job.plan.precision, NULL, 0)
    cdef intp size = get_packed_panel_size(block.row_count, block.job.plan.word_terms)
    cdef intp j
    for j from 0 <= j < count by LANES:
        quantizer.dither = make_dither_seed(block, first + j, -1) if scheme == ASYMMETRIC else 0
        get_integer_kernels(block.job.model).quantize_transposed(
            get_packed_columns(out, j, size), get_slot(block, 0, first + j), NR, count - j,
            block.stride, block.row_count, &quantizer, workspace,
        )


cdef inline void multiply_packed(const Job* job, const Gemm* gemm) noexcept nogil:
    get_integer_kernels(job.model).run_gemm(gemm, job.plan.precision)


cdef inline void set_packed_operands(
    Gemm* gemm, const Block* block, const real* matrix, intp first, intp depth, intp panel
) noexcept nogil:
    """Set A to the packed `matrix` from column `first`, and B to the block's quantized `panel`."""
    cdef int word_terms = block.job.plan.word_terms
    debug_assert(first % NR == 0)
    gemm.k = count_words(depth, word_terms)
    gemm.a_panel_stride = get_packed_panel_size(depth, word_terms)
    gemm.a = matrix + first // NR * gemm.a_panel_stride
    gemm.b = get_slot(block, panel, block.job.plan.quantized_slot)


cdef intp get_packed_size(
    const Model* model, const Layer* layer, Precision precision
) noexcept nogil:
    """Return the elements in a layer's packed weights, or 0 if floating-point GEMM is faster."""
    if not is_integer_gemm_faster(model, precision):
        return 0
    return get_packed_matrix_size(
        layer.input_count, layer.unit_count, get_word_terms(model, precision)
    )


cdef void pack_layer_weights(
    const Model* model, const Layer* layer, Precision precision, const void* integers,
    const void* scales, void* out,
) noexcept nogil:
    get_integer_kernels(model).pack_weights(out, integers, scales, layer, precision)
