# The objective that every solver minimizes: a model, its data and a loss.
#
# Uses: codes, arrays, model, thread_controller, execution, optimizer, custom_loss.

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.stdlib cimport free

from atomics cimport *
from job cimport *
from system cimport get_monotonic_time


cdef enum:
    LOSS_ESTIMATE_ROWS = 32


cdef int init_data(Data* data, object dataset, double* weight_scaling_values) except -1:
    """Point `data` at the row indices and weights of `dataset`. `data.inputs` must be set."""
    cdef intp i
    data.row_count = data.batch_size = data.inputs.row_count
    if dataset.row_indices is not None:
        data.row_count = data.batch_size = len(dataset.row_indices)
        check_vector(dataset.row_indices, cnp.NPY_INTP, data.row_count, "row_indices")
        data.row_indices = <const intp*>get_data(dataset.row_indices)
        for i in range(data.row_count):
            if not 0 <= data.row_indices[i] < data.inputs.row_count:
                raise ValueError(
                    f"row_indices must be from 0 to {data.inputs.row_count - 1}, got "
                    f"{data.row_indices[i]}"
                )
    if dataset.weights is not None:
        init_table(&data.weights, dataset.weights)
        if data.weights.row_count != data.inputs.row_count or data.weights.column_count != 1:
            raise ValueError(
                f"weights must have shape ({data.inputs.row_count}, 1), "
                f"got shape {(data.weights.row_count, data.weights.column_count)}"
            )
        weight_scaling_values[0] = 0
        weight_scaling_values[1] = 1 / <double>dataset.mean_weight
        data.weight_scaling = Scaling(
            weight_scaling_values, weight_scaling_values + 1, NULL, False, False
        )
    return 0


