"""Encoder types, which turn standardized columns into the inputs of a branch's first layer.

Each type declares its input count, its parameters, their initialization, its stored state and its
export. The records have the layout of the engine's structs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastmlp import _core
from fastmlp._model.exporter import Exporter
from fastmlp._model.initializers import fill_uniform
from fastmlp._model.parameters import ParameterSpec
from fastmlp._model.state import StateReader, StoredRecords
from fastmlp._utils.arrays import Array

NUMERIC_EMBEDDING_DIM = _core.NUMERIC_EMBEDDING_DIM

_RANDOM_WALK_SCALE = 4
_INCREMENT_INIT_BOUND = 0.3
_RANK_INIT_STD = 1.2
_CATEGORY_INIT_BOUND = 0.1


class FeatureKind(IntEnum):
    """The function of a standardized column z that gives one input.

    CLIPPED, RAMP and LINEAR treat a missing z as 0 and clip z to ±1e15.
    """

    CLIPPED = _core.FEATURE_CODES["CLIPPED"]  # b z / sqrt(1 + (a z)²)
    MISSING = _core.FEATURE_CODES["MISSING"]  # 1 if z is NaN, else 0
    RAMP = _core.FEATURE_CODES["RAMP"]  # (z - a) b, clipped to [0, 1]
    CATEGORY = _core.FEATURE_CODES["CATEGORY"]  # 1 if z equals a, else 0
    LINEAR = _core.FEATURE_CODES["LINEAR"]  # b z, with z clipped to ±a


FEATURE_DTYPE = np.dtype([("kind", "i4"), ("column", "i4"), ("a", "f8"), ("b", "f8")])
NUMERIC_EMBEDDING_DTYPE = np.dtype([("column", "i4"), ("knot_count", "i4")])
CATEGORY_EMBEDDING_DTYPE = np.dtype([("column", "i4"), ("category_count", "i4"), ("dim", "i4")])


@dataclass(frozen=True, eq=False)
class Encoder:
    """The base of the encoder types. By default an encoder has no parameters."""

    #: The dtype of `records` and their array names in a model file.
    stored_records: ClassVar[StoredRecords]

    records: Array  # structured; the field `column` is the index of the column to encode

    @classmethod
    def from_records(cls, records: Iterable[tuple[Any, ...]] = ()) -> Self:
        return cls(np.array(list(records), cls.stored_records.dtype))

    @classmethod
    def from_state(cls, reader: StateReader, prefix: str) -> Self:
        return cls(cls.stored_records.read(reader, prefix))

    def get_state(self) -> dict[str, Array]:
        """Return the arrays that a model file needs besides the parameters."""
        return self.stored_records.to_arrays(self.records) if len(self.records) else {}

    @property
    def input_count(self) -> int:
        """The number of first-layer inputs that the encoder produces."""
        return len(self.records)

    def list_parameters(self, output_count: int) -> list[ParameterSpec]:
        return []

    def initialize_parameters(self, parameters: Sequence[Array], rng: np.random.Generator) -> None:
        """Fill the zeroed arrays of `list_parameters`."""

    def export(self, exporter: Exporter[Any], parameters: Sequence[Array]) -> None:
        """Add a non-empty encoder to `exporter`, given the arrays of `list_parameters`."""
        raise NotImplementedError

    def concatenate(self, other: Self) -> Self:
        return type(self)(np.concatenate([self.records, other.records]))


class Features(Encoder):
    """Fixed functions of single columns; see `FeatureKind`."""

    stored_records = StoredRecords(
        FEATURE_DTYPE,
        {
            "kind": "features.kind",
            "column": "features.column",
            "a": "features.a",
            "b": "features.b",
        },
    )

    def get_state(self) -> dict[str, Array]:
        # These arrays mark a branch as encoded, so they are stored even if empty.
        return self.stored_records.to_arrays(self.records)

    def export(self, exporter: Exporter[Any], parameters: Sequence[Array]) -> None:
        exporter.add_features(self.records)

    def find_columns(self, kind: FeatureKind) -> list[int]:
        """Return the column of each feature of this `kind`."""
        return self.records["column"][self.records["kind"] == kind].tolist()


@dataclass(frozen=True, eq=False)
class NumericEmbedding(Encoder):
    """Piecewise-linear embeddings: a column interpolates between the table rows of its knots."""

    stored_records = StoredRecords(
        NUMERIC_EMBEDDING_DTYPE, {"column": "lookups.column", "knot_count": "lookups.rows"}
    )

    knots: Array = field(default_factory=partial(np.empty, 0))  # float64, column after column

    @classmethod
    def from_knots(cls, knots: Mapping[int, Array]) -> Self:
        """Embed each column of `knots`, whose values must be increasing."""
        records = [(column, len(values)) for column, values in knots.items()]
        return cls(
            np.array(records, NUMERIC_EMBEDDING_DTYPE),
            np.concatenate([np.empty(0), *knots.values()]),
        )

    @classmethod
    def from_state(cls, reader: StateReader, prefix: str) -> Self:
        records = cls.stored_records.read(reader, prefix)
        if not len(records):
            return cls(records)
        shape = (int(records["knot_count"].sum()),)
        return cls(records, np.array(reader.pop_array(f"{prefix}knots", shape, float)))

    def get_state(self) -> dict[str, Array]:
        return super().get_state() | {"knots": self.knots} if len(self.records) else {}

    @property
    def input_count(self) -> int:
        return NUMERIC_EMBEDDING_DIM * len(self.records)

    @property
    def increment_scale(self) -> float:
        """The size of one bin's increment that makes a random walk independent of the bin count."""
        return _RANDOM_WALK_SCALE / math.sqrt(self.records["knot_count"].max() - 1)

    def list_parameters(self, output_count: int) -> list[ParameterSpec]:
        shape = (len(self.knots), NUMERIC_EMBEDDING_DIM)
        return [ParameterSpec("numeric_embedding", 0, shape, "embeddings.0")] if shape[0] else []

    def initialize_parameters(self, parameters: Sequence[Array], rng: np.random.Generator) -> None:
        """Make each dimension a centered random walk, and add the knot's rank to the first."""
        for table in parameters:
            for rows in np.split(table, self.records["knot_count"].cumsum()[:-1]):
                noise = rng.uniform(-_INCREMENT_INIT_BOUND, _INCREMENT_INIT_BOUND, rows.shape)
                increments = self.increment_scale * noise
                increments[:, 0] += _RANK_INIT_STD / max((len(rows) - 1) / math.sqrt(12), 0.5)
                walks = increments.cumsum(axis=0)
                rows[...] = walks - walks.mean(axis=0)

    def export(self, exporter: Exporter[Any], parameters: Sequence[Array]) -> None:
        (table,) = parameters
        exporter.add_numeric_embedding(self.records, self.knots, table)

    def concatenate(self, other: Self) -> Self:
        records = np.concatenate([self.records, other.records])
        return type(self)(records, np.concatenate([self.knots, other.knots]))


