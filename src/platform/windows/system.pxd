# Operating system services on Windows. ../unix/system.pxd documents each function.

from libc.stdint cimport int64_t, uint64_t


cdef extern from "<windows.h>" nogil:
    ctypedef unsigned long DWORD
    ctypedef unsigned long long DWORD_PTR
    ctypedef void* HANDLE
    ctypedef void* LPTHREAD_START_ROUTINE
    ctypedef struct SRWLOCK:
        pass
    ctypedef struct CONDITION_VARIABLE:
        pass
    ctypedef union LARGE_INTEGER:
        int64_t QuadPart
    ctypedef struct MEMORYSTATUSEX:
        DWORD dwLength
        uint64_t ullTotalPhys
    const DWORD INFINITE, STACK_SIZE_PARAM_IS_A_RESERVATION
    const unsigned short ALL_PROCESSOR_GROUPS
    bint QueryPerformanceCounter(LARGE_INTEGER*)
    bint QueryPerformanceFrequency(LARGE_INTEGER*)
    HANDLE GetCurrentProcess()
    bint GetProcessAffinityMask(HANDLE, DWORD_PTR* allowed, DWORD_PTR* present)
    DWORD GetActiveProcessorCount(unsigned short group)
    bint GlobalMemoryStatusEx(MEMORYSTATUSEX*)
    bint SwitchToThread()
    HANDLE CreateThread(
        void*, size_t stack_bytes, LPTHREAD_START_ROUTINE, void*, DWORD flags, DWORD*
    )
    bint CloseHandle(HANDLE)
    void InitializeSRWLock(SRWLOCK*)
    void AcquireSRWLockExclusive(SRWLOCK*)
    void ReleaseSRWLockExclusive(SRWLOCK*)
    void InitializeConditionVariable(CONDITION_VARIABLE*)
    bint SleepConditionVariableSRW(CONDITION_VARIABLE*, SRWLOCK*, DWORD milliseconds, DWORD flags)
    void WakeConditionVariable(CONDITION_VARIABLE*)

cdef struct Monitor:
    SRWLOCK mutex
    CONDITION_VARIABLE condition


cdef inline double get_monotonic_time() noexcept nogil:
    cdef LARGE_INTEGER ticks, frequency
    QueryPerformanceCounter(&ticks)
    QueryPerformanceFrequency(&frequency)
    return <double>ticks.QuadPart / frequency.QuadPart


cdef inline int count_allowed_cpus() except -1:
    """Return the CPU count of the affinity mask, which is empty if it spans processor groups."""
    cdef DWORD_PTR allowed = 0
    cdef DWORD_PTR present = 0
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present)
    return (<object>allowed).bit_count() or GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)


cdef inline uint64_t get_physical_memory_bytes() noexcept nogil:
    cdef MEMORYSTATUSEX status
    status.dwLength = sizeof(status)
    return status.ullTotalPhys if GlobalMemoryStatusEx(&status) else <uint64_t>-1


cdef inline void yield_cpu() noexcept nogil:
    SwitchToThread()


cdef inline bint start_thread(
    void* (*body)(void*) noexcept nogil, void* argument, size_t min_stack_bytes
) noexcept nogil:
    """Start a thread. Casting `body` is safe, since 64-bit Windows has one calling convention."""
    cdef HANDLE thread = CreateThread(
        NULL, min_stack_bytes, <LPTHREAD_START_ROUTINE>body, argument,
        STACK_SIZE_PARAM_IS_A_RESERVATION, NULL,
    )
    if thread:
        CloseHandle(thread)
    return thread != NULL


cdef inline void register_fork_handler(void (*handler)() noexcept nogil) noexcept nogil:
    """Do nothing, since Windows has no fork."""


cdef inline void init_monitor(Monitor* monitor) noexcept nogil:
    InitializeSRWLock(&monitor.mutex)
    InitializeConditionVariable(&monitor.condition)


cdef inline void lock_monitor(Monitor* monitor) noexcept nogil:
    AcquireSRWLockExclusive(&monitor.mutex)


cdef inline void unlock_monitor(Monitor* monitor) noexcept nogil:
    ReleaseSRWLockExclusive(&monitor.mutex)


cdef inline void wait_on_monitor(Monitor* monitor) noexcept nogil:
    SleepConditionVariableSRW(&monitor.condition, &monitor.mutex, INFINITE, 0)


cdef inline void notify_monitor(Monitor* monitor) noexcept nogil:
    WakeConditionVariable(&monitor.condition)
