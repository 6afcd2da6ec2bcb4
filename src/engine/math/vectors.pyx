# Lane-wise helpers, partial loads and stores, and in-register transposes.

from libc.string cimport memcpy

from job cimport MAX_LANES, debug_assert, intp
from simd cimport *


cdef inline vec get_rounding_constant(int bias) noexcept nogil:
    """Return the addend that rounds a value to an integer, plus `bias`, in the low bits."""
    return splat(1.5 * (1ULL << MANTISSA_BITS) + bias)


cdef inline bits get_sign_bits(vec x) noexcept nogil:
    return as_bits(x) & as_bits(-splat(0))


cdef inline vec flip_sign(vec x, bits sign) noexcept nogil:
    return as_vec(as_bits(x) ^ sign)


cdef inline vec vec_abs(vec x) noexcept nogil:
    return as_vec(as_bits(x) & ~as_bits(-splat(0)))


cdef inline vec negate_abs(vec x) noexcept nogil:
    return as_vec(as_bits(x) | as_bits(-splat(0)))


cdef inline vec mask_vector(bits mask, vec x) noexcept nogil:
    """Return `x` in the lanes where `mask` is set, and zero elsewhere."""
    return as_vec(mask & as_bits(x))


cdef inline vec compute_signum(vec x) noexcept nogil:
    return mask_vector(compare_less(splat(0), vec_abs(x)), flip_sign(splat(1), get_sign_bits(x)))


cdef inline vec clamp_vector(vec x, real low, real high) noexcept nogil:
    """Clamp each lane to [low, high]. NaN propagates."""
    return vec_min(splat(high), vec_max(splat(low), x))


cdef inline bits make_prefix_mask(intp count) noexcept nogil:
    return compare_less(get_lane_indices(), splat(count))


cdef inline double sum_lanes(vec v) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(LANES):
        total += extract_lane(v, i)
    return total


cdef inline void copy_partial(real* target, const real* source, intp count) noexcept nogil:
    """Copy fewer than MAX_LANES elements without a library call or a slow masked store."""
    cdef int level, size
    debug_assert(0 <= count < MAX_LANES)
    for level in range(4):
        size = MAX_LANES // 2 >> level
        if count & size:
            memcpy(target, source, size * sizeof(real))
            target += size
            source += size


cdef inline vec load_partial(const real* source, intp count) noexcept nogil:
    cdef vec v = splat(0)
    if count >= LANES:
        return load(source)
    copy_partial(<real*>&v, source, count & (LANES - 1))
    return v


cdef inline void store_partial(real* target, vec v, intp count) noexcept nogil:
    cdef real[LANES] spilled
    if count >= LANES:
        store(target, v)
    else:
        store(spilled, v)
        copy_partial(target, spilled, count & (LANES - 1))


cdef inline vec load_rows(const real* source, intp width) noexcept nogil:
    """Load one unit for a vector of rows, or broadcast it if the panel `width` is 1.

    With `store_rows`, this lets one formula handle both block layouts.
    """
    return splat(source[0]) if width == 1 else load(source)


cdef inline void store_rows(real* target, vec v, intp width) noexcept nogil:
    if width == 1:
        target[0] = extract_lane(v, 0)
    else:
        store(target, v)


cdef inline void shuffle_vectors(vec* v, int count, int step, bint by_groups) noexcept nogil:
    """Apply one perfect shuffle to `count` vectors. log2(count) shuffles transpose them."""
    cdef vec[4] old
    cdef vec a, b
    cdef int i
    for i in range(count):
        old[i] = v[i * step]
    for i in range(count // 2):
        a = old[i]
        b = old[i + count // 2]
        v[2 * i * step] = zip_low_groups(a, b) if by_groups else zip_low_lanes(a, b)
        v[(2 * i + 1) * step] = (zip_high_groups(a, b) if by_groups else zip_high_lanes(a, b))


cdef inline void transpose_vectors(vec* v) noexcept nogil:
    """Transpose LANES vectors in registers."""
    cdef int i, _round
    for i in range(LANES // GROUP_LANES):
        for _round in range(GROUP_LANES // 2):
            shuffle_vectors(v + i * GROUP_LANES, GROUP_LANES, 1, False)
    for i in range(GROUP_LANES):
        for _round in range(LANES // GROUP_LANES // 2):
            shuffle_vectors(v + i, LANES // GROUP_LANES, GROUP_LANES, True)


cdef inline void transpose_square(
    real* target, intp target_stride, const real* source, intp source_stride
) noexcept nogil:
    cdef vec[LANES] v
    cdef int i
    for i in range(LANES):
        v[i] = load(source + i * source_stride)
    transpose_vectors(v)
    for i in range(LANES):
        store(target + i * target_stride, v[i])


cdef inline vec reduce_max(vec v) noexcept nogil:
    """Return the maximum of the lanes of `v`, broadcast to every lane."""
    cdef int _round
    for _round in range(GROUP_LANES // 2):
        v = vec_max(zip_low_lanes(v, v), zip_high_lanes(v, v))
    for _round in range(LANES // GROUP_LANES // 2):
        v = vec_max(zip_low_groups(v, v), zip_high_groups(v, v))
    return v
