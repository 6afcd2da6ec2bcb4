"""Import of scikit-learn and PyTorch models."""

import pickle
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import assert_close, make_regression_data
from model_cases import run_command
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

from fastmlp import Network

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = make_regression_data(60, 3, 3)
SHORT_FIT_PARAMS = {"max_iter": 3, "random_state": 0}


@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("hidden", [(), (5, 4)])
def test_sklearn_regressor(activation, hidden, dtype):
    inputs = X.astype(dtype)
    model = MLPRegressor(hidden_layer_sizes=hidden, activation=activation, **SHORT_FIT_PARAMS)
    net = Network.from_sklearn(model.fit(inputs, Y.astype(dtype)))
    assert net.dtype == dtype
    assert_close(net.predict(inputs), model.predict(inputs), dtype)


@pytest.mark.skipif("loss" not in MLPRegressor().get_params(), reason="added in scikit-learn 1.7")
def test_sklearn_poisson_regressor():
    model = MLPRegressor(loss="poisson", **SHORT_FIT_PARAMS).fit(X, np.exp(Y))
    assert_close(Network.from_sklearn(model).predict(X), model.predict(X), "float64")


@pytest.mark.parametrize("y", [Y[:, 0] > 0, Y.argmax(axis=1), Y > 0], ids=["2", "3", "multilabel"])
def test_sklearn_classifier(y):
    model = MLPClassifier(**SHORT_FIT_PARAMS).fit(X, y)
    probabilities = model.predict_proba(X)
    expected = probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities
    assert_close(Network.from_sklearn(model).predict(X), expected, "float64")


@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.StandardScaler()],
        [preprocessing.StandardScaler(with_mean=False)],
        [preprocessing.StandardScaler(with_std=False), "passthrough"],
        [preprocessing.RobustScaler()],
        [preprocessing.RobustScaler(with_centering=False), preprocessing.MinMaxScaler((-1, 2))],
        [preprocessing.MaxAbsScaler(), preprocessing.RobustScaler(with_scaling=False)],
    ],
)
def test_sklearn_scalers_become_the_input_scaling(steps):
    raw = 40 + X * [1, 10, 0]
    pipeline = make_pipeline(*steps, MLPRegressor(**SHORT_FIT_PARAMS)).fit(raw, Y)
    assert_close(
        Network.from_sklearn(pipeline).predict(raw + 1), pipeline.predict(raw + 1), "float64"
    )


