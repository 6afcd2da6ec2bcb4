# A work-stealing thread pool.
#
# Each thread is assigned a fixed range of a loop's iterations, which keeps the same data in its
# cache from step to step, and steals from the other ranges when its own is finished. The caller
# also runs iterations, so it never waits for a worker that has not started. Idle workers spin
# briefly and then sleep. The thread controller decides when the pool is used.

from libc.stdint cimport uint64_t
from libc.string cimport memset

cimport system
from atomics cimport *
from job cimport LoopBody, intp
from simd cimport get_float_mode, pause_cpu, set_float_mode
from system cimport get_monotonic_time


cdef enum:
    MAX_THREADS = 256
    MIN_WORKER_STACK_BYTES = 1 << 20  # musl's default is only 128 KiB
    FALSE_SHARING_BYTES = 128  # CPUs fetch cache lines in pairs
    INDEX_BITS = 24  # a queue packs (thread count, stop index, next index) into 64 bits
    INDEX_MASK = (1 << INDEX_BITS) - 1

cdef double WORKER_SPIN_SECONDS = 200e-6
cdef double WORKER_YIELD_DELAY_SECONDS = 10e-6
cdef double SCHEDULING_JITTER_SECONDS = 300e-6

cdef struct Worker:
    uint64_t queue, wake_count, is_asleep
    system.Monitor wakeup
    char[FALSE_SHARING_BYTES] padding

cdef struct Pool:
    uint64_t is_acquired
    int started_count
    LoopBody body
    void* context
    uint64_t float_mode
    char[FALSE_SHARING_BYTES] leading_padding
    uint64_t finished_count
    char[FALSE_SHARING_BYTES] trailing_padding
    Worker[MAX_THREADS] workers  # index 0 is the calling thread

cdef struct LoopTiming:  # measured on the calling thread
    double iteration_seconds
    double saved_seconds  # the estimated duration of the iterations that workers ran
    double wait_seconds  # from the caller's last iteration to the end of the loop

cdef Pool pool


cdef inline double spin_once(double start_time, double yield_delay_seconds) noexcept nogil:
    """Pause or yield the CPU once, and return the seconds since `start_time`."""
    cdef double elapsed_seconds = get_monotonic_time() - start_time
    if elapsed_seconds > yield_delay_seconds:
        system.yield_cpu()
    else:
        pause_cpu()
    return elapsed_seconds


cdef inline intp claim_iteration(Worker* owner, int worker_index) noexcept nogil:
    """Remove and return the next index in the queue of `owner`, or return -1."""
    cdef uint64_t queue = atomic_load(&owner.queue, SEQ_CST)
    # A delayed worker must not join a later loop with fewer threads, where it has no workspace.
    while (
        worker_index < <int>(queue >> 2 * INDEX_BITS)
        and queue & INDEX_MASK < (queue >> INDEX_BITS) & INDEX_MASK
    ):
        if atomic_compare_exchange(&owner.queue, &queue, queue + 1, False, SEQ_CST, SEQ_CST):
            return queue & INDEX_MASK
    return -1


cdef intp run_iterations(int worker_index) noexcept nogil:
    """Run iterations until every queue is empty, and return how many this thread ran."""
    cdef int thread_count = (
        atomic_load(&pool.workers[worker_index].queue, SEQ_CST) >> 2 * INDEX_BITS
    )
    cdef intp run_count = 0
    cdef intp index
    cdef int i
    for i in range(thread_count):
        while True:
            index = claim_iteration(&pool.workers[(worker_index + i) % thread_count], worker_index)
            if index < 0:
                break
            # The loop cannot end before this iteration, so the fields of `pool` are stable.
            if worker_index and not run_count:
                set_float_mode(pool.float_mode)
            pool.body(pool.context, index, worker_index)
            run_count += 1
    if run_count:
        atomic_fetch_add(&pool.finished_count, run_count, SEQ_CST)
    return run_count


