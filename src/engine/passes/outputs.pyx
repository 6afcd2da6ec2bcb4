# Writing panels to the caller's array, in its dtype and in the units of the targets.
#
# Uses: vectors, blocks.

from job cimport *
from simd cimport *

ctypedef fused output_float:
    float
    double

cdef enum:
    OUTPUT_CHUNK_UNITS = 240  # interleaved writes to several rows would conflict in the cache


cdef inline void write_rows(
    output_float* out, const Block* block, intp panel, intp index, intp unit_count,
    const Scaling* scaling,
) noexcept nogil:
    cdef const real* values = get_slot(block, panel, index)
    cdef intp row_count = get_panel_rows(block, panel)
    cdef intp vector_end = 0
    cdef intp lane_start, i, j
    cdef real[LANES * OUTPUT_CHUNK_UNITS] chunk
    cdef intp first, count
    cdef output_float* row
    out += (block.first_row - block.batch_first_row + panel * block.width) * unit_count
    if is_row_major(block):
        unscale_outputs(out, 1, values, scaling, 0, 1, unit_count)
        return
    vector_end = unit_count - unit_count % LANES
    for lane_start from 0 <= lane_start < row_count by LANES:
        for first from 0 <= first < vector_end by OUTPUT_CHUNK_UNITS:
            count = min(<intp>OUTPUT_CHUNK_UNITS, vector_end - first)
            for j from 0 <= j < count by LANES:
                transpose_square(chunk + j, count, values + (first + j) * NR + lane_start, NR)
            for i in range(min(<intp>LANES, row_count - lane_start)):
                row = out + (lane_start + i) * unit_count + first
                # A constant length compiles to one vector operation.
                for j from 0 <= j < count by LANES:
                    unscale_outputs(row + j, 1, chunk + i * count + j, scaling, first + j, 1, LANES)
    if unit_count == 1:  # a constant stride lets the compiler vectorize
        unscale_outputs(out, 1, values, scaling, 0, 0, row_count)
        return
    for j in range(vector_end, unit_count):
        unscale_outputs(out + j, unit_count, values + j * NR, scaling, j, 0, row_count)


cdef inline void unscale_outputs(
    output_float* out, intp out_stride, const real* values, const Scaling* scaling, intp unit,
    intp unit_stride, intp count,
) noexcept nogil:
    """Invert the output scaling for `count` units of one row, or `count` rows of one unit."""
    cdef intp i, j
    if scaling == NULL:
        for i in range(count):
            out[i * out_stride] = <output_float>values[i]
        return
    for i in range(count):
        j = unit + i * unit_stride
        out[i * out_stride] = <output_float>(values[i] * scaling.scale[j] + scaling.offset[j])


cdef inline void write_panel(
    const Block* block, intp panel, intp index, intp unit_count, const Scaling* scaling
) noexcept nogil:
    if block.job.result.out_is_double:
        write_rows(<double*>block.job.result.out, block, panel, index, unit_count, scaling)
    else:
        write_rows(<float*>block.job.result.out, block, panel, index, unit_count, scaling)
