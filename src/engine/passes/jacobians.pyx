# Reverse-mode Jacobians of the outputs, with respect to the inputs or to the parameters. The
# forward pass of a block must have run before these functions are called.
#
# Uses: vectors, activations, blocks, tables, numeric_embeddings, category_embeddings, encoder,
# outputs, prediction, losses, gradients, backward.

from libc.math cimport cos
from libc.string cimport memset

from job cimport *
from simd cimport *


cdef void finalize_outputs(const Block* block) noexcept nogil:
    cdef intp panel
    if is_softmax_activation(get_last_layer(block.job).activation):
        for panel in range(block.panel_count):
            normalize_outputs(block[0], panel)


cdef inline void seed_deltas(
    const Outputs* outputs, intp output, const intp* quantile_order
) noexcept nogil:
    """Set the deltas for the derivative of one `output`.

    With a `quantile_order`, the derivative is that of the largest output up to `output`.
    """
    cdef bits is_unassigned = compare_equal(splat(0), splat(0))
    cdef bits is_argmax
    cdef vec running_max = load_rows(outputs.values + output * outputs.width, outputs.width)
    cdef intp rank = 0
    cdef intp offset, j
    for j in range(outputs.unit_count):
        store_rows(outputs.deltas + j * outputs.width, splat(0), outputs.width)
    if not quantile_order:
        store_rows(
            outputs.deltas + output * outputs.width,
            load_rows(outputs.activation_grads + output * outputs.width, outputs.width),
            outputs.width,
        )
        return
    while quantile_order[rank] != output:
        running_max = vec_max(
            running_max,
            load_rows(outputs.values + quantile_order[rank] * outputs.width, outputs.width),
        )
        rank += 1
    for j in range(rank, -1, -1):
        offset = quantile_order[j] * outputs.width
        is_argmax = (
            is_unassigned
            & compare_equal(load_rows(outputs.values + offset, outputs.width), running_max)
        )
        store_rows(
            outputs.deltas + offset,
            mask_vector(is_argmax, load_rows(outputs.activation_grads + offset, outputs.width)),
            outputs.width,
        )
        is_unassigned = is_unassigned & ~is_argmax


cdef void differentiate_output(const Block* block, intp output) noexcept nogil:
    """Backpropagate the derivative of one `output` to the depth that the task needs."""
    cdef const Model* model = block.job.model
    cdef bint is_input_jacobian = block.job.task == INPUT_JACOBIAN
    cdef const Branch* branch
    cdef intp panel, lane_start, branch_index, j
    cdef real* delta
    cdef vec sqrt_weight
    cdef Outputs outputs
    for panel in range(block.panel_count):
        for lane_start from 0 <= lane_start < get_panel_rows(block, panel) by LANES:
            outputs = get_outputs(block, panel, lane_start)
            seed_deltas(&outputs, output, model.quantile_order if is_input_jacobian else NULL)
            if block.job.data.weights.data or outputs.target_weights:
                delta = outputs.deltas + output * outputs.width
                sqrt_weight = vec_sqrt(
                    apply_target_weight(
                        &outputs, output, get_sample_weights(block, panel, lane_start)
                    )
                )
                store_rows(delta, sqrt_weight * load_rows(delta, outputs.width), outputs.width)
            if is_softmax_activation(outputs.activation):
                backpropagate_softmax(&outputs)
    for branch_index in range(model.branch_count):
        branch = &model.branches[branch_index]
        copy_output_deltas(block, get_output_layer(model, branch))
        for j in range(branch.depth - 1, -1 if is_input_jacobian else 0, -1):
            propagate_deltas(block, get_first_layer(model, branch) + j)
        if not is_input_jacobian:
            propagate_embedding_deltas(block, branch)


