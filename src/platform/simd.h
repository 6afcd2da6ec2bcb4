/* SIMD and CPU primitives. The kernels that use them are written in Cython.
 *
 * setup.py defines VECTOR_BYTES and REAL_BYTES for each engine.
 */
#ifndef FASTMLP_SIMD_H
#define FASTMLP_SIMD_H

#include <stdint.h>
#include <string.h>

#if !defined(__clang__) && __GNUC__ < 11
#error "fastmlp needs GCC 11 or later, or Clang"
#endif

#define PRIMITIVE static inline __attribute__((always_inline))

#if REAL_BYTES == 4
typedef float real;
typedef uint32_t real_bits;
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#define X86(name) INTRINSIC(name##_ps)
#else
typedef double real;
typedef uint64_t real_bits;
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#define X86(name) INTRINSIC(name##_pd)
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits bits __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES)));

#define LANES (VECTOR_BYTES / REAL_BYTES)
#define GROUP_LANES (16 / REAL_BYTES) /* lanes per 128 bits, within which shuffles are cheap */

/* The microkernel's tile is MR rows by NR columns, which fills 12 of 16 registers or 16 of 32. */
#define NR (2 * LANES)
#define MR (VECTOR_BYTES == 64 ? 8 : 6)

#define LANES_2(f, i) f(i), f(i + 1)
#define LANES_4(f, i) LANES_2(f, i), LANES_2(f, i + 2)
#define LANES_8(f, i) LANES_4(f, i), LANES_4(f, i + 4)
#if LANES == 2
#define EACH_LANE(f) LANES_2(f, 0)
#elif LANES == 4
#define EACH_LANE(f) LANES_4(f, 0)
#elif LANES == 8
#define EACH_LANE(f) LANES_8(f, 0)
#else
#define EACH_LANE(f) LANES_8(f, 0), LANES_8(f, 8)
#endif

PRIMITIVE vec load(const real *p) { return *(const unaligned_vec *)p; }
PRIMITIVE void store(real *p, vec v) { *(unaligned_vec *)p = v; }
#define BROADCAST_X(i) x
PRIMITIVE vec splat(real x) { return (vec){EACH_LANE(BROADCAST_X)}; } /* preserves all bits */
PRIMITIVE real extract_lane(vec v, int i) { return v[i]; }
PRIMITIVE vec insert_lane(vec v, int i, real x) { return v[i] = x, v; }
PRIMITIVE vec get_lane_indices(void) { return (vec){EACH_LANE((real))}; }

/* LANES doubles, which occupy one or two registers. */
typedef double doubles __attribute__((vector_size(8 * LANES), aligned(8)));
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));
#define load_doubles(p) (*(const doubles *)(p))
#define load_floats(p) __builtin_convertvector(*(const floats *)(p), doubles)
#define to_vec(d) __builtin_convertvector(d, vec)

PRIMITIVE bits as_bits(vec v) { return (bits)v; }
PRIMITIVE vec as_vec(bits b) { return (vec)b; }
PRIMITIVE bits shift_left(bits b, int count) { return b << count; }
PRIMITIVE bits shift_right(bits b, int count) { return b >> count; }
PRIMITIVE bits compare_less(vec a, vec b) { return (bits)(a < b); }
PRIMITIVE bits compare_equal(vec a, vec b) { return (bits)(a == b); }
PRIMITIVE vec select_lanes(bits mask, vec a, vec b) {
    return (vec)((mask & (bits)a) | (~mask & (bits)b));
}

PRIMITIVE int is_any_lane_set(bits mask) {
    uint64_t words[VECTOR_BYTES / 8], any = 0;
    memcpy(words, &mask, sizeof mask);
    for (int i = 0; i < VECTOR_BYTES / 8; i++) any |= words[i];
    return any != 0;
}

/* Interleave the low or high halves of a and b: lanes within each group, or whole groups. */
#ifdef __clang__
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_LANE(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (bits){EACH_LANE(f)})
#endif
#define LOW_LANES(i) \
    ((i) % 2 * LANES + (i) / GROUP_LANES * GROUP_LANES + (i) % GROUP_LANES / 2)
#define HIGH_LANES(i) (LOW_LANES(i) + GROUP_LANES / 2)
#define LOW_GROUPS(i) \
    ((i) / GROUP_LANES % 2 * LANES + (i) / GROUP_LANES / 2 * GROUP_LANES + (i) % GROUP_LANES)
#define HIGH_GROUPS(i) (LOW_GROUPS(i) + LANES / 2)
PRIMITIVE vec zip_low_lanes(vec a, vec b) { return SHUFFLE(a, b, LOW_LANES); }
PRIMITIVE vec zip_high_lanes(vec a, vec b) { return SHUFFLE(a, b, HIGH_LANES); }
PRIMITIVE vec zip_low_groups(vec a, vec b) { return SHUFFLE(a, b, LOW_GROUPS); }
PRIMITIVE vec zip_high_groups(vec a, vec b) { return SHUFFLE(a, b, HIGH_GROUPS); }

