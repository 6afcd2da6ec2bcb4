# Floating-point GEMM and GEMV. One microkernel computes the forward pass, the backward pass and the
# weight gradient.
#
# The microkernel accumulates each element of C in order of K for every tile shape, so results are
# bitwise independent of how the work is partitioned. `compute_row_dots` vectorizes along K instead.
#
# Uses: vectors, microkernel.

from libc.string cimport memcpy

from job cimport CACHE_LINE_BYTES, ceil_div, debug_assert, intp, round_up
from simd cimport *


cdef enum Layout:  # storage order of the operands; a constant saves address registers
    A_COLUMN_MAJOR  # columns of A are contiguous and `a_stride` apart
    A_ROW_MAJOR  # rows of A are contiguous and `a_stride` apart
    ALL_ROW_MAJOR  # as A_ROW_MAJOR, with rows of B `b_stride` apart and C accumulated
    A_PANELS  # K runs along the panels of a block, which are `a_stride` apart


cdef inline void store_tile(
    const Gemm* gemm, const vec* sums, real* c, intp c_stride, Epilogue epilogue, int mr,
    int vector_count,
) noexcept nogil:
    cdef intp factor_offset = gemm.factor_offset
    cdef vec v
    cdef int i, j
    for i in range(mr):
        for j in range(vector_count):
            v = sums[i * vector_count + j]
            if epilogue == EPILOGUE_ADD:
                v += load(c + j * LANES)
            elif epilogue == EPILOGUE_RELU:
                v = vec_max(splat(0), v)
            elif epilogue == EPILOGUE_MULTIPLY:
                v *= load(c + j * LANES + factor_offset)
            store(c + j * LANES, v)
        c += c_stride