cdef void sum_column_deltas(double* sums, const Block* block, intp row) noexcept nogil:
    """Sum the deltas of each first layer's inputs into deltas of the standardized columns."""
    cdef const Model* model = block.job.model
    cdef const Branch* branch
    cdef const DerivedTerm* term
    cdef const real* deltas
    cdef double* raw = sums + model.column_count + model.derived_column_count
    cdef double delta
    cdef intp first = block.job.plan.deltas_slot
    cdef intp width = block.width
    cdef intp branch_index, column, i
    memset(sums, 0, (model.column_count + model.derived_column_count) * sizeof(double))
    for branch_index in range(model.branch_count):
        branch = &model.branches[branch_index]
        deltas = get_row_slot(block, row, first + get_first_layer(model, branch).input_slot)
        for i in range(0 if model.is_encoded else model.column_count):
            sums[i] += deltas[i * width]
        for i in range(branch.numeric_embedding_count * EMBEDDING_DIM):
            column = (
                model.numeric_embeddings[branch.first_numeric_embedding + i // EMBEDDING_DIM].column
            )
            sums[column] += deltas[i * width]
        deltas += branch.embedded_input_count * width
        for i in range(branch.feature_count):
            sums[model.features[branch.first_feature + i].column] += deltas[i * width]
    if model.term_count:
        read_row(raw, &block.job.data.inputs, get_table_row(block, row))
    for i in range(model.term_count):
        term = &model.terms[i]
        delta = sums[model.column_count + term.derived_index]
        if term.is_sine and delta != 0:  # the phase of a missing value is NaN
            delta *= cos(compute_term_argument(model, term, raw))
        sums[term.column] += term.coefficient * delta


cdef inline void write_input_derivatives(
    output_float* out, const Block* block, intp output, intp output_count, double scale,
    double* sums,
) noexcept nogil:
    cdef const Job* job = block.job
    cdef const Model* model = job.model
    cdef const double* inverse_scale = model.input_scaling.inverse_scale
    cdef intp column_count = model.column_count
    cdef intp row, i
    cdef const real* deltas
    out += ((block.first_row - job.data.first_row) * output_count + output) * column_count
    for row in range(block.row_count):
        if model.is_encoded or model.branch_count > 1:
            sum_column_deltas(sums, block, row)
            for i in range(column_count):
                out[i] = <output_float>(sums[i] * inverse_scale[i] * scale)
        else:
            deltas = get_row_slot(block, row, job.plan.deltas_slot + model.layer_slot_count)
            for i in range(column_count):
                out[i] = <output_float>(deltas[i * block.width] * inverse_scale[i] * scale)
        out += output_count * column_count


cdef void write_column_deltas(
    const Block* block, intp output, intp output_count, double scale
) noexcept nogil:
    cdef const Job* job = block.job
    cdef double* sums = <double*>get_workspace(job, block.worker_index)
    if job.result.out_is_double:
        write_input_derivatives(<double*>job.result.out, block, output, output_count, scale, sums)
    else:
        write_input_derivatives(<float*>job.result.out, block, output, output_count, scale, sums)


cdef void compute_input_jacobian_block(Block* block) noexcept nogil:
    cdef const Model* model = block.job.model
    cdef intp output_count = get_last_layer(block.job).unit_count
    cdef intp output
    block.needs_column_deltas = True
    finalize_outputs(block)
    for output in range(output_count):
        if should_stop(block):
            return
        differentiate_output(block, output)
        write_column_deltas(block, output, output_count, model.output_scaling.scale[output])


cdef void run_backward_block(Block* block) noexcept nogil:
    """Backpropagate the caller's output gradient to the parameters and the input columns."""
    cdef const Model* model = block.job.model
    cdef intp i
    finalize_outputs(block)
    for i in range(block.panel_count if model.quantile_order else 0):
        enforce_quantile_order(block[0], i)
    map_panels(set_output_deltas, block, NULL, get_last_layer(block.job).unit_count)
    run_backward_pass(block)
    block.needs_column_deltas = True
    for i in range(model.branch_count):
        propagate_deltas(block, get_first_layer(model, &model.branches[i]))
    block.needs_column_deltas = False
    write_column_deltas(block, 0, 1, 1)


cdef inline void write_slot_products(
    real* out, const Block* block, intp left_slot, intp right_slot
) noexcept nogil:
    """Write the product of two slots for each row of the block."""
    cdef intp panel, lane_start, row_count
    cdef vec product
    for panel in range(block.panel_count):
        row_count = get_panel_rows(block, panel)
        for lane_start from 0 <= lane_start < row_count by LANES:
            product = load(get_slot(block, panel, left_slot) + lane_start)
            product *= load(get_slot(block, panel, right_slot) + lane_start)
            store_partial(out + panel * block.width + lane_start, product, row_count - lane_start)


cdef void write_residuals(real* out, const Block* block, intp output) noexcept nogil:
    cdef intp panel, lane_start, row_count
    cdef Outputs outputs
    cdef vec error
    for panel in range(block.panel_count):
        row_count = get_panel_rows(block, panel)
        for lane_start from 0 <= lane_start < row_count by LANES:
            outputs = get_outputs(block, panel, lane_start)
            error = load_rows(outputs.values + output * outputs.width, outputs.width)
            error -= get_target(&block.job.loss, &outputs, output)
            error *= vec_sqrt(
                apply_target_weight(&outputs, output, get_sample_weights(block, panel, lane_start))
            )
            store_partial(out + panel * block.width + lane_start, error, row_count - lane_start)


cdef void clear_derivatives(
    real* out, intp parameter_count, intp stride, const Block* block
) noexcept nogil:
    cdef intp i
    for i in range(parameter_count):
        memset(out + i * stride, 0, block.row_count * sizeof(real))


cdef void write_branch_derivatives(
    real* out, intp stride, const Block* block, const Branch* branch
) noexcept nogil:
    """Write a branch's parameter derivatives, with rows adjacent and parameters `stride` apart."""
    cdef const Job* job = block.job
    cdef const Layer* layer
    cdef const CategoryEmbedding* embedding
    cdef intp i, j, k
    for i in range(branch.depth):
        layer = get_first_layer(job.model, branch) + i
        set_bias_input(block, layer)
        for k in range(layer.input_count + 1):
            for j in range(layer.unit_count):
                write_slot_products(
                    out + (layer.segment.start + k * layer.unit_count + j) * stride, block,
                    layer.input_slot + k, job.plan.deltas_slot + layer.output_slot + j,
                )
    if branch.numeric_embedding_count:
        clear_derivatives(
            out + branch.embedding_start * stride, get_numeric_tables_size(job.model, branch),
            stride, block,
        )
        add_numeric_embedding_gradient(
            out + branch.embedding_start * stride, stride, 1, block, branch
        )
    for i in range(branch.category_embedding_count):
        embedding = &job.model.category_embeddings[branch.first_category_embedding + i]
        clear_derivatives(
            out + embedding.start * stride, embedding.row_count * embedding.width, stride, block
        )
        add_category_embedding_gradient(out + embedding.start * stride, stride, 1, block, embedding)


cdef void compute_residual_jacobian_block(const Block* block) noexcept nogil:
    """Write the residuals and their Jacobian, scaled by the square roots of their weights."""
    cdef const Job* job = block.job
    cdef intp output_count = get_last_layer(job).unit_count
    cdef intp stride = output_count * job.data.row_count
    cdef intp output, panel, i
    cdef real* out
    finalize_outputs(block)
    for panel in range(block.panel_count):
        read_targets(block, panel, get_workspace(job, block.worker_index))
    for output in range(output_count):
        differentiate_output(block, output)
        out = (
            <real*>job.result.out
            + output * job.data.row_count
            + block.first_row
            - job.data.first_row
        )
        for i in range(job.model.branch_count):
            write_branch_derivatives(out, stride, block, &job.model.branches[i])
        write_residuals(out + job.model.parameter_count * stride, block, output)
