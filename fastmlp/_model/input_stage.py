"""The fixed transformations that all branches share: scaling and derived features.

Released pickles name `Scaling` in this module, so it cannot move.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fastmlp._model.state import StateReader, StoredRecords
from fastmlp._utils.arrays import Array


class Scaling(NamedTuple):
    """standardized = (raw - offset) * (1 / spread), for each column, in float64."""

    offset: Array
    spread: Array


class Term(NamedTuple):
    """coefficient · (z − origin) of a standardized column z, or the sine of that."""

    column: int
    coefficient: float
    origin: float
    is_sine: bool = False


#: A sum of terms, computed in float64. Encoders read it as a column after the raw ones.
DerivedFeature: TypeAlias = Sequence[Term]

STORED_TERMS = StoredRecords(
    np.dtype(
        [
            ("feature_index", "i4"),
            ("column", "i4"),
            ("coefficient", "f8"),
            ("origin", "f8"),
            ("is_sine", "i8"),
        ]
    ),
    {
        "feature_index": "terms.derived",
        "column": "terms.column",
        "coefficient": "terms.coefficient",
        "origin": "terms.origin",
        "is_sine": "terms.is_wave",
    },
)


def to_term_records(features: Sequence[DerivedFeature]) -> Array:
    """Return the terms of all `features` in the layout of the engine's struct."""
    records = [(index, *term) for index, terms in enumerate(features) for term in terms]
    return np.array(records, STORED_TERMS.dtype)


def read_derived_features(reader: StateReader) -> tuple[DerivedFeature, ...]:
    records = STORED_TERMS.read(reader).tolist()
    features: dict[int, list[Term]] = {}
    for index, *term in records:
        features.setdefault(index, []).append(Term(*term))
    if sorted(features) != list(range(len(features))):
        raise ValueError(f"terms.derived must be consecutive from 0, got {sorted(features)}")
    return tuple(features[index] for index in range(len(features)))
