# The atomic built-in functions of GCC and Clang.

from libc.stdint cimport uint64_t


cdef extern from * nogil:
    enum:
        SEQ_CST "__ATOMIC_SEQ_CST"
    uint64_t atomic_load "__atomic_load_n"(uint64_t*, int)
    uint64_t atomic_exchange "__atomic_exchange_n"(uint64_t*, uint64_t, int)
    uint64_t atomic_fetch_add "__atomic_fetch_add"(uint64_t*, uint64_t, int)
    bint atomic_compare_exchange "__atomic_compare_exchange_n"(
        uint64_t*, uint64_t* expected, uint64_t desired, bint weak, int, int
    )
