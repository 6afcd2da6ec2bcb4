# The input encoder, which converts standardized columns to the inputs of each first layer.
#
# Uses: vectors, blocks, tables, numeric_embeddings, category_embeddings.

from libc.math cimport sin
from libc.string cimport memcpy, memset

from job cimport *
from simd cimport *


cdef extern from *:
    double MAX_FEATURE_MAGNITUDE "1e15"  # its square is finite in float32


cdef inline vec encode_feature(const Feature* feature, vec z, vec* activation_grad) noexcept nogil:
    cdef bits is_present = compare_equal(z, z)
    cdef vec a = splat(feature.a)
    cdef vec b = splat(feature.b)
    cdef vec y
    activation_grad[0] = splat(0)
    if feature.kind == MISSING:
        return mask_vector(~is_present, splat(1))
    if feature.kind == CATEGORY:
        return mask_vector(compare_equal(z, a), splat(1))
    z = mask_vector(is_present, clamp_vector(z, -MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE))
    if feature.kind == LINEAR:
        activation_grad[0] = mask_vector(is_present & compare_less(vec_abs(z), a), b)
        return b * clamp_vector(z, -feature.a, feature.a)
    if feature.kind == RAMP:
        y = (z - a) * b
        activation_grad[0] = mask_vector(
            is_present & ~compare_less(y, splat(0)) & compare_less(y, splat(1)), b
        )
        return clamp_vector(y, 0, 1)
    y = splat(1) / vec_sqrt(mul_add(z * a, z * a, splat(1)))
    activation_grad[0] = mask_vector(is_present, b * y * y * y)
    return b * z * y


cdef inline double compute_term_argument(
    const Model* model, const DerivedTerm* term, const double* raw
) noexcept nogil:
    cdef const Scaling* scaling = &model.input_scaling
    cdef double z = (
        (raw[term.column] - scaling.offset[term.column]) * scaling.inverse_scale[term.column]
    )
    return term.coefficient * (z - term.origin)


cdef void compute_derived_columns(const Block* block, intp panel, double* raw) noexcept nogil:
    """Compute the derived columns in float64 from the raw rows.

    Small differences and phases can be lost in the engine's dtype.
    """
    cdef const Model* model = block.job.model
    cdef const DerivedTerm* term
    cdef real* out = get_slot(block, panel, get_columns_slot(model) + model.column_count)
    cdef double* sums = raw + model.column_count
    cdef intp row, i
    cdef double total = 0
    cdef double z
    for row in range(get_padded_rows(block, panel)):
        if row < get_panel_rows(block, panel):  # padding lanes repeat the last row
            read_row(raw, &block.job.data.inputs, get_table_row(block, panel * block.width + row))
            memset(sums, 0, model.derived_column_count * sizeof(double))
            for i in range(model.term_count):
                term = &model.terms[i]
                z = compute_term_argument(model, term, raw)
                # Consecutive terms of one column accumulate in a register.
                if not i or term.derived_index != (term - 1).derived_index:
                    total = sums[term.derived_index]
                total += sin(z) if term.is_sine else z
                sums[term.derived_index] = total
        for i in range(model.derived_column_count):
            out[i * block.width + row] = <real>sums[i]


cdef inline void encode_features(
    const Block* block, const Branch* branch, intp panel, intp width
) noexcept nogil:
    cdef const Model* model = block.job.model
    cdef const Feature* feature
    cdef const real* columns = get_slot(block, panel, get_columns_slot(model))
    cdef intp first = get_first_layer(model, branch).input_slot + branch.embedded_input_count
    cdef intp lane_start, i
    cdef real* inputs = get_slot(block, panel, first)
    cdef intp grad_offset = (
        block.job.plan.activation_grads_slot * width * needs_input_gradient(block.job)
    )
    cdef intp row_count = get_panel_rows(block, panel)
    cdef vec value, activation_grad
    for i in range(branch.feature_count):
        feature = &model.features[branch.first_feature + i]
        for lane_start from 0 <= lane_start < row_count by LANES:
            value = encode_feature(
                feature, load_rows(columns + feature.column * width + lane_start, width),
                &activation_grad,
            )
            store_rows(inputs + i * width + lane_start, value, width)
            if grad_offset:
                store_rows(inputs + grad_offset + i * width + lane_start, activation_grad, width)


cdef void encode_panel(Block block_copy, intp panel, real* workspace) noexcept nogil:
    cdef const Block* block = &block_copy
    cdef const Model* model = block.job.model
    cdef const Branch* branch
    cdef intp i
    if model.term_count:
        compute_derived_columns(block, panel, <double*>workspace)
    for i in range(get_active_branch_count(block.job)):
        branch = &model.branches[i]
        if is_row_major(block):
            encode_features(block, branch, panel, 1)
        else:
            encode_features(block, branch, panel, NR)
        if branch.numeric_embedding_count:
            embed_numeric_columns(
                block, branch, panel, get_slot(block, panel, get_columns_slot(model))
            )
        if branch.category_embedding_count:
            embed_categories(block_copy, branch, panel)


cdef inline void read_inputs(
    const Block* block, const Layer* _layer, Span panels, Span _unused, real* workspace
) noexcept nogil:
    cdef Job* job = block.job
    cdef const Model* model = job.model
    cdef intp index = get_columns_slot(model)
    cdef intp panel, i
    for panel in range(panels.start, panels.stop):
        if job.data.row_indices:
            prefetch_rows(block, panel)
        gather_panel(block, panel, index, &job.data.inputs, &model.input_scaling, workspace)
        if (
            job.checks_inputs
            and has_invalid_values(block, panel, index, model.column_count, model.is_encoded)
        ):
            job.result.has_non_finite = True
        if model.is_encoded:
            encode_panel(block[0], panel, workspace)
            continue
        for i in range(1, model.branch_count):
            memcpy(
                get_slot(block, panel, get_first_layer(model, &model.branches[i]).input_slot),
                get_slot(block, panel, index), model.column_count * block.width * sizeof(real),
            )


cdef void run_input_stage(
    const Block* block, const Layer* layer, Span panels, Span unused, real* workspace
) noexcept nogil:
    """Call `read_inputs` without inlining it, for passes that are not latency-bound."""
    read_inputs(block, layer, panels, unused, workspace)
