# Activation functions. Each returns its value and sets `activation_grad` to its derivative. The
# compiler eliminates the derivative where the caller does not store it.
#
# Uses: vectors, elementary.

from job cimport *
from simd cimport *


cdef enum:
    INTERLEAVED_VECTORS = 4  # independent dependency chains, which hide instruction latency

cdef extern from *:  # macros, which the compiler folds as constants
    double DEFAULT_NEGATIVE_SLOPE "0.01"
    double GATE_SATURATION "1000.0"  # a sigmoid gate is exactly 0 or 1 beyond this magnitude

ctypedef vec (*ActivationFunction)(vec x, vec* activation_grad) noexcept nogil


cdef inline vec compute_identity(vec x, vec* activation_grad) noexcept nogil:
    activation_grad[0] = splat(1)
    return x


cdef inline vec compute_sigmoid(vec x, vec* activation_grad) noexcept nogil:
    cdef vec e = compute_exp_nonpositive(negate_abs(x))
    cdef vec y = vec_max(mask_vector(compare_less(splat(0), x), splat(1)), e) / (splat(1) + e)
    activation_grad[0] = mul_add(-y, y, y)
    return y


cdef inline vec compute_tanh(vec x, vec* activation_grad) noexcept nogil:
    cdef vec e = compute_expm1_nonpositive(splat(-2) * vec_abs(x))
    cdef vec y = e / (splat(-2) - e)
    activation_grad[0] = mul_add(-y, y, splat(1))
    return flip_sign(y, get_sign_bits(x))


cdef inline vec compute_relu(vec x, vec* activation_grad) noexcept nogil:
    activation_grad[0] = mask_vector(compare_less(splat(0), x), splat(1))
    return vec_max(splat(0), x)


cdef inline vec compute_leaky_relu(vec x, vec* activation_grad) noexcept nogil:
    activation_grad[0] = vec_max(
        splat(DEFAULT_NEGATIVE_SLOPE), mask_vector(compare_less(splat(0), x), splat(1))
    )
    return x * activation_grad[0]


cdef inline vec compute_elu(vec x, vec* activation_grad) noexcept nogil:
    cdef vec e = compute_expm1_nonpositive(vec_min(splat(0), x))
    activation_grad[0] = e + splat(1)
    return vec_max(splat(0), x) + e


cdef inline vec apply_gate(vec x, vec gate, vec gate_grad, vec* activation_grad) noexcept nogil:
    """Return x * sigmoid(gate). `x` is clamped to avoid the product of infinity and zero."""
    cdef vec sigmoid_grad
    cdef vec s = compute_sigmoid(gate, &sigmoid_grad)
    x = vec_max(splat(-GATE_SATURATION), x)
    activation_grad[0] = mul_add(vec_min(splat(GATE_SATURATION), x) * gate_grad, sigmoid_grad, s)
    return x * s


cdef inline vec compute_silu(vec x, vec* activation_grad) noexcept nogil:
    return apply_gate(x, x, splat(1), activation_grad)


cdef inline vec compute_gelu(vec x, vec* activation_grad) noexcept nogil:
    # (1 + tanh u) / 2 = sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
    cdef double linear = 1.5957691216057308
    cdef double cubic = linear * 0.044715
    cdef vec square = vec_min(splat(GATE_SATURATION * GATE_SATURATION), x * x)
    cdef vec gate = x * mul_add(square, splat(cubic), splat(linear))
    return apply_gate(x, gate, mul_add(square, splat(3 * cubic), splat(linear)), activation_grad)


cdef inline vec compute_exact_gelu(vec x, vec* activation_grad) noexcept nogil:
    cdef vec clamped = clamp_vector(x, -GATE_SATURATION, GATE_SATURATION)
    cdef vec gaussian
    cdef vec tail = compute_normal_tail(vec_abs(clamped), &gaussian)
    cdef vec gate = select_lanes(compare_less(x, splat(0)), tail, splat(1) - tail)
    # The constant is 1 / sqrt(2 pi).
    activation_grad[0] = mul_add(clamped * gaussian, splat(0.3989422804014327), gate)
    return vec_max(splat(-GATE_SATURATION), x) * gate


cdef inline vec compute_softplus(vec x, vec* activation_grad) noexcept nogil:
    cdef vec unused
    activation_grad[0] = compute_sigmoid(x, &unused)
    return vec_max(splat(0), x) + compute_log1p(compute_exp_nonpositive(negate_abs(x)))


cdef inline vec compute_exponential(vec x, vec* activation_grad) noexcept nogil:
    activation_grad[0] = compute_exp(x)
    return activation_grad[0]


cdef inline void map_interleaved(
    int vector_count, ActivationFunction formula, const real* x, real* y, real* activation_grads
) noexcept nogil:
    cdef vec[INTERLEAVED_VECTORS] values, derivatives
    cdef int j
    for j in range(vector_count):
        values[j] = formula(load(x + j * LANES), &derivatives[j])
    for j in range(vector_count):
        store(y + j * LANES, values[j])
        if activation_grads:
            store(activation_grads + j * LANES, derivatives[j])


cdef inline void map_vectors(
    ActivationFunction formula, const real* x, real* y, real* activation_grads, intp count
) noexcept nogil:
    cdef intp i = 0
    while count - i > (INTERLEAVED_VECTORS - 1) * LANES:
        if activation_grads:
            map_interleaved(INTERLEAVED_VECTORS, formula, x + i, y + i, activation_grads + i)
        else:
            map_interleaved(INTERLEAVED_VECTORS, formula, x + i, y + i, NULL)
        i += INTERLEAVED_VECTORS * LANES
    while i < count:
        if activation_grads:
            map_interleaved(1, formula, x + i, y + i, activation_grads + i)
        else:
            map_interleaved(1, formula, x + i, y + i, NULL)
        i += LANES


