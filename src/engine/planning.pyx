# Sizing of a job's blocks, shards and scratch memory before it runs.
#
# The scratch holds, in order: a workspace per thread, the blocks, the shard gradients, the packed
# weights and the sparse gradient entries of the category embeddings.
#
# Uses: activations, integer_format, blocks, segments, operands, gradients.

from job cimport *
from simd cimport *


cdef enum:
    # A model of this size stays in each core's L2.
    MAX_SMALL_MODEL_PARAMETERS = 160 * 1024 // REAL_BYTES
    SMALL_BLOCK_ELEMENTS = 32 * 1024 // REAL_BYTES
    LARGE_BLOCK_ELEMENTS = 16 * 1024 * 1024 // REAL_BYTES
    MAX_BLOCK_ROWS = 256
    MAX_PANELS = MAX_BLOCK_ROWS // NR
    MIN_SMALL_BLOCK_ROWS = 128
    PACKED_BLOCK_ROWS = 64  # with prepacked weights, small blocks keep the rows in L2
    MIN_SHARD_ROWS = 48  # fewer rows do not amortize a separate gradient
    MAX_SHARD_GRADIENT_ELEMENTS = 2 * 1024 * 1024 // REAL_BYTES
    MAX_PREDICTION_SHARDS = 4096
    MAX_ROW_MAJOR_PREDICTION_ROWS = 4 * LANES - 1
    MAX_CACHED_BATCH_BYTES = 256 * 1024 * 1024  # a larger batch recomputes its forward pass
    ROW_MAJOR_LAYER_WORK = 40
    PANEL_LAYER_WORK = 200

cdef extern from *:
    double ROW_MAJOR_COST_FACTOR "1.05"  # row-major GEMM has shallower tiles
    double STREAMED_COST_FACTOR "0.9"  # row-major GEMM reads large weights sequentially


cdef inline intp count_shards(const Job* job, intp row_count) noexcept nogil:
    """Return the shard count: a power of two, which divides evenly over common core counts."""
    cdef intp shard_count = 1
    cdef intp min_rows = max(MIN_SHARD_ROWS, NR) * (1 + (job.plan.precision != PRECISION_FULL))
    while 2 * shard_count <= job.plan.max_shards and 2 * shard_count * min_rows <= row_count:
        shard_count *= 2
    return shard_count


cdef inline char* get_block_memory(const Job* job, intp index) noexcept nogil:
    cdef char* first = job.control.scratch + job.control.thread_count * job.plan.worker_bytes
    debug_assert(0 <= index <= job.plan.block_count)
    return first + index * job.plan.block_bytes


cdef inline real* get_shard_gradient(const Job* job, intp shard) noexcept nogil:
    if job.plan.gradient_bytes == 0:
        return <real*>job.gradient
    return <real*>(get_block_memory(job, job.plan.block_count) + shard * job.plan.gradient_bytes)


cdef inline bint can_multiply_sparse(const Job* job) noexcept nogil:
    return (
        job.data.inputs.row_starts != NULL
        and job.depth > 0
        and job.task != BACKWARD
        and not (is_jacobian(job) or job.model.is_encoded or job.model.input_scaling.is_centered)
    )


cdef double estimate_row_major_cost(const Job* job) noexcept nogil:
    """Return the cost of a row-major row relative to a panel row, in vector operations."""
    cdef const Model* model = job.model
    cdef const Layer* layer
    cdef intp scalar_count = model.feature_count + EMBEDDING_DIM * model.numeric_embedding_count
    cdef intp i
    if is_softmax_activation(get_output_layer(model, model.branches).activation):
        scalar_count += get_output_layer(model, model.branches).unit_count
    cdef double row_major_work = WORK_PER_ELEMENT * scalar_count
    cdef double panel_work = row_major_work
    for i in range(model.layer_count):
        layer = &model.layers[i]
        row_major_work += (
            ROW_MAJOR_LAYER_WORK + layer.input_count * ceil_div(layer.unit_count, LANES)
        )
        panel_work += PANEL_LAYER_WORK + layer.input_count * layer.unit_count
    row_major_work *= (
        ROW_MAJOR_COST_FACTOR
        if model.parameter_count <= MAX_SMALL_MODEL_PARAMETERS
        else STREAMED_COST_FACTOR
    )
    return LANES * row_major_work / panel_work


