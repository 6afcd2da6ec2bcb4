# Vectorized exponential, logarithm, sine and normal tail probability. Each function reduces the
# range of its argument and evaluates a series, truncated at the precision of the dtype.
#
# Uses: vectors.

from libc.math cimport INFINITY, M_1_PI, M_LN2, M_LOG2E, M_SQRT1_2, cos, fabs, sin

from simd cimport *


cdef enum:
    FACTORIAL_COUNT = 24

cdef real[FACTORIAL_COUNT] INVERSE_FACTORIALS
cdef double factorial = 1
cdef int degree
for degree in range(FACTORIAL_COUNT):
    INVERSE_FACTORIALS[degree] = 1 / factorial
    factorial *= degree + 1


cdef inline int get_term_count(int for_float32, int for_float64) noexcept nogil:
    return for_float32 if REAL_BYTES == 4 else for_float64


cdef inline vec evaluate_taylor(vec x, int first, int step, int count) noexcept nogil:
    """Return the sum of x^i / (first + i * step)! for i in range(count)."""
    cdef vec total = splat(INVERSE_FACTORIALS[first + (count - 1) * step])
    cdef int i
    for i in range(count - 2, -1, -1):
        total = mul_add(total, x, splat(INVERSE_FACTORIALS[first + i * step]))
    return total


cdef inline vec split_exp(vec x, vec* power, int bias) noexcept nogil:
    """Return p and set `power` so that exp(x) = power * (1 + p), if `bias` is EXPONENT_BIAS.

    `power` is zero where it would be subnormal. `x` must be at least `get_min_exp_argument()`.
    """
    cdef vec shifted = mul_add(x, splat(M_LOG2E), get_rounding_constant(bias))
    cdef vec n = shifted - get_rounding_constant(bias)
    # ln 2 is split in two. The high part has few bits, so its product with n is exact.
    cdef vec r = mul_add(n, splat(-0.693145751953125), x)
    r = mul_add(n, splat(-1.4286068203094172e-06), r)
    power[0] = as_vec(shift_left(as_bits(shifted), MANTISSA_BITS))
    return mul_add(r * r, evaluate_taylor(r, 2, 1, get_term_count(6, 12)), r)


cdef inline vec get_min_exp_argument() noexcept nogil:
    return splat(-M_LN2 * EXPONENT_BIAS)


cdef inline vec compute_exp_nonpositive(vec x) noexcept nogil:
    cdef vec power
    cdef vec p = split_exp(vec_max(get_min_exp_argument(), x), &power, EXPONENT_BIAS)
    return mul_add(p, power, power)


cdef inline vec compute_expm1_nonpositive(vec x) noexcept nogil:
    cdef vec power
    cdef vec p = split_exp(vec_max(get_min_exp_argument(), x), &power, EXPONENT_BIAS)
    return mul_add(p, power, power - splat(1))


cdef inline vec compute_exp(vec x) noexcept nogil:
    # The power of two overflows for the largest finite results, so positive x uses half of it.
    cdef bits is_positive = compare_less(splat(0), x)
    cdef vec half_power, power, p
    x = vec_min(splat(M_LN2 * (EXPONENT_BIAS + 1.25)), vec_max(get_min_exp_argument(), x))
    p = split_exp(x, &half_power, EXPONENT_BIAS - 1)
    split_exp(x, &power, EXPONENT_BIAS)
    power = select_lanes(is_positive, half_power, power)
    return mul_add(p, power, power) * select_lanes(is_positive, splat(2), splat(1))


cdef inline vec compute_log(vec x) noexcept nogil:
    """Return log(x) for positive normal `x`. NaN and infinity propagate."""
    # Write x = m * 2^n with m in [1 / sqrt(2), sqrt(2)). Then log m = 2 atanh(s).
    cdef bits biased = shift_right(
        as_bits(x) + (as_bits(splat(1)) - as_bits(splat(M_SQRT1_2))), MANTISSA_BITS
    )
    cdef vec n = (
        as_vec(biased | as_bits(get_rounding_constant(0))) - get_rounding_constant(EXPONENT_BIAS)
    )
    cdef vec m = as_vec(as_bits(x) - shift_left(biased, MANTISSA_BITS) + as_bits(splat(1)))
    cdef vec s = (m - splat(1)) / (m + splat(1))
    cdef vec series = splat(0)
    cdef int i
    for i in range(get_term_count(5, 11) - 1, -1, -1):
        series = mul_add(series, s * s, splat(2.0 / (2 * i + 1)))
    return select_lanes(compare_less(x, splat(INFINITY)), mul_add(n, splat(M_LN2), s * series), x)


