"""Check that a change keeps every kind of seeded fit bitwise identical.

Run `record FILE` before the change and `compare FILE` after it, on the same CPU and
dependencies. An optional third argument selects the cases whose names contain it.
"""

import argparse
import hashlib
import json
import pickle
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy import sparse, special

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor, Network, sizing

ROW_COUNT = 600
DASK_ROW_COUNT = 12_000  # more than the in-memory sample holds
FITTED_ATTRIBUTES = (
    "n_iter_", "t_", "loss_curve_", "best_loss_", "validation_loss_curve_", "validation_scores_",
    "resolved_params_", "columns_",
)  # fmt: skip


def make_arrays(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 5))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + X[:, 2] + 0.2 * rng.normal(size=row_count)


def make_frame(X: np.ndarray) -> pd.DataFrame:
    rows = np.arange(len(X))
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rows * 29, "h")
    return pd.DataFrame(
        {
            "area": np.where(rows % 9, 50 + 9 * X[:, 0], np.nan),
            "price": [f"${value:,.2f}" for value in 2000 + 300 * X[:, 2]],
            "color": np.where(X[:, 1] > 0, "red", "Blue"),
            "store": [f"store {code}" for code in (rows * 7) % 30],
            "start": start.strftime("%Y-%m-%d %H:%M"),
            "end": start + pd.to_timedelta(abs(X[:, 3]).round(2), "D"),
            "gross": 1e4 * X[:, 4],
            "net": 1e4 * X[:, 4] - X[:, 2],
        }
    )


X, y = make_arrays(ROW_COUNT)
FRAME = make_frame(X)
LABELS = np.digitize(y, [-0.6, 0.6])
COUNTS = np.random.default_rng(1).poisson(np.exp(y / 2))
WEIGHTS = np.random.default_rng(2).integers(0, 4, ROW_COUNT) * 1.0
TWO_TARGETS = np.c_[y, X[:, 3] ** 2]
TARGET_WEIGHTS = np.c_[WEIGHTS, WEIGHTS[::-1]]
OUTLIERS = np.where(np.arange(ROW_COUNT) == 7, 1e6, np.where(np.arange(ROW_COUNT) == 9, 90, y))
LARGE_X, LARGE_Y = make_arrays(DASK_ROW_COUNT)


def describe_model(model: Any, rows: Any) -> list[Any]:
    """Return everything about a model that must not change, also after a round trip."""
    if isinstance(model, Network):
        results = [model.get_parameters(), model.predict(rows)]
    else:
        results = [getattr(model, "predict_proba", model.predict)(rows)]
        results += [repr(getattr(model, name)) for name in FITTED_ATTRIBUTES]
        if isinstance(model, MLPRegressor):
            try:
                results.append(model.predict_interval(rows))
            except ValueError:
                results.append("no intervals")
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "model"), solver_state=True)
        copies = fastmlp.load(Path(directory, "model")), pickle.loads(pickle.dumps(model))
    return results + [copy.predict(rows) for copy in copies]


def fit_network(
    output: str = "identity", X: Any = X, y: Any = y, width: int = 1, **options: Any
) -> list[Any]:
    network = Network([5, 40, 40, width], "gelu", output, seed=0)
    if options.get("solver") == "lm":
        network = Network([5, 6, width], seed=0)
    histories = [network.fit(X, y, epochs=5, **options) for _ in range(2)]
    curves = [(h.loss, h.validation_loss, h.stop_reason, h.best_epoch, h.l2) for h in histories]
    return [repr(curves), *describe_model(network, LARGE_X[:50])]


def train_network_incrementally() -> list[Any]:
    network = Network([5, 64, 64, 1], seed=0)
    losses = [network.partial_fit(X[i : i + 8], y[i : i + 8]).loss for i in range(0, 200, 8)]
    for _ in range(3):
        network.step(network.backward(X, network.predict(X) - y[:, None])[0], "soap", 1e-3)
    derived = network.quantize("int8"), network.unscaled(), network.with_output(2)
    return [repr(losses), network.jacobian(X[:5]), *(each.predict(X) for each in derived)]