class DoublingRegressor(MLPRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ridge(), "Ridge"),
        (DoublingRegressor(**SHORT_FIT_PARAMS), "DoublingRegressor"),
        (make_pipeline(PCA(), MLPRegressor(**SHORT_FIT_PARAMS)), "PCA"),
        (
            make_pipeline(preprocessing.MinMaxScaler(clip=True), MLPRegressor(**SHORT_FIT_PARAMS)),
            "clip=True",
        ),
    ],
)
def test_unsupported_sklearn_model_is_rejected(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Network.from_sklearn(model.fit(X, Y))


def test_unfitted_model_is_rejected():
    with pytest.raises(ValueError, match="MLPClassifier is not fitted"):
        Network.from_sklearn(MLPClassifier())


def test_importers_do_not_import_sklearn_or_torch():
    code = """if True:
        import contextlib, sys
        from fastmlp import Network
        for import_model in (Network.from_sklearn, Network.from_torch):
            with contextlib.suppress(TypeError):
                import_model(object())
        print("sklearn" in sys.modules, "torch" in sys.modules)
    """
    assert run_command(sys.executable, "-c", code).split() == ["False", "False"]


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


def test_torch_sequential_with_every_module(torch, dtype):
    nn = torch.nn
    shared = nn.Tanh()
    activations = [shared, nn.Sigmoid(), nn.ReLU(inplace=True), nn.LeakyReLU(), nn.ELU(), nn.SiLU()]
    activations += [nn.GELU("tanh"), nn.Softplus(), nn.Identity(), shared]
    activations += [nn.GELU(), nn.LeakyReLU(0.2), nn.LeakyReLU(-3e-5), nn.LeakyReLU(0)]
    for activation in activations:
        model = nn.Sequential(
            nn.Flatten(),
            nn.Sequential(nn.Linear(3, 6), nn.Dropout(), activation),
            nn.Linear(6, 5, bias=False),
            activation,
            nn.utils.parametrizations.weight_norm(nn.Linear(5, 4)),
            nn.Softmax(dim=1),
        ).to(getattr(torch, dtype))
        net = Network.from_torch(model)
        inputs = 3 * X.astype(dtype)
        assert net.dtype == dtype
        assert_close(
            net.predict(inputs), model.eval()(torch.tensor(inputs)).detach().numpy(), dtype
        )


def make_torch_module(torch, forward):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.a = torch.nn.Linear(3, 6)
            self.b = torch.nn.Linear(6, 4)
            self.norms = torch.nn.ModuleList(torch.nn.BatchNorm1d(n) for n in (3, 6, 6, 4))
            for norm in self.norms:
                for values in norm.weight.data, norm.bias.data, norm.running_mean:
                    values.normal_()
                norm.running_var.uniform_(0.5, 2)

        def forward(self, x):
            return forward(self, x, torch.nn.functional)

    return Model()


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x, F: m.b(F.relu(m.norms[1](m.a(x.view(x.size(0), -1))))),
        lambda m, x, F: m.b(m.norms[2](F.gelu(m.a(m.norms[0](x.reshape(-1, 3)))))).log_softmax(1),
        lambda m, x, F: F.softmax(m.norms[3](m.b(m.a(x.flatten(1)).tanh())), dim=-1),
        lambda m, x, F: m.norms[3](m.b(F.leaky_relu(m.a(x), 0.3)).sigmoid()).squeeze(-1),
        lambda m, x, F: m.b(m.norms[2](m.norms[1](F.dropout(m.a(x), 0.5, m.training)))).relu_(),
        lambda m, x, F: m.b(F.silu(input=m.a(x.reshape(shape=(-1, 3))))),
        lambda m, x, F: F.linear(
            F.gelu(m.a(x.view(x.shape[0], 3)), approximate="tanh"), m.b.weight
        ),
    ],
)
def test_torch_chain_graph_is_imported(torch, forward, dtype):
    model = make_torch_module(torch, forward).to(getattr(torch, dtype))
    net = Network.from_torch(model)
    inputs = X.astype(dtype)
    assert (model.training, net.dtype) == (True, dtype)
    assert_close(net.predict(inputs), model.eval()(torch.tensor(inputs)).detach().numpy(), dtype)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x, F: 2 * m.a(x), "mul, in Model"),
        (lambda m, x, F: F.mish(m.a(x)), "mish"),
        (lambda m, x, F: F.dropout(m.a(x)), "training=True"),
        (lambda m, x, F: F.elu(m.a(x), 2), "alpha=2"),
        (lambda m, x, F: m.a(x).flatten(), "with flatten"),
        (lambda m, x, F: m.a(x).view(-1, 2), "with view"),
        (lambda m, x, F: m.a(x).relu() if type(x).__name__ == "Tensor" else m.a(x), "differ from"),
        (lambda m, x, F: (m.a(x), x), "one chain"),
        (lambda m, x, F: [h := m.a(x), h.relu(), m.b(h)][2], "one chain"),
        (lambda m, x, F: m.a(x) if x.sum() > 0 else x, "cannot trace"),
    ],
)
def test_unsupported_torch_graph_is_rejected(torch, forward, message):
    with pytest.raises(ValueError, match=message):
        Network.from_torch(make_torch_module(torch, forward))


