# The range or the weighted moments of each column, over selected rows of a table.
#
# Uses: tables.

from job cimport FLOAT32, Data, Statistics, Table, intp


cdef inline void accumulate_row(
    Statistics* statistics, const native_float* x, intp column_count, double weight
) noexcept nogil:
    cdef double value
    cdef intp i
    if statistics.total:
        for i in range(column_count):
            value = (x[i] - statistics.scaling.offset[i]) * statistics.scaling.inverse_scale[i]
            statistics.total[i] += weight * value
            statistics.total_squares[i] += weight * value * value
    else:
        for i in range(column_count):
            value = x[i]
            statistics.low[i] = value if value < statistics.low[i] else statistics.low[i]
            statistics.high[i] = value if value > statistics.high[i] else statistics.high[i]
            statistics.non_finite[i] += value * 0


cdef inline void accumulate_sparse_ranges(
    Statistics* statistics, const Table* table, intp row
) noexcept nogil:
    """Update the ranges from the stored entries of a sparse row, skipping its implicit zeros."""
    cdef Statistics column_statistics = statistics[0]
    cdef intp entry, column
    for entry in range(table.row_starts[row], table.row_starts[row + 1]):
        column = table.entry_columns[entry]
        column_statistics.low = statistics.low + column
        column_statistics.high = statistics.high + column
        column_statistics.non_finite = statistics.non_finite + column
        accumulate_row(&column_statistics, <const double*>table.data + entry, 1, 1)


cdef void accumulate_statistics(const Data* data, Statistics* shared) noexcept nogil:
    """Add the input rows to the moments if `shared.total` is set, otherwise to the ranges."""
    cdef const Table* table = &data.inputs
    cdef Statistics statistics = shared[0]
    cdef double weight = 1
    cdef const char* x
    cdef intp position, row
    for position in range(data.first_row, data.first_row + data.row_count):
        row = data.row_indices[position] if data.row_indices else position
        if table.row_starts and not statistics.total:
            accumulate_sparse_ranges(&statistics, table, row)
            continue
        x = table.data + row * table.row_stride
        if data.weights.data:
            read_row(&weight, &data.weights, row)
            weight *= data.weight_scaling.inverse_scale[0]
        if table.has_native_rows and table.dtype == FLOAT32:
            accumulate_row(&statistics, <const float*>x, table.column_count, weight)
            continue
        if not table.has_native_rows:
            read_row(statistics.row, table, row)
            x = <const char*>statistics.row
        accumulate_row(&statistics, <const double*>x, table.column_count, weight)