cdef void activate_vectors(
    int kind, const real* x, real* y, real* activation_grads, intp count
) noexcept nogil:
    """Apply activation `kind` to `count` elements, rounded up to whole vectors.

    `y` may alias `x`, and `activation_grads` may be NULL.
    """
    if kind == SIGMOID:
        map_vectors(compute_sigmoid, x, y, activation_grads, count)
    elif kind == TANH:
        map_vectors(compute_tanh, x, y, activation_grads, count)
    elif kind == RELU:
        map_vectors(compute_relu, x, y, activation_grads, count)
    elif kind == LEAKY_RELU:
        map_vectors(compute_leaky_relu, x, y, activation_grads, count)
    elif kind == ELU:
        map_vectors(compute_elu, x, y, activation_grads, count)
    elif kind == SILU:
        map_vectors(compute_silu, x, y, activation_grads, count)
    elif kind == GELU:
        map_vectors(compute_gelu, x, y, activation_grads, count)
    elif kind == EXACT_GELU:
        map_vectors(compute_exact_gelu, x, y, activation_grads, count)
    elif kind == SOFTPLUS:
        map_vectors(compute_softplus, x, y, activation_grads, count)
    elif kind == SIN:
        map_vectors(compute_sine, x, y, activation_grads, count)
    elif kind == EXP:
        map_vectors(compute_exponential, x, y, activation_grads, count)
    elif activation_grads or x != y:
        map_vectors(compute_identity, x, y, activation_grads, count)


cdef void apply_leaky_relu(
    real negative_slope, real* values, real* activation_grads, intp count
) noexcept nogil:
    cdef vec activation_grad
    cdef intp i
    for i from 0 <= i < count by LANES:
        activation_grad = select_lanes(
            compare_less(splat(0), load(values + i)), splat(1), splat(negative_slope)
        )
        store(values + i, load(values + i) * activation_grad)
        if activation_grads:
            store(activation_grads + i, activation_grad)


cdef void activate_elements(
    int kind, const real* x, real* y, real* activation_grads, intp count
) noexcept nogil:
    """Apply activation `kind` to exactly `count` elements, without accessing any padding."""
    cdef intp remainder = count % LANES
    cdef intp vector_end = count - remainder
    cdef vec last, activation_grad
    activate_vectors(kind, x, y, activation_grads, vector_end)
    if remainder:
        last = load_partial(x + vector_end, remainder)
        activate_vectors(kind, <real*>&last, <real*>&last, <real*>&activation_grad, LANES)
        store_partial(y + vector_end, last, remainder)
        if activation_grads:
            store_partial(activation_grads + vector_end, activation_grad, remainder)


cdef inline vec find_max_logit(const real* z, intp unit_count, intp width) noexcept nogil:
    cdef vec max_logit = load_rows(z, width)
    cdef intp j
    for j in range(1, unit_count):
        max_logit = vec_max(max_logit, load_rows(z + j * width, width))
    return max_logit


cdef inline vec apply_softmax(real* z, intp unit_count, intp width) noexcept nogil:
    """Convert the logits `z` to probabilities in place, and return their log-sum-exp."""
    cdef vec max_logit = find_max_logit(z, unit_count, width)
    cdef vec total = splat(0)
    cdef vec e
    cdef intp j
    for j in range(unit_count):
        e = load_rows(z + j * width, width)
        # Infinite logits get equal probabilities. Subtracting them would give NaN.
        e = compute_exp_nonpositive(mask_vector(~compare_equal(e, max_logit), e - max_logit))
        store_rows(z + j * width, e, width)
        total += e
    e = splat(1) / total
    for j in range(unit_count):
        store_rows(z + j * width, load_rows(z + j * width, width) * e, width)
    return max_logit + compute_log(total)


cdef void apply_log_softmax(real* z, intp unit_count, intp width) noexcept nogil:
    cdef vec max_logit = find_max_logit(z, unit_count, width)
    cdef vec total = splat(0)
    cdef vec shifted
    cdef intp j
    for j in range(unit_count):
        shifted = load_rows(z + j * width, width)
        shifted = mask_vector(~compare_equal(shifted, max_logit), shifted - max_logit)
        store_rows(z + j * width, shifted, width)
        total += compute_exp_nonpositive(shifted)
    total = compute_log(total)
    for j in range(unit_count):
        store_rows(z + j * width, load_rows(z + j * width, width) - total, width)


cdef inline bint is_softmax_activation(int kind) noexcept nogil:
    return kind == SOFTMAX or kind == LOG_SOFTMAX


cdef inline void normalize_logits(int kind, real* z, intp unit_count, intp width) noexcept nogil:
    if kind == SOFTMAX:
        apply_softmax(z, unit_count, width)
    elif kind == LOG_SOFTMAX:
        apply_log_softmax(z, unit_count, width)


cdef void activate_array(int kind, const void* x, void* y, intp count) noexcept nogil:
    activate_elements(kind, <const real*>x, <real*>y, NULL, count)


cdef void compute_sigmoid_derivative(const void* y, void* out, intp count) noexcept nogil:
    cdef const real* values = <const real*>y
    cdef intp i
    for i in range(count):
        (<real*>out)[i] = values[i] * (<real>1 - values[i])
