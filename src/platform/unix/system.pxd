# Operating system services on Linux and macOS. The build puts either this directory or ../windows
# on Cython's include path, and both files define the same functions.

from libc.stdint cimport uint64_t
from posix.signal cimport SIG_SETMASK, sigfillset, sigset_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef extern from "<unistd.h>" nogil:
    enum:
        _SC_PHYS_PAGES
        _SC_PAGESIZE
    long sysconf(int name)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_attr_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_attr_init(pthread_attr_t*)
    int pthread_attr_destroy(pthread_attr_t*)
    int pthread_attr_getstacksize(pthread_attr_t*, size_t*)
    int pthread_attr_setstacksize(pthread_attr_t*, size_t)
    int pthread_create(pthread_t*, pthread_attr_t*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)
    int pthread_sigmask(int how, const sigset_t* new, sigset_t* old)

cdef struct Monitor:  # a mutex and its condition variable
    pthread_mutex_t mutex
    pthread_cond_t condition


cdef inline double get_monotonic_time() noexcept nogil:
    """Return the time of a monotonic clock, in seconds."""
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline int count_allowed_cpus() except -1:
    """Return the number of CPUs in the affinity mask, or of all CPUs if the system has no mask."""
    import os
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


cdef inline uint64_t get_physical_memory_bytes() noexcept nogil:
    return <uint64_t>sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)


cdef inline void yield_cpu() noexcept nogil:
    sched_yield()


cdef inline bint start_thread(
    void* (*body)(void*) noexcept nogil, void* argument, size_t min_stack_bytes
) noexcept nogil:
    """Start a detached thread that blocks all signals, so the host application receives them."""
    cdef sigset_t all_signals, previous_mask
    cdef pthread_attr_t attributes
    cdef pthread_t thread
    cdef size_t stack_bytes = 0
    if pthread_attr_init(&attributes):
        return False
    pthread_attr_getstacksize(&attributes, &stack_bytes)
    pthread_attr_setstacksize(&attributes, max(stack_bytes, min_stack_bytes))
    sigfillset(&all_signals)
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask)
    cdef bint is_started = pthread_create(&thread, &attributes, body, argument) == 0
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL)
    pthread_attr_destroy(&attributes)
    if is_started:
        pthread_detach(thread)
    return is_started


cdef inline void register_fork_handler(void (*handler)() noexcept nogil) noexcept nogil:
    pthread_atfork(NULL, NULL, handler)


cdef inline void init_monitor(Monitor* monitor) noexcept nogil:
    pthread_mutex_init(&monitor.mutex, NULL)
    pthread_cond_init(&monitor.condition, NULL)


cdef inline void lock_monitor(Monitor* monitor) noexcept nogil:
    pthread_mutex_lock(&monitor.mutex)


cdef inline void unlock_monitor(Monitor* monitor) noexcept nogil:
    pthread_mutex_unlock(&monitor.mutex)


cdef inline void wait_on_monitor(Monitor* monitor) noexcept nogil:
    """Release the mutex until the monitor is notified. Spurious wakeups are possible."""
    pthread_cond_wait(&monitor.condition, &monitor.mutex)


cdef inline void notify_monitor(Monitor* monitor) noexcept nogil:
    pthread_cond_signal(&monitor.condition)
