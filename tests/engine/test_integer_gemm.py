"""Integer GEMM: its exactness on every engine, and its use in training."""

import numpy as np
import pytest
from helpers import assert_bitwise_equal, make_random_network, make_regression_data, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from model_cases import make_network_and_inputs

from fastmlp import DivergenceError, Network, _core
from fastmlp._model.model import Model, SolverState
from fastmlp._model.quantization import Quantization, QuantizedWeights
from fastmlp._network import get_model, wrap_model

MAX_GRADIENT_ERROR = {"int16": 0.004, "int8": 0.05}
LEARNING_RATE = 2.0**-10


def recover_step_gradient(net, X, y, precision, **options):
    """Return the gradient that one SGD step applies to a copy of `net`."""
    copy = wrap_model(get_model(net).copy())
    options |= {
        "solver": "sgd",
        "learning_rate": LEARNING_RATE,
        "batch_size": len(X),
        "shuffle": False,
    }
    copy.partial_fit(X, y, precision=precision, **options)
    return (net.get_parameters().astype(float) - copy.get_parameters()) / LEARNING_RATE


def assert_gradient_close(net, X, y, precision):
    actual, expected = recover_step_gradient(net, X, y, precision), net.loss_and_gradient(X, y)[1]
    for segment in get_model(net).architecture.weight_segments:
        span = slice(segment.start, segment.stop + segment.spec.shape[1])
        error = np.linalg.norm(actual[span] - expected[span]) / np.linalg.norm(expected[span])
        assert error < MAX_GRADIENT_ERROR[precision], segment.key


