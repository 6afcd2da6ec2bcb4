# Job execution: scratch allocation, the GIL, signals, cancellation and deadlines.
#
# Uses: arrays, thread_controller.

from cpython.exc cimport PyErr_Occurred
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

cimport system
from atomics cimport *
from job cimport *
from simd cimport FLUSH_SUBNORMALS, get_float_mode, set_float_mode
from system cimport get_monotonic_time

from threading import main_thread


cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"()  # leaves any exception pending
    unsigned long get_thread_id "PyThread_get_thread_ident"() nogil

cdef enum:
    STACK_SCRATCH_BYTES = 32 * 1024

cdef double SIGNAL_POLL_SECONDS = 0.025

cdef struct Scratch:
    char* memory
    intp size

# Only the main thread checks for signals. Python terminates any other thread that requests the GIL
# during shutdown, which would free a stack that the workers are still reading.
cdef unsigned long main_thread_id = main_thread().ident


cdef void update_main_thread_id() noexcept nogil:
    global main_thread_id
    main_thread_id = get_thread_id()


system.register_fork_handler(update_main_thread_id)


cdef inline void init_job(Job* job, Task task, const Model* model) noexcept nogil:
    memset(job, 0, sizeof(Job))
    job.task = task
    job.model = model
    job.depth = model.depth
    job.control.thread_count = job.control.active_thread_count = 1
    job.control.parallel_for = run_parallel_loop


cdef void poll_stop_conditions(Control* control) noexcept nogil:
    """Set `control.is_stopped` after the deadline, a cancellation or a signal handler's error."""
    cdef double time = get_monotonic_time()
    cdef uint64_t mode
    if control.deadline and time >= control.deadline:
        control.is_stopped = True
    elif control.cancel_flag and atomic_load(control.cancel_flag, SEQ_CST):
        control.is_stopped = True
    elif not control.next_poll:
        control.next_poll = time + SIGNAL_POLL_SECONDS
    elif time >= control.next_poll and not control.is_stopped and get_thread_id() == main_thread_id:
        control.next_poll = time + SIGNAL_POLL_SECONDS
        mode = get_float_mode()
        set_float_mode(mode & ~<uint64_t>FLUSH_SUBNORMALS)  # signal handlers are user code
        with gil:
            if check_signals() < 0:
                control.is_stopped = True
        set_float_mode(mode)


cdef int raise_pending_error() except -1:
    return -1 if PyErr_Occurred() else 0


cdef int execute_job(
    const Engine* engine, Job* job, int thread_count, Scratch* reusable_scratch
) except -1:
    """Plan and run `job`. A `thread_count` of 0 is automatic.

    Scratch that does not fit on the stack is kept in `reusable_scratch`, unless that is NULL.
    """
    cdef char[STACK_SCRATCH_BYTES] stack
    cdef Scratch temporary = Scratch(NULL, 0)
    cdef Scratch* scratch = reusable_scratch if reusable_scratch else &temporary
    configure_threads(job, thread_count)
    cdef intp size = engine.make_plan(job) + CACHE_LINE_BYTES
    if size > max(scratch.size, <intp>STACK_SCRATCH_BYTES):
        free(scratch.memory)
        scratch.memory = <char*>malloc(size)
        scratch.size = size if scratch.memory else 0
        if not scratch.memory:
            raise MemoryError(f"cannot allocate {size:,} bytes of scratch")
    job.control.scratch = align_to_cache_line(
        scratch.memory if size > STACK_SCRATCH_BYTES else <char*>stack
    )
    job.control.is_stopped = False
    job.control.next_poll = 0
    job.control.poll = NULL
    if is_short_job(job):
        engine.run_job(job)
    else:
        job.control.poll = poll_stop_conditions
        with nogil:
            engine.run_job(job)
    free(temporary.memory)
    return raise_pending_error() if job.control.is_stopped else 0