#ifdef __x86_64__
#include <cpuid.h>
#if VECTOR_BYTES == 16
#include <emmintrin.h> /* SSE2 only, which is much faster to parse */
#else
#include <immintrin.h>
#endif
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#define INTRINSIC(name) _mm512_##name
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
#define INTRINSIC(name) _mm256_##name
#elif VECTOR_BYTES == 16
#define INTRINSIC(name) _mm_##name
#endif
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* vec_max and vec_min return b if either argument is NaN. */
#ifdef INTRINSIC
PRIMITIVE vec vec_max(vec a, vec b) { return X86(max)(a, b); }
PRIMITIVE vec vec_min(vec a, vec b) { return X86(min)(a, b); }
PRIMITIVE vec vec_sqrt(vec v) { return X86(sqrt)(v); }
#else
PRIMITIVE vec vec_max(vec a, vec b) { return select_lanes(compare_less(b, a), a, b); }
PRIMITIVE vec vec_min(vec a, vec b) { return select_lanes(compare_less(a, b), a, b); }
PRIMITIVE vec vec_sqrt(vec v) {
    for (int i = 0; i < LANES; i++) v[i] = __builtin_sqrt(v[i]);
    return v;
}
#endif

/* Return a * b + c. The build disables implicit contraction, so all code paths round equally. */
#if defined(INTRINSIC) && VECTOR_BYTES > 16
PRIMITIVE vec mul_add(vec a, vec b, vec c) { return X86(fmadd)(a, b, c); }
#elif defined(__aarch64__)
PRIMITIVE vec mul_add(vec a, vec b, vec c) {
    return _Generic((real)0, float: vfmaq_f32, double: vfmaq_f64)(c, a, b);
}
#else
PRIMITIVE vec mul_add(vec a, vec b, vec c) { return a * b + c; }
#endif

/* In integer GEMM, the low 32 bits of a lane are a word: one int32, two int16 or four int8.
 * add_int16_dot and add_int8_dot add the exact dot product of each word of a and b to c. The int8
 * terms of a start at MIN_INT8_INPUT, and all other terms are signed. On NEON, int16 is no faster
 * than float32. x86 uses inline assembly, because GCC spills the accumulators of the intrinsics.
 *
 * Only the integer kernels may use the constants and dot products below: an integer engine shares
 * all other compiled code with its base engine. */
#define DOT(name, result) PRIMITIVE vec name(vec a, vec b, vec c) { return result; }
#define ACCUMULATE_ASM(code, ...) ({ __asm__ volatile(code : "+v"(c) : __VA_ARGS__); c; })
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define HAS_FAST_INT16 1
#define HAS_INT8_DOT 1
#define MIN_INT8_INPUT 0
#if VECTOR_BYTES == 32
#define ENCODING "%{vex%} "
#else
#define ENCODING
#endif
DOT(add_int16_dot, ACCUMULATE_ASM(ENCODING "vpdpwssd %2, %1, %0", "v"(a), "v"(b)))
DOT(add_int8_dot, ACCUMULATE_ASM(ENCODING "vpdpbusd %2, %1, %0", "v"(a), "v"(b)))
#elif defined(INTRINSIC)
#define HAS_FAST_INT16 1
#define HAS_INT8_DOT 0
#define MIN_INT8_INPUT 0
typedef long long integer_vec __attribute__((vector_size(VECTOR_BYTES)));
#if VECTOR_BYTES == 16
#define ADD_WORDS "paddd %1, %0"
#else
#define ADD_WORDS "vpaddd %1, %0, %0"
#endif
DOT(add_int16_dot, ACCUMULATE_ASM(ADD_WORDS, "v"(INTRINSIC(madd_epi16)((integer_vec)a, (integer_vec)b))))
DOT(add_int8_dot, c)
#else
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t signed_words __attribute__((vector_size(VECTOR_BYTES)));
#define TERM(v, shift) (words)((signed_words)((words)(v) << shift) >> 16)
DOT(add_int16_dot, (vec)((words)c + TERM(a, 0) * TERM(b, 0) + TERM(a, 16) * TERM(b, 16)))
#ifdef __ARM_FEATURE_DOTPROD
#define HAS_FAST_INT16 0
#define HAS_INT8_DOT 1
#define MIN_INT8_INPUT (-128)
DOT(add_int8_dot, (vec)vdotq_s32((int32x4_t)c, (int8x16_t)a, (int8x16_t)b))
#else
/* Wide generic vectors exist only in sanitizer builds, which must run the integer kernels. */
#define HAS_FAST_INT16 (VECTOR_BYTES > 16)
#define HAS_INT8_DOT 0
#define MIN_INT8_INPUT 0
DOT(add_int8_dot, c)
#endif
#endif

