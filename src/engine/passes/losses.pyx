# Loss functions, and their derivatives with respect to the last layer's pre-activations (deltas).
#
# Uses: vectors, elementary, activations, blocks, tables.

from job cimport *
from simd cimport *


cdef struct Outputs:  # the last layer's slots for one vector of rows
    real* values
    real* activation_grads  # NULL if no gradient is needed
    real* deltas
    const real* targets
    const real* target_weights  # NULL if the job has no per-target weights
    intp unit_count, width
    int activation


cdef inline Outputs get_outputs(const Block* block, intp panel, intp lane_start) noexcept nogil:
    cdef const Job* job = block.job
    cdef const Layer* layer = get_last_layer(job)
    cdef real* values = get_slot(block, panel, layer.output_slot) + lane_start
    cdef real* target_weights = NULL
    if job.data.target_weights.data:
        target_weights = get_slot(block, panel, job.plan.target_weights_slot) + lane_start
    return Outputs(
        values=values,
        activation_grads=get_activation_grads(block, values),
        deltas=values + job.plan.deltas_slot * block.width,
        targets=get_slot(block, panel, job.plan.targets_slot) + lane_start,
        target_weights=target_weights,
        unit_count=layer.unit_count,
        width=block.width,
        activation=layer.activation,
    )


cdef inline vec compute_unit_loss(
    const Loss* loss, intp unit, vec y, vec target, vec* derivative
) noexcept nogil:
    """Return the loss of one output and set its `derivative` with respect to `y`.

    `y` is the pre-activation for the Poisson, gamma, Tweedie and cross-entropy losses.
    """
    cdef vec error = y - target
    cdef vec value, mean_term, target_term
    if loss.kind == SQUARED_ERROR:
        derivative[0] = error
        return splat(0.5) * error * error
    if loss.kind == ABSOLUTE_ERROR:
        derivative[0] = compute_signum(error)
        return vec_abs(error)
    if loss.kind == HUBER:
        derivative[0] = clamp_vector(error, -loss.huber_delta, loss.huber_delta)
        return derivative[0] * mul_add(splat(-0.5), derivative[0], error)
    if loss.kind == QUANTILE:
        derivative[0] = (
            mask_vector(compare_less(splat(0), error), splat(1)) - splat(loss.quantiles[unit])
        )
        return derivative[0] * error
    if loss.kind == POISSON:  # Poisson, gamma and Tweedie are half deviances, with minimum 0
        derivative[0] = compute_exp(y) - target
        return (
            derivative[0]
            + mask_vector(compare_less(splat(0), target), target * (compute_log(target) - y))
        )
    if loss.kind == GAMMA:
        value = compute_log(target) - y
        derivative[0] = splat(1) - compute_exp(value)
        return -derivative[0] - value
    if loss.kind == TWEEDIE:
        mean_term = compute_exp(splat(2 - loss.power) * y)
        target_term = mask_vector(
            compare_less(splat(0), target), target * compute_exp(splat(1 - loss.power) * y)
        )
        value = mask_vector(
            compare_less(splat(0), target), compute_exp(splat(2 - loss.power) * compute_log(target))
        )
        derivative[0] = mean_term - target_term
        return (
            (mean_term - value) / splat(2 - loss.power)
            + (target_term - value) / splat(loss.power - 1)
        )
    target = mul_add(target, splat(1 - loss.smoothing), splat(loss.smoothing / 2))
    value = compute_softplus(y, derivative)
    derivative[0] -= target
    return mul_add(-target, y, value)


cdef void backpropagate_softmax(const Outputs* outputs) noexcept nogil:
    """Convert derivatives by the probabilities or log-probabilities to those by the logits."""
    cdef bint is_log = outputs.activation == LOG_SOFTMAX
    cdef vec total = splat(0)
    cdef vec p, delta
    cdef intp offset, j
    for j in range(outputs.unit_count):
        offset = j * outputs.width
        p = splat(1) if is_log else load_rows(outputs.values + offset, outputs.width)
        total = mul_add(load_rows(outputs.deltas + offset, outputs.width), p, total)
    for j in range(outputs.unit_count):
        offset = j * outputs.width
        p = load_rows(outputs.values + offset, outputs.width)
        delta = load_rows(outputs.deltas + offset, outputs.width)
        delta = delta - compute_exp_nonpositive(p) * total if is_log else p * (delta - total)
        store_rows(outputs.deltas + offset, delta, outputs.width)


