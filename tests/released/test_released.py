"""The files and pickles of each release load, predict as they did, and continue training."""

import gzip
import io
import json
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import safetensors
from numpy.testing import assert_allclose, assert_array_equal
from released import observations
from released.cases import CASE_FACTORIES, FIXTURE_DIRECTORY, FRAME, LONG_LABELS, Case, X, y

import fastmlp

CURRENT_VERSION = "v2"  # The current code writes the format of this directory.
CURRENT_DIRECTORY = FIXTURE_DIRECTORY / CURRENT_VERSION
# A quantized layer rounds its inputs, and an instruction set may round one the other way or
# multiply in floating point. These tolerances cover the documented quantization error.
OUTPUT_TOLERANCES = {"full": 1e-5, "int16": 1e-3, "int8": 2e-2}


class StoredModel(NamedTuple):
    path: Path
    case: Case
    expected: dict[str, Any]

    def load_model(self):
        is_pickle = self.path.suffix == ".pickle"
        return load_pickle(self.path) if is_pickle else fastmlp.load(self.path)


def list_stored_models():
    for version, make_cases in CASE_FACTORIES.items():
        directory = FIXTURE_DIRECTORY / version
        expected = json.loads((directory / "expected.json").read_text())
        for name, case in make_cases().items():
            for suffix in ("safetensors", "pickle") if case.has_pickle else ("safetensors",):
                yield StoredModel(directory / f"{name}.{suffix}", case, expected[name])


STORED_MODELS = list(list_stored_models())


def parametrize_stored_models(predicate=lambda stored: True):
    return pytest.mark.parametrize(
        "stored",
        list(filter(predicate, STORED_MODELS)),
        ids=lambda stored: f"{stored.path.parent.name}/{stored.path.name}",
    )


def load_pickle(path):
    return pickle.loads(path.read_bytes())


def upgrade_version(description):
    """Release 0.2.0 labeled a plain network as version 1; every model is now written as 2."""
    if description.get("version") == 1:
        description["version"] = 2


def normalize_mapping(mapping):
    """Undo the two differences that loading and saving a model causes in release 0.2.0 itself.

    The items of a stored dict may be reordered, and an integer "_slowdown" becomes a float.
    """
    upgrade_version(mapping)
    if "dict" in mapping:
        mapping["dict"] = sorted(mapping["dict"], key=lambda item: str(item[0]))
        for item in mapping["dict"]:
            if item[0] == "_slowdown":
                item[1] = float(item[1])
    return mapping