/* Without a fused dot product, the intermediate products need some of the 16 registers. */
#define INTEGER_MR (HAS_INT8_DOT || VECTOR_BYTES == 64 ? MR : 4)

typedef int32_t int32_vec __attribute__((vector_size(4 * LANES)));
typedef uint16_t int16_vec __attribute__((vector_size(2 * LANES), aligned(2)));
typedef uint8_t int8_vec __attribute__((vector_size(LANES), aligned(1)));
#define CONVERT __builtin_convertvector
PRIMITIVE vec convert_int32_to_real(vec sum) { return CONVERT(CONVERT((bits)sum, int32_vec), vec); }
PRIMITIVE void store_int16(void *p, bits b) { *(int16_vec *)p = CONVERT(b, int16_vec); }
PRIMITIVE void store_int8(void *p, bits b) { *(int8_vec *)p = CONVERT(b, int8_vec); }

#ifdef __x86_64__
#define FLUSH_SUBNORMALS 0x8040
PRIMITIVE uint64_t get_float_mode(void) { return _mm_getcsr(); }
PRIMITIVE void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
PRIMITIVE uint64_t mask_traps(uint64_t mode) { return mode | _MM_MASK_MASK; }
PRIMITIVE void pause_cpu(void) { _mm_pause(); }
/* CPUID is read directly, since __builtin_cpu_supports reports no feature with Zig's runtime. */
#define IN_EAX 0
#define IN_EBX 1
#define IN_ECX 2
PRIMITIVE int has_cpuid_bit(unsigned leaf, unsigned subleaf, int word, unsigned bit) {
    unsigned r[4];
    return __get_cpuid_count(leaf, subleaf, r, r + 1, r + 2, r + 3) && r[word] & bit;
}
PRIMITIVE int is_state_saved_by_os(unsigned registers) {
    unsigned saved = 0, high;
    if (has_cpuid_bit(1, 0, IN_ECX, bit_OSXSAVE))
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return (saved & registers) == registers;
}
#define FEATURE(name, ...) PRIMITIVE int has_##name(void) { return __VA_ARGS__; }
PRIMITIVE int cpu_has_dotprod(void) { return 0; }
#elif defined(__aarch64__)
#define FLUSH_SUBNORMALS (1 << 24)
PRIMITIVE uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
PRIMITIVE void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#define TRAP_ENABLES 0x9F00
PRIMITIVE uint64_t mask_traps(uint64_t mode) { return mode & ~(uint64_t)TRAP_ENABLES; }
PRIMITIVE void pause_cpu(void) { __asm__ volatile("yield"); }
#define FEATURE(name, ...) PRIMITIVE int has_##name(void) { return 0; }
#ifdef __APPLE__
PRIMITIVE int cpu_has_dotprod(void) { return 1; }
#else
#include <sys/auxv.h>
PRIMITIVE int cpu_has_dotprod(void) { return !!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP); }
#endif
#else
#error "fastmlp supports x86-64 and aarch64"
#endif

#define AVX_REGISTERS 0x06
#define AVX512_REGISTERS 0xE6
FEATURE(avx2, has_cpuid_bit(7, 0, IN_EBX, bit_AVX2) && is_state_saved_by_os(AVX_REGISTERS))
FEATURE(fma, has_cpuid_bit(1, 0, IN_ECX, bit_FMA))
FEATURE(avxvnni, has_cpuid_bit(7, 1, IN_EAX, bit_AVXVNNI))
FEATURE(avx512f, has_cpuid_bit(7, 0, IN_EBX, bit_AVX512F) && is_state_saved_by_os(AVX512_REGISTERS))
FEATURE(avx512dq, has_cpuid_bit(7, 0, IN_EBX, bit_AVX512DQ))
FEATURE(avx512vl, has_cpuid_bit(7, 0, IN_EBX, bit_AVX512VL))
FEATURE(avx512bw, has_cpuid_bit(7, 0, IN_EBX, bit_AVX512BW))
FEATURE(avx512vnni, has_cpuid_bit(7, 0, IN_ECX, bit_AVX512VNNI))

/* Each function checks every feature that setup.py enables for that instruction set. */
PRIMITIVE int cpu_has_avx2(void) { return has_avx2() && has_fma(); }
PRIMITIVE int cpu_has_avx2_vnni(void) { return cpu_has_avx2() && has_avxvnni(); }
PRIMITIVE int cpu_has_avx512(void) {
    return cpu_has_avx2() && has_avx512f() && has_avx512dq() && has_avx512vl() && has_avx512bw();
}
PRIMITIVE int cpu_has_avx512_vnni(void) { return cpu_has_avx512() && has_avx512vnni(); }

#endif
