# Integer GEMM on packed operands. The shared microkernel accumulates an NR by NR block of C in
# int32, and the block is then dequantized.
#
# Integer sums are exact and are converted to floating point every INTEGER_KC words for every tile
# shape, so results are bitwise independent of how the work is partitioned.
#
# Uses: vectors, microkernel, integer_format, quantization.

from job cimport *
from simd cimport *


cdef enum:
    INTEGER_KC = MAX_INT16_TERMS // 2  # words that are summed in int32 without overflow


cdef inline void run_integer_microkernel(
    real* accumulators, const real* a, intp a_row_stride, intp a_k_stride, const real* b,
    intp word_count, bint should_add, int mr, int vector_count, Arithmetic arithmetic,
) noexcept nogil:
    cdef vec[2 * MR] sums
    cdef real* target
    cdef int i
    for i in range(mr * vector_count):
        sums[i] = splat(0)
    accumulate_tile(
        sums, a, a_row_stride, a_k_stride, b, NR, word_count, mr, vector_count, arithmetic
    )
    for i in range(mr * vector_count):
        target = accumulators + i // vector_count * NR + i % vector_count * LANES
        store(
            target,
            convert_int32_to_real(sums[i]) + load(target)
            if should_add
            else convert_int32_to_real(sums[i]),
        )


cdef inline void accumulate_integer_block(
    real* accumulators, const real* a, intp a_row_stride, intp a_k_stride, const real* b,
    intp total_words, intp row_count, int vector_count, Arithmetic arithmetic,
) noexcept nogil:
    cdef const real* strip
    cdef real* sums
    cdef intp k, word_count, row, mr
    for k from 0 <= k < total_words by INTEGER_KC:
        word_count = min(<intp>INTEGER_KC, total_words - k)
        row = 0
        while row < row_count:
            mr = min(get_strip_rows(row_count - row), <intp>INTEGER_MR)
            sums = accumulators + row * NR
            strip = a + row * a_row_stride + k * a_k_stride
            if mr == INTEGER_MR:
                run_integer_microkernel(
                    sums, strip, a_row_stride, a_k_stride, b, word_count, k > 0, INTEGER_MR,
                    vector_count, arithmetic,
                )
            elif mr >= 4:
                run_integer_microkernel(
                    sums, strip, a_row_stride, a_k_stride, b, word_count, k > 0, 4, vector_count,
                    arithmetic,
                )
                mr = 4
            elif mr == 3:
                run_integer_microkernel(
                    sums, strip, a_row_stride, a_k_stride, b, word_count, k > 0, 3, vector_count,
                    arithmetic,
                )
            elif mr == 2:
                run_integer_microkernel(
                    sums, strip, a_row_stride, a_k_stride, b, word_count, k > 0, 2, vector_count,
                    arithmetic,
                )
            else:
                run_integer_microkernel(
                    sums, strip, a_row_stride, a_k_stride, b, word_count, k > 0, 1, vector_count,
                    arithmetic,
                )
            row += mr
        b += INTEGER_KC * NR


cdef inline void dequantize_block(
    const Gemm* gemm, const real* accumulators, const real* a, intp a_row_stride, intp a_k_stride,
    const real* b, const real* bias, real* c, intp row_count, intp column_count, Epilogue epilogue,
    bint has_row_major_a, int vector_count,
) noexcept nogil:
    """Dequantize a block into C. `bias` is per column if `has_row_major_a`, else per row."""
    cdef intp c_stride = gemm.c_stride
    cdef intp factor_offset = gemm.factor_offset
    cdef intp i, count
    cdef vec[2] scales, offsets
    cdef vec bias_vector = splat(0)
    cdef vec v
    cdef int j
    for j in range(vector_count):
        scales[j] = load(b + SCALES_ROW * NR + j * LANES)
        offsets[j] = load(b + OFFSETS_ROW * NR + j * LANES)
    for i in range(row_count):
        if bias and not has_row_major_a:
            bias_vector = splat(bias[i])
        for j in range(vector_count):
            count = column_count - j * LANES
            if has_row_major_a:
                bias_vector = load(bias + j * LANES)
            v = mul_add(
                splat(a[OFFSETS_ROW * a_k_stride]), offsets[j], load(accumulators + j * LANES)
            )
            v = mul_add(v, splat(a[SCALES_ROW * a_k_stride]) * scales[j], bias_vector)
            if epilogue == EPILOGUE_ADD:
                v += load_partial(c + j * LANES, count)
            elif epilogue == EPILOGUE_RELU:
                v = vec_max(splat(0), v)
            elif epilogue == EPILOGUE_MULTIPLY:
                v *= load(c + j * LANES + factor_offset)
            store_partial(c + j * LANES, v, count)
        accumulators += NR
        a += a_row_stride
        c += c_stride