cdef void wait_for_work(Worker* worker, uint64_t seen_count) noexcept nogil:
    cdef double start_time = get_monotonic_time()
    while atomic_load(&worker.wake_count, SEQ_CST) == seen_count:
        if spin_once(start_time, WORKER_YIELD_DELAY_SECONDS) > WORKER_SPIN_SECONDS:
            system.lock_monitor(&worker.wakeup)
            atomic_exchange(&worker.is_asleep, True, SEQ_CST)
            if atomic_load(&worker.wake_count, SEQ_CST) == seen_count:
                system.wait_on_monitor(&worker.wakeup)
            system.unlock_monitor(&worker.wakeup)


cdef void* run_worker(void* argument) noexcept nogil:
    cdef int worker_index = <intp>argument
    cdef uint64_t seen_count = 0
    while True:
        wait_for_work(&pool.workers[worker_index], seen_count)
        seen_count = atomic_load(&pool.workers[worker_index].wake_count, SEQ_CST)
        run_iterations(worker_index)


cdef void wake_worker(Worker* worker) noexcept nogil:
    atomic_fetch_add(&worker.wake_count, 1, SEQ_CST)
    if atomic_load(&worker.is_asleep, SEQ_CST):
        system.lock_monitor(&worker.wakeup)
        atomic_exchange(&worker.is_asleep, False, SEQ_CST)
        system.notify_monitor(&worker.wakeup)
        system.unlock_monitor(&worker.wakeup)


cdef bint start_worker(intp index) noexcept nogil:
    system.init_monitor(&pool.workers[index].wakeup)
    return system.start_thread(run_worker, <void*>index, MIN_WORKER_STACK_BYTES)


cdef int start_workers(int thread_count) noexcept nogil:
    """Return the available thread count, which is below `thread_count` if a start fails."""
    while pool.started_count + 1 < thread_count and start_worker(pool.started_count + 1):
        pool.started_count += 1
    return min(thread_count, pool.started_count + 1)


cdef inline bint try_acquire_pool() noexcept nogil:
    return not atomic_exchange(&pool.is_acquired, True, SEQ_CST)


cdef inline void release_pool() noexcept nogil:
    atomic_exchange(&pool.is_acquired, False, SEQ_CST)


cdef LoopTiming run_on_pool(
    LoopBody body, void* context, intp count, int thread_count
) noexcept nogil:
    """Run `count` iterations, at most INDEX_MASK. The caller must have acquired the pool."""
    cdef double start_time = get_monotonic_time()
    cdef LoopTiming timing
    cdef uint64_t first, stop
    cdef int i
    thread_count = start_workers(thread_count)
    pool.body = body
    pool.context = context
    pool.float_mode = get_float_mode()
    atomic_exchange(&pool.finished_count, 0, SEQ_CST)
    for i in range(thread_count):
        first = count * i // thread_count
        stop = count * (i + 1) // thread_count
        atomic_exchange(
            &pool.workers[i].queue,
            (<uint64_t>thread_count << 2 * INDEX_BITS) | (stop << INDEX_BITS) | first,
            SEQ_CST,
        )
        if i:
            wake_worker(&pool.workers[i])
    cdef intp run_count = run_iterations(0)
    cdef double finish_time = get_monotonic_time()
    timing.wait_seconds = 0
    while atomic_load(&pool.finished_count, SEQ_CST) < <uint64_t>count:
        timing.wait_seconds = spin_once(finish_time, SCHEDULING_JITTER_SECONDS)
    timing.iteration_seconds = (finish_time - start_time) / max(run_count, <intp>1)
    timing.saved_seconds = timing.iteration_seconds * (count - run_count)
    return timing


cdef void reset_pool() noexcept nogil:
    """Discard the workers, which do not exist in a forked child."""
    memset(&pool, 0, sizeof(Pool))


system.register_fork_handler(reset_pool)
