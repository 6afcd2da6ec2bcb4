# The fast path of `partial_fit`. Validation and setup in Python cost ten times as much as a step on
# one row, so a call with the same shapes and options as the previous call runs here.
#
# Uses: arrays, model, execution, optimizer, objective, linear_algebra, backup.

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, floor, isfinite
from libc.stdlib cimport free
from libc.string cimport memset

from job cimport *


@cython.final
@cython.auto_pickle(False)
cdef class IncrementalPass:
    """Runs one pass if its inputs and result are valid, and otherwise changes nothing."""

    cdef CompiledModel model
    cdef CompiledOptimizer optimizer
    cdef Loss loss
    cdef bint skips_activation
    cdef object quantiles
    cdef intp row_count, target_column_count
    cdef int thread_count
    cdef double min_target, max_target, max_loss_ratio
    cdef Backup backup
    cdef cnp.ndarray row_indices
    cdef Scratch scratch

    def __cinit__(
        self, Objective objective not None, CompiledOptimizer optimizer not None,
        Backup backup not None, target_range, double max_loss_ratio,
    ):
        cdef const Job* job = &objective.template
        optimizer.check_state_shapes(objective.model)
        self.model = objective.model
        self.optimizer = optimizer
        self.thread_count = objective.thread_count
        self.loss = job.loss
        self.skips_activation = job.skips_activation
        self.quantiles = objective.quantiles
        self.row_count = job.data.row_count
        self.target_column_count = job.data.targets.column_count
        self.min_target, self.max_target = target_range
        self.backup = backup
        self.max_loss_ratio = max_loss_ratio
        self.row_indices = cnp.PyArray_ZEROS(1, &self.row_count, cnp.NPY_INTP, False)

    def __dealloc__(self):
        free(self.scratch.memory)

    def train(self, X, y, double learning_rate):
        """Return the training loss, or None if the caller must use the general path."""
        cdef const Engine* engine = self.model.engine
        cdef Job job, validation_job
        init_job(&job, LOSS, &self.model.model)
        job.loss = self.loss
        job.skips_activation = self.skips_activation
        job.data.row_count = job.data.batch_size = self.row_count
        if not (
            try_describe_table(&job.data.inputs, X, self.row_count, job.model.column_count)
            and try_describe_table(&job.data.targets, y, self.row_count, self.target_column_count)
            and self.are_targets_valid(&job.data.targets)
        ):
            return None
        validation_job = job
        job.checks_inputs = True
        self.backup.save()
        self.optimizer.start_epoch(&job, learning_rate, 0, 1, <intp*>get_data(self.row_indices))
        execute_job(engine, &job, self.thread_count, &self.scratch)
        execute_job(engine, &validation_job, self.thread_count, &self.scratch)
        if (
            not job.result.has_non_finite
            and isfinite(job.result.mean_loss)
            and validation_job.result.mean_loss <= self.max_loss_ratio * job.result.mean_loss
            and is_all_finite(self.model.parameters)
        ):
            return job.result.mean_loss
        self.backup.restore()
        return None

    cdef bint are_targets_valid(self, const Table* targets) noexcept:
        cdef double non_finite = 0
        cdef double low, high, row
        cdef Statistics statistics
        cdef Data data
        if self.min_target == -INFINITY:  # NaN or infinity is detected through the loss
            return True
        if targets.column_count > 1:
            return False
        memset(&data, 0, sizeof(Data))
        data.inputs = targets[0]
        data.row_count = 1
        statistics.low = &low
        statistics.high = &high
        statistics.non_finite = &non_finite
        statistics.total = NULL
        statistics.row = &row
        while data.first_row < targets.row_count:
            low = INFINITY
            high = -INFINITY
            self.model.engine.accumulate_statistics(&data, &statistics)
            if not self.min_target <= low <= high <= self.max_target:
                return False
            if self.loss.takes_labels and low != floor(low):
                return False
            data.first_row += 1
        return True


cdef bint try_describe_table(
    Table* table, object array, intp row_count, intp column_count
) noexcept:
    if not is_real_array(array) or not 1 <= cnp.PyArray_NDIM(array) <= 2:
        return False
    init_dense_table(table, array, row_count == 1 and cnp.PyArray_NDIM(array) == 1)
    return table.row_count == row_count and table.column_count == column_count


def are_identical(tuple a not None, tuple b not None):
    """Return whether two tuples contain the same objects, as a repeated call's arguments do."""
    cdef Py_ssize_t i
    if len(a) != len(b):
        return False
    for i in range(len(a)):
        if a[i] is not b[i]:
            return False
    return True
