# The description of a GEMM, and the inner loop that floating-point and integer GEMM share. The loop
# broadcasts elements of A against vectors of B, and accumulates an MR by NR tile of C in registers.

from job cimport CACHE_LINE_BYTES, debug_assert, intp
from simd cimport *


cdef enum Arithmetic:  # the multiply-add instruction; simd.h defines the integer ones
    REAL_FMA
    INT16_DOT
    REAL_FMA_PREFETCH  # B is unpacked and has too many rows for the hardware prefetcher
    INT8_DOT  # B is the asymmetric operand
    INT8_DOT_SWAPPED  # A is the asymmetric operand

cdef enum Initializer:
    INIT_ZERO
    INIT_BIAS  # one bias for each row of C
    INIT_FROM_C

cdef enum Epilogue:
    EPILOGUE_STORE
    EPILOGUE_ADD  # add the tile to C
    EPILOGUE_RELU
    EPILOGUE_MULTIPLY  # multiply the tile by the elements at C + `factor_offset`

cdef enum:
    MAX_GEMV_VECTORS = 8  # enough independent accumulators to hide FMA latency
    MIN_STRIP_ROWS = 4  # shorter tiles are bound by FMA latency
    PREFETCH_DISTANCE_ROWS = 6
    PREFETCH_DISTANCE_BYTES = 4 * CACHE_LINE_BYTES

cdef struct Gemm:  # C (m, n) = A (m, k) B (k, n), with B and C stored in panels of NR columns
    intp m, n, k
    const real* a
    intp a_stride
    intp a_panel_stride  # between packed strips or panels of A; 0 if A is not packed
    const real* b
    intp b_stride, b_panel_stride
    real* c
    intp c_stride, c_panel_stride
    Initializer init
    const real* bias
    Epilogue epilogue
    intp factor_offset


cdef inline vec multiply_add(vec a, vec b, vec total, Arithmetic arithmetic) noexcept nogil:
    if arithmetic == REAL_FMA or arithmetic == REAL_FMA_PREFETCH:
        return mul_add(a, b, total)
    if arithmetic == INT16_DOT:
        return add_int16_dot(a, b, total)
    return add_int8_dot(b, a, total) if arithmetic == INT8_DOT else add_int8_dot(a, b, total)


cdef inline void accumulate_tile(
    vec* sums, const real* a, intp a_row_stride, intp a_k_stride, const real* b, intp b_stride,
    intp k, int mr, int vector_count, Arithmetic arithmetic,
) noexcept nogil:
    """Add A (mr, k) times B (k, vector_count * LANES) to the accumulators `sums`."""
    cdef vec[MAX_GEMV_VECTORS] b_vectors
    cdef vec a_element
    cdef int i, j
    debug_assert(k > 0 and vector_count <= MAX_GEMV_VECTORS and mr * vector_count <= 2 * MR)
    while True:
        for j in range(vector_count):
            b_vectors[j] = load(b + j * LANES)
            if arithmetic == REAL_FMA_PREFETCH and j * sizeof(vec) % CACHE_LINE_BYTES == 0:
                prefetch(<const char*>(b + j * LANES) + PREFETCH_DISTANCE_BYTES)
        for i in range(mr):
            a_element = splat(a[i * a_row_stride])
            for j in range(vector_count):
                sums[i * vector_count + j] = multiply_add(
                    a_element, b_vectors[j], sums[i * vector_count + j], arithmetic
                )
        a += a_k_stride
        b += b_stride
        k -= 1
        if k == 0:
            break


cdef inline intp get_strip_rows(intp remaining_rows) noexcept nogil:
    """Return the height of the next strip of A, balancing the last two so neither is too short."""
    if remaining_rows <= MR:
        return remaining_rows
    return MIN_STRIP_ROWS if remaining_rows < MR + MIN_STRIP_ROWS else MR