@settings(max_examples=settings().max_examples // 3)
@given(
    sizes=st.lists(st.integers(20, 170), min_size=2, max_size=4),
    rows=st.integers(40, 600),
    seed=seeds,
)
def test_quantized_step_matches_gradient(precision, dtype, isa, sizes, rows, seed):
    X, y = make_regression_data(rows, sizes[0], sizes[-1], seed)
    assert_gradient_close(make_random_network(sizes, dtype=dtype, seed=seed), X, 30 * y, precision)


@pytest.mark.parametrize(
    ("sizes", "rows"), [([1100, 530, 70], 130), ([70, 1300, 90], 257), ([3, 90, 2100], 65)], ids=str
)
def test_large_layers_are_quantized(sizes, rows, precision, dtype, integer_isa):
    X, y = make_regression_data(rows, sizes[0], sizes[-1])
    net = make_random_network(sizes, dtype=dtype)
    assert_gradient_close(net, X, 30 * y, precision)
    assert np.any(
        recover_step_gradient(net, X, y, precision) != recover_step_gradient(net, X, y, "full")
    )


@pytest.mark.parametrize(("sizes", "rows"), [([8, 16, 1], 200), ([200, 200, 1], 4)], ids=str)
def test_small_layers_and_batches_are_not_quantized(sizes, rows, precision):
    net, (X, y) = make_random_network(sizes), make_regression_data(rows, sizes[0])
    assert_bitwise_equal(
        recover_step_gradient(net, X, y, precision), recover_step_gradient(net, X, y, "full")
    )


def test_quantized_gradient_of_branches_and_embeddings(precision, isa):
    net, X = make_network_and_inputs("wide_members", "float64")
    X = np.tile(X[2:], (5, 1))
    actual = recover_step_gradient(net, X, X[:, [3, 3, 3]] > 0, precision)
    expected = net.loss_and_gradient(X, X[:, [3, 3, 3]] > 0)[1]
    for segment in get_model(net).architecture.segments:
        error = np.linalg.norm(segment.get_view(actual - expected))
        assert error < 2 * MAX_GRADIENT_ERROR[precision] * np.linalg.norm(
            segment.get_view(expected)
        )


@pytest.mark.parametrize("width", [512, 513, 140_001])
@pytest.mark.parametrize("sign", [1, -1])
def test_prediction_with_maximal_terms_does_not_overflow(width, sign, precision, isa):
    net = Network.from_weights([np.full((width, 24), sign / width, "f4")], [np.zeros(24)], [])
    X, quantized = np.ones((32, width), "f4"), net.quantize(precision)
    for rows in (X[:1], -X[:3], X, -X):
        np.testing.assert_allclose(quantized.predict(rows), sign * rows[:, :24], rtol=0.005)


def test_training_with_maximal_terms_does_not_overflow(precision, isa):
    weights = [np.full(shape, 1 / shape[0]) for shape in ((1100, 64), (64, 1100))]
    net = Network.from_weights(weights, [np.zeros(64), np.zeros(1100)], "identity")
    assert_gradient_close(net, np.ones((600, 1100)), np.zeros((600, 1100)), precision)


@pytest.mark.parametrize("rows", [1, 2, 7, 20, 64, 75])
@pytest.mark.parametrize("shape", [(33, 17), (130, 70), (1027, 41)], ids=str)
def test_integer_gemm_is_exact(shape, rows, precision, integer_isa):
    """Rows that span all levels quantize without error, and float32 holds every sum exactly."""
    rng, span = np.random.default_rng(0), 254 if precision == "int8" else 8190
    W = rng.integers(-127, 128, shape) if precision == "int8" else rng.integers(-3, 4, shape)
    X = rng.integers(-span // 2, span // 2, (rows, shape[0]))
    X[:, :2] = -span // 2, span // 2
    model = get_model(Network(shape, scale=False))
    ones = [np.ones(count, "f4") for count in reversed(shape)]
    layers = {0: QuantizedWeights(W.astype(precision), *ones)}
    parts = model.architecture, model.parameters, SolverState(0), Quantization(precision, layers)
    np.testing.assert_array_equal(wrap_model(Model.from_parameters(*parts)).predict(X), X @ W)


@pytest.mark.parametrize("name", ["avx2_vnni", "avx512_vnni"])
def test_vnni_training_is_bitwise_identical_to_base_isa(name, precision, dtype):
    if not {name, name.removesuffix("_vnni")} <= set(_core.SUPPORTED_ISAS):
        pytest.skip(f"the instruction set {name} or its base is unavailable")
    X, y = make_regression_data(512, 130, 90)
    before, results = _core.get_isa(), []
    for isa in (name.removesuffix("_vnni"), name):
        _core.select_isa(isa)
        net = make_random_network([130, 150, 90], "relu", dtype=dtype)
        net.fit(X, y, epochs=2, batch_size=256, precision=precision)
        results.append(net.get_parameters())
    _core.select_isa(before)
    assert_bitwise_equal(*results)


@pytest.mark.parametrize("solver", ["adam", "soap"])
@pytest.mark.parametrize("sizes", [[60, 70, 50, 2], [300, 610, 70]], ids=str)
def test_quantized_training_is_independent_of_thread_count(sizes, solver, precision, isa):
    X, y = make_regression_data(900, sizes[0], sizes[-1])
    nets = [make_random_network(sizes, "relu", dtype="float32") for _ in range(3)]
    for net, threads in zip(nets, (1, 2, 5), strict=True):
        options = {"batch_size": 400, "dropout": 0.1, "precision": precision}
        net.fit(X, y, solver=solver, epochs=1, threads=threads, **options)
        assert_bitwise_equal(net.get_parameters(), nets[0].get_parameters())


def test_thread_autotuning_does_not_change_result():
    X, y = make_regression_data(4000, 40)
    nets = [make_random_network([40, 64, 64, 1], dtype="float32") for _ in range(2)]
    for net, threads in zip(nets, (1, None), strict=True):
        net.fit(X, y, epochs=40, batch_size=200, threads=threads)
    assert_bitwise_equal(*(net.get_parameters() for net in nets))


@pytest.mark.parametrize("solver", ["sgd", "adam", "soap"])
def test_quantized_training_reaches_full_precision_loss(solver, precision):
    X, y = make_regression_data(6000, 40, 3)
    y += 0.3 * np.random.default_rng(1).normal(size=y.shape)
    losses = []
    for trial_precision in ("full", precision):
        net = Network([40, 96, 96, 3], "relu", seed=0)
        net.fit(
            X[:4000], y[:4000], solver=solver, epochs=5, batch_size=128, precision=trial_precision
        )
        losses.append(net.loss(X[4000:], y[4000:]))
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


def test_stochastic_rounding_preserves_small_deltas(isa):
    """Each delta is below half a quantization step, so round-to-nearest would give zero."""
    X, labels = np.ones((256, 80)), np.arange(256)
    net = Network.from_weights([np.zeros((80, 2000))], [np.zeros(2000)], [], "softmax")
    actual = recover_step_gradient(net, X, labels, "int8")[-2000:][:256]
    assert actual.mean() == pytest.approx(1 / 2000 - 1 / 256, rel=0.03)


def test_overflow_raises_and_restores_weights(precision, isa):
    X, y = make_regression_data(256, 90)
    net = make_random_network([90, 90, 90, 1], "relu", dtype="float32")
    before = net.get_parameters()
    with pytest.raises(DivergenceError):
        net.fit(X, y, solver="sgd", learning_rate=1e9, batch_size=128, precision=precision)
    assert_bitwise_equal(net.get_parameters(), before)
    X[77, 5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        net.fit(X, y, precision=precision)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "int16"),
        ({"precision": "int8", "solver": "lm"}, "does not support precision"),
    ],
)
def test_unsupported_precision_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        Network([3, 1]).fit(*make_regression_data(), **options)
