# The standalone kernels of `fastmlp.kernels`. The dense kernels run the caller's weights as a
# network of one layer.
#
# Uses: codes, dispatch, arrays, model, execution.

cimport numpy as cnp
from libc.string cimport memset

from job cimport *

from fastmlp._utils.arrays import as_real_array
from fastmlp._utils.checks import check_choice

cdef struct SingleLayerModel:  # a model that points to the caller's weights and bias
    Model model
    Branch branch
    Layer layer
    Segment weights


cdef inline cnp.ndarray to_real_array(object values, str name):
    return values if is_real_array(values) else as_real_array(values, name)


cdef inline cnp.ndarray as_c_array(cnp.ndarray array, bint is_double):
    return cnp.PyArray_FROM_OTF(
        array, get_float_type(is_double), cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    )


cdef inline bint needs_double(cnp.ndarray array) noexcept:
    return cnp.PyArray_TYPE(array) != cnp.NPY_FLOAT


cdef object map_elements(object values, str name, object out, bint is_derivative):
    cdef cnp.ndarray x = to_real_array(values, name), result
    cdef bint is_double = needs_double(x)
    cdef const Engine* engine = get_engine(is_double)
    x = as_c_array(x, is_double)
    if out is not None:
        check_out(out, x.ndim, x.shape)
    if is_c_array(out, get_float_type(is_double)) and (out is x or not is_overlapping(out, x)):
        result = out
    else:
        result = cnp.PyArray_EMPTY(x.ndim, x.shape, get_float_type(is_double), False)
    cdef void* source = get_data(x)
    cdef void* target = get_data(result)
    cdef intp count = cnp.PyArray_SIZE(x)
    with nogil:
        if is_derivative:
            engine.compute_sigmoid_derivative(source, target, count)
        else:
            engine.activate_array(SIGMOID, source, target, count)
    return copy_to_output(result, out)


def sigmoid(x, out=None):
    """Return 1 / (1 + exp(-x)), element by element.

    The result is float32 for float32 input, otherwise float64, and within 4 ulp
    wherever it is a normal number. `out` may be `x`.
    """
    return map_elements(x, "x", out, False)


def sigmoid_derivative(y, out=None):
    """Return y (1 - y): the sigmoid's derivative at output `y`. `out` may be `y`."""
    return map_elements(y, "y", out, True)


cdef cnp.ndarray check_matrix(object values, str name):
    cdef cnp.ndarray array = to_real_array(values, name)
    if array.ndim != 2 or cnp.PyArray_SIZE(array) == 0:
        raise ValueError(f"{name} must be a non-empty 2-D array, got shape {(<object>array).shape}")
    return array


cdef cnp.ndarray pad_to_vectors(cnp.ndarray array, bint is_double):
    """Return `array`, padded if its rows are not whole vectors, since engines read those."""
    cdef cnp.ndarray contiguous = as_c_array(array, is_double)
    if contiguous.shape[contiguous.ndim - 1] % get_engine(is_double).lane_count == 0:
        return contiguous
    return copy_padded(contiguous)


cdef list init_layer_job(
    Job* job, Task task, SingleLayerModel* single, cnp.ndarray X, cnp.ndarray W, bint is_double
):
    """Initialize `job` for one dense layer, and return the arrays that must outlive it."""
    if X.shape[1] != W.shape[0]:
        raise ValueError(f"X has {X.shape[1]} columns, but W has {W.shape[0]} rows")
    cdef Model* model = &single.model
    memset(single, 0, sizeof(SingleLayerModel))
    single.weights = Segment(WEIGHTS, 0, cnp.PyArray_SIZE(W), 0, 0, -1)
    model.branches = &single.branch
    model.layers = &single.layer
    model.column_count = W.shape[0]
    model.parameter_count = single.weights.stop + W.shape[1]
    cdef Layer* layer = append_layer(model, &single.weights, W.shape[0])
    assign_input_slots(model)
    storage = [
        pad_to_vectors(W, is_double),
        init_scaling(&model.input_scaling, None, model.max_width),
    ]
    layer.weights = get_data(storage[0])
    model.output_scaling = model.input_scaling
    init_job(job, task, model)
    init_dense_table(&job.data.inputs, X, False)
    job.data.row_count = X.shape[0]
    job.result.out_is_double = is_double
    return storage


def dense_forward(X, W, b, activation="identity", out=None):
    """Return activation(X W + b).

    `X` is (rows, fan_in), `W` is (fan_in, fan_out) and `b` is (fan_out,). The result
    is float32 if `X` and `W` are, otherwise float64. NaN and infinity propagate.
    """
    cdef cnp.ndarray inputs = check_matrix(X, "X"), weights = check_matrix(W, "W")
    cdef cnp.ndarray bias = to_real_array(b, "b"), result
    cdef bint is_double = needs_double(inputs) or needs_double(weights)
    cdef intp[2] shape = [inputs.shape[0], weights.shape[1]]
    cdef SingleLayerModel single
    cdef Layer* layer = &single.layer
    cdef Job job
    _storage = init_layer_job(&job, PREDICT, &single, inputs, weights, is_double)
    layer.activation = ACTIVATION_CODES[check_choice(activation, "activation", ACTIVATION_CODES)]
    if bias.ndim != 1 or bias.shape[0] != layer.unit_count:
        raise ValueError(
            f"b has shape {(<object>bias).shape}, but W has {layer.unit_count} columns"
        )
    bias = pad_to_vectors(bias, is_double)
    layer.bias = get_data(bias)
    if out is not None:
        check_out(out, 2, shape)
    if (
        is_c_array(out, get_float_type(is_double))
        and not (
            is_overlapping(out, inputs) or is_overlapping(out, weights) or is_overlapping(out, bias)
        )
    ):
        result = out
    else:
        result = cnp.PyArray_EMPTY(2, shape, get_float_type(is_double), False)
    job.result.out = get_data(result)
    execute_job(get_engine(is_double), &job, 0, NULL)
    return copy_to_output(result, out)


def dense_backward(X, W, delta):
    """Return (dX, dW, db) = (delta Wᵀ, Xᵀ delta, the sum of delta's rows).

    `delta` is the derivative of the loss with respect to the pre-activations, of shape
    (rows, fan_out). The results are float32 if all three arguments are.
    """
    cdef cnp.ndarray inputs = check_matrix(X, "X"), weights = check_matrix(W, "W")
    cdef cnp.ndarray deltas = check_matrix(delta, "delta")
    cdef bint is_double = needs_double(inputs) or needs_double(weights) or needs_double(deltas)
    cdef intp[2] shape = [weights.shape[0] + 1, weights.shape[1]]
    cdef SingleLayerModel single
    cdef Layer* layer = &single.layer
    cdef Job job
    _storage = init_layer_job(&job, DENSE_BACKWARD, &single, inputs, weights, is_double)
    if deltas.shape[0] != job.data.row_count or deltas.shape[1] != layer.unit_count:
        raise ValueError(
            f"delta has shape {(<object>deltas).shape}, but X W has shape "
            f"{(job.data.row_count, layer.unit_count)}"
        )
    init_dense_table(&job.data.targets, deltas, False)
    input_gradient = cnp.PyArray_EMPTY(2, inputs.shape, get_float_type(is_double), False)
    gradient = cnp.PyArray_EMPTY(2, shape, get_float_type(is_double), False)
    job.result.out = get_data(input_gradient)
    job.gradient = get_data(gradient)
    execute_job(get_engine(is_double), &job, 0, NULL)
    return input_gradient, gradient[: layer.input_count], gradient[layer.input_count]