cdef inline vec compute_log1p(vec x) noexcept nogil:
    """Return log(1 + x) for `x` in [0, 1], compensated for the rounding error of 1 + x."""
    cdef vec total = splat(1) + x
    return compute_log(total) + (x - (total - splat(1))) / total


cdef enum:
    MAX_REDUCIBLE_ANGLE = 8000  # products with the parts of pi are exact below this angle


cdef void recompute_large_angles(const real* x, real* sines, real* cosines) noexcept nogil:
    cdef int i
    for i in range(LANES):
        if fabs(x[i]) > MAX_REDUCIBLE_ANGLE:
            sines[i] = sin(x[i])
            cosines[i] = cos(x[i])


cdef inline vec compute_sine(vec x, vec* cosine) noexcept nogil:
    cdef vec shifted = mul_add(x, splat(M_1_PI), get_rounding_constant(0))
    cdef vec n = shifted - get_rounding_constant(0)
    cdef bits odd = shift_left(as_bits(shifted), 8 * REAL_BYTES - 1)
    cdef vec[3] spilled
    cdef vec r = mul_add(n, splat(-3.140625), x)
    r = mul_add(n, splat(-0.0009670257568359375), r)
    r = mul_add(n, splat(-6.277114152908325e-07), r)
    r = mul_add(n, splat(-1.2154201013012385e-10), r)
    cdef vec result = flip_sign(r * evaluate_taylor(-r * r, 1, 2, get_term_count(7, 11)), odd)
    cosine[0] = flip_sign(evaluate_taylor(-r * r, 0, 2, get_term_count(7, 12)), odd)
    if is_any_lane_set(compare_less(splat(MAX_REDUCIBLE_ANGLE), vec_abs(x))):
        spilled[0] = x
        spilled[1] = result
        spilled[2] = cosine[0]
        recompute_large_angles(<real*>&spilled[0], <real*>&spilled[1], <real*>&spilled[2])
        result = spilled[1]
        cosine[0] = spilled[2]
    return result


cdef enum:
    TAIL_TERM_COUNT = 24
    MAX_TAIL_SIGMAS = 36  # t in the series below is 0.1 at this bound

# Chebyshev coefficients of P(Z > a) / (t exp(-a² / 2)), for t = 4 / (4 + a) in [0.1, 1]. They are
# tabulated because computing them needs more precision than long double has on some systems.
cdef real[TAIL_TERM_COUNT] TAIL_SERIES = [
    0.25400286016426726, 0.18478944913035655, 0.050182600755316234,
    0.009815680285371524, 0.0011972582179583852, 3.090662278455841e-05,
    -1.6949122525106976e-05, -2.0882396515680734e-06, 2.2924469793242753e-07,
    5.8707898647737555e-08, -4.336585943475428e-09, -1.6049852996634845e-09,
    1.3717401198244696e-10, 4.475027452244295e-11, -5.944968173161927e-12,
    -1.1658753601550957e-12, 2.732896320834512e-13, 2.115687555432743e-14,
    -1.1687576881960702e-14, 2.9383714112409556e-16, 4.2116087500083596e-16,
    -5.908520675219735e-17, -9.69189215464158e-18, 3.581290594030651e-18,
]


cdef inline vec compute_normal_tail(vec a, vec* gaussian) noexcept nogil:
    """Return P(Z > a) for a standard normal Z and a ≥ 0. Set `gaussian` to exp(-a² / 2)."""
    cdef vec t = splat(4) / (splat(4) + vec_min(splat(MAX_TAIL_SIGMAS), a))
    cdef vec u = mul_add(t, splat(20.0 / 9), splat(-11.0 / 9))
    cdef vec previous = splat(0)
    cdef vec current = splat(0)
    cdef int order
    for order in range(get_term_count(10, TAIL_TERM_COUNT) - 1, 0, -1):
        current, previous = mul_add(u + u, current, splat(TAIL_SERIES[order]) - previous), current
    gaussian[0] = compute_exp_nonpositive(splat(-0.5) * a * a)
    return gaussian[0] * t * mul_add(u, current, splat(TAIL_SERIES[0]) - previous)
