# The first layer for CSR inputs, at a cost proportional to the number of stored entries.
#
# Uses: vectors, blocks.

from libc.math cimport isfinite
from libc.string cimport memcpy, memset

from job cimport Job, Layer, Table, debug_assert, intp, round_up
from simd cimport *


cdef inline bint has_sparse_input(const Job* job, const Layer* layer) noexcept nogil:
    return job.plan.uses_sparse_gemm and layer.is_first


cdef inline real get_scaled_entry(const Job* job, intp entry) noexcept nogil:
    cdef intp column = job.data.inputs.entry_columns[entry]
    debug_assert(0 <= column < job.model.column_count)
    debug_assert(job.model.input_scaling.offset[column] == 0)
    cdef double inverse_scale = job.model.input_scaling.inverse_scale[column]
    return <real>((<const double*>job.data.inputs.data)[entry] * inverse_scale)


cdef inline void add_scaled_vector(real* y, real factor, const real* x, intp count) noexcept nogil:
    """Compute y += factor * x. Both arrays are read to the end of their last vector."""
    cdef intp j
    for j from 0 <= j < count by LANES:
        store_partial(y + j, mul_add(splat(factor), load(x + j), load(y + j)), count - j)


cdef void multiply_sparse(
    const Block* block, const Layer* layer, intp panel, real* sums
) noexcept nogil:
    cdef const Table* table = &block.job.data.inputs
    cdef const real* weights = <const real*>layer.weights
    cdef real* out = get_slot(block, panel, layer.output_slot)
    cdef intp count = layer.unit_count
    cdef intp row_count = get_panel_rows(block, panel)
    cdef intp i, j, row, entry
    cdef real value
    for i in range(get_padded_rows(block, panel)):
        if i < row_count:  # padding lanes repeat the last row
            memcpy(sums, <const real*>layer.bias, count * sizeof(real))
            row = get_table_row(block, panel * block.width + i)
            for entry in range(table.row_starts[row], table.row_starts[row + 1]):
                value = get_scaled_entry(block.job, entry)
                if not isfinite(value):
                    block.job.result.has_non_finite = True
                add_scaled_vector(
                    sums, value, weights + table.entry_columns[entry] * count,
                    round_up(count, LANES),
                )
        for j in range(count):
            out[j * block.width + i] = sums[j]


cdef void compute_sparse_input_gradient(const Block* block, const Layer* layer) noexcept nogil:
    cdef const Table* table = &block.job.data.inputs
    cdef real* gradient = block.gradient + layer.segment.start
    cdef real* deltas = get_workspace(block.job, block.worker_index)
    cdef const real* source
    cdef intp unit_count = layer.unit_count
    cdef intp i, j, row, entry
    if not block.adds_to_gradient:
        memset(gradient, 0, (layer.input_count + 1) * unit_count * sizeof(real))
    for i in range(block.row_count):
        source = get_row_slot(block, i, block.job.plan.deltas_slot + layer.output_slot)
        for j in range(unit_count):
            deltas[j] = source[j * block.width]
        add_scaled_vector(gradient + layer.input_count * unit_count, 1, deltas, unit_count)
        row = get_table_row(block, i)
        for entry in range(table.row_starts[row], table.row_starts[row + 1]):
            add_scaled_vector(
                gradient + table.entry_columns[entry] * unit_count,
                get_scaled_entry(block.job, entry), deltas, unit_count,
            )
