# `vec` is declared as a scalar type, so Cython emits `a * b` unchanged and the C compiler applies
# it to whole vectors. A scalar operand must be broadcast with `splat`.

from libc.stdint cimport uint64_t


cdef extern from "simd.h" nogil:
    ctypedef double real  # float or double, depending on the engine
    ctypedef double vec
    ctypedef unsigned long long bits  # the lanes of a vector as integers, or a lane mask

    enum:
        LANES
        GROUP_LANES
        NR
        MR
        REAL_BYTES
        MANTISSA_BITS
        EXPONENT_BIAS
        FLUSH_SUBNORMALS
        HAS_FAST_INT16
        HAS_INT8_DOT
        MIN_INT8_INPUT
        INTEGER_MR

    vec load(const real* p)
    void store(real* p, vec v)
    vec splat(real x)
    real extract_lane(vec v, int i)
    vec insert_lane(vec v, int i, real x)
    vec get_lane_indices()

    ctypedef double doubles
    doubles load_doubles(const double* p)
    doubles load_floats(const float* p)
    vec to_vec(doubles d)

    bits as_bits(vec v)
    vec as_vec(bits b)
    bits shift_left(bits b, int count)
    bits shift_right(bits b, int count)
    bits compare_less(vec a, vec b)
    bits compare_equal(vec a, vec b)
    bint is_any_lane_set(bits mask)
    vec select_lanes(bits mask, vec a, vec b)

    vec zip_low_lanes(vec a, vec b)
    vec zip_high_lanes(vec a, vec b)
    vec zip_low_groups(vec a, vec b)
    vec zip_high_groups(vec a, vec b)

    vec vec_max(vec a, vec b)
    vec vec_min(vec a, vec b)
    vec vec_sqrt(vec v)
    vec mul_add(vec a, vec b, vec c)

    vec add_int16_dot(vec a, vec b, vec c)
    vec add_int8_dot(vec a, vec b, vec c)
    vec convert_int32_to_real(vec sum)
    void store_int16(void* p, bits b)
    void store_int8(void* p, bits b)

    void prefetch "__builtin_prefetch"(const void* p)
    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)
    uint64_t mask_traps(uint64_t mode)
    void pause_cpu()
    bint cpu_has_avx2()
    bint cpu_has_avx2_vnni()
    bint cpu_has_avx512()
    bint cpu_has_avx512_vnni()
    bint cpu_has_dotprod()
