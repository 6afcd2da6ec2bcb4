"""Arrays with nonstandard dtypes or byte values, or with missing values that NumPy would unmask."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_bitwise_equal, make_random_network, make_regression_data

from fastmlp import MLPRegressor, Network, kernels, sizing

X, Y = make_regression_data(40)
NONCANONICAL_BOOLS = (255 * (X > 0)).astype(np.uint8).view(bool)  # as in Pillow's 1-bit images


def to_scaled_float_dtype(array):
    """Cast `array` to NumPy's scaled-float test dtype, whose type number is -1."""
    return array.astype(np._core._multiarray_umath._get_sfloat_dtype()(2.0))


def fit_parameters(X, y, weights):
    net = Network([3, 4, 3], seed=0)
    net.fit(X, y, sample_weight=weights, epochs=2)
    return net.get_parameters()


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("order", "CF")
def test_any_nonzero_bool_byte_converts_to_one(order):
    noncanonical, canonical, net = (
        np.asarray(NONCANONICAL_BOOLS, order=order),
        X > 0,
        make_random_network([3, 4, 1]),
    )
    assert_bitwise_equal(net.predict(noncanonical), net.predict(canonical * 1.0))
    assert_bitwise_equal(net.predict(noncanonical[0]), net.predict(canonical[0] * 1.0))
    assert_bitwise_equal(
        fit_parameters(noncanonical, noncanonical, noncanonical[:, 0]),
        fit_parameters(canonical, canonical, canonical[:, 0]),
    )


@pytest.mark.parametrize("dtype_name", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "int4"])
def test_ml_dtypes_arrays_are_converted(dtype_name):
    ml_array = np.abs(2 * X).astype(getattr(ml_dtypes, dtype_name))
    float_array, net = ml_array.astype(np.float64), make_random_network([3, 4, 1])
    assert_bitwise_equal(net.predict(ml_array), net.predict(float_array))
    assert_bitwise_equal(
        fit_parameters(ml_array, ml_array, ml_array[:, 0]),
        fit_parameters(float_array, float_array, float_array[:, 0]),
    )
    assert_bitwise_equal(kernels.sigmoid(ml_array), kernels.sigmoid(float_array))
    models = [
        MLPRegressor(3, max_iter=2, random_state=0).fit(x, x[:, 0]) for x in (ml_array, float_array)
    ]
    assert_bitwise_equal(models[0].predict(ml_array), models[1].predict(float_array))


@pytest.mark.skipif(np.__version__ < "2", reason="casting to this dtype requires NumPy 2")
def test_dtype_without_type_number_is_converted_or_rejected():
    net = make_random_network([3, 4, 1])
    try:
        outputs = net.predict(to_scaled_float_dtype(X))
    except ValueError as error:
        outputs = str(error)
    assert (
        "must contain real numbers" in outputs
        if type(outputs) is str
        else np.allclose(outputs, net.predict(X))
    )


def test_list_of_masked_rows_preserves_masks():
    rows = list(np.ma.masked_greater(X, 1))
    with pytest.raises(ValueError, match="X contains NaN"):
        make_random_network([3, 1]).predict(rows)
    model = MLPRegressor(3, max_iter=2).fit(X, Y[:, 0])
    assert_bitwise_equal(model.predict(rows), model.predict(np.where(X > 1, np.nan, X)))


def test_arrow_dictionary_nulls_are_missing_values():
    y = pa.chunked_array([pa.array([1, None, 2, 1] * 5).dictionary_encode()] * 2)
    for target in y, pa.table({"y": y}):
        with pytest.raises(ValueError, match="y contains NaN"):
            Network([3, 1]).fit(X, target)
    with pytest.raises(ValueError, match="missing labels"):
        sizing.search(X, y, task="classification")
