# Reading rows of the caller's tables, in any dtype and memory layout, into panels.
#
# Uses: vectors, blocks.

from libc.math cimport INFINITY, NAN, ldexp
from libc.stdint cimport (int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t)
from libc.string cimport memset

from job cimport *
from simd cimport *


cdef enum:
    PREFETCH_DISTANCE_COLUMNS = 64

ctypedef fused native_float:
    float
    double

ctypedef fused stored_number:
    float
    double
    long double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void convert_to_double(
    double* out, const stored_number* x, intp stride, intp count
) noexcept nogil:
    cdef intp i
    for i in range(count):
        out[i] = <double>(<const stored_number*>(<const char*>x + i * stride))[0]


cdef inline double decode_float16(uint16_t encoded) noexcept nogil:
    cdef int exponent = (encoded >> 10) & 31
    cdef int fraction = encoded & 1023
    cdef double value
    if exponent == 31:
        value = NAN if fraction else INFINITY
    elif exponent == 0:
        value = ldexp(fraction, -24)
    else:
        value = (fraction + 1024) * <double>(1 << exponent) / (1 << 25)
    return -value if encoded >> 15 else value


cdef void convert_elements(
    double* out, const char* x, DType dtype, intp stride, intp count
) noexcept nogil:
    cdef intp i
    if dtype == FLOAT32:
        convert_to_double(out, <const float*>x, stride, count)
    elif dtype == FLOAT64:
        convert_to_double(out, <const double*>x, stride, count)
    elif dtype == LONG_DOUBLE:
        convert_to_double(out, <const long double*>x, stride, count)
    elif dtype == INT8:
        convert_to_double(out, <const int8_t*>x, stride, count)
    elif dtype == INT16:
        convert_to_double(out, <const int16_t*>x, stride, count)
    elif dtype == INT32:
        convert_to_double(out, <const int32_t*>x, stride, count)
    elif dtype == INT64:
        convert_to_double(out, <const int64_t*>x, stride, count)
    elif dtype == UINT8:
        convert_to_double(out, <const uint8_t*>x, stride, count)
    elif dtype == UINT16:
        convert_to_double(out, <const uint16_t*>x, stride, count)
    elif dtype == UINT32:
        convert_to_double(out, <const uint32_t*>x, stride, count)
    elif dtype == UINT64:
        convert_to_double(out, <const uint64_t*>x, stride, count)
    elif dtype == BOOL:  # NumPy treats every nonzero byte as true
        for i in range(count):
            out[i] = x[i * stride] != 0
    else:
        for i in range(count):
            out[i] = decode_float16((<const uint16_t*>(x + i * stride))[0])


cdef void read_row(double* out, const Table* table, intp row) noexcept nogil:
    cdef const char* x = table.data + row * table.row_stride
    cdef long double element
    cdef char* element_bytes = <char*>&element
    cdef intp column, i
    debug_assert(0 <= row < table.row_count)
    if table.row_starts:
        memset(out, 0, table.column_count * sizeof(double))
        for i in range(table.row_starts[row], table.row_starts[row + 1]):
            out[table.entry_columns[i]] = (<const double*>table.data)[i]
    elif table.is_swapped or table.is_unaligned:
        for column in range(table.column_count):
            for i in range(min(table.itemsize, <int>sizeof(element))):
                element_bytes[i] = x[table.itemsize - 1 - i if table.is_swapped else i]
            convert_elements(out + column, element_bytes, table.dtype, 0, 1)
            x += table.column_stride
    else:
        convert_elements(out, x, table.dtype, table.column_stride, table.column_count)


cdef inline vec standardize_vector(
    const native_float* x, const Scaling* scaling, intp first
) noexcept nogil:
    """Standardize LANES columns in float64, so that a large offset loses no precision."""
    cdef doubles raw
    if native_float is float:
        raw = load_floats(x + first)
    else:
        raw = load_doubles(x + first)
    raw -= load_doubles(scaling.offset + first)
    return to_vec(raw * load_doubles(scaling.inverse_scale + first))


cdef inline void standardize_row(
    real* out, const native_float* x, const Scaling* scaling, intp count
) noexcept nogil:
    cdef intp vector_end = count - count % LANES
    cdef intp i
    for i from 0 <= i < vector_end by LANES:
        store(out + i, standardize_vector(x, scaling, i))
    for i in range(vector_end, count):
        out[i] = <real>((x[i] - scaling.offset[i]) * scaling.inverse_scale[i])


cdef inline void transpose_rows(
    real* out, const native_float** rows, const Scaling* scaling, intp column_count
) noexcept nogil:
    """Fill LANES rows of a panel. Each row must be readable to the end of its last vector."""
    cdef vec[LANES] v
    cdef intp column
    cdef int i
    for column from 0 <= column < column_count by LANES:
        if sizeof(native_float) == sizeof(real) and scaling.is_identity:
            for i in range(LANES):
                v[i] = load(<const real*>rows[i] + column)
        else:
            for i in range(LANES):
                v[i] = standardize_vector(rows[i], scaling, column)
        # The hardware prefetcher tracks too few streams.
        if column + PREFETCH_DISTANCE_COLUMNS < column_count:
            for i in range(LANES):
                prefetch(rows[i] + column + PREFETCH_DISTANCE_COLUMNS)
        transpose_vectors(v)
        for i in range(LANES):
            store(out + (column + i) * NR, v[i])