cdef inline vec apply_target_weight(const Outputs* outputs, intp unit, vec value) noexcept nogil:
    """Multiply `value` by its target weight. A zero weight gives zero even if `value` is NaN."""
    if not outputs.target_weights:
        return value
    cdef vec weight = load_rows(outputs.target_weights + unit * outputs.width, outputs.width)
    return mask_vector(compare_less(splat(0), weight), weight * value)


cdef inline vec compute_elementwise_loss(
    const Loss* loss, const Outputs* outputs, vec weight
) noexcept nogil:
    cdef vec total = splat(0)
    cdef vec derivative, unit_value
    cdef intp offset, j
    normalize_logits(outputs.activation, outputs.values, outputs.unit_count, outputs.width)
    for j in range(outputs.unit_count):
        offset = j * outputs.width
        unit_value = compute_unit_loss(
            loss, j, load_rows(outputs.values + offset, outputs.width),
            get_target(loss, outputs, j), &derivative,
        )
        total += apply_target_weight(outputs, j, unit_value)
        if outputs.activation_grads:
            derivative = (
                weight * derivative * load_rows(outputs.activation_grads + offset, outputs.width)
            )
            store_rows(
                outputs.deltas + offset, apply_target_weight(outputs, j, derivative), outputs.width
            )
    if is_softmax_activation(outputs.activation) and outputs.activation_grads:
        backpropagate_softmax(outputs)
    return total


cdef inline vec get_target(const Loss* loss, const Outputs* outputs, intp unit) noexcept nogil:
    if loss.takes_labels:
        return mask_vector(
            compare_equal(load_rows(outputs.targets, outputs.width), splat(unit)), splat(1)
        )
    return load_rows(outputs.targets + unit * outputs.width, outputs.width)


cdef inline vec compute_softmax_cross_entropy(
    const Loss* loss, const Outputs* outputs, vec weight
) noexcept nogil:
    cdef vec confidence = splat(1 - loss.smoothing)
    cdef vec uniform_mass = splat(loss.smoothing / outputs.unit_count)
    cdef vec max_logit = find_max_logit(outputs.values, outputs.unit_count, outputs.width)
    cdef vec total = splat(0)
    cdef vec mass = splat(0)
    cdef vec target, z
    cdef intp offset, j
    for j in range(outputs.unit_count):
        offset = j * outputs.width
        target = mul_add(get_target(loss, outputs, j), confidence, uniform_mass)
        # Subtracting the maximum prevents cancellation when the logits are large.
        z = load_rows(outputs.values + offset, outputs.width) - max_logit
        store_rows(outputs.values + offset, z, outputs.width)
        total -= mask_vector(compare_less(splat(0), target), target * z)
        mass += target
    total = mul_add(mass, apply_softmax(outputs.values, outputs.unit_count, outputs.width), total)
    if outputs.activation_grads:
        for j in range(outputs.unit_count):
            offset = j * outputs.width
            target = mul_add(get_target(loss, outputs, j), confidence, uniform_mass)
            z = mul_add(mass, load_rows(outputs.values + offset, outputs.width), -target)
            store_rows(outputs.deltas + offset, weight * z, outputs.width)
    return total


cdef inline void read_targets(const Block* block, intp panel, real* workspace) noexcept nogil:
    cdef const Data* data = &block.job.data
    cdef const Plan* plan = &block.job.plan
    gather_panel(
        block, panel, plan.targets_slot, &data.targets, &block.job.model.output_scaling, workspace
    )
    if data.weights.data:
        gather_panel(
            block, panel, plan.weights_slot, &data.weights, &data.weight_scaling, workspace
        )
    if data.target_weights.data:
        gather_panel(
            block, panel, plan.target_weights_slot, &data.target_weights,
            &data.target_weight_scaling, workspace,
        )


