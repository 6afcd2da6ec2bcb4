# The forward pass of a block.
#
# Uses: activations, microkernel, gemm, integer_format, blocks, category_embeddings, encoder,
# sparse, operands.

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from job cimport *
from simd cimport *


cdef enum:
    KC = 256
    STREAMED_ROWS = 8  # rows of a large W that are read concurrently
    L3_ELEMENTS = 8 * 1024 * 1024 // REAL_BYTES  # weights that are likely to stay in L3
    L1_WAY_BYTES = 4096  # addresses this far apart map to the same cache set
    MAX_L1_STRIP_BYTES = 16 * 1024  # L1 budget for the columns of W that one tile reads


cdef inline int get_applied_activation(const Job* job, const Layer* layer) noexcept nogil:
    return IDENTITY if job.skips_activation and layer == get_last_layer(job) else layer.activation


cdef void apply_unit_activations(
    const Layer* layer, Span units, real* values, real* activation_grads, intp width
) noexcept nogil:
    cdef const unsigned char* kinds = layer.unit_activations + units.start
    cdef intp count = units.stop - units.start
    cdef intp start = 0
    cdef intp stop, offset
    for stop in range(1, count + 1):
        if stop == count or kinds[stop] != kinds[start]:
            offset = start * width
            activate_elements(
                kinds[start], values + offset, values + offset,
                activation_grads + offset if activation_grads else NULL, (stop - start) * width,
            )
            start = stop


cdef void apply_dropout(
    real* values, real* activation_grads, intp count, uint32_t key, double rate
) noexcept nogil:
    """Apply inverted dropout to `values` and `activation_grads`.

    Each draw hashes `key` plus its position with MurmurHash3's finalizer, so threads share no
    state.
    """
    cdef uint32_t threshold = <uint32_t>(rate * 4294967296.0)
    cdef uint32_t draw
    cdef real keep_scale = <real>(1 / (1 - rate))
    cdef real factor
    cdef intp i
    for i in range(count):
        draw = (key + <uint32_t>i) * 0x9E3779B1U
        draw = (draw ^ (draw >> 16)) * 0x85EBCA6BU
        draw = (draw ^ (draw >> 13)) * 0xC2B2AE35U
        factor = keep_scale if draw >= threshold else <real>0
        values[i] *= factor
        activation_grads[i] *= factor


cdef void add_branch_outputs(
    Block block_copy, real* values, intp panel, intp first, intp count
) noexcept nogil:
    cdef const Model* model = block_copy.job.model
    cdef const real* other
    cdef intp branch_index, i
    for branch_index in range(1, model.branch_count):
        other = get_slot(
            &block_copy, panel,
            get_output_layer(model, &model.branches[branch_index]).output_slot + first,
        )
        for i from 0 <= i < count by LANES:
            store(values + i, load(values + i) + load(other + i))


cdef inline void activate_units(
    const Block* block, const Layer* layer, Span units, intp panel
) noexcept nogil:
    cdef const Job* job = block.job
    cdef int kind = get_applied_activation(job, layer)
    cdef real* values = get_slot(block, panel, layer.output_slot + units.start)
    cdef real* activation_grads = get_activation_grads(block, values)
    cdef intp count = (units.stop - units.start) * block.width
    if layer.adds_category_bias:
        add_category_biases(block[0], layer, panel, units)
    if layer.adds_branches:
        add_branch_outputs(block[0], values, panel, units.start, count)
    if kind == PER_UNIT:
        apply_unit_activations(layer, units, values, activation_grads, block.width)
    elif kind == LEAKY_RELU_CUSTOM:
        apply_leaky_relu(<real>layer.negative_slope, values, activation_grads, count)
    elif activation_grads or kind != IDENTITY:
        activate_vectors(kind, values, values, activation_grads, count)
    if job.task == TRAIN and job.optimizer.dropout != 0 and not layer.is_last:
        apply_dropout(
            values, activation_grads, count, block.random_key + <uint32_t>(values - block.memory),
            job.optimizer.dropout,
        )