def fit_estimator(
    estimator: Any, X: Any = FRAME, y: Any = y, fit_count: int = 1, **arguments: Any
) -> list[Any]:
    estimator.set_params(random_state=0, warm_start=fit_count > 1)
    for _ in range(fit_count):
        estimator.fit(X, y, **arguments)
    return describe_model(estimator, X.partitions[0].compute() if hasattr(X, "dask") else X)


def fit_stream(
    estimator: Any, X: Any, y: Any, batch_size: int, fit_first: bool = False, **arguments: Any
) -> list[Any]:
    estimator.set_params(random_state=0)
    if fit_first:
        estimator.fit(X[:200], y[:200])
    for start in range(0, 400, batch_size):
        estimator.partial_fit(X[start:][:batch_size], y[start:][:batch_size], **arguments)
    return describe_model(estimator, X)


def select_sizes(method: Callable[..., Any], y: Any, task: str) -> list[Any]:
    selection = method(X[:200], y[:200], task=task, seed=0)
    trials = [(trial.hidden_layer_sizes, trial.validation_loss) for trial in selection.trials]
    return [repr(trials), selection.network.predict(X)]


def prune_network() -> list[Any]:
    network = Network([5, 24, 1], seed=0)
    network.fit(X, y, epochs=30)
    return [sizing.prune(network, X, y).predict(X)]


