# A block is a set of rows that pass through the network together, with its scratch memory.
#
# The rows are stored in panels. A panel has one slot for each unit, and a slot holds that unit's
# values for NR rows, so vectors run across rows and a narrow layer wastes no lanes. A block of very
# few rows is row-major instead: each panel is one row, and vectors run across units.

from libc.stdint cimport uint32_t

from job cimport Control, Job, Layer, Plan, ceil_div, debug_assert, intp, round_up
from simd cimport *


cdef enum:
    L2_ELEMENTS = 256 * 1024 // REAL_BYTES  # size of an operand that stays in L2
    MIN_WORK_PER_THREAD = 100000  # multiply-adds that amortize the dispatch of a stage
    WORK_BETWEEN_POLLS = 1 << 22
    WORK_PER_ELEMENT = 16  # cost of one element-wise operation or parameter update
    WORK_PER_ROW = 256  # cost of reading one row, for any network size
    MEMORY_BOUND_ROWS = 4  # with fewer rows, GEMM time is dominated by loading the weights

cdef struct Step:  # the coefficients of one parameter update
    real learning_rate, momentum, beta2, epsilon, l1, deep_l1, l2, decay_factor

cdef struct Block:
    Job* job
    intp first_row  # position in the job's row order
    intp row_count
    intp batch_first_row
    real* memory
    intp width  # rows per panel: NR, or 1 if the block is row-major
    intp panel_count
    intp stride  # elements between panels
    int worker_index, thread_count
    double* panel_losses
    real loss_scale
    uint32_t random_key  # seeds dropout and dithering
    real* gradient  # NULL if the update is fused or no gradient is needed
    bint adds_to_gradient
    bint needs_column_deltas  # propagate deltas through the input encoder to the columns
    const Step* step

cdef struct Span:
    intp start, stop

cdef struct Axis:  # `length` items, partitioned at multiples of `granularity`
    intp length, granularity, max_part_length

ctypedef void (*Stage)(
    const Block*, const Layer*, Span first, Span second, real* workspace
) noexcept nogil

cdef struct Grid:
    const Block* block
    const Layer* layer
    Stage stage
    Axis first, second
    intp first_part_count, second_part_count


cdef inline bint should_use_row_major(const Plan* plan, intp row_count) noexcept nogil:
    """Return whether row-major rows cost less than panels, counting a panel's unused lanes."""
    return (
        row_count <= plan.max_row_major_rows
        and row_count * plan.row_major_cost < round_up(row_count, LANES)
    )


cdef inline void set_block_rows(Block* block, intp first_row, intp row_count) noexcept nogil:
    debug_assert(0 < row_count <= block.job.plan.block_rows)
    block.first_row = first_row
    block.row_count = row_count
    if should_use_row_major(&block.job.plan, row_count):
        block.width = 1
        block.panel_count = row_count
    else:
        block.width = NR
        block.panel_count = ceil_div(row_count, NR)
    block.stride = block.job.plan.panel_slot_count * block.width


cdef inline bint is_row_major(const Block* block) noexcept nogil:
    return block.width == 1


cdef inline real* get_slot(const Block* block, intp panel, intp index) noexcept nogil:
    debug_assert(0 <= panel < block.panel_count)
    debug_assert(0 <= index < block.job.plan.panel_slot_count)
    return block.memory + panel * block.stride + index * block.width


