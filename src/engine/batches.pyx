# Job execution. A batch is partitioned into shards, and a shard into blocks.
#
# Multiple shards run in parallel, each on one thread with a separate gradient. With a single shard,
# the threads partition each layer instead. The partitions of every sum depend only on the shapes
# and are added in a fixed order, so results are bitwise independent of the thread count.
#
# Uses: blocks, updates, segments, operands, forward, prediction, losses, backward, jacobians,
# planning.

from libc.math cimport isfinite
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from job cimport *
from simd cimport *


cdef enum:
    REDUCTION_CHUNK_ELEMENTS = 1024  # gradient elements that are summed and applied within L1

cdef struct Batch:
    Job* job
    intp first_row, row_count, shard_count
    const Step* step
    bint fuses_update
    bint has_output_gradient  # the custom loss callback has returned
    double[MAX_SHARDS] losses


cdef inline uint32_t make_random_key(const Optimizer* optimizer, intp position) noexcept nogil:
    cdef uint64_t step = hash_splitmix64(optimizer.seed + <uint64_t>optimizer.counters.step_count)
    return <uint32_t>hash_splitmix64(step + position)


cdef void run_custom_loss_block(
    Block* block, bint has_output_gradient, bint is_cached
) noexcept nogil:
    """Write the outputs before the loss callback, or run the backward pass after it."""
    cdef const Job* job = block.job
    if not is_cached:
        write_predictions(block)
    if has_output_gradient:
        map_panels(set_output_deltas, block, NULL, get_last_layer(job).unit_count)
        run_backward_pass(block)


cdef inline double run_block(Block* block, const Batch* batch) noexcept nogil:
    cdef const Job* job = block.job
    cdef bint is_cached = batch.has_output_gradient and job.plan.caches_batch
    cdef double loss = 0
    if job.task == TRAIN and (job.optimizer.dropout != 0 or job.plan.precision != PRECISION_FULL):
        block.random_key = make_random_key(job.optimizer, block.first_row)
    if job.task != DENSE_BACKWARD and not is_cached:
        run_forward_pass(block)  # a single call site, since this inlines a lot of code
    if job.task == PREDICT:
        write_predictions(block)
    elif job.task == INPUT_JACOBIAN:
        compute_input_jacobian_block(block)
    elif job.task == RESIDUAL_JACOBIAN:
        compute_residual_jacobian_block(block)
    elif job.task == BACKWARD:
        run_backward_block(block)
    elif job.task == DENSE_BACKWARD:
        run_dense_backward_block(block)
    elif job.loss.kind == CUSTOM_LOSS:
        run_custom_loss_block(block, batch.has_output_gradient, is_cached)
    else:
        loss = compute_loss(block)
        if needs_gradient(job):
            run_backward_pass(block)
    return loss


cdef void run_shard(void* context, intp shard, int worker_index) noexcept nogil:
    cdef Batch* batch = <Batch*>context
    cdef Job* job = batch.job
    cdef Span rows = get_partition(make_axis(batch.row_count, NR), shard, batch.shard_count)
    cdef double loss = 0
    cdef Block block
    block.job = job
    block.batch_first_row = batch.first_row
    block.needs_column_deltas = False
    if not job.plan.caches_batch:
        block.memory = <real*>get_block_memory(job, worker_index)
        block.panel_losses = <double*>get_block_memory(job, worker_index + 1) - MAX_PANELS
    block.worker_index = worker_index
    block.thread_count = job.control.active_thread_count if batch.shard_count == 1 else 1
    block.loss_scale = <real>(1.0 / batch.row_count)
    block.gradient = NULL if batch.fuses_update else get_shard_gradient(job, shard)
    block.adds_to_gradient = False
    block.step = batch.step
    while rows.start < rows.stop:
        set_block_rows(
            &block, batch.first_row + rows.start, min(job.plan.block_rows, rows.stop - rows.start)
        )
        if job.plan.caches_batch:
            block.memory = <real*>get_block_memory(job, 0) + rows.start * job.plan.panel_slot_count
        if should_stop(&block):
            return
        loss += run_block(&block, batch)
        block.adds_to_gradient = True
        rows.start += block.row_count
    if is_row_reduction(job):
        batch.losses[shard] = loss