def compute_squared_error(outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    errors = outputs - y.reshape(outputs.shape)
    return (errors**2).sum(axis=1) / 2, errors


def halve_learning_rate(epoch: fastmlp.Epoch) -> bool:
    epoch.learning_rate /= 2
    return epoch.number == 4


def list_cases() -> dict[str, Callable[[], list[Any]]]:
    network, fit, stream = (partial(partial, f) for f in (fit_network, fit_estimator, fit_stream))
    regressor, classifier = MLPRegressor, MLPClassifier
    plain = {"preprocessing": None, "max_iter": 12}
    drifting = FRAME.assign(area=FRAME["area"] * np.geomspace(1, 300, ROW_COUNT))
    dask_X, dask_y = da.from_array(LARGE_X, (3000, 5)), da.from_array(LARGE_Y, 3000)
    dask_frame = dd.from_pandas(make_frame(LARGE_X).assign(y=LARGE_Y), npartitions=4)
    dask_columns = dask_frame.drop(columns="y")
    validation = {"X_val": FRAME[:100], "y_val": y[:100]}
    solvers = ("sgd", "adam", "soap", "rprop", "lbfgs", "lm")
    losses = ("absolute_error", "huber", "poisson", "tweedie")
    return {
        **{f"network {solver}": network(solver=solver, validation=0.2) for solver in solvers},
        "network bayes": network(solver="lm", l2="bayes"),
        "network momentum": network(solver="sgd", momentum=0.9, nesterov=True, l1=1e-4),
        "network penalties": network(dropout=0.1, weight_decay=0.1, l2=1e-3, max_gradient_norm=1),
        "network int8": network(precision="int8", sample_weight=WEIGHTS),
        "network softmax": network("softmax", y=LABELS, width=3, validation=0.3, patience=1),
        "network frozen": network(frozen=[0], validation=(X[:50], y[:50]), schedule="cosine"),
        "network callback": network(callback=halve_learning_rate),
        "network loss function": network(loss=compute_squared_error),
        "network target weights": network(y=TWO_TARGETS, width=2, sample_weight=TARGET_WEIGHTS),
        "network sparse": network(X=sparse.csr_array(np.maximum(X, 0))),
        "network incremental": train_network_incrementally,
        "default regressor": fit(regressor()),
        "default binary": fit(classifier(class_weight="balanced"), y=y > 1),
        "default multiclass": fit(classifier(), y=LABELS, sample_weight=WEIGHTS),
        "default multilabel": fit(classifier(), X, X[:, :3] > 0),
        "default soft labels": fit(classifier(), X, special.softmax(X[:, :3], axis=1)),
        **{f"default {loss}": fit(regressor(loss=loss), X, COUNTS) for loss in losses},
        "default quantiles": fit(regressor(loss="quantile", quantile=(0.9, 0.1)), X),
        "default target weights": fit(regressor(), X, TWO_TARGETS, sample_weight=TARGET_WEIGHTS),
        "default outliers": fit(regressor(), X, OUTLIERS),
        "default groups": fit(regressor(), groups=np.arange(ROW_COUNT) // 10),
        "default duplicates": fit(regressor(), np.tile(X[:150], (4, 1)), np.tile(y[:150], 4)),
        "default validation": fit(regressor(), **validation),
        "default early stopping": fit(regressor(early_stopping=True, members=2)),
        "default warm start": fit(regressor(), fit_count=2),
        "default warm start of one branch": fit(regressor(), X[:6], y[:6], fit_count=2),
        "default sparse": fit(regressor(), sparse.csr_array(np.maximum(X, 0))),
        "default short": fit(regressor(max_iter=3, activation="logistic")),
        "default adaptive": fit(regressor(learning_rate="adaptive", max_iter=30)),
        "default fractal": fit(regressor("fractal"), X),
        "default search": fit(regressor("search"), X[:150], y[:150]),
        **{f"default {s}": fit(regressor(solver=s, max_iter=20), X) for s in solvers},
        **{f"plain {s}": fit(regressor(8, solver=s, **plain), X, TWO_TARGETS) for s in solvers},
        "plain early stopping": fit(classifier(early_stopping=True, **plain), X, LABELS, 2),
        "plain groups": fit(regressor(early_stopping=True, **plain), X, groups=LABELS),
        "plain validation": fit(regressor(members=2, **plain), X, X_val=X[:90], y_val=y[:90]),
        "plain invscaling": fit(regressor(solver="sgd", learning_rate="invscaling", **plain), X),
        "plain adaptive": fit(
            regressor(learning_rate="adaptive", tol=9, n_iter_no_change=1, **plain), X
        ),
        "stream regressor": stream(regressor(), drifting, y * np.geomspace(1, 50, len(y)), 10),
        "stream classifier": stream(classifier(), FRAME, LABELS, 50, classes=[0, 1, 2]),
        "stream single rows": stream(regressor(), X, y, 1),
        "stream after fit": stream(regressor(), drifting, y, 20, fit_first=True),
        "stream plain": stream(regressor(preprocessing=None), X, TWO_TARGETS, 4),
        "dask network": network(X=dask_X, y=dask_y, validation=0.1),
        "dask network lbfgs": network(X=dask_X, y=dask_y, solver="lbfgs"),
        "dask regressor": fit(regressor(max_iter=8), dask_columns, dask_frame["y"]),
        "dask classifier": fit(
            classifier(max_iter=8, class_weight="balanced"), dask_columns, dask_frame["y"] > 1
        ),
        "dask plain": fit(regressor(early_stopping=True, **plain), dask_X, dask_y),
        "sizing search": partial(select_sizes, sizing.search, y, "regression"),
        "sizing grow": partial(select_sizes, sizing.grow, LABELS, "classification"),
        "sizing prune": prune_network,
    }


def compute_digest(results: list[Any]) -> str:
    parts = (r.encode() if isinstance(r, str) else np.asarray(r).tobytes() for r in results)
    return hashlib.sha256(b"".join(parts)).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("path", type=Path)
    parser.add_argument("substring", nargs="?", default="")
    arguments = parser.parse_args()
    cases = {name: case for name, case in list_cases().items() if arguments.substring in name}
    with warnings.catch_warnings(action="ignore"), dask.config.set(scheduler="synchronous"):
        digests = {name: compute_digest(case()) for name, case in cases.items()}
    if arguments.action == "record":
        arguments.path.write_text(json.dumps(digests, indent=1))
        return
    expected = json.loads(arguments.path.read_text())
    changed = [name for name, digest in digests.items() if digest != expected[name]]
    print(f"{len(digests) - len(changed)} of {len(digests)} cases are identical")
    sys.exit(f"changed: {', '.join(changed)}" if changed else 0)


if __name__ == "__main__":
    main()
