"""Construction, parameters, scaling, dtypes and copying."""

import copy
import pickle

import numpy as np
import pytest
import reference
from helpers import (
    assert_bitwise_equal,
    assert_close,
    compute_r2,
    make_random_network,
    make_regression_data,
)
from scipy import sparse
from sklearn.neural_network import MLPClassifier

from fastmlp import Network


def test_flat_parameter_order_is_weights_then_biases_per_layer():
    net = Network([2, 3, 1])
    net.set_parameters(np.arange(13))
    np.testing.assert_array_equal(net.weights[0], [[0, 1, 2], [3, 4, 5]])
    np.testing.assert_array_equal(net.biases[0], [6, 7, 8])
    np.testing.assert_array_equal(net.weights[1], [[9], [10], [11]])
    np.testing.assert_array_equal(net.get_parameters(), np.arange(13))
    assert (net.layer_sizes, net.n_parameters) == ((2, 3, 1), 13)


def test_weight_assignment_takes_effect_or_raises():
    net = Network.from_weights([[[1.0]]], [[0.0]], "identity")
    net.weights[0][0, 0] = 2
    net.weights[0] += 1
    net.biases[0] = [10]
    assert net.predict([1.0]) == 13
    net.weights = [[[5]]]
    assert net.predict([1.0]) == 15
    with pytest.raises(ValueError, match="shape"):
        net.weights[0] = np.ones((2, 2))
    with pytest.raises(ValueError, match="NaN"):
        net.set_parameters([0, np.nan])
    assert net.predict([1.0]) == 15


def test_weight_views_remain_valid_after_fit():
    net = Network([3, 4, 1], seed=0)
    view = net.weights[0]
    net.fit(*make_regression_data(), epochs=1)
    assert_bitwise_equal(view, net.weights[0])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_from_weights_reproduces_scikit_learn():
    X, y = make_regression_data()
    classifier = MLPClassifier((7, 5), "logistic", max_iter=3).fit(
        X, np.digitize(y[:, 0], [-0.3, 0.3])
    )
    net = Network.from_weights(classifier.coefs_, classifier.intercepts_, "logistic", "softmax")
    assert_close(net.predict(X), classifier.predict_proba(X), "float64")


def test_activations_match_reference_for_each_layer():
    net = make_random_network([3, 5, 4, 2], ["relu", "sin"], "softmax")
    X = make_regression_data()[0]
    for layer_index, expected in enumerate(reference.run_forward(net, X)[1]):
        assert_close(net.activations(X, layer_index), expected, "float64")
    assert_bitwise_equal(net.activations(X, -1), net.predict(X))


@pytest.mark.parametrize(
    ("init", "activation", "expected_variance"),
    [("glorot", "relu", 2 / 500), ("he", "tanh", 2 / 200), ("auto", "relu", 2 / 200)],
)
def test_initializer_variance(init, activation, expected_variance):
    net = Network([200, 300, 1], activation, init=init, seed=0)
    assert net.weights[0].var() == pytest.approx(expected_variance, rel=0.03)


def test_nguyen_widrow_gives_equal_weight_norms():
    net = Network([2, 25, 1], init="nguyen_widrow", seed=0)
    np.testing.assert_allclose(np.linalg.norm(net.weights[0], axis=0), 0.7 * 5, rtol=1e-6)
    assert 2 < abs(net.biases[0]).max() <= 3.5