cdef inline void plan_panel_layout(const Job* job, Plan* plan) noexcept nogil:
    """Assign the slots: values, activation derivatives, deltas, targets and quantized words."""
    cdef const Model* model = job.model
    cdef intp slot_count = model.layer_slot_count
    cdef intp derivative_count = model.layer_slot_count
    cdef intp output_count = (
        job.data.targets.column_count or model.layers[model.depth - 1].unit_count
    )
    output_count = round_up(output_count, MAX_LANES)
    if not plan.uses_sparse_gemm:
        slot_count += model.input_slot_count + model.column_slot_count
    if needs_input_gradient(job) or job.task == DENSE_BACKWARD or has_embeddings(model):
        derivative_count += model.input_slot_count
    plan.activation_grads_slot = plan.deltas_slot = 0
    if needs_gradient(job) or is_jacobian(job):
        # Each delta overwrites its activation derivative.
        plan.activation_grads_slot = plan.deltas_slot = slot_count
        slot_count += derivative_count
    if is_jacobian(job) or (job.task == BACKWARD and has_embeddings(model)):
        plan.deltas_slot = slot_count  # the activation derivatives are read more than once
        slot_count += derivative_count
    plan.targets_slot = plan.weights_slot = plan.target_weights_slot = slot_count
    if job.data.targets.data or is_row_reduction(job):
        plan.weights_slot += output_count
        plan.target_weights_slot = plan.weights_slot + MAX_LANES
        slot_count = (
            plan.target_weights_slot + (output_count if job.data.target_weights.data else 0)
        )
    plan.quantized_slot = slot_count
    if plan.precision != PRECISION_FULL:
        slot_count += round_up(
            HEADER_ROWS + count_words(model.max_width + MAX_LANES, plan.word_terms), MAX_LANES
        )
    # An odd multiple of MAX_LANES / 2 maps a unit's slots in different panels to different cache
    # sets.
    plan.panel_slot_count = slot_count + MAX_LANES // 2


cdef inline intp get_workspace_bytes(const Job* job, intp row_count) noexcept nogil:
    """Return the largest workspace that a stage needs for staged rows or a packed operand."""
    cdef intp max_width = round_up(job.model.max_width, 2 * NR)
    if should_use_row_major(&job.plan, row_count) and not needs_gradient(job):
        return max_width * sizeof(double)
    cdef intp staging_bytes = max(LANES * max_width * sizeof(double), NR * max_width * sizeof(real))
    cdef intp operand_size = min(
        <intp>L2_ELEMENTS, max_width * max(max_width, <intp>MAX_BLOCK_ROWS)
    )
    operand_size += 3 * MR * max_width + 2 * NR * MAX_BLOCK_ROWS  # padding of the packed strips
    # The scales, and one panel of inputs before and after quantization.
    if job.plan.precision != PRECISION_FULL:
        operand_size += HEADER_ROWS * max_width + 2 * NR * MAX_BLOCK_ROWS
    return max(staging_bytes, (operand_size + 2 * GRADIENT_STRIP_ELEMENTS) * <intp>sizeof(real))


