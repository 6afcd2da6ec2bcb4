"""Write the fixtures of a release, which every later release must load.

With that release installed, run `python -m released.generate v2` in the directory `tests`.
Set FASTMLP_ISA=avx2, because dropout masks depend on the vector width.
"""

import gzip
import json
import pickle
import sys

import numpy as np
from released import observations
from released.cases import (
    CASE_FACTORIES,
    CLASS_INDICES,
    FIXTURE_DIRECTORY,
    LONG_LABELS,
    NO_PREPROCESSING_PARAMS,
    X,
    y,
)

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor, Network, sizing

PICKLE_PROTOCOL = 4  # With protocol 5, arrays name a module that older NumPy versions lack.


def write_pickle(path, value):
    path.write_bytes(pickle.dumps(value, PICKLE_PROTOCOL))


def write_case(directory, name, case):
    """Write the case's model file and pickle, and return the results that they must reproduce."""
    model = case.build_model()
    path = directory / f"{name}.safetensors"
    model.save(path, solver_state=case.has_solver_state)
    if case.has_pickle:
        write_pickle(directory / f"{name}.pickle", model)
    rows = case.get_test_rows()
    expected = {
        "outputs": case.compute_outputs(model),
        "attributes": observations.get_sklearn_attributes(model),
        "fastmlp_attributes": observations.get_fastmlp_attributes(model),
        "intervals": observations.compute_intervals(model, rows),
    }
    if not isinstance(model, Network):
        expected["encoded"] = observations.encode_rows(model, rows)
    if getattr(model, "network_", model).precision == "full":
        model = model if case.has_solver_state else fastmlp.load(path)
        epoch_count = len(getattr(model, "loss_curve_", ()))
        expected["trained_on"] = case.compute_outputs(case.train_model(model))
        if epoch_count:
            expected["trained_on_loss"] = min(model.loss_curve_[epoch_count:])
    return expected


def write_other_models(directory):
    """Pickle a selection, a network with a user's attribute, and two unfitted models."""
    selection = sizing.grow(X, y, seed=0, max_width=2)
    annotated = Network([3, 1], seed=0)
    annotated.history = annotated.fit(X, y, epochs=2)
    unfitted = MLPRegressor(**NO_PREPROCESSING_PARAMS), Network([3, 2, 1], seed=0)
    write_pickle(directory / "others.pickle", (selection, annotated, *unfitted))


def write_result_objects(directory):
    """Pickle each type of object that the public API returns, and record its fields."""
    network = Network([3, 2, 1], dtype="float64", seed=0)
    epochs = []
    history = network.fit(X, y, epochs=2, validation=0.2, callback=epochs.append)
    labels = np.array(["a", "b", "c"])[CLASS_INDICES]
    selection = sizing.grow(X, labels, task="classification", seed=0, max_width=2)
    objects = {
        "history": history,
        "bayes-history": network.fit(X, y, epochs=3, solver="lm", l2="bayes"),
        "epoch": epochs[-1],
        "selection": selection,
        "trial": selection.trials[0],
        "assessment": sizing.assess([13, 20, 8, 3]),
        "scaling": network.input_scaling,
    }
    write_pickle(directory / "results.pickle", objects)
    fields = {name: observations.get_result_fields(value) for name, value in objects.items()}
    (directory / "results.json").write_text(json.dumps(fields) + "\n")


def write_assigned_weights(directory):
    """Pickle an unfitted classifier whose initial weights were assigned."""
    model = MLPClassifier(**NO_PREPROCESSING_PARAMS, warm_start=True)
    model.coefs_ = [X[:3], X[3:6]]
    model.intercepts_ = [X[6], X[7]]
    write_pickle(directory / "assigned-weights.pickle", model)


def write_long_description(directory):
    """Write a file whose description is stored as an array. Compressed, it is small."""
    model = MLPClassifier(**NO_PREPROCESSING_PARAMS).fit(X[:2], LONG_LABELS)
    path = directory / "long-description.safetensors"
    model.save(path, solver_state=True)
    path.with_suffix(".safetensors.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    path.unlink()


def write_fixtures(version):
    directory = FIXTURE_DIRECTORY / version
    directory.mkdir()
    cases = CASE_FACTORIES[version]()
    expected = {name: write_case(directory, name, case) for name, case in cases.items()}
    (directory / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
    write_other_models(directory)
    write_result_objects(directory)
    write_assigned_weights(directory)
    write_long_description(directory)


if __name__ == "__main__":
    write_fixtures(sys.argv[1])