@pytest.mark.parametrize(
    ("network_dtype", "input_dtype", "expected_dtype"),
    [
        ("float32", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float32", "int8", "float64"),
        ("float64", "float32", "float64"),
    ],
)
def test_result_dtype(network_dtype, input_dtype, expected_dtype):
    assert (
        Network([2, 1], dtype=network_dtype).predict(np.ones((3, 2), input_dtype)).dtype
        == expected_dtype
    )


def test_output_shape_for_one_dimensional_input():
    assert Network([3, 2]).predict([1, 2, 3]).shape == (2,)
    assert Network([1, 2]).predict([1, 2, 3]).shape == (3, 2)
    assert Network([1, 2]).predict([1]).shape == (2,)
    assert Network([1, 2]).predict([[1]]).shape == (1, 2)


def test_out_can_be_strided_or_overlap_input():
    net = make_random_network([4, 9, 4])
    X = make_regression_data(300, 4)[0]
    expected = net.predict(X)
    strided = np.empty((4, 300)).T
    assert net.predict(X, out=strided) is strided
    assert_bitwise_equal(strided, expected)
    shifted = np.vstack([X, X[:50]])
    assert_bitwise_equal(net.predict(shifted[:300], out=shifted[50:]), expected)


def make_unaligned_copy(X):
    memory = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    memory[...] = X
    return memory


def make_read_only_memmap(X, directory):
    np.save(directory / "X.npy", X)
    return np.load(directory / "X.npy", mmap_mode="r")


LAYOUTS = {
    "list": lambda X, _: X.tolist(),
    "fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
    "rows reversed": lambda X, _: X[::-1].copy()[::-1],
    "unaligned": lambda X, _: make_unaligned_copy(X),
    "memory map": make_read_only_memmap,
    "masked": lambda X, _: np.ma.array(X),
    **{
        name: lambda X, _, name=name: X.astype(name)
        for name in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "g", ">f8", "O"]
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_are_independent_of_input_layout_and_dtype(layout, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 100, (75, 11)).astype(float), rng.integers(0, 9, (75, 2)).astype(float)
    reference_net, net = Network([11, 5, 2], seed=0), Network([11, 5, 2], seed=0)
    reference_net.fit(X, y, epochs=2)
    (tmp_path / "y").mkdir()
    converted_X = LAYOUTS[layout](X, tmp_path)
    net.fit(converted_X, LAYOUTS[layout](y, tmp_path / "y"), epochs=2)
    assert_bitwise_equal(net.get_parameters(), reference_net.get_parameters())
    assert_bitwise_equal(net.predict(converted_X, out=np.empty((75, 2))), reference_net.predict(X))


@pytest.mark.parametrize(
    ("offset", "factor"), [(0, 1), (3e5, 1e5), (0, 1e-4), (1.7e9, 1), (0, 1e200), (0, 1e-200)]
)
def test_accuracy_is_independent_of_scale_and_offset(offset, factor):
    X, y = make_regression_data(500)
    net = Network([3, 16, 1], seed=0)
    net.fit(offset + factor * X, offset + factor * y, epochs=60)
    assert compute_r2(y, (net.predict(offset + factor * X) - offset) / factor) > 0.98


def test_scaling_is_weighted_standardization_fitted_once():
    X, y = make_regression_data()
    weights = np.arange(200.0)
    net = Network([3, 1], dtype="float64")
    net.fit(X * 5 + 2, y, sample_weight=weights, epochs=1)
    net.fit(X, y, epochs=1)
    mean = np.average(X, 0, weights)
    expected = (X - mean) / np.sqrt(np.average((X - mean) ** 2, 0, weights))
    assert_close(net.activations(X * 5 + 2, 0), expected, "float64")


def test_jacobian_is_in_unscaled_units():
    X, y = make_regression_data(outputs=2)
    X *= [1, 100, 0.1]
    net = Network([3, 8, 2], dtype="float64", seed=0)
    net.fit(X, y * [7, 0.5], epochs=3)
    expected = reference.compute_central_differences(net.predict, X[0])
    np.testing.assert_allclose(net.jacobian(X)[0], expected, rtol=1e-5)


def test_network_fitted_on_dense_input_accepts_sparse_input():
    X, y = make_regression_data()
    X[X < 0] = 0
    net = Network([3, 8, 1], seed=0)
    net.fit(X, y, epochs=1)
    assert_bitwise_equal(net.predict(sparse.coo_array(X)), net.predict(X))


def test_sparse_input_is_not_centered():
    X, y = make_regression_data(500)
    X[X < 0] = 0
    y = X @ [1, 2, 3]
    net = Network([3, 16, 1], seed=0)
    net.fit(sparse.csr_array(1000 * X), y)
    assert not net.activations(np.zeros(3), 0).any()
    assert compute_r2(y, net.predict(1000 * X)) > 0.99


@pytest.mark.parametrize(
    "make_copy", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_copy_is_independent_and_trains_identically(make_copy):
    X, y = make_regression_data()
    net = Network([3, 4, 1], [["relu", "tanh", "sin", "elu"]], seed=0)
    net.fit(X, y, epochs=2, dropout=0.1)
    net_copy = make_copy(net)
    net.fit(X, y, epochs=2, dropout=0.1)
    assert not np.array_equal(net_copy.predict(X), net.predict(X))
    net_copy.fit(X, y, epochs=2, dropout=0.1)
    assert_bitwise_equal(net_copy.predict(X), net.predict(X))


def test_repr_describes_architecture():
    assert repr(Network([8, 16, 1], "relu")) == (
        "<Network [8, 16, 1], activation='relu', output='identity', dtype=float32, 161 parameters>"
    )


def test_copy_preserves_user_attributes():
    net = Network([3, 4, 1], scale=False)
    net.partial_fit(np.ones(3), np.ones(1))
    net.units = ["m", "s", "kg"]
    for net_copy in (copy.copy(net), copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert net_copy.units == net.units


def test_one_dimensional_sparse_array_is_treated_as_column():
    column = sparse.coo_array(np.arange(4.0))
    if column.ndim != 1:
        pytest.skip("this SciPy has no 1-D sparse arrays")
    net = make_random_network([1, 3, 1])
    assert_close(net.predict(column), net.predict(column.toarray()), "float64")
