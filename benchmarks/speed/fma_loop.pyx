# cython: language_level=3
# A loop of independent fused multiply-adds, whose throughput bounds that of any dense kernel.

from simd cimport LANES, extract_lane, mul_add, splat, vec


def run_fma_loop(long iteration_count, double factor):
    """Return the FLOP count, and a result that prevents dead-code elimination of the loop."""
    cdef vec[12] accumulators
    cdef vec multiplier = splat(factor)
    cdef vec addend = splat(1 - factor)
    cdef long _iteration
    cdef int i
    for i in range(12):
        accumulators[i] = splat(i)
    for _iteration in range(iteration_count):
        for i in range(12):
            accumulators[i] = mul_add(accumulators[i], multiplier, addend)
    for i in range(1, 12):
        accumulators[0] = accumulators[0] + accumulators[i]
    return 2 * 12 * LANES * iteration_count, extract_lane(accumulators[0], 0)