@cython.final
@cython.auto_pickle(False)
cdef class Objective:
    """The loss of a model on validated data. It is not thread-safe, except for `cancel`."""

    cdef readonly CompiledModel model
    cdef readonly object data
    cdef object quantiles, frozen, target_weight_scaling
    cdef LossFunction function
    cdef cnp.ndarray row_indices
    cdef Job template
    cdef double[2] weight_scaling_values
    cdef int thread_count
    cdef uint64_t cancel_flag
    cdef Scratch scratch
    cdef StepTuner tuner

    def __cinit__(self, CompiledModel model not None, data, loss, threads, bytes frozen=b""):
        cdef Job* job = &self.template
        self.model = model
        self.data = data
        self.quantiles = loss.quantiles
        self.thread_count = check_thread_count(threads)
        init_job(job, LOSS, &model.model)
        init_table(&job.data.inputs, data.inputs)
        self.frozen = frozen
        job.frozen = model.get_segment_flags(frozen)
        if loss.function is None:
            init_table(&job.data.targets, data.targets)
        else:
            self.function = LossFunction(loss.function, data)
        if data.target_weights is not None:
            init_table(&job.data.target_weights, data.target_weights)
            self.target_weight_scaling = init_scaling(
                &job.data.target_weight_scaling, None, model.get_output_count()
            )
        init_data(&job.data, data, self.weight_scaling_values)
        job.skips_activation = bool(loss.link)
        job.loss = Loss(
            LOSS_CODES[loss.name], data.has_labels, loss.is_softmax, loss.huber_delta,
            loss.label_smoothing, loss.tweedie_power, <const double*>get_data(self.quantiles),
        )
        if job.loss.kind == QUANTILE:
            check_vector(self.quantiles, cnp.NPY_DOUBLE, model.get_output_count(), "quantiles")
        if not (
            0 < job.data.row_count
            and job.data.inputs.row_count == len(data.targets)
            and job.data.inputs.column_count == job.model.column_count
            and (
                self.function is not None
                or job.data.targets.column_count == (
                    1 if job.loss.takes_labels else model.get_output_count()
                )
            )
            and (
                data.target_weights is None
                or data.target_weights.shape == (
                    job.data.inputs.row_count, model.get_output_count()
                )
            )
        ):
            raise ValueError(
                f"data must have rows that match a network with {job.model.column_count} inputs "
                f"and {model.get_output_count()} outputs, got inputs of shape {data.inputs.shape} "
                f"and targets of shape {data.targets.shape}"
            )

    def __dealloc__(self):
        free(self.scratch.memory)

    cdef inline int run_job(self, Job* job) except -1:
        if self.function is None:
            return execute_job(self.model.engine, job, self.thread_count, &self.scratch)
        self.function.attach_to_job(job)
        execute_job(self.model.engine, job, self.thread_count, &self.scratch)
        return self.function.reraise_error()

    def compute_loss(self, cnp.ndarray gradient=None, intp batch_size=0):
        """Return the mean loss, and fill `gradient` (from `allocate_padded`) if it is given.

        Without `gradient`, a custom loss is called on at most `batch_size` rows at a time.
        """
        cdef Job job = self.template
        if self.function is not None and gradient is None and batch_size > 0:
            job.data.batch_size = min(batch_size, job.data.row_count)
        if gradient is not None:
            self.model.check_parameter_vector(gradient, "gradient")
            job.task = GRADIENT
            job.gradient = get_data(gradient)
        self.run_job(&job)
        return job.result.mean_loss

    def estimate_loss(self):
        """Return the mean loss of at most LOSS_ESTIMATE_ROWS evenly spaced rows."""
        cdef Job job = self.template
        cdef intp[LOSS_ESTIMATE_ROWS] rows
        cdef intp i
        if job.data.row_count > LOSS_ESTIMATE_ROWS:
            for i in range(LOSS_ESTIMATE_ROWS):
                rows[i] = i * job.data.row_count // LOSS_ESTIMATE_ROWS
                if job.data.row_indices:
                    rows[i] = job.data.row_indices[rows[i]]
            job.data.row_indices = rows
            job.data.row_count = LOSS_ESTIMATE_ROWS
            job.data.batch_size = LOSS_ESTIMATE_ROWS
        self.run_job(&job)
        return job.result.mean_loss

    def compute_residual_jacobian(self, intp start, intp stop, cnp.ndarray buffer not None):
        """Return the Jacobian of the weighted residuals of rows `start` to `stop`.

        The result is a view of the flat `buffer`, with one column per output of each data row
        and one row per parameter. An additional last row holds the residuals.
        """
        cdef Job job = self.template
        cdef intp height = job.model.parameter_count + 1
        cdef intp width = (stop - start) * self.model.get_output_count()
        if not 0 <= start < stop <= job.data.row_count or buffer.size < height * width:
            raise ValueError(
                f"[start, stop) must lie within [0, {job.data.row_count}) and buffer must have "
                f"{height * width} elements, got [{start}, {stop}) and {buffer.size}"
            )
        check_vector(buffer, get_float_type(self.model.is_double), buffer.size, "buffer")
        job.task = RESIDUAL_JACOBIAN
        job.data.first_row = start
        job.data.row_count = stop - start
        job.result.out = get_data(buffer)
        self.run_job(&job)
        return buffer[: height * width].reshape(height, width)

    def make_optimizer(self, solver):
        """Return the optimizer of a stochastic `solver` in the form that `train_epoch` takes."""
        return solver.compile_optimizer()

    def train_epoch(
        self, CompiledOptimizer optimizer not None, double learning_rate, intp epoch, intp epochs,
        double seconds_left,
    ):
        """Train for one epoch, and return the mean training loss and the number of rows used."""
        cdef Job job = self.template
        optimizer.check_state_shapes(self.model)
        if self.row_indices is None and optimizer.should_shuffle(job.data.row_count):
            self.row_indices = cnp.PyArray_ZEROS(1, &job.data.row_count, cnp.NPY_INTP, False)
        optimizer.start_epoch(&job, learning_rate, epoch, epochs, <intp*>get_data(self.row_indices))
        job.control.deadline = get_monotonic_time() + seconds_left
        job.control.cancel_flag = &self.cancel_flag
        job.control.tuner = &self.tuner
        self.run_job(&job)
        return job.result.mean_loss, job.result.trained_row_count

    def cancel(self):
        """Stop the epoch that another thread is running, and every later epoch."""
        atomic_exchange(&self.cancel_flag, True, SEQ_CST)
