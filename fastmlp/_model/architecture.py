"""The immutable structure of a network: everything except the trainable values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from fastmlp import _core
from fastmlp._model.activations import LayerActivation, parse_activations
from fastmlp._model.input_encoder import InputEncoder
from fastmlp._model.input_stage import DerivedFeature, Scaling, to_term_records
from fastmlp._model.layers import Dense, make_dense_layers
from fastmlp._model.parameters import ParameterKind, ParameterSpec, Segment
from fastmlp._utils.arrays import Array

SCALERS = frozenset({"input_scaling", "output_scaling"})


@dataclass(frozen=True, eq=False)
class Branch:
    """A chain of layers from the columns to the outputs: an ensemble member or a linear branch."""

    encoder: InputEncoder | None  # None passes the columns to the first layer unchanged
    layers: tuple[Dense, ...]

    # These are read on every small call, so they are attributes instead of properties.
    layer_sizes: tuple[int, ...] = field(init=False)
    activations: tuple[LayerActivation, ...] = field(init=False)
    #: The trainable arrays of each layer and then of each encoder.
    parameter_specs: list[list[ParameterSpec]] = field(init=False)

    def __post_init__(self) -> None:
        layers = self.layers
        specs = [layer.list_parameters(i, i == len(layers) - 1) for i, layer in enumerate(layers)]
        if self.encoder:
            specs += [part.list_parameters(layers[-1].unit_count) for part in self.encoder]
        vars(self).update(
            layer_sizes=(layers[0].input_count, *[layer.unit_count for layer in layers]),
            activations=tuple([layer.activation for layer in layers]),
            parameter_specs=specs,
        )

    def replace_last_layer(self, **changes: Any) -> Branch:
        return Branch(self.encoder, (*self.layers[:-1], self.layers[-1]._replace(**changes)))

    def has_same_structure(self, other: Branch) -> bool:
        """Return whether the layer sizes and features match, as they do between members."""
        if self.layer_sizes != other.layer_sizes:
            return False
        if self.encoder is None or other.encoder is None:
            return self.encoder is other.encoder
        return np.array_equal(self.encoder.features.records, other.encoder.features.records)


@dataclass(frozen=True, eq=False)
class Architecture:
    """The branches' raw predictions are summed before the first branch's output activation."""

    branches: tuple[Branch, ...]
    dtype: np.dtype[Any]
    unfitted_scalers: frozenset[str] = frozenset()  # the SCALERS that the next training call fits
    input_scaling: Scaling | None = None  # required if the branches have encoders
    output_scaling: Scaling | None = None
    derived_features: tuple[DerivedFeature, ...] = ()
    column_names: tuple[str, ...] | None = None  # that a data frame must have
    quantile_order: tuple[int, ...] | None = None  # outputs that are made non-decreasing

    # Those of the first branch. Either all branches have an encoder or none has.
    layer_sizes: tuple[int, ...] = field(init=False)
    activations: tuple[LayerActivation, ...] = field(init=False)
    encoder: InputEncoder | None = field(init=False)
    output_count: int = field(init=False)
    output_activation: LayerActivation = field(init=False)

    column_count: int = field(init=False)  # of X; an encoder maps them to `layer_sizes[0]` inputs
    #: The layout of the flat parameter vector. No other code computes offsets into it.
    segments: tuple[Segment, ...] = field(init=False)

    def __post_init__(self) -> None:
        first = self.branches[0]
        scaling = self.input_scaling
        vars(self).update(
            layer_sizes=first.layer_sizes,
            activations=first.activations,
            encoder=first.encoder,
            output_count=first.layer_sizes[-1],
            output_activation=first.activations[-1],
            column_count=len(scaling.offset) if scaling else first.layer_sizes[0],
            segments=_lay_out_parameters(self.branches),
        )

    @classmethod
    def from_layer_sizes(
        cls,
        layer_sizes: Sequence[int],
        activations: Sequence[LayerActivation],
        dtype: DTypeLike,
        **fields: Any,
    ) -> Self:
        """Return a single branch of dense layers without an encoder."""
        branch = Branch(None, make_dense_layers(layer_sizes, activations))
        return cls((branch,), np.dtype(dtype), **fields)

    @property
    def term_records(self) -> Array | None:
        return to_term_records(self.derived_features) if self.derived_features else None

    @cached_property
    def weight_segments(self) -> tuple[Segment, ...]:
        return tuple(segment for segment in self.segments if segment.spec.kind == "weights")

    @property
    def parameter_count(self) -> int:
        return self.segments[-1].stop

    def allocate_parameters(self) -> Array:
        """Return a zeroed vector with the padding and alignment that the engine requires."""
        byte_count = self.parameter_count * self.dtype.itemsize
        # With overcommit, the allocation would succeed and the process be killed on first use.
        if byte_count > _core.get_physical_memory():
            raise MemoryError(
                f"layer_sizes={list(self.layer_sizes)} needs {byte_count:,} bytes of parameters, "
                "more than this machine's memory"
            )
        return _core.allocate_padded(self.parameter_count, self.dtype)

    def get_views(self, kind: ParameterKind, vector: Array) -> list[Array]:
        """Return the segments of one `kind` in a `vector` that is laid out like the parameters."""
        return [segment.get_view(vector) for segment in self.segments if segment.spec.kind == kind]

    def replace_branches(self, *branches: Branch) -> Architecture:
        return replace(self, branches=branches)

    def replace_hidden_layers(self, sizes: Sequence[int], activation: object) -> Architecture:
        """Return the first branch alone, with the same encoder and output but new hidden layers."""
        layer_sizes = (self.layer_sizes[0], *sizes, self.output_count)
        activations = parse_activations(activation, self.output_activation, layer_sizes)
        layers = make_dense_layers(layer_sizes, activations)
        return self.replace_branches(Branch(self.encoder, layers))


def _lay_out_parameters(branches: tuple[Branch, ...]) -> tuple[Segment, ...]:
    segments = []
    start = 0
    for branch_index, branch in enumerate(branches):
        for specs in branch.parameter_specs:
            for spec in specs:
                stop = start + math.prod(spec.shape)
                segments.append(Segment(spec, branch_index, start, stop))
                start = stop
    return tuple(segments)


def parse_dtype(dtype: DTypeLike, name: str = "dtype") -> np.dtype[Any]:
    with suppress(TypeError):
        if dtype is not None and np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise ValueError(f"{name} must be 'float32' or 'float64', not {dtype!r}")
