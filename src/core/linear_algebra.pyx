# Vector arithmetic for the full-batch solvers.
#
# NumPy's call overhead exceeds the arithmetic on these short vectors, and the summation order of
# its BLAS depends on the thread count.
#
# Uses: arrays.

cimport numpy as cnp
from cython cimport floating

from job cimport *


cdef enum:
    ACCUMULATOR_COUNT = 8  # independent accumulators, which the compiler vectorizes


cdef double sum_products(const floating* a, const floating* b, intp count) noexcept nogil:
    cdef double[ACCUMULATOR_COUNT] sums
    cdef double total = 0
    cdef intp vector_end = count - count % ACCUMULATOR_COUNT
    cdef intp i, j
    for j in range(ACCUMULATOR_COUNT):
        sums[j] = 0
    for i from 0 <= i < vector_end by ACCUMULATOR_COUNT:
        for j in range(ACCUMULATOR_COUNT):
            sums[j] += <double>a[i + j] * b[i + j]
    for i in range(vector_end, count):
        total += <double>a[i] * b[i]
    for j in range(ACCUMULATOR_COUNT):
        total += sums[j]
    return total


cdef void add_scaled_vector(
    floating* out, double factor, const floating* x, intp count
) noexcept nogil:
    cdef intp i
    for i in range(count):
        out[i] += <floating>factor * x[i]


cdef void run_two_loop_recursion(
    floating* vector, const floating* pairs, double* scalars, intp size, intp history_size,
    intp count,
) noexcept nogil:
    """Run the L-BFGS two-loop recursion on `vector`, in place.

    Each entry of `pairs` holds a step s and a gradient change y. Each entry of `scalars` holds s·y
    and one scratch value.
    """
    cdef intp oldest = max(count - history_size, <intp>0)
    cdef intp k, i
    cdef const floating* s
    cdef double* pair_scalars
    cdef double factor
    for k in range(count - 1, oldest - 1, -1):
        s = pairs + k % history_size * 2 * size
        pair_scalars = scalars + k % history_size * 2
        pair_scalars[1] = sum_products(s, <const floating*>vector, size) / pair_scalars[0]
        add_scaled_vector(vector, -pair_scalars[1], s + size, size)
    k = (count - 1) % history_size
    s = pairs + k * 2 * size
    factor = scalars[2 * k] / sum_products(s + size, s + size, size)
    for i in range(size):
        vector[i] *= <floating>factor
    for k in range(oldest, count):
        s = pairs + k % history_size * 2 * size
        pair_scalars = scalars + k % history_size * 2
        factor = (
            pair_scalars[1]
            - sum_products(s + size, <const floating*>vector, size) / pair_scalars[0]
        )
        add_scaled_vector(vector, factor, s, size)


def compute_dot(cnp.ndarray a not None, cnp.ndarray b not None):
    """Return the inner product of `a` and `b`, summed in float64 in a fixed order."""
    cdef bint is_double = cnp.PyArray_TYPE(a) == cnp.NPY_DOUBLE
    check_vector(a, get_float_type(is_double), len(a), "a")
    check_vector(b, get_float_type(is_double), len(a), "b")
    if is_double:
        return sum_products(<const double*>get_data(a), <const double*>get_data(b), a.shape[0])
    return sum_products(<const float*>get_data(a), <const float*>get_data(b), a.shape[0])


def apply_inverse_hessian(
    cnp.ndarray vector not None, cnp.ndarray pairs not None, cnp.ndarray scalars not None,
    intp count,
):
    """Multiply `vector` in place by the L-BFGS estimate of the inverse Hessian.

    `pairs` (history_size, 2, size) and the float64 `scalars` (history_size, 2) are ring buffers to
    which `count` entries have been written.
    """
    cdef void* out = get_data(vector)
    cdef void* pair_data = get_data(pairs)
    cdef double* scalar_data = <double*>get_data(scalars)
    cdef intp size = len(vector)
    cdef intp history_size = max(len(pairs), 1)
    cdef bint is_double = cnp.PyArray_TYPE(vector) == cnp.NPY_DOUBLE
    check_vector(vector, get_float_type(is_double), size, "vector")
    check_vector(pairs, get_float_type(is_double), history_size * 2 * size, "pairs")
    check_vector(scalars, cnp.NPY_DOUBLE, history_size * 2, "scalars")
    if count < 1:
        raise ValueError(f"count must be at least 1, got {count}")
    if is_double:
        run_two_loop_recursion(
            <double*>out, <const double*>pair_data, scalar_data, size, history_size, count
        )
    else:
        run_two_loop_recursion(
            <float*>out, <const float*>pair_data, scalar_data, size, history_size, count
        )


def solve_cholesky(cnp.ndarray lower not None, cnp.ndarray vector not None):
    """Overwrite `vector` with the solution x of L Lᵀ x = vector, where L is `lower`."""
    cdef intp n = len(vector)
    cdef intp i
    # These are arrays, since typed memoryviews would add seconds to the build.
    check_vector(vector, cnp.NPY_DOUBLE, n, "vector")
    check_vector(lower, cnp.NPY_DOUBLE, n * n, "lower")
    cdef const double* factor = <const double*>get_data(lower)
    cdef double* x = <double*>get_data(vector)
    for i in range(n):
        x[i] = (x[i] - sum_products(factor + i * n, <const double*>x, i)) / factor[i * n + i]
    for i in range(n - 1, -1, -1):
        x[i] /= factor[i * n + i]
        add_scaled_vector(x, -x[i], factor + i * n, i)


cpdef bint is_all_finite(cnp.ndarray vector) noexcept:
    """Return whether a contiguous float32 or float64 `vector` has only finite elements."""
    cdef const float* floats = <const float*>get_data(vector)
    cdef const double* doubles = <const double*>get_data(vector)
    cdef int has_non_finite = 0
    cdef intp i
    if cnp.PyArray_TYPE(vector) == cnp.NPY_FLOAT:
        for i in range(vector.shape[0]):
            has_non_finite |= floats[i] - floats[i] != 0
    else:
        for i in range(vector.shape[0]):
            has_non_finite |= doubles[i] - doubles[i] != 0
    return not has_non_finite