cdef inline intp choose_kc(const Block* block, const Layer* layer) noexcept nogil:
    """Return the number of inputs per pass. Equal passes keep one panel of inputs in L1.

    A block of few rows cannot amortize packing a large W. It streams W once, several rows at a
    time, and uses fewer streams when it is bound by memory latency.
    """
    cdef bint is_memory_bound = (
        block.row_count < MEMORY_BOUND_ROWS or block.job.model.active_parameter_count > L3_ELEMENTS
    )
    if (
        layer.input_count * layer.unit_count > L2_ELEMENTS // 2
        and layer.unit_count > MAX_GEMV_VECTORS * LANES
    ):
        if is_row_major(block):
            return STREAMED_ROWS if is_memory_bound else STREAMED_ROWS * min(block.row_count, 16)
        if block.row_count <= NR:
            return 2 * STREAMED_ROWS
    if layer.input_count <= KC:
        return layer.input_count
    return ceil_div(layer.input_count, ceil_div(layer.input_count, KC))


cdef inline bint should_pack_weights(const Block* block, const Layer* layer) noexcept nogil:
    """Return whether strided reads of W would exceed L1 or map to only a few of its sets."""
    cdef intp row_bytes = layer.unit_count * sizeof(real)
    cdef intp alignment = min(row_bytes & -row_bytes, <intp>L1_WAY_BYTES)
    if block.row_count <= NR:
        return False
    if layer.input_count * layer.unit_count > L2_ELEMENTS:
        return row_bytes > CACHE_LINE_BYTES
    return choose_kc(block, layer) * alignment > MAX_L1_STRIP_BYTES


cdef void run_forward_panels(
    const Block* block, const Layer* layer, Span units, Span panels, real* workspace
) noexcept nogil:
    cdef bint fuses_relu = (
        get_applied_activation(block.job, layer) == RELU
        and not (
            block.job.plan.activation_grads_slot or layer.adds_branches or layer.adds_category_bias
        )
    )
    cdef intp kc = choose_kc(block, layer)
    cdef intp k = 0
    cdef intp panel
    cdef const real* packed = get_packed_weights(block, layer)
    cdef Gemm gemm
    gemm.m = units.stop - units.start
    gemm.b_stride = NR
    gemm.c_stride = NR
    gemm.b_panel_stride = gemm.c_panel_stride = block.stride
    gemm.init = INIT_BIAS
    gemm.bias = <const real*>layer.bias + units.start
    gemm.n = round_up(min(block.row_count, panels.stop * NR) - panels.start * NR, LANES)
    gemm.c = get_slot(block, panels.start, layer.output_slot + units.start)
    if packed:
        set_packed_operands(&gemm, block, packed, units.start, layer.input_count, panels.start)
        gemm.epilogue = EPILOGUE_RELU if fuses_relu else EPILOGUE_STORE
        k = layer.input_count
        multiply_packed(block.job, &gemm)
    while k < layer.input_count:
        gemm.k = min(kc, layer.input_count - k)
        gemm.a = <const real*>layer.weights + k * layer.unit_count + units.start
        gemm.a_stride = layer.unit_count
        gemm.a_panel_stride = 0
        gemm.b = get_slot(block, panels.start, layer.input_slot + k)
        k += kc
        gemm.epilogue = EPILOGUE_RELU if fuses_relu and k >= layer.input_count else EPILOGUE_STORE
        if should_pack_weights(block, layer):
            pack_a(&gemm, workspace)
        run_gemm_column_major(&gemm)
        gemm.init = INIT_FROM_C
    if not fuses_relu:
        for panel in range(panels.start, panels.stop):
            activate_units(block, layer, units, panel)


cdef inline void multiply_single_row(
    real* out, const real* x, const Layer* layer, Span units, intp kc
) noexcept nogil:
    cdef intp k = 0
    while k < layer.input_count:
        run_gemv(
            out, <const real*>out if k else <const real*>layer.bias + units.start, x + k,
            <const real*>layer.weights + k * layer.unit_count + units.start, layer.unit_count,
            min(kc, layer.input_count - k), units.stop - units.start,
        )
        k += kc