cdef inline real* get_row_slot(const Block* block, intp row, intp index) noexcept nogil:
    if is_row_major(block):
        return get_slot(block, row, index)
    return get_slot(block, row // NR, index) + row % NR


cdef inline real* get_activation_grads(const Block* block, real* values) noexcept nogil:
    """Return the activation derivatives that match `values`, or NULL if the job stores none."""
    cdef intp slot_offset = block.job.plan.activation_grads_slot
    return values + slot_offset * block.width if slot_offset else NULL


cdef inline intp get_panel_rows(const Block* block, intp panel) noexcept nogil:
    return min(block.width, block.row_count - panel * block.width)


cdef inline intp get_padded_rows(const Block* block, intp panel) noexcept nogil:
    """Return the row count of a panel, rounded up to the whole vectors that GEMM reads."""
    return min(block.width, round_up(get_panel_rows(block, panel), LANES))


cdef inline intp get_table_row(const Block* block, intp row) noexcept nogil:
    cdef const intp* row_indices = block.job.data.row_indices
    return row_indices[block.first_row + row] if row_indices else block.first_row + row


cdef inline bint should_stop(const Block* block) noexcept nogil:
    """Return whether the job was stopped. The calling thread also polls periodically."""
    cdef Control* control = &block.job.control
    if block.worker_index == 0 and control.poll:
        control.work_since_poll += (
            (block.row_count + WORK_PER_ELEMENT) * block.job.model.active_parameter_count
            + WORK_PER_ROW * block.row_count
        )
        if control.work_since_poll > WORK_BETWEEN_POLLS:
            control.work_since_poll = 0
            control.poll(control)
    return control.is_stopped


cdef inline const Layer* get_last_layer(const Job* job) noexcept nogil:
    debug_assert(0 < job.depth <= job.model.depth)
    return &job.model.layers[job.depth - 1]


cdef inline intp get_active_branch_count(const Job* job) noexcept nogil:
    """Return the number of branches to run. Hidden activations need only the first branch."""
    return job.model.branch_count if job.depth == job.model.depth else 1


cdef inline real* get_workspace(const Job* job, int worker_index) noexcept nogil:
    debug_assert(0 <= worker_index < job.control.thread_count)
    return <real*>(job.control.scratch + worker_index * job.plan.worker_bytes)


cdef inline Span get_partition(Axis axis, intp part, intp part_count) noexcept nogil:
    if part_count == 1:
        return Span(0, axis.length)
    cdef intp granule_count = ceil_div(axis.length, axis.granularity)
    return Span(
        granule_count * part // part_count * axis.granularity,
        min(granule_count * (part + 1) // part_count * axis.granularity, axis.length),
    )


cdef inline Axis make_axis(intp length, intp granularity) noexcept nogil:
    return Axis(length, granularity, length)


cdef inline Axis make_tiled_axis(intp length, intp granularity, intp depth) noexcept nogil:
    """Return an axis whose parts fit in L2 when each item has `depth` elements."""
    if length * depth <= L2_ELEMENTS:
        return make_axis(length, granularity)
    return Axis(length, granularity, round_up(L2_ELEMENTS // depth + 1, granularity))


cdef void run_grid_task(void* context, intp task_index, int worker_index) noexcept nogil:
    cdef const Grid* grid = <const Grid*>context
    grid.stage(
        grid.block, grid.layer,
        get_partition(grid.first, task_index // grid.second_part_count, grid.first_part_count),
        get_partition(grid.second, task_index % grid.second_part_count, grid.second_part_count),
        get_workspace(grid.block.job, grid.block.worker_index + worker_index),
    )


cdef void run_grid(Grid* grid, intp work) noexcept nogil:
    """Partition the first axis among the threads if it is long enough, otherwise the second."""
    cdef int thread_count = max(1, min(<intp>grid.block.thread_count, work // MIN_WORK_PER_THREAD))
    cdef intp part_count = ceil_div(grid.first.length, grid.first.max_part_length)
    cdef intp balanced_count = round_up(part_count, thread_count)
    grid.first_part_count = part_count
    grid.second_part_count = ceil_div(grid.second.length, grid.second.max_part_length)
    if grid.first.length >= 4 * balanced_count * grid.first.granularity:
        grid.first_part_count = balanced_count
    else:
        grid.second_part_count = min(
            round_up(grid.second_part_count, thread_count),
            ceil_div(grid.second.length, grid.second.granularity),
        )
    part_count = grid.first_part_count * grid.second_part_count
    grid.block.job.control.parallel_for(run_grid_task, grid, part_count, thread_count)


cdef inline void run_stage(
    Stage stage, const Block* block, const Layer* layer, Axis first, Axis second, intp work
) noexcept nogil:
    """Run `stage` over two axes, partitioned for the cache and for the block's threads."""
    cdef Grid grid
    if (
        block.thread_count == 1
        and first.length <= first.max_part_length
        and second.length <= second.max_part_length
    ):
        stage(
            block, layer, Span(0, first.length), Span(0, second.length),
            get_workspace(block.job, block.worker_index),
        )
    else:
        grid.block = block
        grid.layer = layer
        grid.stage = stage
        grid.first = first
        grid.second = second
        run_grid(&grid, work)


cdef inline void map_panels(
    Stage stage, const Block* block, const Layer* layer, intp unit_count
) noexcept nogil:
    """Run an element-wise `stage`, whose first span is a range of panels."""
    run_stage(
        stage, block, layer, make_axis(block.panel_count, 1), make_axis(1, 1),
        WORK_PER_ELEMENT * unit_count * block.row_count,
    )


cdef inline intp estimate_gemm_work(const Block* block, const Layer* layer) noexcept nogil:
    return layer.input_count * layer.unit_count * max(block.row_count, <intp>MEMORY_BOUND_ROWS)