cdef inline void plan_block_sizes(
    const Job* job, Plan* plan, intp row_count, bint is_small
) noexcept nogil:
    cdef intp thread_count = job.control.thread_count
    plan.block_rows = row_count
    plan.max_shards = 1
    if should_use_row_major(plan, row_count):
        return
    if is_small:
        plan.block_rows = max(
            SMALL_BLOCK_ELEMENTS // plan.panel_slot_count, <intp>MIN_SMALL_BLOCK_ROWS
        )
    elif job.task == PREDICT and plan.precision != PRECISION_FULL:
        plan.block_rows = PACKED_BLOCK_ROWS
    else:
        plan.block_rows = LARGE_BLOCK_ELEMENTS // plan.panel_slot_count
    plan.block_rows = round_up(
        max(<intp>1, min(plan.block_rows, row_count, <intp>MAX_BLOCK_ROWS)), NR
    )
    if not is_row_reduction(job):
        if thread_count > 1 and (is_small or row_count >= 2 * thread_count * plan.block_rows):
            plan.max_shards = max(row_count // plan.block_rows, thread_count)
            plan.max_shards = min(plan.max_shards, <intp>MAX_PREDICTION_SHARDS)
    elif is_small:
        plan.max_shards = min(
            MAX_SHARD_GRADIENT_ELEMENTS // job.model.parameter_count, <intp>MAX_SHARDS
        )


cdef inline intp plan_scratch_layout(
    const Job* job, Plan* plan, intp row_count, bint is_small, intp packed_bytes
) noexcept nogil:
    cdef intp shard_count = count_shards(job, row_count)
    cdef intp gradient_count = 0
    cdef intp row_bytes = plan.panel_slot_count * sizeof(real)
    if needs_gradient(job) and (shard_count > 1 or plan.uses_sparse_gemm):
        gradient_count = shard_count
    elif (
        job.task == TRAIN
        and (is_small or row_count > plan.block_rows or should_update_by_segment(job))
    ):
        gradient_count = 1
    plan.gradient_bytes = 0
    if gradient_count:
        plan.gradient_bytes = round_up(
            (job.model.parameter_count + PADDING) * sizeof(real), CACHE_LINE_BYTES
        )
    plan.caches_batch = (
        job.loss.kind == CUSTOM_LOSS
        and needs_gradient(job)
        and row_count * row_bytes <= MAX_CACHED_BATCH_BYTES
    )
    plan.block_count = job.control.thread_count if shard_count > 1 and not plan.caches_batch else 1
    plan.block_bytes = (
        (round_up(row_count, NR) if plan.caches_batch else plan.block_rows) * row_bytes
    )
    plan.block_bytes = round_up(plan.block_bytes + MAX_PANELS * sizeof(double), CACHE_LINE_BYTES)
    plan.worker_bytes = max(
        plan.worker_bytes, round_up(get_workspace_bytes(job, row_count), CACHE_LINE_BYTES)
    )
    plan.packed_weights_start = (
        job.control.thread_count * plan.worker_bytes
        + plan.block_count * plan.block_bytes
        + gradient_count * plan.gradient_bytes
    )
    plan.sparse_grad_start = plan.packed_weights_start + packed_bytes
    return (
        plan.sparse_grad_start
        + (job.task == TRAIN) * row_count * job.model.sparse_grad_size * sizeof(real)
    )


cdef intp make_plan(Job* job) noexcept nogil:
    """Fill `job.plan`, and return the number of scratch bytes that the job needs."""
    cdef Plan* plan = &job.plan
    cdef intp row_count = (
        job.data.batch_size if job.task == TRAIN or job.task == LOSS else job.data.row_count
    )
    cdef intp packed_bytes = 0
    cdef intp update_size = get_update_workspace_size(job) if should_update_by_segment(job) else 0
    cdef bint is_small = job.model.parameter_count <= MAX_SMALL_MODEL_PARAMETERS
    plan.worker_bytes = round_up(update_size * sizeof(real), CACHE_LINE_BYTES)
    if job.task == UPDATE:
        return job.control.thread_count * plan.worker_bytes
    plan.uses_sparse_gemm = can_multiply_sparse(job)
    plan.precision = job.model.precision if job.task == PREDICT else PRECISION_FULL
    if job.task == TRAIN:
        packed_bytes = get_packed_weights_bytes(job, row_count)
        plan.precision = job.optimizer.precision if packed_bytes else PRECISION_FULL
    if plan.precision != PRECISION_FULL:
        plan.word_terms = get_word_terms(job.model, plan.precision)
    plan.row_major_cost = estimate_row_major_cost(job) if row_count > 1 else 0
    plan.max_row_major_rows = MAX_ROW_MAJOR_PREDICTION_ROWS if job.task == PREDICT else LANES // 2
    plan_panel_layout(job, plan)
    plan_block_sizes(job, plan, row_count, is_small)
    return plan_scratch_layout(job, plan, row_count, is_small, packed_bytes)
