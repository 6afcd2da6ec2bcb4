# The thread controller makes every decision about how many threads a job uses. Results are bitwise
# independent of these decisions.
#
# `configure_threads` sets the maximum from the job's estimated work and the thread limit. Two
# measurements can then reduce a running job to one thread:
#
# - Contention. If the caller loses more time waiting for preempted workers than they save, the
#   controller backs off: all loops of the process run serially for a while.
# - Step time. A parallel step moves the weights between cores, which can cost more than it saves.
#   A training run therefore periodically times a few short steps each way, and keeps the faster.
#   Timings that overlap a backoff are discarded, since those steps did not use the pool.
#
# Uses: threads.

from libc.stdint cimport uint64_t

cimport system
from atomics cimport *
from job cimport *
from system cimport get_monotonic_time

from operator import index as as_index

from fastmlp._utils.cpus import limit_cpu_count


cdef enum:  # work is measured in multiply-adds
    WORK_PER_UNIT = 32  # one activation, including its loads and stores
    MIN_STEP_WORK_PER_THREAD = 160000  # for a training step, during which the workers are awake
    MIN_CALL_WORK_PER_THREAD = 1500000  # for a whole call, which must first wake the workers
    MAX_SHORT_JOB_WORK = 200000  # a short job runs on one thread and keeps the GIL
    WEIGHT_LOAD_ROWS = 3  # loading the weights costs as much as this many rows
    CALLS_PER_WAKEUP = 4  # a solver makes further calls before the workers sleep
    CPU_COUNT_CACHE_MICROSECONDS = 2000
    TIMED_STEPS = 6
    TUNING_PERIOD_STEPS = 600

cdef double STALL_PENALTY_FACTOR = 6
cdef double MAX_NET_GAIN_SECONDS = 10e-3
cdef double BACKOFF_PER_LOST_SECOND = 10
cdef double MAX_BACKOFF_SECONDS = 0.25
cdef double TUNING_WARMUP_SECONDS = 150e-6  # lets the workers wake and the caches fill
cdef double MAX_TUNED_STEP_SECONDS = 300e-6  # a longer step is always faster in parallel

cdef struct Backoff:  # process-wide, since contention is a property of the machine
    double net_gain_seconds  # accessed only while the pool is acquired
    uint64_t end_microseconds

cdef struct StepTuner:  # one per objective, since step time is a property of the workload
    bint is_serial
    int step_count  # steps timed so far; if negative, steps until the next measurement
    double start_time  # of the current measurement, or 0
    double previous_time, total_seconds, max_seconds
    double other_seconds  # the step time with the opposite `is_serial`, or 0 if not measured

# The integers are accessed atomically, since there may be no GIL.
cdef Backoff backoff
cdef uint64_t cached_cpu_count = 1
cdef uint64_t cache_end_microseconds = 0
# threadpoolctl identifies this library among others named `_core` by this public symbol.
cdef public uint64_t fastmlp_thread_limit = MAX_THREADS


cdef inline uint64_t to_microseconds(double seconds) noexcept nogil:
    return <uint64_t>(1e6 * seconds)


def count_usable_cpus():
    return limit_cpu_count(system.count_allowed_cpus())


def get_thread_limit():
    """Return the maximum thread count for `threads=None`."""
    return min(atomic_load(&fastmlp_thread_limit, SEQ_CST), count_usable_cpus())


def set_thread_limit(int limit):
    if not 0 < limit < min(count_usable_cpus(), MAX_THREADS):
        limit = MAX_THREADS
    atomic_exchange(&fastmlp_thread_limit, limit, SEQ_CST)


cdef int get_cached_thread_limit() except -1:
    """Return `get_thread_limit()` with a cached CPU count, which costs a tenth of a short job."""
    cdef uint64_t microseconds = to_microseconds(get_monotonic_time())
    if microseconds > atomic_load(&cache_end_microseconds, SEQ_CST):
        atomic_exchange(&cached_cpu_count, count_usable_cpus(), SEQ_CST)
        microseconds += CPU_COUNT_CACHE_MICROSECONDS
        atomic_exchange(&cache_end_microseconds, microseconds, SEQ_CST)
    return min(atomic_load(&fastmlp_thread_limit, SEQ_CST), atomic_load(&cached_cpu_count, SEQ_CST))


cpdef int check_thread_count(object threads) except -1:
    """Return the validated thread count, or 0 for `threads=None`, which means automatic."""
    if threads is None:
        return 0
    if not hasattr(threads, "__index__"):
        raise TypeError(f"threads must be an integer or None, got {threads!r}")
    if threads < 1:
        raise ValueError(f"threads must be at least 1, or None, got {threads!r}")
    return min(as_index(threads), MAX_THREADS)


cdef inline bint is_in_backoff(double time) noexcept nogil:
    """Return whether the latest backoff ends after `time`."""
    return to_microseconds(time) < atomic_load(&backoff.end_microseconds, SEQ_CST)


