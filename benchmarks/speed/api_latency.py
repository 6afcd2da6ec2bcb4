"""Time the other public calls on a small and a large input, each against the closest peer."""

import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import neural_network
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import fastmlp
from benchmarks.common.cli import create_parser
from benchmarks.common.reporting import (
    format_number,
    format_table,
    format_time_and_speedup,
    report_sections,
)
from benchmarks.common.timing import Call, time_interleaved
from benchmarks.common.workloads import Workload
from fastmlp import Network, sizing

WORKLOADS = [Workload((5, 7, 2), 20, 60), Workload((90, 310, 75, 3), 150, 12_000)]
EPOCH_COUNT = 3
ROUND_COUNT = 2
IMPORT_SAMPLE_COUNT = 7


class Case(NamedTuple):
    label: str
    call: Call
    peer_name: str = ""
    peer_call: Call | None = None


def create_sklearn_mlp(workload: Workload, **parameters: Any) -> neural_network.MLPRegressor:
    defaults = {
        "max_iter": EPOCH_COUNT,
        "batch_size": workload.batch_size,
        "tol": 0,
        "random_state": 0,
    }
    return neural_network.MLPRegressor(
        hidden_layer_sizes=workload.hidden_layer_sizes, **defaults | parameters
    )


def compute_numpy_jacobian(network: Network, X: np.ndarray) -> np.ndarray:
    """Return the Jacobian of a ReLU network's outputs with respect to each row of `X`."""
    masks = []
    for W, b in zip(network.weights[:-1], network.biases, strict=False):
        X = np.maximum(X @ W + b, 0)
        masks.append(X > 0)
    jacobian = network.weights[-1].T[None]
    for W, mask in zip(network.weights[-2::-1], masks[::-1], strict=True):
        jacobian = np.tensordot(jacobian * mask[:, None], W, (2, 1))
    return jacobian


def generate_training_cases(workload: Workload) -> Iterator[Case]:
    X, y = workload.generate_data()
    create_network = partial(Network, workload.layer_sizes, "relu", seed=0)
    create_narrow_network = partial(
        Network, [workload.input_count, 7, workload.output_count], seed=0
    )

    def fit_new_network(**options: Any) -> None:
        create_network().fit(X, y, epochs=EPOCH_COUNT, **options)

    yield Case("Construction", create_network)
    for solver in ("sgd", "adam", "lbfgs"):
        options = {} if solver == "lbfgs" else {"batch_size": workload.batch_size}
        yield Case(
            f"{EPOCH_COUNT} epochs of `{solver}`",
            partial(fit_new_network, solver=solver, **options),
            "scikit-learn",
            partial(create_sklearn_mlp(workload, solver=solver).fit, X, y),
        )
    yield Case(f"{EPOCH_COUNT} epochs of `rprop`", partial(fit_new_network, solver="rprop"))
    yield Case(
        f"{EPOCH_COUNT} epochs of `lm`, 7 units",
        lambda: create_narrow_network().fit(X, y, epochs=EPOCH_COUNT, solver="lm"),
    )
    yield Case(
        f"{EPOCH_COUNT} epochs with validation",
        partial(fit_new_network, batch_size=workload.batch_size, validation=0.1),
        "scikit-learn",
        partial(create_sklearn_mlp(workload, early_stopping=True).fit, X, y),
    )
    sparse_shape = (workload.row_count, 40 * workload.input_count)
    X_sparse = sparse.random_array(sparse_shape, density=0.01, format="csr", rng=0)
    peer = create_sklearn_mlp(workload, max_iter=1)
    model = fastmlp.MLPRegressor(**peer.get_params(), preprocessing=None)
    yield Case(
        "Sparse fit",
        partial(model.fit, X_sparse, y),
        "scikit-learn",
        partial(peer.fit, X_sparse, y),
    )
    yield Case(
        "Sparse predict",
        partial(model.predict, X_sparse),
        "scikit-learn",
        partial(peer.predict, X_sparse),
    )


def generate_data_frame_cases(workload: Workload) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    shapes = {
        "Tall": (10 * workload.row_count, 6),
        "Wide": (workload.batch_size, 30 * workload.input_count),
    }
    for label, shape in shapes.items():
        X = pd.DataFrame(rng.normal(size=shape)).add_prefix("x")
        X["town"] = rng.integers(30, size=len(X)).astype(str)
        y = X.x0.to_numpy()
        encoder = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["town"]), remainder=StandardScaler()
        )
        peer = make_pipeline(encoder, neural_network.MLPRegressor(hidden_layer_sizes=8, max_iter=1))
        model = fastmlp.MLPRegressor(8, max_iter=1)
        for method, arguments in (("fit", (X, y)), ("predict", (X,))):
            yield Case(
                f"{label} DataFrame, {method}",
                partial(getattr(model, method), *arguments),
                "scikit-learn pipeline",
                partial(getattr(peer, method), *arguments),
            )


