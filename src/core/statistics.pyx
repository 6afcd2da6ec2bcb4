# Column statistics of a table, which is read in place for any dtype and size.
#
# Uses: dispatch, arrays, model, objective.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, isnan
from libc.string cimport memset

from job cimport *


cdef enum:
    SIGNAL_CHECK_ELEMENTS = 1 << 22  # elements that are read between checks for Ctrl-C


cdef enum:  # row indices of a summary
    MIN_ROW
    MAX_ROW
    NON_FINITE
    SUM_ROW
    SUM_SQUARES_ROW
    SCRATCH_ROW
    SUMMARY_ROWS


cdef cnp.ndarray compute_summary(table, dataset, scaling):
    """Return a summary with the column ranges or, if `scaling` is given, the moments."""
    cdef double[2] weight_scaling_values
    cdef const Engine* engine = get_engine(True)
    cdef Statistics statistics
    cdef Data data
    memset(&data, 0, sizeof(Data))
    init_table(&data.inputs, table)
    init_data(&data, dataset, weight_scaling_values)
    cdef intp column_count = data.inputs.column_count
    cdef intp row_count = data.row_count
    cdef intp i
    cdef intp[2] shape = [SUMMARY_ROWS, column_count]
    cdef cnp.ndarray summary = cnp.PyArray_ZEROS(2, shape, cnp.NPY_DOUBLE, False)
    cdef double* values = <double*>get_data(summary)
    statistics.low = values + MIN_ROW * column_count
    statistics.high = values + MAX_ROW * column_count
    statistics.non_finite = values + NON_FINITE * column_count
    statistics.row = values + SCRATCH_ROW * column_count
    statistics.total = NULL
    statistics.total_squares = values + SUM_SQUARES_ROW * column_count
    if not data.inputs.row_starts:  # the range of a sparse column includes its implicit zeros
        for i in range(column_count):
            statistics.low[i] = INFINITY
            statistics.high[i] = -INFINITY
    if scaling is not None:
        _storage = init_scaling(&statistics.scaling, scaling, column_count)
        statistics.total = values + SUM_ROW * column_count
    while data.first_row < row_count:
        data.row_count = min(row_count - data.first_row, SIGNAL_CHECK_ELEMENTS // column_count + 1)
        with nogil:
            engine.accumulate_statistics(&data, &statistics)
        PyErr_CheckSignals()
        data.first_row += data.row_count
    return summary


def compute_column_ranges(table, dataset):
    """Return three rows: minimum and maximum ignoring NaN, and NaN for non-finite columns."""
    return compute_summary(table, dataset, None)[MIN_ROW:SUM_ROW]


def compute_column_moments(table, dataset, scaling):
    """Return the weighted mean and mean square of each scaled column."""
    return compute_summary(table, dataset, scaling)[SUM_ROW:SCRATCH_ROW] / dataset.row_count


def is_representable(
    CompiledModel compiled not None, cnp.ndarray ranges, bint is_target, bint takes_nan
):
    """Return whether `ranges` from `compute_column_ranges` fit the model's dtype once scaled."""
    cdef const Scaling* scaling = (
        &compiled.model.output_scaling if is_target else &compiled.model.input_scaling
    )
    cdef intp column_count = (
        compiled.get_output_count() if is_target else compiled.model.column_count
    )
    cdef intp i
    # Class labels are a single column.
    column_count = min(column_count, cnp.PyArray_SIZE(ranges) // SUM_ROW)
    check_vector(ranges, cnp.NPY_DOUBLE, SUM_ROW * column_count, "ranges")
    cdef const double* values = <const double*>get_data(ranges)
    cdef double low = INFINITY
    cdef double high = -INFINITY
    cdef double non_finite = 0
    for i in range(column_count):
        low = min(
            low, (values[MIN_ROW * column_count + i] - scaling.offset[i]) * scaling.inverse_scale[i]
        )
        high = max(
            high,
            (values[MAX_ROW * column_count + i] - scaling.offset[i]) * scaling.inverse_scale[i]
        )
        non_finite += values[NON_FINITE * column_count + i]
    if max(-low, high) > (DBL_MAX if compiled.is_double else FLT_MAX):
        return False
    return takes_nan or not isnan(non_finite)
