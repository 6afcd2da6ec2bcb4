# Element-wise parameter updates: SGD, momentum and Adam, with L1, L2 and weight decay.
#
# Uses: vectors, blocks.

from libc.math cimport sqrt

from job cimport *
from simd cimport *


cdef inline Step compute_step(
    const Optimizer* optimizer, double progress, intp row_count
) noexcept nogil:
    """Return the coefficients of the next update. Call `advance_counters` after applying it."""
    cdef const Counters* counters = optimizer.counters
    cdef double position = progress * optimizer.schedule_segments
    cdef double rate = optimizer.learning_rate
    cdef intp knot = min(<intp>position, optimizer.schedule_segments - 1)
    rate *= (
        optimizer.schedule[knot]
        + (position - knot) * (optimizer.schedule[knot + 1] - optimizer.schedule[knot])
    )
    cdef double decay_factor = 1 - rate * optimizer.weight_decay
    cdef double warmup_factor = (
        progress / optimizer.l1_warmup if progress < optimizer.l1_warmup else 1
    )
    if has_second_moment(optimizer):
        rate *= sqrt(1 - counters.beta2_power * optimizer.beta2)
        rate /= 1 - counters.beta1_power * optimizer.momentum
    return Step(
        learning_rate=rate,
        momentum=optimizer.momentum,
        beta2=optimizer.beta2,
        epsilon=optimizer.epsilon,
        l1=warmup_factor * optimizer.l1,
        deep_l1=warmup_factor * optimizer.deep_l1,
        l2=optimizer.l2 / row_count if optimizer.l2_per_batch else optimizer.l2,
        decay_factor=decay_factor,
    )


cdef inline void advance_counters(const Optimizer* optimizer) noexcept nogil:
    optimizer.counters.step_count += 1
    optimizer.counters.beta1_power *= optimizer.momentum
    optimizer.counters.beta2_power *= optimizer.beta2


cdef inline vec add_penalty_gradients(vec gradient, vec w, const Step* step) noexcept nogil:
    gradient = mul_add(splat(step.l2), w, gradient)
    return mul_add(splat(step.l1), compute_signum(w), gradient) if step.l1 else gradient


cdef inline Step get_layer_step(const Step* step, const Segment* weights) noexcept nogil:
    cdef Step layer_step = step[0]
    if weights.layer_index:
        layer_step.l1 = step.deep_l1
    return layer_step


cdef inline void update_vector(
    real* weights, real* first_moment, real* second_moment, intp offset, vec g, const Step* step,
    intp count, UpdateRule rule, bint is_penalized,
) noexcept nogil:
    # Another thread may own the elements past `count`.
    cdef vec w = load_partial(weights + offset, count)
    cdef vec rate = splat(-step.learning_rate)
    cdef vec beta = splat(step.momentum)
    cdef vec m, v
    if is_penalized:
        g = add_penalty_gradients(g, w, step)
        w *= splat(step.decay_factor)
    if rule == RULE_SGD:
        w = mul_add(rate, g, w)
    elif rule == RULE_ADAM:
        m = mul_add(beta, load_partial(first_moment + offset, count) - g, g)
        v = mul_add(
            splat(step.beta2), load_partial(second_moment + offset, count),
            splat(1 - step.beta2) * g * g,
        )
        w = mul_add(rate, m / (vec_sqrt(v) + splat(step.epsilon)), w)
        store_partial(second_moment + offset, v, count)
    else:
        m = mul_add(beta, load_partial(first_moment + offset, count), rate * g)
        w += (mul_add(beta, m, rate * g) if rule == RULE_NESTEROV else m)
    if rule != RULE_SGD:
        store_partial(first_moment + offset, m, count)
    store_partial(weights + offset, w, count)


cdef inline void update_range(
    const Job* job, const Step* step, real* weights, intp first, const real* gradient, intp count,
    UpdateRule rule, bint is_penalized,
) noexcept nogil:
    """Update `count` parameters. `weights` and `gradient` point at parameter index `first`."""
    cdef real* first_moment = (
        NULL if rule == RULE_SGD else <real*>job.optimizer.first_moment + first
    )
    cdef real* second_moment = (
        <real*>job.optimizer.second_moment + first if rule == RULE_ADAM else NULL
    )
    cdef Step local_step = step[0]  # a local copy, which no store can alias
    cdef intp remainder = count % LANES
    cdef intp vector_end = count - remainder
    cdef intp i
    for i from 0 <= i < vector_end by LANES:
        update_vector(
            weights, first_moment, second_moment, i, load(gradient + i), &local_step, LANES, rule,
            is_penalized,
        )
    if remainder:
        update_vector(
            weights, first_moment, second_moment, vector_end,
            load_partial(gradient + vector_end, remainder), &local_step, remainder, rule,
            is_penalized,
        )


cdef inline void dispatch_update(
    const Job* job, const Step* step, intp first, const real* gradient, intp count,
    bint is_penalized,
) noexcept nogil:
    cdef real* weights = <real*>job.model.parameters + first
    if has_second_moment(job.optimizer):
        update_range(job, step, weights, first, gradient, count, RULE_ADAM, is_penalized)
    elif job.optimizer.rule == RULE_SGD:
        update_range(job, step, weights, first, gradient, count, RULE_SGD, is_penalized)
    elif job.optimizer.rule == RULE_NESTEROV:
        update_range(job, step, weights, first, gradient, count, RULE_NESTEROV, is_penalized)
    else:
        update_range(job, step, weights, first, gradient, count, RULE_MOMENTUM, is_penalized)


cdef inline bint has_penalty(const Step* step) noexcept nogil:
    return step.l1 != 0 or step.l2 != 0 or step.decay_factor != 1


cdef inline bint is_penalized_segment(const Segment* segment) noexcept nogil:
    return segment.kind == WEIGHTS


cdef void update_parameters(
    const Job* job, const Step* step, const Segment* segment, intp first, const real* gradient,
    intp count,
) noexcept nogil:
    """Update `count` parameters from index `first`, which lies in `segment` or a later one."""
    cdef intp stop = first + count
    cdef intp end
    cdef Step layer_step
    debug_assert(segment.start <= first and stop <= job.model.parameter_count)
    if not has_penalty(step):
        dispatch_update(job, step, first, gradient, count, False)
        return
    while first < stop:
        while first >= segment.stop:
            segment += 1
        end = min(stop, segment.stop)
        if is_penalized_segment(segment):
            layer_step = get_layer_step(step, segment)
            dispatch_update(job, &layer_step, first, gradient, end - first, True)
        else:
            dispatch_update(job, step, first, gradient, end - first, False)
        gradient += end - first
        first = end


cdef inline void prefetch_update(const Job* job, intp first, intp count) noexcept nogil:
    cdef intp i
    for i from first <= i < first + count by CACHE_LINE_BYTES // REAL_BYTES:
        prefetch(<real*>job.model.parameters + i)
        if job.optimizer.rule != RULE_SGD:
            prefetch(<real*>job.optimizer.first_moment + i)
        if has_second_moment(job.optimizer):
            prefetch(<real*>job.optimizer.second_moment + i)


cdef double sum_squared_weights(const Model* model) noexcept nogil:
    cdef const Segment* segment
    cdef vec even = splat(0)
    cdef vec odd = splat(0)
    cdef vec w
    cdef intp index, i
    for index in range(model.segment_count):
        segment = &model.segments[index]
        if is_penalized_segment(segment):
            for i from segment.start <= i < segment.stop by LANES:
                w = load_partial(<const real*>model.parameters + i, segment.stop - i)
                even, odd = odd, mul_add(w, w, even)
    return sum_lanes(even + odd)