cdef void multiply_row_major_block(
    Block block_copy, const Layer* layer, Span units, Span rows
) noexcept nogil:
    cdef const Block* block = &block_copy
    cdef const real* packed = get_packed_weights(block, layer)
    cdef intp kc = choose_kc(block, layer)
    cdef intp k = 0
    cdef intp row
    cdef Gemm gemm
    gemm.m = rows.stop - rows.start
    gemm.n = round_up(units.stop - units.start, LANES)
    gemm.a_stride = gemm.c_stride = block.stride
    gemm.c = get_slot(block, rows.start, layer.output_slot + units.start)
    gemm.c_panel_stride = NR
    gemm.init = INIT_FROM_C
    gemm.bias = <const real*>layer.bias + units.start
    gemm.epilogue = EPILOGUE_STORE
    if packed:
        set_packed_operands(&gemm, block, packed, units.start, layer.input_count, rows.start)
        gemm.a, gemm.b, gemm.b_panel_stride = gemm.b, gemm.a, gemm.a_panel_stride
        get_integer_kernels(block.job.model).run_gemm_row_major(&gemm, block.job.plan.precision)
        return
    for row in range(gemm.m):
        memcpy(gemm.c + row * gemm.c_stride, gemm.bias, gemm.n * sizeof(real))
    gemm.b_stride = layer.unit_count
    gemm.b_panel_stride = NR
    while k < layer.input_count:
        gemm.k = min(kc, layer.input_count - k)
        gemm.a = get_slot(block, rows.start, layer.input_slot + k)
        gemm.b = <const real*>layer.weights + k * layer.unit_count + units.start
        run_gemm_small_m(gemm)
        k += kc


cdef inline void run_forward_row_major(
    const Block* block, const Layer* layer, Span units, Span rows, real* _workspace
) noexcept nogil:
    cdef intp row
    if rows.stop - rows.start > 1 or get_packed_weights(block, layer):
        multiply_row_major_block(block[0], layer, units, rows)
    else:
        multiply_single_row(
            get_slot(block, rows.start, layer.output_slot + units.start),
            get_slot(block, rows.start, layer.input_slot), layer, units, choose_kc(block, layer),
        )
    for row in range(rows.start, rows.stop):
        activate_units(block, layer, units, row)


cdef void run_forward_sparse(
    const Block* block, const Layer* layer, Span panels, Span _unused, real* workspace
) noexcept nogil:
    cdef intp panel
    for panel in range(panels.start, panels.stop):
        multiply_sparse(block, layer, panel, workspace)
        activate_units(block, layer, Span(0, layer.unit_count), panel)


cdef inline const Layer* get_scheduled_layer(const Job* job, intp position) noexcept nogil:
    """Return the layer to run at `position`. Branch 0 runs last, since it sums the others."""
    cdef intp other_layer_count = get_active_layer_count(job) - job.depth
    return &job.model.layers[
        job.depth + position if position < other_layer_count else position - other_layer_count
    ]


cdef inline intp get_active_layer_count(const Job* job) noexcept nogil:
    return job.model.layer_count if job.depth == job.model.depth else job.depth


cdef inline void run_forward_pass(const Block* block) noexcept nogil:
    """Store each layer's outputs, and any activation derivatives. Softmax is not applied."""
    cdef const Job* job = block.job
    cdef const Layer* layer
    cdef Axis panels = make_axis(block.panel_count, 1)
    cdef Axis units
    cdef intp i, work, depth
    cdef bint is_quantized
    if not job.plan.uses_sparse_gemm:
        map_panels(read_inputs, block, NULL, job.model.layers[0].input_count)
    for i in range(get_active_layer_count(job)):
        layer = get_scheduled_layer(job, i)
        work = estimate_gemm_work(block, layer)
        if has_sparse_input(job, layer):
            run_stage(run_forward_sparse, block, layer, panels, make_axis(1, 1), work)
            continue
        is_quantized = get_packed_weights(block, layer) != NULL
        if is_quantized:
            map_panels(quantize_inputs, block, layer, layer.input_count)
        if is_row_major(block):
            units = make_axis(layer.unit_count, <intp>NR if is_quantized else <intp>MAX_LANES)
            run_stage(run_forward_row_major, block, layer, units, panels, work)
            continue
        if is_quantized:
            depth = count_words(layer.input_count, job.plan.word_terms)
            units = make_tiled_axis(layer.unit_count, NR, max(depth, block.row_count))
        else:
            units = make_tiled_axis(
                layer.unit_count, MR, max(choose_kc(block, layer), block.row_count)
            )
        run_stage(run_forward_panels, block, layer, units, panels, work)
