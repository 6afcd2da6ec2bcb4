# Evaluation of a Python loss function from within a training step.
#
# Uses: arrays.

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, isfinite
from libc.stdint cimport uint64_t

from job cimport *
from simd cimport FLUSH_SUBNORMALS, get_float_mode, set_float_mode

import numpy as np


@cython.final
@cython.auto_pickle(False)
cdef class LossFunction:
    """A Python loss function, with its targets, weights and the buffers that an engine uses."""

    cdef object function, targets, weights, error
    cdef double mean_weight
    cdef cnp.ndarray output_buffer, gradient_buffer

    def __cinit__(self, function, data):
        self.function = function
        self.weights = data.weights
        self.mean_weight = data.mean_weight
        self.targets = data.targets[:, 0] if data.has_flat_targets else data.targets

    cdef int attach_to_job(self, Job* job) except -1:
        cdef intp[2] shape = [job.data.batch_size, get_result_width(job)]
        if self.output_buffer is None or self.output_buffer.shape[0] < shape[0]:
            self.output_buffer = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, False)
            self.gradient_buffer = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, False)
        job.result.out = get_data(self.output_buffer)
        job.result.out_is_double = True
        job.output_gradient = <const double*>get_data(self.gradient_buffer)
        job.control.call_loss = call_loss
        job.control.loss_context = <void*>self
        return 0

    cdef int reraise_error(self) except -1:
        error = self.error
        self.error = None
        if error is not None:
            raise error
        return 0

    cdef double evaluate_batch(self, const Job* job, intp first_row, intp row_count) except? -1:
        """Return the weighted sum of the losses, or NaN if a needed gradient is not finite."""
        cdef cnp.ndarray table_rows = cnp.PyArray_EMPTY(1, &row_count, cnp.NPY_INTP, False)
        cdef cnp.ndarray weights = None
        cdef intp unit_count = self.output_buffer.shape[1]
        cdef intp i, j
        cdef const intp* row_indices = job.data.row_indices
        for i in range(row_count):
            (<intp*>get_data(table_rows))[i] = (
                row_indices[first_row + i] if row_indices else first_row + i
            )
        arguments = self.output_buffer[:row_count].copy(), self.targets[table_rows]
        try:
            result = self.function(*arguments)
        except Exception as error:
            error.add_note(
                f"The loss function raised this exception on a batch of {row_count} rows."
            )
            raise
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                "the loss function must return a pair (loss of each row, gradient with respect to "
                f"the outputs), got {type(result).__name__}"
            )
        cdef cnp.ndarray losses = check_returned_array(result[0], "losses", (row_count,))
        cdef cnp.ndarray output_gradient = check_returned_array(
            result[1], "gradient", (row_count, unit_count)
        )
        if self.weights is not None:
            weights = self.weights[table_rows].astype(np.float64)
        cdef double* gradient = <double*>get_data(self.gradient_buffer)
        cdef double total = 0
        cdef double gradient_sum = 0
        cdef double weight = 1
        for i in range(row_count):
            if weights is not None:
                weight = (<double*>get_data(weights))[i] / self.mean_weight
            total += weight * (<double*>get_data(losses))[i]
            for j in range(i * unit_count, (i + 1) * unit_count):
                gradient[j] = (<double*>get_data(output_gradient))[j] * (weight / row_count)
                gradient_sum += gradient[j]
        return total if isfinite(gradient_sum) or not needs_gradient(job) else NAN


cdef cnp.ndarray check_returned_array(object values, str name, tuple shape):
    """Return `values` as a float64 array of `shape`. A second axis of length 1 is optional."""
    array = np.ascontiguousarray(values, np.float64)
    if (
        array.shape != shape
        and not (
            array.shape[0] == shape[0] == array.size and array.ndim <= 2 and shape[1:] in ((), (1,))
        )
    ):
        raise ValueError(
            f"the loss function returned {name} of shape {np.shape(values)}, but must return "
            f"shape {shape}"
        )
    return array


cdef double call_loss(void* context, intp first_row, intp row_count) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef uint64_t mode = get_float_mode()
    cdef double total = 0
    set_float_mode(mode & ~<uint64_t>FLUSH_SUBNORMALS)  # user code must not flush subnormals
    with gil:
        try:
            total = (<LossFunction>job.control.loss_context).evaluate_batch(
                job, first_row, row_count
            )
        except BaseException as error:
            (<LossFunction>job.control.loss_context).error = error
            job.control.is_stopped = True
    set_float_mode(mode)
    return total
