# The packed format of integer GEMM operands, and the interface of the integer kernels.
#
# Each vector along K has its own scale. A packed panel holds NR such vectors as columns: a row of
# scales, a row of offsets, and then rows of words. A word is 32 bits that hold 2 or 4 terms.
#
# One operand is symmetric, x = scale * q, and its offset is the sum of its q. The other is
# asymmetric, x = scale * (q + offset), which uses every level and represents zero exactly. An
# element of C is therefore scale_a * scale_b * (sum(q_a * q_b) + offset_a * offset_b).
#
# The engine calls the integer kernels only through `IntegerKernels`, so an instruction set that
# adds only integer instructions reuses the compiled engine of its base. See `integer_engine.pyx`.
#
# Uses: microkernel.

from libc.stdint cimport uint32_t

from job cimport *
from simd cimport *


cdef enum:  # row indices within a packed panel
    SCALES_ROW
    OFFSETS_ROW
    HEADER_ROWS

cdef enum:
    INT16_WORD_TERMS = 2

cdef enum Scheme:
    SYMMETRIC
    SMOOTHED  # asymmetric, after each term is multiplied by its smoothing scale
    ASYMMETRIC

cdef struct Quantizer:
    Scheme scheme
    Precision precision
    const real* smoothing_scales
    uint32_t dither  # a nonzero seed selects stochastic rounding, which is unbiased

cdef struct IntegerKernels:
    bint has_fast_int16  # int16 GEMM is faster than floating-point GEMM
    bint has_int8_dot
    intp mr
    void (*quantize_lanes)(real*, const real*, intp, intp, const Quantizer*) noexcept nogil
    void (*quantize_transposed)(
        real*, const real*, intp, intp, intp, intp, const Quantizer*, real*
    ) noexcept nogil
    void (*quantize_row)(real*, const real*, const real*, intp, Precision) noexcept nogil
    void (*pack_weights)(void*, const void*, const void*, const Layer*, Precision) noexcept nogil
    void (*run_gemm)(const Gemm*, Precision) noexcept nogil
    void (*run_gemm_row_major)(const Gemm*, Precision) noexcept nogil


cdef inline const IntegerKernels* get_integer_kernels(const Model* model) noexcept nogil:
    return <const IntegerKernels*>model.integer_kernels


cdef inline int get_word_terms(const Model* model, Precision precision) noexcept nogil:
    """Return the terms per word. Without an int8 dot product, int8 values are stored as int16."""
    return 4 if precision == PRECISION_INT8 and get_integer_kernels(model).has_int8_dot else 2


cdef inline bint is_integer_gemm_faster(const Model* model, Precision precision) noexcept nogil:
    if precision == PRECISION_FULL:
        return False
    return get_integer_kernels(model).has_fast_int16 or get_word_terms(model, precision) == 4


cdef inline intp count_words(intp k, int word_terms) noexcept nogil:
    return (k + 3) // 4 if word_terms == 4 else (k + 1) // 2


cdef inline intp get_packed_panel_size(intp k, int word_terms) noexcept nogil:
    """Return the elements in a packed panel, for which `k` is padded to a multiple of 4."""
    return (HEADER_ROWS + count_words(round_up(k, 4), word_terms)) * NR


cdef inline intp get_packed_matrix_size(intp k, intp n, int word_terms) noexcept nogil:
    return ceil_div(n, NR) * get_packed_panel_size(k, word_terms)


cdef inline real* get_packed_columns(real* matrix, intp column, intp panel_size) noexcept nogil:
    return matrix + column // NR * panel_size + column % NR