cdef inline void run_microkernel(
    const Gemm* gemm, const real* a, const real* b, intp row, real* c, intp c_stride,
    Epilogue epilogue, Layout layout, int mr, int vector_count,
) noexcept nogil:
    """Compute one tile of C. `layout`, `mr` and `vector_count` must be compile-time constants."""
    cdef vec[2 * MR] sums
    cdef intp remaining_k = gemm.k
    cdef int i
    if layout == ALL_ROW_MAJOR:
        for i in range(mr * vector_count):
            sums[i] = load(c + i // vector_count * c_stride + i % vector_count * LANES)
    elif layout != A_COLUMN_MAJOR or gemm.init == INIT_ZERO:
        for i in range(mr * vector_count):
            sums[i] = splat(0)
    elif gemm.init == INIT_BIAS:
        for i in range(mr * vector_count):
            sums[i] = splat(gemm.bias[row + i // vector_count])
    else:
        for i in range(mr * vector_count):
            sums[i] = load(c + i // vector_count * NR + i % vector_count * LANES)

    if layout == A_COLUMN_MAJOR:
        accumulate_tile(
            sums, a, 1, gemm.a_stride, b, gemm.b_stride, remaining_k, mr, vector_count, REAL_FMA
        )
    elif layout == ALL_ROW_MAJOR:
        # Shorter tiles are bound by loads, so a prefetch would slow them down.
        accumulate_tile(
            sums, a, gemm.a_stride, 1, b, gemm.b_stride, remaining_k, mr, vector_count,
            REAL_FMA_PREFETCH if mr >= MIN_STRIP_ROWS else REAL_FMA,
        )
    elif layout == A_ROW_MAJOR:
        accumulate_tile(sums, a, gemm.a_stride, 1, b, NR, remaining_k, mr, vector_count, REAL_FMA)
    else:
        while remaining_k > 0:
            accumulate_tile(
                sums, a, NR, 1, b, NR, min(remaining_k, <intp>NR), mr, vector_count, REAL_FMA
            )
            a += gemm.a_stride
            b += NR * NR
            remaining_k -= NR

    if epilogue == EPILOGUE_STORE or layout == ALL_ROW_MAJOR:
        store_tile(gemm, sums, c, c_stride, EPILOGUE_STORE, mr, vector_count)
    elif layout == A_ROW_MAJOR:
        store_tile(gemm, sums, c, NR, EPILOGUE_MULTIPLY, mr, vector_count)
    elif layout == A_COLUMN_MAJOR and epilogue == EPILOGUE_RELU:
        store_tile(gemm, sums, c, NR, EPILOGUE_RELU, mr, vector_count)
    else:
        store_tile(gemm, sums, c, c_stride, EPILOGUE_ADD, mr, vector_count)


cdef inline void multiply_panel(
    const Gemm* gemm, const real* b, real* c, intp column_count, Layout layout, int vector_count
) noexcept nogil:
    cdef vec[2 * MR] edge_tile  # receives a tile whose last vector would overrun C
    cdef bint is_partial = (
        layout != A_ROW_MAJOR and layout != ALL_ROW_MAJOR and column_count < vector_count * LANES
    )
    cdef intp c_stride = NR if is_partial or layout == A_ROW_MAJOR else gemm.c_stride
    cdef Epilogue epilogue = EPILOGUE_STORE if is_partial else gemm.epilogue
    cdef const real* a = gemm.a
    cdef real* target
    cdef intp row = 0
    cdef intp mr
    while row < gemm.m:
        mr = get_strip_rows(gemm.m - row)
        target = <real*>edge_tile if is_partial else c
        if mr == MR:
            run_microkernel(gemm, a, b, row, target, c_stride, epilogue, layout, MR, vector_count)
        elif mr == 4:
            run_microkernel(gemm, a, b, row, target, c_stride, epilogue, layout, 4, vector_count)
        elif mr == 1:
            run_microkernel(gemm, a, b, row, target, c_stride, epilogue, layout, 1, vector_count)
        elif mr == 2:
            run_microkernel(gemm, a, b, row, target, c_stride, epilogue, layout, 2, vector_count)
        elif mr == 3:
            run_microkernel(gemm, a, b, row, target, c_stride, epilogue, layout, 3, vector_count)
        elif mr == 5 or MR == 6:  # the constant test removes the unreachable cases below
            run_microkernel(gemm, a, b, row, target, c_stride, epilogue, layout, 5, vector_count)
        elif mr == 6:
            run_microkernel(gemm, a, b, row, target, c_stride, epilogue, layout, 6, vector_count)
        else:
            run_microkernel(
                gemm, a, b, row, target, c_stride, epilogue, layout, MR - 1, vector_count
            )
        if is_partial:
            store_partial_tile(gemm, target, c, mr, column_count)
        if layout == A_COLUMN_MAJOR:
            a += gemm.a_panel_stride if gemm.a_panel_stride else mr
        else:
            a += mr * (NR if layout == A_PANELS else gemm.a_stride)
        c += mr * gemm.c_stride
        row += mr


cdef void store_partial_tile(
    const Gemm* gemm, const real* sums, real* c, intp mr, intp column_count
) noexcept nogil:
    """Store the first `column_count` columns of a tile. Only weight gradients need this."""
    cdef intp _row, j
    cdef vec v
    debug_assert(gemm.epilogue == EPILOGUE_STORE or gemm.epilogue == EPILOGUE_ADD)
    for _row in range(mr):
        for j from 0 <= j < column_count by LANES:
            v = load(sums + j)
            if gemm.epilogue == EPILOGUE_ADD:
                v += load_partial(c + j, column_count - j)
            store_partial(c + j, v, column_count - j)
        sums += NR
        c += gemm.c_stride


cdef inline void run_gemm(const Gemm* gemm, Layout layout) noexcept nogil:
    """Compute C = A B. Each row of B must be readable to the end of its last vector."""
    cdef const real* b = gemm.b
    cdef real* c = gemm.c
    cdef intp column_count = gemm.n
    debug_assert(gemm.m > 0 and gemm.n > 0 and gemm.k > 0)
    debug_assert(
        gemm.init == (INIT_FROM_C if layout == ALL_ROW_MAJOR else INIT_ZERO)
        or layout == A_COLUMN_MAJOR
    )
    debug_assert(gemm.epilogue != EPILOGUE_RELU or layout == A_COLUMN_MAJOR)
    debug_assert(
        gemm.epilogue == EPILOGUE_STORE
        or (gemm.epilogue == EPILOGUE_MULTIPLY) == (layout == A_ROW_MAJOR)
    )
    debug_assert((layout != A_ROW_MAJOR and layout != ALL_ROW_MAJOR) or gemm.n % LANES == 0)
    while column_count > LANES:
        multiply_panel(gemm, b, c, min(column_count, <intp>NR), layout, 2)
        b += gemm.b_panel_stride
        c += gemm.c_panel_stride
        column_count -= NR
    if column_count > 0:
        multiply_panel(gemm, b, c, column_count, layout, 1)


cdef void run_gemm_column_major(const Gemm* gemm) noexcept nogil:
    run_gemm(gemm, A_COLUMN_MAJOR)


cdef void run_gemm_row_major(const Gemm* gemm) noexcept nogil:
    run_gemm(gemm, A_ROW_MAJOR)


cdef void run_gemm_small_m(Gemm gemm) noexcept nogil:
    """Compute C += A B for a few rows. The shortest tiles span two panels to hide FMA latency."""
    while gemm.m <= MR // 2 and gemm.n >= 2 * NR:
        if gemm.m == 2:
            run_microkernel(
                &gemm, gemm.a, gemm.b, 0, gemm.c, gemm.c_stride, EPILOGUE_STORE, ALL_ROW_MAJOR, 2, 4
            )
        elif gemm.m == 3:
            run_microkernel(
                &gemm, gemm.a, gemm.b, 0, gemm.c, gemm.c_stride, EPILOGUE_STORE, ALL_ROW_MAJOR, 3, 4
            )
        else:
            run_microkernel(
                &gemm, gemm.a, gemm.b, 0, gemm.c, gemm.c_stride, EPILOGUE_STORE, ALL_ROW_MAJOR,
                MR // 2, 4,
            )
        gemm.b += 2 * NR
        gemm.c += 2 * NR
        gemm.n -= 2 * NR
    if gemm.n:
        run_gemm(&gemm, ALL_ROW_MAJOR)


cdef void run_gemm_panels(const Gemm* gemm) noexcept nogil:
    run_gemm(gemm, A_PANELS)


cdef void pack_a(Gemm* gemm, real* packed) noexcept nogil:
    """Pack a column-major A into strips of MR rows, which the microkernel reads sequentially."""
    cdef intp line_elements = CACHE_LINE_BYTES // sizeof(float)
    # An odd number of cache lines avoids cache set conflicts.
    cdef intp strip_stride = round_up(gemm.k * MR, 2 * line_elements) + line_elements
    cdef intp k, row, mr
    cdef const real* source
    cdef real* target
    for k in range(gemm.k):
        source = gemm.a + k * gemm.a_stride
        target = packed + k * MR
        row = 0
        while gemm.m - row >= MR + MIN_STRIP_ROWS:
            prefetch(source + PREFETCH_DISTANCE_ROWS * gemm.a_stride + row)
            memcpy(target, source + row, MR * sizeof(real))
            target += strip_stride
            row += MR
        prefetch(source + PREFETCH_DISTANCE_ROWS * gemm.a_stride + gemm.m - 1)
        while row < gemm.m:
            mr = get_strip_rows(gemm.m - row)
            copy_partial(target, source + row, mr)
            target += strip_stride
            row += mr
    gemm.a = packed
    gemm.a_stride = MR
    gemm.a_panel_stride = strip_stride


cdef inline void run_gemv_microkernel(
    real* y, const real* bias, const real* x, const real* w, intp w_stride, intp k, int vector_count
) noexcept nogil:
    cdef vec[MAX_GEMV_VECTORS] sums
    cdef int j
    for j in range(vector_count):
        sums[j] = load(bias + j * LANES)
    accumulate_tile(sums, x, 0, 1, w, w_stride, k, 1, vector_count, REAL_FMA)
    for j in range(vector_count):
        store(y + j * LANES, sums[j])


cdef inline void run_gemv(
    real* y, const real* bias, const real* x, const real* w, intp w_stride, intp k, intp n
) noexcept nogil:
    """Compute y = bias + x W for W of shape (k, n), with `n` rounded up to whole vectors."""
    cdef intp remaining_vectors = ceil_div(n, LANES)
    cdef intp vector_count
    while remaining_vectors > 0:
        vector_count = (
            remaining_vectors
            if remaining_vectors <= MAX_GEMV_VECTORS
            else min((remaining_vectors + 1) // 2, <intp>MAX_GEMV_VECTORS)
        )
        if vector_count == 1:
            run_gemv_microkernel(y, bias, x, w, w_stride, k, 1)
        elif vector_count == 2:
            run_gemv_microkernel(y, bias, x, w, w_stride, k, 2)
        elif vector_count == 3:
            run_gemv_microkernel(y, bias, x, w, w_stride, k, 3)
        elif vector_count == 4:
            run_gemv_microkernel(y, bias, x, w, w_stride, k, 4)
        elif vector_count == 5:
            run_gemv_microkernel(y, bias, x, w, w_stride, k, 5)
        elif vector_count == 6:
            run_gemv_microkernel(y, bias, x, w, w_stride, k, 6)
        elif vector_count == 7:
            run_gemv_microkernel(y, bias, x, w, w_stride, k, 7)
        else:
            run_gemv_microkernel(y, bias, x, w, w_stride, k, 8)
        y += vector_count * LANES
        bias += vector_count * LANES
        w += vector_count * LANES
        remaining_vectors -= vector_count


cdef inline vec compute_row_dots(
    const real* a, intp a_row_stride, intp count, const real* b, intp length, intp panel_stride
) noexcept nogil:
    """Return a vector whose lane i is the dot product of row i of A with `b`, for i < `count`.

    Both operands are stored in runs of NR elements that start `panel_stride` apart.
    """
    cdef vec[LANES] sums
    cdef const real* row
    cdef intp done = 0
    cdef intp offset = 0
    cdef bits valid
    cdef vec b_vector
    cdef int i
    for i in range(LANES):
        sums[i] = splat(0)
    if count >= LANES:
        while done + LANES <= length:
            b_vector = load(b + offset)
            for i in range(LANES):
                sums[i] = mul_add(load(a + i * a_row_stride + offset), b_vector, sums[i])
            offset += panel_stride - LANES if done & LANES else LANES
            done += LANES
    while done < length:
        valid = make_prefix_mask(length - done)
        b_vector = mask_vector(valid, load(b + offset))
        row = a + offset
        for i in range(LANES):
            if i < count:
                sums[i] = mul_add(
                    mask_vector(valid, load(row + i * a_row_stride)), b_vector, sums[i]
                )
        offset += panel_stride - LANES if done & LANES else LANES
        done += LANES
    transpose_vectors(sums)
    for i in range(1, LANES):
        sums[0] += sums[i]
    return sums[0]


cdef inline void run_lane_order_microkernel(
    const Gemm* gemm, const real* a, const real* b, real* c, int mr
) noexcept nogil:
    cdef vec[MR] sums, totals
    cdef intp first
    cdef int i
    for i in range(2 * mr):
        totals[i] = splat(0)
    for first in range(min(gemm.k, <intp>LANES)):
        for i in range(2 * mr):
            sums[i] = splat(0)
        accumulate_tile(
            sums, a + first, gemm.a_stride, LANES, b + first * NR, LANES * NR,
            <size_t>(gemm.k - first + LANES - 1) // LANES, mr, 2, REAL_FMA,
        )
        for i in range(2 * mr):
            totals[i] += sums[i]
    if gemm.epilogue == EPILOGUE_MULTIPLY:
        store_tile(gemm, totals, c, NR, EPILOGUE_MULTIPLY, mr, 2)
    else:
        store_tile(gemm, totals, c, NR, EPILOGUE_STORE, mr, 2)


cdef void run_gemm_lane_order(const Gemm* gemm) noexcept nogil:
    """Compute `run_gemm_row_major` in the summation order of `compute_row_dots`.

    That order first sums the terms whose indices are equal modulo LANES.
    """
    cdef const real* b
    cdef real* c
    cdef intp tiled_rows = gemm.m - gemm.m % (MR // 2)
    cdef intp panel, row
    for panel in range(ceil_div(gemm.n, NR)):
        b = gemm.b + panel * gemm.b_panel_stride
        c = gemm.c + panel * gemm.c_panel_stride
        for row from 0 <= row < tiled_rows by MR // 2:
            run_lane_order_microkernel(gemm, gemm.a + row * gemm.a_stride, b, c + row * NR, MR // 2)
        for row in range(tiled_rows, gemm.m):
            run_lane_order_microkernel(gemm, gemm.a + row * gemm.a_stride, b, c + row * NR, 1)