cdef inline intp count_gradient_parts(const Batch* batch) noexcept nogil:
    cdef intp work = batch.job.model.parameter_count * (WORK_PER_ELEMENT + 2 * batch.shard_count)
    return max(
        <intp>1, min(<intp>batch.job.control.active_thread_count, work // MIN_WORK_PER_THREAD)
    )


cdef inline Span get_gradient_part(const Batch* batch, intp part) noexcept nogil:
    return get_partition(
        make_axis(batch.job.model.parameter_count, MAX_LANES), part, count_gradient_parts(batch)
    )


cdef void reduce_shard_gradients(void* context, intp part, int _worker_index) noexcept nogil:
    """Sum one part of the shard gradients, then apply it or copy it to `job.gradient`."""
    cdef const Batch* batch = <const Batch*>context
    cdef const Job* job = batch.job
    cdef Span span = get_gradient_part(batch, part)
    cdef real* total
    cdef const real* other
    cdef intp first, count, shard, i
    for first from span.start <= first < span.stop by REDUCTION_CHUNK_ELEMENTS:
        count = min(<intp>REDUCTION_CHUNK_ELEMENTS, span.stop - first)
        total = get_shard_gradient(job, 0) + first
        for shard in range(1, batch.shard_count):
            other = get_shard_gradient(job, shard) + first
            for i from 0 <= i < count by LANES:
                store(total + i, load(total + i) + load(other + i))
        if job.task != TRAIN:
            memcpy(<real*>job.gradient + first, total, count * sizeof(real))
        elif not should_update_by_segment(job):
            update_parameters(job, batch.step, job.model.segments, first, total, count)


cdef void update_parameter_part(void* context, intp part, int _worker_index) noexcept nogil:
    cdef const Batch* batch = <const Batch*>context
    cdef Span span = get_gradient_part(batch, part)
    update_parameters(
        batch.job, batch.step, batch.job.model.segments, span.start,
        <const real*>batch.job.gradient + span.start, span.stop - span.start,
    )


cdef void run_segment_update(void* context, intp index, int worker_index) noexcept nogil:
    cdef const Batch* batch = <const Batch*>context
    cdef const Job* job = batch.job
    update_segment(
        job, batch.step, &job.model.segments[index], get_shard_gradient(job, 0), batch.row_count,
        get_workspace(job, worker_index),
    )


cdef inline void run_loop(LoopBody body, Batch* batch, intp count) noexcept nogil:
    if count == 1:
        body(batch, 0, 0)
    else:
        batch.job.control.parallel_for(body, batch, count, batch.job.control.active_thread_count)


cdef void clear_frozen_gradients(const Job* job) noexcept nogil:
    cdef const Segment* segment
    cdef intp i
    for i in range(job.model.segment_count):
        segment = &job.model.segments[i]
        if is_frozen(job, segment):
            memset(<real*>job.gradient + segment.start, 0, get_segment_size(segment) * sizeof(real))


cdef double run_batch(Job* job, intp first_row, intp row_count, const Step* step) noexcept nogil:
    """Run one batch and return its summed loss. A stopped batch changes no parameter."""
    cdef Batch batch
    cdef double loss = 0
    cdef intp shard
    batch.job = job
    batch.first_row = first_row
    batch.row_count = row_count
    batch.step = step
    batch.shard_count = count_shards(job, row_count)
    batch.fuses_update = job.task == TRAIN and job.plan.gradient_bytes == 0
    if job.task == TRAIN and job.plan.precision != PRECISION_FULL:
        quantize_weights(job, row_count)
    batch.has_output_gradient = False
    run_loop(run_shard, &batch, batch.shard_count)
    if job.loss.kind == CUSTOM_LOSS and not job.control.is_stopped:
        loss = job.control.call_loss(job, first_row, row_count)
        batch.has_output_gradient = True
        if job.control.is_stopped or not (needs_gradient(job) and isfinite(loss)):
            return loss
        run_loop(run_shard, &batch, batch.shard_count)
    if job.control.is_stopped or not is_row_reduction(job):
        return 0
    if job.plan.gradient_bytes and (batch.shard_count > 1 or not should_update_by_segment(job)):
        run_loop(reduce_shard_gradients, &batch, count_gradient_parts(&batch))
    if should_update_by_segment(job):
        if job.optimizer.max_norm:
            clip_gradient(job, get_shard_gradient(job, 0), row_count)
        run_loop(run_segment_update, &batch, job.model.segment_count)
    elif job.frozen and job.task == GRADIENT:
        clear_frozen_gradients(job)
    for shard in range(batch.shard_count):
        loss += batch.losses[shard]
    return loss


cdef void apply_gradient(Job* job) noexcept nogil:
    cdef Step step = compute_step(job.optimizer, job.optimizer.progress, job.data.row_count)
    cdef Batch batch
    batch.job = job
    batch.step = &step
    batch.row_count = job.data.row_count
    batch.shard_count = 1
    if should_update_by_segment(job):
        if job.optimizer.max_norm:
            clip_gradient(job, <real*>job.gradient, 0)
        run_loop(run_segment_update, &batch, job.model.segment_count)
    else:
        run_loop(update_parameter_part, &batch, count_gradient_parts(&batch))
    advance_counters(job.optimizer)


cdef void train_epoch(Job* job) noexcept nogil:
    cdef const Optimizer* optimizer = job.optimizer
    cdef double progress_per_row = optimizer.epoch_progress / job.data.row_count
    cdef double total = 0
    cdef double loss
    cdef intp done_rows = 0
    cdef intp row_count
    cdef Step step
    while done_rows < job.data.row_count and isfinite(total):
        row_count = min(job.data.batch_size, job.data.row_count - done_rows)
        step = compute_step(
            optimizer, optimizer.progress + (done_rows + row_count / 2.0) * progress_per_row,
            row_count,
        )
        loss = (
            0.5 * optimizer.l2 * sum_squared_weights(job.model)
            if optimizer.l2_per_batch and optimizer.l2
            else 0
        )
        loss += run_batch(job, done_rows, row_count, &step)
        if job.control.is_stopped:
            break
        advance_counters(optimizer)
        if job.control.after_step and row_count == job.data.batch_size:
            job.control.after_step(&job.control)
        total += loss
        done_rows += row_count
    job.result.mean_loss = total / done_rows
    job.result.trained_row_count = done_rows


cdef double sum_losses(Job* job) noexcept nogil:
    """Return the summed loss, in batches of `batch_size`, since a custom loss may couple rows."""
    cdef double total = 0
    cdef intp done_rows
    for done_rows from 0 <= done_rows < job.data.row_count by job.data.batch_size:
        if not job.control.is_stopped:
            total += run_batch(
                job, done_rows, min(job.data.batch_size, job.data.row_count - done_rows), NULL
            )
    return total


cdef void run_job(Job* job) noexcept nogil:
    # Unused lanes compute on uninitialized scratch, so floating-point traps must be masked.
    cdef uint64_t caller_mode = get_float_mode()
    cdef uint64_t mode = mask_traps(caller_mode)
    cdef intp row_count = job.data.row_count
    debug_assert(<size_t>job.control.scratch % CACHE_LINE_BYTES == 0 and row_count > 0)
    if job.task != PREDICT and not needs_input_gradient(job) and job.task != DENSE_BACKWARD:
        mode |= FLUSH_SUBNORMALS  # the moments of inactive units decay to slow subnormal values
    if mode != caller_mode:
        set_float_mode(mode)
    if (
        job.task == PREDICT
        and row_count == 1 == job.control.thread_count
        and not job.plan.uses_sparse_gemm
    ):
        predict_row(job, <real*>get_block_memory(job, 0))
    elif job.task == TRAIN:
        train_epoch(job)
    elif job.task == UPDATE:
        apply_gradient(job)
    elif job.task == LOSS:
        job.result.mean_loss = sum_losses(job) / row_count
    else:
        job.result.mean_loss = run_batch(job, job.data.first_row, row_count, NULL) / row_count
    if mode != caller_mode:
        set_float_mode(caller_mode)
