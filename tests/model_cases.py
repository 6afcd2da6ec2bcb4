"""Test networks that cover every feature of model files, exports and snapshots."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close
from reference import HIDDEN_ACTIVATIONS

from fastmlp._model.activations import ACTIVATIONS
from fastmlp._model.architecture import Architecture, Branch
from fastmlp._model.input_encoder import (
    CATEGORY_EMBEDDING_DTYPE,
    FEATURE_DTYPE,
    NUMERIC_EMBEDDING_DTYPE,
    CategoryEmbedding,
    FeatureKind,
    Features,
    InputEncoder,
    NumericEmbedding,
)
from fastmlp._model.input_stage import Scaling, Term
from fastmlp._model.layers import make_dense_layers
from fastmlp._model.model import Model
from fastmlp._network import wrap_model

EXAMPLES = Path(__file__).parent.parent / "examples" / "integration"
COLUMN_COUNT = 4
UNIT_COUNT = 10
STRICT_C = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pedantic"]
SPECIAL_STRINGS = [
    "*/ int x; /*",
    "what??/",
    'a"b\\',
    "two\nlines\r",
    "nul\x001",
    "\ud800",
    "é€$%s{0}",
]

_INPUT_SCALING = Scaling(np.array([100.0, -3.0, 0.0, 0.0]), np.array([20.0, 0.01, 1.0, 1.0]))
_OUTPUT_SCALING = Scaling(np.array([50.0, 0.0, -2.0]), np.array([10.0, 1.0, 3.0]))
_FEATURES = np.array(  # every kind, interleaved; the last column holds category codes
    [(kind, column, 0.3 - column / 4, 1.5) for column in range(3) for kind in FeatureKind]
    + [(FeatureKind.CATEGORY, 3, code, 0) for code in range(3)],
    FEATURE_DTYPE,
)

_NUMERIC_RECORDS = np.array([(0, 5), (4, 2)], NUMERIC_EMBEDDING_DTYPE)  # column 4 is derived
_KNOTS = np.array([-2, -0.5, 0.1, 0.7, 2.5, -1, 3])
_CATEGORY_RECORDS = np.array([(3, 3, 5), (3, 2, 0), (3, 8, 2)], CATEGORY_EMBEDDING_DTYPE)
_LINEAR_FEATURES = np.array(
    [(FeatureKind.LINEAR, column, 2, 0.5) for column in (0, 1, 5)], FEATURE_DTYPE
)
_DERIVED_FEATURES = (
    [Term(0, 1.5, 0.2), Term(1, -1, 0)],
    [Term(2, 2.5, -1, is_sine=True), Term(2, 0.5, 0)],
)


def make_encoder(
    features,
    numeric_records=_NUMERIC_RECORDS[:0],
    knots=_KNOTS[:0],
    category_records=_CATEGORY_RECORDS[:0],
):
    numeric = NumericEmbedding(numeric_records, knots)
    categorical = CategoryEmbedding(category_records)
    return InputEncoder(numeric, categorical, Features(features))


def make_branch(layer_sizes, activations, encoder=None):
    return Branch(encoder, make_dense_layers(layer_sizes, activations))


_LINEAR_BRANCH = make_branch(
    (3, 3), ("identity",), make_encoder(_LINEAR_FEATURES, category_records=_CATEGORY_RECORDS[1:2])
)
_ENSEMBLE_FIELDS = {
    "input_scaling": _INPUT_SCALING,
    "encoder": make_encoder(_FEATURES, _NUMERIC_RECORDS, _KNOTS, _CATEGORY_RECORDS),
    "derived_features": _DERIVED_FEATURES,
    "other_branches": (
        make_branch(
            (8, 20, 5, 3),
            ("gelu", "relu", "identity"),
            make_encoder(_FEATURES[:0], _NUMERIC_RECORDS[:1], _KNOTS[:5], _CATEGORY_RECORDS[:1]),
        ),
        _LINEAR_BRANCH,
    ),
}
_WIDE_BRANCHES = (  # wide enough to be quantized
    make_branch(
        (54, 90, 70, 3),
        ("tanh", "tanh", "identity"),
        make_encoder(
            _FEATURES[:0],
            np.tile(_NUMERIC_RECORDS, 8)[:13],
            np.tile(_KNOTS, 7)[:47],
            np.tile(_CATEGORY_RECORDS[:1], 3),
        ),
    ),
    _LINEAR_BRANCH,
)

#: The activations and the other architecture fields of each case.
CASES = {
    **{
        name: (("tanh" if entry.is_output_only else name, name), {})
        for name, entry in ACTIVATIONS.items()
    },
    "per_unit": (
        (tuple(reversed(HIDDEN_ACTIVATIONS))[:UNIT_COUNT], ("exp", "identity", "sigmoid")),
        {},
    ),
    "leaky_relu_custom_slope": (("leaky_relu(0.3)", "leaky_relu(-1.5)", "identity"), {}),
    "no_hidden_layer": (("identity",), {}),
    "scaled": (
        ("relu", "gelu", "identity"),
        {"input_scaling": _INPUT_SCALING, "output_scaling": _OUTPUT_SCALING},
    ),
    "encoded": (
        ("silu", "identity"),
        {
            "input_scaling": _INPUT_SCALING,
            "output_scaling": _OUTPUT_SCALING,
            "encoder": make_encoder(_FEATURES),
        },
    ),
    "encoded_classifier": (
        ("silu", "softmax"),
        {"input_scaling": _INPUT_SCALING, "encoder": make_encoder(_FEATURES)},
    ),
    "members": (("silu", "identity"), _ENSEMBLE_FIELDS | {"output_scaling": _OUTPUT_SCALING}),
    "quantile_members": (("tanh", "identity"), _ENSEMBLE_FIELDS | {"quantile_order": (2, 0, 1)}),
    "members_classifier": (("tanh", "softmax"), _ENSEMBLE_FIELDS),
    "wide_members": (("tanh", "identity"), _ENSEMBLE_FIELDS | {"other_branches": _WIDE_BRANCHES}),
    "unencoded_members": (
        ("tanh", "relu"),
        {"other_branches": (make_branch((4, 3), ("identity",)),)},
    ),
}


def make_network_and_inputs(case, dtype="float32"):
    activations, case_fields = CASES[case]
    fields = dict(case_fields)
    encoder = fields.pop("encoder", None)
    layer_sizes = (
        encoder.input_count if encoder else COLUMN_COUNT,
        *[UNIT_COUNT] * len(activations[1:]),
        3,
    )
    branches = (make_branch(layer_sizes, activations, encoder), *fields.pop("other_branches", ()))
    net = wrap_model(Model.from_architecture(Architecture(branches, np.dtype(dtype), **fields)))
    rng = np.random.default_rng(0)
    net.set_parameters(0.4 * rng.normal(size=net.n_parameters))
    X = 1.5 * rng.normal(size=(40, COLUMN_COUNT))
    if "input_scaling" in case_fields:
        X = X * _INPUT_SCALING.spread + _INPUT_SCALING.offset
    if encoder:
        X[:, 3] = rng.choice([0, 1, 2, 7, -1, 0.5], len(X))
        X[rng.random(X.shape) < 0.15] = np.nan
        X[:2, 0] = 1e30, -1e30
    return net, X.astype(dtype)


def assert_matches_predict(actual, net, X):
    expected = net.predict(X)
    assert actual.shape == expected.shape
    assert np.isfinite(actual).all()
    assert_close(actual, expected, "float32" if "float32" in (net.dtype, X.dtype) else "float64")


def run_command(*command, **options):
    """Return the stdout of `command`. If it fails, report both stdout and stderr."""
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