cdef void update_backoff(LoopTiming timing) noexcept nogil:
    """Back off for up to MAX_BACKOFF_SECONDS if worker stalls exceed the time saved.

    A wait much longer than an iteration means that a worker was preempted. It is multiplied by
    STALL_PENALTY_FACTOR, because on a contended CPU the workers also preempt the caller.
    """
    cdef double stall_seconds = max(
        0.0, timing.wait_seconds - 2 * timing.iteration_seconds - SCHEDULING_JITTER_SECONDS
    )
    # A larger estimate may be due to preemption of the caller.
    cdef double saved_seconds = min(timing.saved_seconds, SCHEDULING_JITTER_SECONDS)
    cdef double gain_seconds = (
        backoff.net_gain_seconds + saved_seconds - STALL_PENALTY_FACTOR * stall_seconds
    )
    cdef double duration_seconds = min(-gain_seconds * BACKOFF_PER_LOST_SECOND, MAX_BACKOFF_SECONDS)
    backoff.net_gain_seconds = min(gain_seconds, MAX_NET_GAIN_SECONDS)
    if gain_seconds < -SCHEDULING_JITTER_SECONDS:
        atomic_exchange(
            &backoff.end_microseconds,
            to_microseconds(get_monotonic_time() + duration_seconds),
            SEQ_CST,
        )
        backoff.net_gain_seconds = 0


cdef void reset_backoff() noexcept nogil:
    backoff.net_gain_seconds = 0
    backoff.end_microseconds = 0


system.register_fork_handler(reset_backoff)


cdef void run_parallel_loop(
    LoopBody body, void* context, intp count, int thread_count
) noexcept nogil:
    """Run `count` iterations on the pool, or serially during a backoff or if the pool is in use."""
    cdef intp index
    thread_count = min(<intp>thread_count, count)
    if (
        thread_count > 1
        and count <= INDEX_MASK
        and not is_in_backoff(get_monotonic_time())
        and try_acquire_pool()
    ):
        update_backoff(run_on_pool(body, context, count, thread_count))
        release_pool()
        return
    for index in range(count):
        body(context, index, 0)


cdef inline void finish_measurement(StepTuner* tuner) noexcept nogil:
    """Start measuring the other mode, or select the faster mode if both have been measured."""
    cdef double seconds = (tuner.total_seconds - tuner.max_seconds) / (TIMED_STEPS - 1)
    cdef bint is_valid = tuner.is_serial or not is_in_backoff(tuner.start_time)
    tuner.start_time = 0
    tuner.step_count = -TUNING_PERIOD_STEPS
    if tuner.other_seconds:
        # An invalid measurement is always of the parallel mode, so the serial mode is kept.
        if not is_valid or seconds >= tuner.other_seconds:
            tuner.is_serial = not tuner.is_serial
        tuner.other_seconds = 0
    elif is_valid and (tuner.is_serial or seconds < MAX_TUNED_STEP_SECONDS):
        tuner.is_serial = not tuner.is_serial
        tuner.other_seconds = seconds
        tuner.step_count = 0


cdef void tune_thread_count(Control* control) noexcept nogil:
    """Time the training step that has just ended, and update `control.active_thread_count`."""
    cdef StepTuner* tuner = <StepTuner*>control.tuner
    if tuner.step_count < 0:
        tuner.step_count += 1
        return
    cdef double time = get_monotonic_time()
    cdef double seconds = time - tuner.previous_time
    if not tuner.start_time:
        tuner.start_time = time
        tuner.total_seconds = tuner.max_seconds = 0
    elif tuner.previous_time > tuner.start_time + TUNING_WARMUP_SECONDS:
        tuner.total_seconds += seconds
        tuner.max_seconds = max(tuner.max_seconds, seconds)
        tuner.step_count += 1
    tuner.previous_time = time
    if tuner.step_count == TIMED_STEPS:
        finish_measurement(tuner)
        control.active_thread_count = 1 if tuner.is_serial else control.thread_count


cdef inline double estimate_row_work(const Job* job) noexcept:
    cdef const Model* model = job.model
    cdef double work = model.active_parameter_count + WORK_PER_UNIT * model.layer_slot_count
    if job.task == UPDATE:
        return work / job.data.row_count
    if is_jacobian(job):
        return work * (2 + 2 * model.layers[model.depth - 1].unit_count)
    return 3 * work if needs_gradient(job) else work


cdef inline bint is_short_job(const Job* job) noexcept:
    return estimate_row_work(job) * job.data.row_count <= MAX_SHORT_JOB_WORK


cdef inline int choose_thread_count(const Job* job) except -1:
    """Return the number of threads that the job's work can use, within the thread limit."""
    cdef double work = estimate_row_work(job)
    cdef double count = work * (job.data.row_count + WEIGHT_LOAD_ROWS) / MIN_CALL_WORK_PER_THREAD
    if job.task == TRAIN or job.task == LOSS or job.task == GRADIENT:
        count = min(
            CALLS_PER_WAKEUP * count,
            work * (job.data.batch_size + WEIGHT_LOAD_ROWS) / MIN_STEP_WORK_PER_THREAD,
        )
    return 1 if count < 2 else <int>min(count, <double>get_cached_thread_limit())


cdef inline int configure_threads(Job* job, int requested_count) except -1:
    """Set the thread counts of `job`. Only an automatic `requested_count` (0) is tuned."""
    cdef Control* control = &job.control
    if requested_count:
        control.thread_count = 1 if is_short_job(job) else requested_count
    else:
        control.thread_count = choose_thread_count(job)
    control.active_thread_count = control.thread_count
    if control.tuner and control.thread_count > 1 and not requested_count:
        control.after_step = tune_thread_count
        if (<StepTuner*>control.tuner).is_serial:
            control.active_thread_count = 1
    return 0