class CategoryEmbedding(Encoder):
    """Embedding tables indexed by category code. Any other value gives zeros.

    A table with `dim` 0 holds category biases, which are added to the branch's raw predictions.
    """

    stored_records = StoredRecords(
        CATEGORY_EMBEDDING_DTYPE,
        {"column": "codes.column", "category_count": "codes.rows", "dim": "codes.channels"},
    )

    @property
    def input_count(self) -> int:
        return sum(self.records["dim"].tolist())

    def list_parameters(self, output_count: int) -> list[ParameterSpec]:
        return [
            ParameterSpec(
                "category_embedding",
                index,
                (category_count, dim or output_count),
                f"codebooks.{index}",
                is_penalized=True,
                is_output=not dim,
            )
            for index, (_, category_count, dim) in enumerate(self.records.tolist())
        ]

    def initialize_parameters(self, parameters: Sequence[Array], rng: np.random.Generator) -> None:
        for table in parameters:
            fill_uniform(table, _CATEGORY_INIT_BOUND, rng)

    def export(self, exporter: Exporter[Any], parameters: Sequence[Array]) -> None:
        for index, (column, _, dim) in enumerate(self.records.tolist()):
            add_table = exporter.add_category_embedding if dim else exporter.add_category_bias
            add_table(column, parameters[index], index)


class InputEncoder(NamedTuple):
    """The encoders of a branch, in the order of their inputs. Any of them can be empty."""

    numeric_embedding: NumericEmbedding = NumericEmbedding.from_records()
    category_embedding: CategoryEmbedding = CategoryEmbedding.from_records()
    features: Features = Features.from_records()

    @classmethod
    def from_state(cls, reader: StateReader, prefix: str) -> Self | None:
        """Return the encoder of the branch with this `prefix`, or None if it has none."""
        if not Features.stored_records.is_present(reader, prefix):
            return None
        encoders: Any = (part.from_state(reader, prefix) for part in cls())
        return cls(*encoders)

    def get_state(self) -> dict[str, Array]:
        return {key: array for part in self for key, array in part.get_state().items()}

    @property
    def input_count(self) -> int:
        return sum(part.input_count for part in self)

    def concatenate(self, other: Self) -> Self:
        """Return an encoder in which each part is followed by the same part of `other`."""
        pairs: Any = zip(self, other, strict=True)
        return type(self)(*(first.concatenate(second) for first, second in pairs))