cdef inline void multiply_integer_block(
    const Gemm* gemm, intp row, const real* b, intp column, real* c, Arithmetic arithmetic,
    bint has_row_major_a, int vector_count,
) noexcept nogil:
    cdef vec[2 * NR] storage
    cdef real* accumulators = <real*>storage
    cdef intp a_row_stride = gemm.a_stride if has_row_major_a else 1
    cdef intp a_k_stride = 1 if has_row_major_a else NR
    cdef intp row_count = min(<intp>NR, gemm.m - row)
    cdef intp column_count = gemm.n - column
    cdef const real* a = (
        gemm.a + (row * a_row_stride if has_row_major_a else row // NR * gemm.a_panel_stride)
    )
    cdef const real* bias = gemm.bias + (column if has_row_major_a else row) if gemm.bias else NULL
    accumulate_integer_block(
        accumulators, a + HEADER_ROWS * a_k_stride, a_row_stride, a_k_stride, b + HEADER_ROWS * NR,
        gemm.k, row_count, vector_count, arithmetic,
    )
    if has_row_major_a:
        dequantize_block(
            gemm, accumulators, a, a_row_stride, 1, b, bias, c, row_count, NR, EPILOGUE_STORE, True,
            vector_count,
        )
    elif column_count < vector_count * LANES or gemm.epilogue == EPILOGUE_ADD:
        dequantize_block(
            gemm, accumulators, a, 1, NR, b, bias, c, row_count, column_count, gemm.epilogue, False,
            vector_count,
        )
    elif gemm.epilogue == EPILOGUE_RELU:
        dequantize_block(
            gemm, accumulators, a, 1, NR, b, bias, c, row_count, NR, EPILOGUE_RELU, False,
            vector_count,
        )
    elif gemm.epilogue == EPILOGUE_MULTIPLY:
        dequantize_block(
            gemm, accumulators, a, 1, NR, b, bias, c, row_count, NR, EPILOGUE_MULTIPLY, False,
            vector_count,
        )
    else:
        dequantize_block(
            gemm, accumulators, a, 1, NR, b, bias, c, row_count, NR, EPILOGUE_STORE, False,
            vector_count,
        )


cdef inline void multiply_integer_blocks(
    const Gemm* gemm, Arithmetic arithmetic, bint has_row_major_a
) noexcept nogil:
    cdef const real* b = gemm.b
    cdef real* c = gemm.c
    cdef intp row, column
    debug_assert(gemm.m > 0 and gemm.n > 0 and gemm.k > 0)
    for column from 0 <= column < gemm.n by NR:
        for row from 0 <= row < gemm.m by NR:
            if gemm.n - column > LANES:
                multiply_integer_block(
                    gemm, row, b, column, c + row * gemm.c_stride, arithmetic, has_row_major_a, 2
                )
            else:
                multiply_integer_block(
                    gemm, row, b, column, c + row * gemm.c_stride, arithmetic, has_row_major_a, 1
                )
        b += gemm.b_panel_stride
        c += gemm.c_panel_stride


cdef void run_integer_gemm(const Gemm* gemm, Precision precision) noexcept nogil:
    """Multiply a symmetric A by an asymmetric B, both in packed panels. `gemm.k` counts words."""
    if get_native_word_terms(precision) == 4:
        multiply_integer_blocks(gemm, INT8_DOT, False)
    else:
        multiply_integer_blocks(gemm, INT16_DOT, False)


cdef void run_integer_gemm_row_major(const Gemm* gemm, Precision precision) noexcept nogil:
    """Multiply rows from `quantize_row`, `gemm.a_stride` apart, by a symmetric packed B."""
    if get_native_word_terms(precision) == 4:
        multiply_integer_blocks(gemm, INT8_DOT_SWAPPED, True)
    else:
        multiply_integer_blocks(gemm, INT16_DOT, True)
