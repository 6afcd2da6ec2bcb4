# The backward pass of a block, which propagates deltas and computes each layer's gradient.
#
# Uses: microkernel, gemm, integer_format, blocks, tables, numeric_embeddings, category_embeddings,
# encoder, outputs, operands, gradients.

from libc.string cimport memcpy

from job cimport *
from simd cimport *


cdef void run_backward_panels(
    const Block* block, const Layer* layer, Span inputs, Span panels, real* _workspace
) noexcept nogil:
    cdef const Job* job = block.job
    cdef Gemm gemm = Gemm(
        m=inputs.stop - inputs.start,
        n=round_up(min(block.row_count, panels.stop * NR) - panels.start * NR, LANES),
        k=layer.unit_count,
        a=<const real*>layer.weights + inputs.start * layer.unit_count,
        a_stride=layer.unit_count,
        a_panel_stride=0,
        b=get_slot(block, panels.start, job.plan.deltas_slot + layer.output_slot),
        b_stride=NR,
        b_panel_stride=block.stride,
        c=get_slot(block, panels.start, job.plan.deltas_slot + layer.input_slot + inputs.start),
        c_stride=NR,
        c_panel_stride=block.stride,
        init=INIT_ZERO,
        bias=NULL,
        epilogue=EPILOGUE_MULTIPLY if has_input_activation_grads(block, layer) else EPILOGUE_STORE,
        factor_offset=(job.plan.activation_grads_slot - job.plan.deltas_slot) * NR,
    )
    if get_packed_weights(block, layer):
        set_packed_operands(
            &gemm, block, get_packed_transpose(job, layer), inputs.start, layer.unit_count,
            panels.start,
        )
        multiply_packed(job, &gemm)
    # Bitwise identical to the result for a single row.
    elif job.task == INPUT_JACOBIAN and layer.unit_count > 1:
        run_gemm_lane_order(&gemm)
    else:
        run_gemm_row_major(&gemm)


cdef void run_backward_row_major(
    const Block* block, const Layer* layer, Span inputs, Span rows, real* _workspace
) noexcept nogil:
    cdef const Job* job = block.job
    cdef const real* weights
    cdef const real* deltas
    cdef intp k, row
    cdef vec sums
    for k from inputs.start <= k < inputs.stop by LANES:
        weights = <const real*>layer.weights + k * layer.unit_count
        for row in range(rows.start, rows.stop):
            deltas = get_slot(block, row, job.plan.deltas_slot + layer.output_slot)
            if layer.unit_count == 1:
                sums = load(weights) * splat(deltas[0])
            else:
                sums = compute_row_dots(
                    weights, layer.unit_count, inputs.stop - k, deltas, layer.unit_count, NR
                )
            if has_input_activation_grads(block, layer):
                sums *= load(
                    get_slot(block, row, job.plan.activation_grads_slot + layer.input_slot + k)
                )
            store(get_slot(block, row, job.plan.deltas_slot + layer.input_slot + k), sums)


cdef inline bint has_input_activation_grads(const Block* block, const Layer* layer) noexcept nogil:
    return not layer.is_first or (block.needs_column_deltas and block.job.model.is_encoded)


cdef void propagate_deltas(const Block* block, const Layer* layer) noexcept nogil:
    """Compute the deltas of a layer's inputs from the deltas of its units."""
    cdef Axis panels = make_axis(block.panel_count, 1)
    cdef Axis inputs
    cdef intp work = estimate_gemm_work(block, layer)
    if is_row_major(block):
        run_stage(
            run_backward_row_major, block, layer, make_axis(layer.input_count, MAX_LANES), panels,
            work,
        )
        return
    if get_packed_weights(block, layer):
        map_panels(quantize_deltas, block, layer, layer.unit_count)
        inputs = make_tiled_axis(
            layer.input_count, NR, count_words(layer.unit_count, block.job.plan.word_terms)
        )
    else:
        inputs = make_tiled_axis(layer.input_count, MR, layer.unit_count)
    run_stage(run_backward_panels, block, layer, inputs, panels, work)


cdef inline void copy_output_deltas(const Block* block, const Layer* output) noexcept nogil:
    """Copy the first branch's output deltas to `output`, since the branches are summed."""
    cdef intp first = block.job.plan.deltas_slot
    cdef intp panel
    for panel in range(0 if output == get_last_layer(block.job) else block.panel_count):
        memcpy(
            get_slot(block, panel, first + output.output_slot),
            get_slot(block, panel, first + get_last_layer(block.job).output_slot),
            output.unit_count * block.width * sizeof(real),
        )


cdef inline void propagate_embedding_deltas(
    const Block* block, const Branch* branch
) noexcept nogil:
    cdef Layer embedded_part = get_first_layer(block.job.model, branch)[0]
    embedded_part.input_count = branch.embedded_input_count
    if embedded_part.input_count:
        propagate_deltas(block, &embedded_part)


cdef inline void run_backward_pass(const Block* block) noexcept nogil:
    cdef const Model* model = block.job.model
    cdef const Branch* branch
    cdef const Layer* layers
    cdef intp first_trainable, branch_index, i
    for branch_index in range(model.branch_count):
        branch = &model.branches[branch_index]
        layers = get_first_layer(model, branch)
        first_trainable = 0
        while (
            first_trainable < branch.depth and is_frozen(block.job, layers[first_trainable].segment)
        ):
            first_trainable += 1
        copy_output_deltas(block, get_output_layer(model, branch))
        for i in range(branch.depth - 1, first_trainable - 1, -1):
            if i > first_trainable:  # must precede the gradient, which may update the weights
                propagate_deltas(block, layers + i)
            if not is_frozen(block.job, layers[i].segment):
                compute_layer_gradient(block, layers + i)
        if first_trainable:  # embeddings are frozen together with the first layer
            continue
        propagate_embedding_deltas(block, branch)
        if branch.numeric_embedding_count:
            compute_numeric_embedding_gradient(block, branch)
        if branch.category_embedding_count:
            compute_category_embedding_gradients(block, branch)


cdef void read_deltas(
    const Block* block, const Layer* _layer, Span panels, Span _unused, real* workspace
) noexcept nogil:
    cdef const Job* job = block.job
    cdef intp index = job.plan.deltas_slot + get_last_layer(job).output_slot
    cdef intp panel
    for panel in range(panels.start, panels.stop):
        gather_panel(block, panel, index, &job.data.targets, &job.model.output_scaling, workspace)


cdef void write_input_deltas(
    const Block* block, const Layer* _layer, Span panels, Span _unused, real* _workspace
) noexcept nogil:
    cdef const Layer* layer = get_last_layer(block.job)
    cdef void* out = block.job.result.out
    cdef intp index = block.job.plan.deltas_slot + layer.input_slot
    cdef intp panel
    debug_assert(block.job.result.out_is_double == (REAL_BYTES == 8))
    for panel in range(panels.start, panels.stop):
        if REAL_BYTES == 8:
            write_rows(<double*>out, block, panel, index, layer.input_count, NULL)
        else:
            write_rows(<float*>out, block, panel, index, layer.input_count, NULL)


cdef void run_dense_backward_block(const Block* block) noexcept nogil:
    """Run the backward pass of a single dense layer, from deltas that the caller supplies."""
    cdef const Layer* layer = get_last_layer(block.job)
    map_panels(run_input_stage, block, NULL, layer.input_count)
    map_panels(read_deltas, block, NULL, layer.unit_count)
    propagate_deltas(block, layer)
    map_panels(write_input_deltas, block, NULL, layer.input_count)
    compute_layer_gradient(block, layer)