def read_model_file(path):
    """Return a file's normalized description and its arrays, without using fastmlp."""
    with safetensors.safe_open(path, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return json.loads(file.metadata()["fastmlp"], object_hook=normalize_mapping), arrays


def assert_same_file_contents(actual_path, expected_path):
    """Compare every description value and array. The order of JSON keys may differ."""

    def read_contents(path):
        description, arrays = read_model_file(path)
        del arrays["sha256"]  # The checksum depends on the order of the keys.
        if "description" in arrays:
            text = arrays.pop("description").tobytes()
            description["array"] = json.loads(text, object_hook=normalize_mapping)
        # As text, 1, 1.0 and true are distinct.
        lines = json.dumps(description, indent=0, sort_keys=True).splitlines()
        return lines, {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}

    actual_description, actual_arrays = read_contents(actual_path)
    expected_description, expected_arrays = read_contents(expected_path)
    assert actual_description == expected_description
    assert actual_arrays == expected_arrays


class StateUnpickler(pickle.Unpickler):
    """Load each fastmlp object as a dict of its class name, arguments and pickled state."""

    def find_class(self, module, name):
        if not module.startswith("fastmlp"):
            return super().find_class(module, name)

        class PickledObject(dict):
            def __new__(cls, *arguments):
                instance = super().__new__(cls)
                instance.update(name=name, arguments=arguments)
                return instance

            def __setstate__(self, state):
                if name == "Network":
                    upgrade_version(state[0])
                if isinstance(state, dict) and "_model" in state:
                    record = state["_model"][1]["record"]
                    record["_slowdown"] = float(record["_slowdown"])  # See normalize_mapping.
                self["state"] = state

        return PickledObject


def parse_pickled_state(data):
    return observations.to_comparable(StateUnpickler(io.BytesIO(data)).load())


@parametrize_stored_models()
def test_predictions_match_release(isa, stored):
    model = stored.load_model()
    tolerance = OUTPUT_TOLERANCES[getattr(model, "network_", model).precision]
    assert_allclose(stored.case.compute_outputs(model), stored.expected["outputs"], atol=tolerance)


@parametrize_stored_models()
def test_attributes_match_release(stored):
    model = stored.load_model()
    assert type(model) is type(stored.case.model)
    assert observations.get_sklearn_attributes(model) == stored.expected["attributes"]
    expected = stored.expected.get("fastmlp_attributes", {})
    actual = observations.get_fastmlp_attributes(model)
    assert {name: actual[name] for name in expected} == expected  # New parameters are allowed.


@parametrize_stored_models(lambda stored: "encoded" in stored.expected)
def test_encoded_rows_match_release(stored):
    actual = observations.encode_rows(stored.load_model(), stored.case.get_test_rows())
    # The test rows come from np.sin, whose last bit depends on the platform.
    assert_allclose(actual, stored.expected["encoded"], rtol=1e-12)


@parametrize_stored_models(lambda stored: stored.expected.get("intervals"))
def test_intervals_match_release(stored):
    model = stored.load_model()
    actual = observations.compute_intervals(model, stored.case.get_test_rows())
    tolerance = OUTPUT_TOLERANCES[model.network_.precision]
    assert_allclose(actual, stored.expected["intervals"], atol=tolerance)


def is_training_reproducible(stored):
    """Return whether continued training must give the same outputs as it did in the release.

    With preprocessing, "auto" values may change between releases. Those of `partial_fit` have
    not changed since version 2.
    """
    is_stream = stored.case.method == "partial_fit" and stored.path.parent.name != "v1"
    return is_stream or getattr(stored.case.model, "preprocessing", None) is None


@parametrize_stored_models(
    lambda stored: "trained_on" in stored.expected and is_training_reproducible(stored)
)
def test_continued_training_matches_release(isa, stored):
    case = stored.case
    if "dropout" in case.options and not isa.startswith("avx2"):
        pytest.skip("dropout masks depend on the vector width, and the fixtures used AVX2")
    actual = case.compute_outputs(case.train_model(stored.load_model()))
    assert_allclose(actual, stored.expected["trained_on"], atol=1e-3)


@parametrize_stored_models(
    lambda stored: "trained_on" in stored.expected and not is_training_reproducible(stored)
)
def test_continued_training_starts_from_stored_state(isa, stored):
    model = stored.load_model()
    case = stored.case
    stored_losses = list(model.loss_curve_)
    stored_row_count = model.t_
    losses = case.train_model(model).loss_curve_
    assert losses[: len(stored_losses)] == stored_losses
    assert model.t_ > stored_row_count
    # In the release itself, the loss of a classifier with one class increases in further training.
    expected_loss = max(stored_losses[-1], stored.expected.get("trained_on_loss", 0))
    assert min(losses[len(stored_losses) :]) < 1.1 * expected_loss + 1e-6
    assert np.isfinite(case.compute_outputs(model)).all()


@parametrize_stored_models(lambda stored: stored.path.stem == "stream-ignored-column")
def test_ignored_column_keeps_its_repeat_count(stored):
    model = stored.load_model()
    assert model.columns_["user"] == "ignored"
    assert stored.case.train_model(model).columns_["user"] == "category"


@parametrize_stored_models(lambda stored: "trained_on" not in stored.expected)
def test_quantized_model_rejects_training(stored):
    with pytest.raises(ValueError, match="quantized"):
        stored.case.train_model(stored.load_model())


@parametrize_stored_models()
def test_save_and_pickle_round_trip(stored, tmp_path):
    model = stored.load_model()
    model.save(tmp_path / "model")
    for copy in fastmlp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert stored.case.compute_outputs(copy) == stored.case.compute_outputs(model)
        assert observations.get_sklearn_attributes(copy) == stored.expected["attributes"]


@parametrize_stored_models(lambda stored: stored.path.parent == CURRENT_DIRECTORY)
def test_saved_file_matches_release(stored, tmp_path):
    stored.load_model().save(tmp_path / "model", solver_state=stored.case.has_solver_state)
    assert_same_file_contents(tmp_path / "model", stored.path.with_suffix(".safetensors"))


@pytest.mark.parametrize(
    "path", sorted(CURRENT_DIRECTORY.glob("*.pickle")), ids=lambda path: path.name
)
def test_pickled_state_matches_release(path):
    actual = parse_pickled_state(pickle.dumps(load_pickle(path)))
    assert actual == parse_pickled_state(path.read_bytes())


def test_description_stored_as_array(tmp_path):
    path = tmp_path / "released"
    compressed = (FIXTURE_DIRECTORY / "v2" / "long-description.safetensors.gz").read_bytes()
    path.write_bytes(gzip.decompress(compressed))
    assert read_model_file(path)[0] == {"version": 2}
    model = fastmlp.load(path)
    assert model.classes_.tolist() == LONG_LABELS.tolist()
    model.save(tmp_path / "model", solver_state=True)
    assert_same_file_contents(tmp_path / "model", path)


def test_result_objects_match_release():
    directory = FIXTURE_DIRECTORY / "v2"
    results = load_pickle(directory / "results.pickle")
    actual = {name: observations.get_result_fields(value) for name, value in results.items()}
    assert actual == json.loads((directory / "results.json").read_text())


def test_unfitted_estimator_keeps_assigned_weights():
    model = load_pickle(FIXTURE_DIRECTORY / "v2" / "assigned-weights.pickle")
    assert_allclose(model.coefs_, [X[:3], X[3:6]], rtol=1e-12)
    assert_allclose(model.intercepts_, [X[6], X[7]], rtol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("version", CASE_FACTORIES)
def test_selection_annotated_network_and_unfitted_models_load(version):
    selection, annotated, *unfitted = load_pickle(FIXTURE_DIRECTORY / version / "others.pickle")
    assert selection.network.layer_sizes[1:-1] == selection.hidden_layer_sizes
    assert len(annotated.history.loss) == 2
    for model in unfitted:
        model.fit(X, y)
        assert np.isfinite(model.predict(X)).all()


def test_version_1_categories_match_literally():
    model = fastmlp.load(FIXTURE_DIRECTORY / "v1" / "regressor.safetensors")
    rows = model.encode(FRAME[:2].assign(colour=["red", "Red "], digits=["1", "?"]))
    assert model.columns_["digits"] == "category"
    assert_array_equal(rows[:, [1, 4]], [[1, 1], [-1, -1]])
