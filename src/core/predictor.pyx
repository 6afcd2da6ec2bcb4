# The compiled base class of `Network`. A Python frame costs as much as a small forward pass, so a
# NumPy array is passed to the engine without executing any Python code.
#
# Uses: arrays, model, thread_controller, execution.

cimport cython
cimport numpy as cnp

from job cimport *

import numpy as np

from fastmlp._utils.arrays import as_real_array


cdef extern from *:
    const bint FREE_THREADED "CYTHON_COMPILING_IN_CPYTHON_FREETHREADING"

cdef enum:
    ALL_LAYERS = -1


@cython.auto_pickle(False)
cdef class Predictor:
    """Subclasses set `_compiled` and define the methods that convert inputs other than arrays."""

    cdef CompiledModel compiled

    # Training replaces the model while other threads predict. Without a GIL, the lock prevents the
    # old model from being freed between a reader's load and its reference count increment.
    @cython.final
    cdef inline CompiledModel get_compiled_model(self):
        if not FREE_THREADED:  # even an empty critical section updates reference counts
            return self.compiled
        with cython.critical_section(self):
            return self.compiled

    @property
    def _compiled(self):
        return self.get_compiled_model()

    @_compiled.setter
    def _compiled(self, CompiledModel compiled):
        with cython.critical_section(self):
            # The swap defers freeing the old model until the lock is released.
            self.compiled, compiled = compiled, self.compiled

    def predict(self, X, *, out=None, threads=None):
        """Return the network's outputs, in the units of the targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
            A 1-D `X` is one row, and gives shape (outputs,). For a network with one
            input, a 1-D `X` of several values is a column. A Dask collection gives
            a lazy Dask array.
        out : ndarray, optional
            A float32 or float64 array to write the result to.
        threads : int, optional
            Chosen from the amount of work by default. The result does not depend on it.

        Returns
        -------
        ndarray of shape (rows, outputs)
            float32 for a float32 network given float32 input, otherwise float64.
        """
        if not cnp.PyArray_Check(X) and out is None:
            lazy = self._predict_lazily(X, threads)
            if lazy is not None:
                return lazy
        return self.run_task(PREDICT, X, ALL_LAYERS, out, threads)

    def jacobian(self, X, *, out=None, threads=None):
        """Return the derivative of each output with respect to each input, both unscaled.

        The result has shape (rows, outputs, inputs), or (outputs, inputs) for a 1-D
        row. The arguments are those of `predict`.
        """
        return self.run_task(INPUT_JACOBIAN, X, ALL_LAYERS, out, threads)

    def backward(self, X, output_gradient, *, threads=None):
        """Backpropagate the gradient of a scalar with respect to `predict(X)`.

        Parameters
        ----------
        X
            As in `predict`.
        output_gradient : array-like of the shape of `predict(X)`

        Returns
        -------
        parameter_gradient : ndarray
            The gradient with respect to `get_parameters()`, which `step` takes.
        input_gradient : ndarray of shape (rows, inputs), or (inputs,) for a 1-D row
            The gradient with respect to the unscaled `X`.
        """
        return self.run_task(BACKWARD, X, ALL_LAYERS, None, threads, False, output_gradient)

    cdef object run_task(
        self, Task task, X, intp depth, out, threads, bint skips_activation=False,
        output_gradient=None,
    ):
        cdef CompiledModel compiled = self.get_compiled_model()
        cdef intp[3] shape
        cdef cnp.ndarray result
        cdef bint is_double
        cdef Job job
        if compiled is None:
            raise ValueError("this network is not initialized: __init__ was not called")
        init_job(&job, task, &compiled.model)
        if not ALL_LAYERS <= depth <= job.depth:
            raise ValueError(f"depth must be from {ALL_LAYERS} to {job.depth}, got {depth}")
        if depth != ALL_LAYERS:
            job.depth = depth
        job.skips_activation = skips_activation
        if not is_valid_dense_input(X, job.model.column_count):
            X = self._convert_inputs(X)
        cdef bint is_dense = cnp.PyArray_CheckExact(X)
        cdef bint is_row = (
            is_dense
            and cnp.PyArray_NDIM(X) == 1
            and cnp.PyArray_DIM(X, 0) == job.model.column_count
        )
        if is_dense:
            init_dense_table(&job.data.inputs, <cnp.ndarray>X, is_row)
        else:
            init_table(&job.data.inputs, X)
        job.data.row_count = job.data.inputs.row_count
        job.checks_inputs = True

        shape = [job.data.row_count, get_result_width(&job), job.model.column_count]
        if task == BACKWARD:
            output_gradient = check_output_gradient(output_gradient, shape[0], shape[1])
            gradient = allocate_padded(job.model.parameter_count, compiled.parameters.dtype)
            job.output_gradient = <const double*>get_data(output_gradient)
            job.gradient = get_data(gradient)
            job.data.batch_size = job.data.row_count
            shape[1] = job.model.column_count
        cdef int ndim = 2 + (task == INPUT_JACOBIAN) - is_row
        if out is not None:
            check_out(out, ndim, shape + is_row)
            is_double = cnp.PyArray_TYPE(out) == cnp.NPY_DOUBLE
        else:
            is_double = (
                compiled.is_double
                or not (job.data.inputs.dtype == FLOAT32 if is_dense else X.was_float32)
            )
        if is_c_array(out, get_float_type(is_double)) and not (is_dense and is_overlapping(out, X)):
            result = out
        else:
            result = cnp.PyArray_EMPTY(ndim, shape + is_row, get_float_type(is_double), False)
        job.result.out = get_data(result)
        job.result.out_is_double = is_double

        execute_job(compiled.engine, &job, check_thread_count(threads), NULL)
        if job.result.has_non_finite:
            self._raise_for_non_finite(X)
        return (gradient, result) if task == BACKWARD else copy_to_output(result, out)


def run_layers(Predictor network not None, X, intp depth, bint skips_activation, out, threads):
    """Run `depth` layers of `network`, omitting the last activation if `skips_activation`."""
    return network.run_task(PREDICT, X, depth, out, threads, skips_activation)


cdef cnp.ndarray check_output_gradient(object values, intp row_count, intp output_count):
    """Return `values` as a float64 array. An axis of length 1 may be omitted."""
    array = values if is_real_array(values) else as_real_array(values, "output_gradient")
    if (
        array.shape != (row_count, output_count)
        and not (
            min(row_count, output_count) == 1
            and array.ndim < 2
            and array.size == row_count * output_count
        )
    ):
        raise ValueError(
            f"output_gradient has shape {array.shape}, but the outputs have shape "
            f"{(row_count, output_count)}"
        )
    array = np.ascontiguousarray(array, np.float64)
    if not np.isfinite(array).all():
        raise ValueError("output_gradient contains NaN or infinity")
    return array


cdef inline bint is_valid_dense_input(object X, intp column_count) noexcept:
    if not is_real_array(X):
        return False
    if cnp.PyArray_NDIM(X) == 1:
        return cnp.PyArray_DIM(X, 0) == column_count
    return (
        cnp.PyArray_NDIM(X) == 2
        and cnp.PyArray_DIM(X, 0) > 0
        and cnp.PyArray_DIM(X, 1) == column_count
    )