def generate_deployment_cases(workload: Workload, output_directory: Path) -> Iterator[Case]:
    X, y = workload.generate_data()
    peer = create_sklearn_mlp(workload, max_iter=1).fit(X, y)
    network = Network.from_sklearn(peer)
    model_path = output_directory / "net"
    pickle_path = output_directory / "pickle"
    W, b = network.weights[0], network.biases[0]
    yield Case("`from_sklearn`", partial(Network.from_sklearn, peer))
    yield Case(
        "`jacobian`",
        partial(network.jacobian, X),
        "NumPy",
        partial(compute_numpy_jacobian, network, X),
    )
    yield Case(
        "`activations`",
        partial(network.activations, X, 1),
        "NumPy",
        lambda: np.maximum(X @ W + b, 0),
    )
    yield Case("`loss_and_gradient`", partial(network.loss_and_gradient, X, y))
    yield Case(
        "`save`",
        partial(network.save, model_path),
        "pickle",
        lambda: pickle_path.write_bytes(pickle.dumps(peer)),
    )
    yield Case(
        "`load`",
        partial(Network.load, model_path),
        "pickle",
        lambda: pickle.loads(pickle_path.read_bytes()),
    )
    yield Case("`to_onnx`", partial(network.to_onnx, output_directory / "net.onnx"))
    yield Case("`to_c`", partial(network.to_c, output_directory / "net.c"))
    yield Case("`snapshot`", network.snapshot)


def generate_sizing_cases(workload: Workload) -> Iterator[Case]:
    X, y = workload.generate_data(min(workload.row_count, 1500))
    X = X[:, :12]
    grid = {"hidden_layer_sizes": [4, 16, 64, (16, 16)]}
    peer = GridSearchCV(neural_network.MLPRegressor(random_state=0), grid, cv=2)
    yield Case(
        "`sizing.search`",
        partial(sizing.search, X, y, task="regression", seed=0),
        "GridSearchCV, 4 sizes",
        partial(peer.fit, X, y),
    )
    network = Network([X.shape[1], *workload.layer_sizes[1:]], seed=0)
    network.fit(X, y, epochs=5)
    yield Case("`sizing.prune`", partial(sizing.prune, network, X, y))
    yield Case("`sizing.grow`", partial(sizing.grow, X, y, task="regression", seed=0))
    yield Case(
        "`sizing.fractal_dimension`", partial(sizing.fractal_dimension, workload.generate_data()[0])
    )


def generate_cases(workload: Workload, output_directory: Path) -> Iterator[Case]:
    """Yield all cases. Run each before requesting the next, which may depend on its effects."""
    yield from generate_training_cases(workload)
    yield from generate_data_frame_cases(workload)
    yield from generate_deployment_cases(workload, output_directory)
    yield from generate_sizing_cases(workload)


def time_case(case: Case) -> str:
    """Return the formatted milliseconds of `case`, with the speedup if it has a peer."""
    if case.peer_call is None:
        return format_number(1e3 * time_interleaved({"fastmlp": case.call}, ROUND_COUNT)["fastmlp"])
    seconds = time_interleaved({"fastmlp": case.call, "peer": case.peer_call}, ROUND_COUNT)
    return format_time_and_speedup(seconds["fastmlp"], seconds["peer"], scale=1e3)


def measure_import_seconds(cache_directory: Path) -> float:
    """Return the time to import fastmlp after NumPy, with cached bytecode as in an installation."""
    code = "import numpy; from time import time; t = time(); import fastmlp; print(time() - t)"
    command = [sys.executable, "-E", "-X", f"pycache_prefix={cache_directory}", "-c", code]
    return min(float(subprocess.check_output(command)) for _ in range(IMPORT_SAMPLE_COUNT))


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    results: dict[tuple[str, str], list[str]] = {}
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        for workload in WORKLOADS:
            for case in generate_cases(workload, Path(directory)):
                results.setdefault((case.label, case.peer_name), []).append(time_case(case))
        import_milliseconds = 1e3 * measure_import_seconds(Path(directory))
    table = format_table(
        ["Call", *(f"{workload}, {workload.row_count:,} rows" for workload in WORKLOADS), "Peer"],
        [[label, *times, peer_name] for (label, peer_name), times in results.items()],
    )
    footer = (
        f"`import fastmlp` adds {format_number(import_milliseconds)} ms to the import of NumPy."
    )
    report_sections({"api-latency": f"{table}\n\n{footer}"}, arguments.write)


if __name__ == "__main__":
    main()