cdef inline void gather_column(
    real* out, const native_float** rows, const Scaling* scaling
) noexcept nogil:
    cdef double offset = scaling.offset[0]
    cdef double inverse_scale = scaling.inverse_scale[0]
    cdef vec v = splat(0)
    cdef int i
    for i in range(LANES):
        v = insert_lane(v, i, <real>((rows[i][0] - offset) * inverse_scale))
    store(out, v)


cdef inline void gather_rows(
    real* out, const native_float** rows, const Scaling* scaling, intp column_count
) noexcept nogil:
    if column_count == 1:
        gather_column(out, rows, scaling)
    else:
        transpose_rows(out, rows, scaling, column_count)


cdef void gather_lanes(
    real* out, const Block* block, intp first, const Table* table, const Scaling* scaling,
    double* staging,
) noexcept nogil:
    """Fill LANES rows of a panel. Lanes past the end of the block repeat its last row."""
    cdef intp padded_width = round_up(table.column_count, LANES) if table.column_count > 1 else 1
    cdef const char* last_safe = table.end - padded_width * table.itemsize
    cdef const char* rows[LANES]
    cdef intp direct_count = 0
    cdef intp i
    if table.has_native_rows:
        while direct_count < LANES:  # the early exit prevents a slow vectorized multiply
            i = get_table_row(block, min(first + direct_count, block.row_count - 1))
            rows[direct_count] = table.data + i * table.row_stride
            if rows[direct_count] > last_safe:
                break
            direct_count += 1
    if direct_count == LANES and table.dtype == FLOAT32:
        gather_rows(out, <const float**>rows, scaling, table.column_count)
        return
    if direct_count < LANES:
        for i in range(LANES):
            if first + i < block.row_count:
                read_row(staging + i * padded_width, table, get_table_row(block, first + i))
            rows[i] = <const char*>(staging + min(i, block.row_count - first - 1) * padded_width)
    gather_rows(out, <const double**>rows, scaling, table.column_count)


cdef inline void read_standardized_row(
    real* out, const Table* table, intp row, const Scaling* scaling, double* staging,
    intp column_count,
) noexcept nogil:
    cdef const char* x = table.data + row * table.row_stride
    if table.has_native_rows and table.dtype == FLOAT32:
        standardize_row(out, <const float*>x, scaling, column_count)
        return
    if not table.has_native_rows:
        read_row(staging, table, row)
        x = <const char*>staging
    standardize_row(out, <const double*>x, scaling, column_count)


cdef inline void gather_panel(
    const Block* block, intp panel, intp index, const Table* table, const Scaling* scaling,
    real* workspace,
) noexcept nogil:
    """Read the rows of `table` that belong to `panel` into the slots that start at `index`."""
    cdef real* out = get_slot(block, panel, index)
    cdef intp lane_start
    if is_row_major(block):
        read_standardized_row(
            out, table, get_table_row(block, panel), scaling, <double*>workspace, table.column_count
        )
        return
    for lane_start from 0 <= lane_start < get_panel_rows(block, panel) by LANES:
        gather_lanes(
            out + lane_start, block, panel * NR + lane_start, table, scaling, <double*>workspace
        )


cdef inline void prefetch_rows(const Block* block, intp panel) noexcept nogil:
    """Prefetch upcoming rows, since the hardware prefetcher cannot predict a shuffled order."""
    cdef const Job* job = block.job
    cdef intp start = block.first_row + (panel + 1) * block.width + NR
    cdef intp position, row
    for position in range(start, min(start + block.width, job.data.first_row + job.data.row_count)):
        row = job.data.row_indices[position]
        prefetch(job.data.inputs.data + row * job.data.inputs.row_stride)
        prefetch(job.data.targets.data + row * job.data.targets.row_stride)


cdef inline bits find_invalid_lanes(vec v, bint allows_nan) noexcept nogil:
    if allows_nan:
        return compare_equal(vec_abs(v), splat(INFINITY))
    return as_bits(v - v)  # zero for a finite value, otherwise NaN


cdef inline bint has_invalid_values(
    const Block* block, intp panel, intp index, intp count, bint allows_nan
) noexcept nogil:
    cdef const real* values = get_slot(block, panel, index)
    cdef bits invalid = as_bits(splat(0))
    cdef intp step = LANES if get_panel_rows(block, panel) > LANES else NR
    cdef intp i
    if is_row_major(block):
        for i from 0 <= i < count by LANES:
            invalid |= (
                find_invalid_lanes(load(values + i), allows_nan) & make_prefix_mask(count - i)
            )
    else:
        for i from 0 <= i < count * NR by step:
            invalid |= find_invalid_lanes(load(values + i), allows_nan)
    return is_any_lane_set(invalid)