@pytest.mark.parametrize("outputs_logits", [True, False])
def test_gradients_match_torch(torch, outputs_logits):
    nn = torch.nn
    labels = np.arange(len(X)) % 4
    model = nn.Sequential(nn.Linear(3, 9), nn.GELU(), nn.Linear(9, 7), nn.LeakyReLU(0.3))
    model.extend([nn.Linear(7, 4), nn.Identity() if outputs_logits else nn.LogSoftmax(1)]).double()
    net = Network.from_torch(model)
    inputs = torch.tensor(X, requires_grad=True)
    outputs = model(inputs)
    outputs.retain_grad()
    loss = nn.functional.cross_entropy(outputs, torch.tensor(labels))
    loss.backward()
    expected_gradient = np.concatenate([p.grad.t().numpy().ravel() for p in model.parameters()])
    value, gradient = net.loss_and_gradient(X, labels, loss="cross_entropy")
    parameter_gradient, input_gradient = net.backward(X, outputs.grad.numpy())
    pairs = (
        (value, loss.item()),
        (gradient, expected_gradient),
        (parameter_gradient, expected_gradient),
        (input_gradient, inputs.grad),
    )
    for actual, expected in pairs:
        assert_close(actual, np.asarray(expected), "float64")

    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    for _ in range(3):
        optimizer.step()
        net.step(gradient, "sgd", 0.1, momentum=0.9, max_gradient_norm=0.01)
    assert_close(net.predict(X), model(inputs).detach().numpy(), "float32")


def test_torch_bfloat16_weights_are_upcast_and_copied(torch):
    model = torch.nn.Linear(3, 2).bfloat16()
    net = Network.from_torch(model)
    expected = model.double()(torch.tensor(X)).detach().numpy()
    model.weight.data.zero_()
    assert net.dtype == "float32"
    assert_close(net.predict(X), expected, "float32")


def test_unsupported_torch_module_is_rejected(torch):
    nn = torch.nn

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    hooked = nn.ReLU()
    hooked.register_forward_hook(lambda module, x, y: 2 * y)
    for message, modules in {
        "LayerNorm": [nn.LayerNorm(3)],
        "PReLU": [nn.PReLU()],
        "no running statistics": [nn.BatchNorm1d(3, track_running_stats=False)],
        "add, in Sequential.Residual": [Residual(nn.Linear(3, 3))],
        "ELU with alpha=2": [nn.ELU(2)],
        "Softplus with beta=2": [nn.Softplus(2)],
        "Softmax with dim=0": [nn.Softmax(0)],
        "Softmax before the last Linear": [nn.Softmax(1), nn.Linear(3, 1)],
        "Tanh that does not follow a Linear": [nn.ReLU(), nn.Tanh()],
        "ReLU with forward hooks": [hooked],
        "shape": [nn.Linear(4, 1)],
    }.items():
        with pytest.raises(ValueError, match=message):
            Network.from_torch(nn.Sequential(nn.Linear(3, 3), *modules))
    with pytest.raises(ValueError, match="Residual"):
        Network.from_torch(Residual(nn.Linear(3, 3)))
    with pytest.raises(ValueError, match="at least one Linear"):
        Network.from_torch(nn.Sequential())


def test_spectral_norm_is_imported_in_eval_mode_without_mutation(torch):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.utils.parametrizations.spectral_norm(torch.nn.Linear(3, 3))
    )
    model[0].parametrizations.weight.original.data.normal_()  # simulates a training update
    initial_state = {name: value.clone() for name, value in model.state_dict().items()}
    net = Network.from_torch(model)
    assert model.training
    assert all(
        torch.equal(value, initial_state[name]) for name, value in model.state_dict().items()
    )
    expected = model.eval()(torch.tensor(X).float()).detach().numpy()
    assert_close(net.predict(X), expected, "float32")


@pytest.mark.parametrize("steps", [[], [preprocessing.StandardScaler()]], ids=len)
def test_sklearn_column_names_are_kept_and_checked(steps, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    pipeline = make_pipeline(*steps, MLPRegressor(**SHORT_FIT_PARAMS)).fit(frame, Y)
    Network.from_sklearn(pipeline).save(tmp_path / "model")
    net = pickle.loads(pickle.dumps(Network.load(tmp_path / "model")))
    for inputs in frame, X, pa.table(frame):
        assert_close(net.predict(inputs), pipeline.predict(frame), "float64")
    for call in net.predict, net.jacobian, lambda inputs: net.fit(inputs, Y):
        with pytest.raises(ValueError, match="column 'b' where the network takes 'a'"):
            call(frame[["b", "a", "c"]])
