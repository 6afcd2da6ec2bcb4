# The gradient of one layer's weights, computed from its inputs and deltas.
#
# A slot of ones follows a layer's inputs, so the bias gradient is the last row of the weight
# gradient. This matches the order of the flat parameter vector.
#
# Uses: vectors, microkernel, gemm, integer_format, blocks, updates, sparse, operands.

from job cimport *
from simd cimport *


cdef enum:
    # Gradient elements that are computed and applied within L1.
    GRADIENT_STRIP_ELEMENTS = 8 * 1024 // REAL_BYTES


cdef inline void transpose_deltas(
    const Block* block, const Layer* layer, Span units, real* out
) noexcept nogil:
    """Transpose the deltas into panels of units, so that vectors run across units."""
    cdef intp depth = round_up(block.row_count, LANES)
    cdef intp j, row
    cdef intp first = block.job.plan.deltas_slot + layer.output_slot + units.start
    for row from 0 <= row < depth by LANES:
        for j from 0 <= j < units.stop - units.start by LANES:
            transpose_square(
                out + (j - j % NR) * depth + row * NR + j % NR, NR,
                get_slot(block, row // NR, first + j) + row % NR, NR,
            )


cdef void compute_narrow_gradient(
    const Block* block, const Layer* layer, const Gemm* gemm, Span units, intp first
) noexcept nogil:
    """Compute the gradient with vectors across inputs, for too few units to fill a vector."""
    cdef intp delta_slot = block.job.plan.deltas_slot + layer.output_slot + units.start
    cdef intp input_slot = layer.input_slot + first
    cdef intp count, i, j, k, row
    cdef real* target
    cdef vec sums
    for k from 0 <= k < gemm.m by LANES:
        count = min(gemm.m - k, <intp>LANES)
        for j in range(gemm.n):
            if is_row_major(block):
                sums = splat(0)
                for row in range(block.row_count):
                    sums = mul_add(
                        load(get_slot(block, row, input_slot + k)),
                        splat(get_slot(block, row, delta_slot + j)[0]), sums,
                    )
            else:
                sums = compute_row_dots(
                    get_slot(block, 0, input_slot + k), NR, count,
                    get_slot(block, 0, delta_slot + j), block.row_count, block.stride,
                )
            target = gemm.c + k * gemm.c_stride + j
            if gemm.c_stride == 1 and gemm.epilogue == EPILOGUE_STORE:
                store_partial(target, sums, count)
                continue
            for i in range(count):
                target[i * gemm.c_stride] = (
                    extract_lane(sums, i)
                    + (target[i * gemm.c_stride] if gemm.epilogue == EPILOGUE_ADD else <real>0)
                )


cdef inline void compute_gradient_rows(
    const Block* block, const Layer* layer, Gemm* gemm, Span units, intp first
) noexcept nogil:
    if get_packed_weights(block, layer):  # A advances through one packed panel, a strip per call
        multiply_packed(block.job, gemm)
        gemm.a += gemm.m
    elif is_narrow(layer):
        compute_narrow_gradient(block, layer, gemm, units, first)
    else:
        gemm.a = get_slot(block, 0, layer.input_slot + first)
        if is_row_major(block):
            run_gemm_column_major(gemm)
        else:
            run_gemm_panels(gemm)


cdef inline bint is_narrow(const Layer* layer) noexcept nogil:
    return layer.unit_count <= LANES // 2


cdef void compute_weight_gradient(
    const Block* block, const Layer* layer, Span inputs, Span units, real* workspace
) noexcept nogil:
    cdef intp count = units.stop - units.start
    cdef intp depth = round_up(block.row_count, LANES)
    cdef Gemm gemm = Gemm(
        m=inputs.stop - inputs.start,
        n=count,
        k=block.row_count,
        a=NULL,
        a_stride=block.stride,
        a_panel_stride=0,
        b=workspace,
        b_stride=NR,
        b_panel_stride=depth * NR,
        c=NULL,
        c_stride=layer.unit_count,
        c_panel_stride=NR,
        init=INIT_ZERO,
        bias=NULL,
        epilogue=EPILOGUE_ADD if block.adds_to_gradient else EPILOGUE_STORE,
        factor_offset=0,
    )
    if get_packed_weights(block, layer):
        compute_quantized_gradient(block, layer, &gemm, inputs, units, workspace)
        return
    if is_row_major(block):
        gemm.b = get_slot(block, 0, block.job.plan.deltas_slot + layer.output_slot + units.start)
        gemm.b_stride = block.stride
        gemm.b_panel_stride = NR
    elif not is_narrow(layer):
        transpose_deltas(block, layer, units, workspace)
        workspace += round_up(count, NR) * depth
    store_or_apply_gradient(block, layer, &gemm, inputs, units, workspace)


cdef void compute_quantized_gradient(
    const Block* block, const Layer* layer, Gemm* gemm, Span inputs, Span units, real* workspace
) noexcept nogil:
    cdef int word_terms = block.job.plan.word_terms
    cdef intp size = get_packed_panel_size(block.row_count, word_terms)
    cdef intp k
    cdef real* packed_inputs = (
        workspace + get_packed_matrix_size(block.row_count, gemm.n, word_terms)
    )
    cdef Span part
    gemm.k = count_words(block.row_count, word_terms)
    gemm.b_panel_stride = size
    quantize_gradient_operand(
        workspace, block, block.job.plan.deltas_slot + layer.output_slot + units.start, gemm.n,
        ASYMMETRIC, packed_inputs + size,
    )
    for k from inputs.start <= k < inputs.stop by NR:
        part = Span(k, min(k + NR, inputs.stop))
        gemm.a = packed_inputs
        quantize_gradient_operand(
            packed_inputs, block, layer.input_slot + k, part.stop - k, SYMMETRIC,
            packed_inputs + size,
        )
        store_or_apply_gradient(block, layer, gemm, part, units, packed_inputs + size)


cdef inline void store_or_apply_gradient(
    const Block* block, const Layer* layer, Gemm* gemm, Span inputs, Span units, real* workspace
) noexcept nogil:
    """Store part of a layer's gradient in `block.gradient`, or apply it if that is NULL."""
    if block.gradient:
        gemm.c = (
            block.gradient + layer.segment.start + inputs.start * layer.unit_count + units.start
        )
        gemm.m = inputs.stop - inputs.start
        compute_gradient_rows(block, layer, gemm, units, inputs.start)
    else:
        gemm.c = workspace
        gemm.c_stride = gemm.n
        update_in_strips(block, layer, gemm, units, inputs)


cdef inline void update_in_strips(
    const Block* block, const Layer* layer, Gemm* gemm, Span units, Span inputs
) noexcept nogil:
    """Apply each strip of the gradient while it is in L1, without storing the full gradient."""
    cdef intp integer_mr = get_integer_kernels(block.job.model).mr
    cdef intp granularity = integer_mr if get_packed_weights(block, layer) else <intp>MR
    cdef intp strip_rows = (
        max(GRADIENT_STRIP_ELEMENTS // gemm.n // granularity, <intp>1) * granularity
    )
    cdef intp k = inputs.start
    cdef intp first, i
    while k < inputs.stop:
        gemm.m = min(strip_rows, inputs.stop - k)
        first = layer.segment.start + k * layer.unit_count + units.start
        compute_gradient_rows(block, layer, gemm, units, k)
        if gemm.n == layer.unit_count:
            update_parameters(block.job, block.step, layer.segment, first, gemm.c, gemm.m * gemm.n)
        else:
            for i in range(gemm.m):
                if i + 1 < gemm.m:
                    prefetch_update(block.job, first + (i + 1) * layer.unit_count, gemm.n)
                update_parameters(
                    block.job, block.step, layer.segment, first + i * layer.unit_count,
                    gemm.c + i * gemm.n, gemm.n,
                )
        k += strip_rows


cdef inline void set_bias_input(const Block* block, const Layer* layer) noexcept nogil:
    cdef real* ones
    cdef intp panel
    for panel in range(block.panel_count):
        ones = get_slot(block, panel, layer.input_slot + layer.input_count)
        store_rows(ones, splat(1), block.width)
        if not is_row_major(block):
            store(ones + LANES, splat(1))


cdef void compute_layer_gradient(const Block* block, const Layer* layer) noexcept nogil:
    cdef intp depth = round_up(block.row_count, LANES)
    cdef intp granularity = MR
    if has_sparse_input(block.job, layer):
        compute_sparse_input_gradient(block, layer)
        return
    if get_packed_weights(block, layer):
        depth = max(count_words(depth, block.job.plan.word_terms), <intp>NR)
        granularity = NR
    set_bias_input(block, layer)
    # Each thread takes whole rows of W, since adjacent columns would cause false sharing through
    # the hardware prefetchers.
    run_stage(
        compute_weight_gradient, block, layer, make_axis(layer.input_count + 1, granularity),
        make_tiled_axis(layer.unit_count, NR, depth), estimate_gemm_work(block, layer),
    )