cdef inline vec get_sample_weights(const Block* block, intp panel, intp lane_start) noexcept nogil:
    if not block.job.data.weights.data:
        return splat(1)
    return load_rows(get_slot(block, panel, block.job.plan.weights_slot) + lane_start, block.width)


cdef void compute_panel_losses(
    const Block* block, const Layer* _layer, Span panels, Span _unused, real* workspace
) noexcept nogil:
    """Compute each panel's weighted loss and, if the job needs a gradient, its deltas."""
    cdef const Loss* loss = &block.job.loss
    cdef vec total, weight, losses
    cdef intp panel, lane_start, row_count
    cdef Outputs outputs
    for panel in range(panels.start, panels.stop):
        read_targets(block, panel, workspace)
        row_count = get_panel_rows(block, panel)
        total = splat(0)
        for lane_start from 0 <= lane_start < row_count by LANES:
            outputs = get_outputs(block, panel, lane_start)
            weight = get_sample_weights(block, panel, lane_start)
            if loss.is_softmax:
                losses = compute_softmax_cross_entropy(
                    loss, &outputs, weight * splat(block.loss_scale)
                )
            else:
                losses = compute_elementwise_loss(loss, &outputs, weight * splat(block.loss_scale))
            total += mask_vector(make_prefix_mask(row_count - lane_start), weight * losses)
        block.panel_losses[panel] = sum_lanes(total)


cdef inline double compute_loss(const Block* block) noexcept nogil:
    cdef double total = 0
    cdef intp panel
    map_panels(compute_panel_losses, block, NULL, get_last_layer(block.job).unit_count)
    for panel in range(block.panel_count):
        total += block.panel_losses[panel]
    return total


cdef inline void read_output_gradient(const Block* block, intp row) noexcept nogil:
    """Copy the caller's output gradient for `row` into the target slots.

    An output that `enforce_quantile_order` raised passes its gradient to its predecessor.
    """
    cdef const Job* job = block.job
    cdef const intp* quantile_order = job.model.quantile_order
    cdef intp unit_count = get_last_layer(job).unit_count
    cdef intp width = block.width
    cdef intp j
    cdef const double* output_gradient = (
        job.output_gradient + (block.first_row - block.batch_first_row + row) * unit_count
    )
    cdef const real* values = get_row_slot(block, row, get_last_layer(job).output_slot)
    cdef real* out = get_row_slot(block, row, job.plan.targets_slot)
    for j in range(unit_count):
        out[j * width] = <real>(output_gradient[j] * job.model.output_scaling.scale[j])
    for j in range(unit_count - 1 if quantile_order else 0, 0, -1):
        if values[quantile_order[j] * width] == values[quantile_order[j - 1] * width]:
            out[quantile_order[j - 1] * width] += out[quantile_order[j] * width]
            out[quantile_order[j] * width] = 0


cdef void set_output_deltas(
    const Block* block, const Layer* _layer, Span panels, Span _unused, real* _workspace
) noexcept nogil:
    """Set the last layer's deltas from the caller's gradient. The outputs must be final."""
    cdef intp panel, lane_start, offset, row
    cdef Outputs outputs
    cdef vec delta
    for panel in range(panels.start, panels.stop):
        for row in range(get_panel_rows(block, panel)):
            read_output_gradient(block, panel * block.width + row)
        for lane_start from 0 <= lane_start < get_panel_rows(block, panel) by LANES:
            outputs = get_outputs(block, panel, lane_start)
            for offset from 0 <= offset < outputs.unit_count * outputs.width by outputs.width:
                delta = (
                    load_rows(outputs.targets + offset, outputs.width)
                    * load_rows(outputs.activation_grads + offset, outputs.width)
                )
                store_rows(outputs.deltas + offset, delta, outputs.width)
            if is_softmax_activation(outputs.activation):
                backpropagate_softmax(&outputs)
