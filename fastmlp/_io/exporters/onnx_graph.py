"""The ONNX back end, which writes a network as a graph of standard operators."""

import json
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from fastmlp._io.atomic import FilePath, write_atomically
from fastmlp._io.exporters.export import ColumnInput, Export
from fastmlp._io.exporters.formulas import FEATURE_CLIP_LIMIT, FEATURE_FORMULAS
from fastmlp._io.exporters.onnx_builder import GraphBuilder
from fastmlp._model.activations import ACTIVATIONS, LayerActivation
from fastmlp._model.input_stage import DerivedFeature
from fastmlp._utils.arrays import Array
from fastmlp._version import __version__

# Runtimes released since 2022 support these versions.
_OPSET_VERSION = 17
_ML_OPSET_VERSION = 2
_IR_VERSION = 8

_MAX_FILE_BYTES = 2**31 - 1  # the size limit of a protobuf message
_RESERVED_NODE_BYTES = 2**20


def write_onnx(path: FilePath, export: Export, inputs: Sequence[ColumnInput | None] = ()) -> None:
    """Write a graph whose input is the matrix `X`, or one vector for each of `inputs`.

    If `inputs` is not empty, it has one entry for each column, which is None for an unused column.
    """
    architecture = export.architecture
    parameter_bytes = architecture.parameter_count * architecture.dtype.itemsize
    if parameter_bytes + _RESERVED_NODE_BYTES > _MAX_FILE_BYTES:
        raise ValueError(
            "an ONNX file holds at most 2 GiB, but this network's parameters take "
            f"{parameter_bytes:,} bytes; use save or snapshot"
        )
    input_names = [column.name for column in inputs if column]
    output_name = "y"
    while output_name in input_names:
        output_name += "_"
    graph = GraphBuilder(architecture.dtype, input_names)
    z = _add_input_stage(graph, export, _concatenate_columns(graph, inputs) if inputs else "X")
    _add_output_stage(graph, export, export.traverse_branches(_BranchExporter(graph, z)))
    graph.nodes[-1].output[0] = output_name

    io_type = helper.np_dtype_to_tensor_dtype(export.io_dtype)
    input_infos = [
        helper.make_tensor_value_info(
            column.name,
            TensorProto.DOUBLE if column.codes is None else TensorProto.STRING,
            ["rows"],
        )
        for column in inputs
        if column
    ] or [helper.make_tensor_value_info("X", io_type, ["rows", architecture.column_count])]
    output_shape: list[str | int] = ["rows", architecture.output_count]
    output_info = helper.make_tensor_value_info(output_name, io_type, output_shape)
    opsets = {"": _OPSET_VERSION}
    opsets |= {node.domain: _ML_OPSET_VERSION for node in graph.nodes if node.domain}
    model = helper.make_model(
        helper.make_graph(graph.nodes, "fastmlp", input_infos, [output_info], graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        ir_version=_IR_VERSION,
        producer_name="fastmlp",
        producer_version=__version__,
    )
    metadata: dict[str, Any] = {
        "feature_names": export.feature_names,
        "labels": export.labels,
        "categories": export.categories,
    }
    for key, value in metadata.items():
        if value:
            model.metadata_props.add(key=key, value=json.dumps(value))
    write_atomically(path, model.SerializeToString())


class _BranchExporter:
    """An `Exporter` whose values are tensor names. The tensor `z` has the standardized columns."""

    def __init__(self, graph: GraphBuilder, z: str) -> None:
        self._graph = graph
        self._z = z
        self._inputs: list[str] = []
        self._category_biases: list[str] = []
        self._raw_predictions: str | None = None

    def begin_branch(self, branch_index: int) -> None:
        self._inputs = []
        self._category_biases = []

    def end_branch(self, x: str) -> str:
        for bias in self._category_biases:
            x = self._graph.add_node("Add", x, bias)
        if self._raw_predictions is not None:
            x = self._graph.add_node("Add", self._raw_predictions, x)
        self._raw_predictions = x
        return x

    def add_numeric_embedding(self, records: Array, knots: Array, table: Array) -> None:
        graph = self._graph
        add_node = graph.add_node
        add_constant = graph.add_constant
        knots = knots.astype(graph.dtype)
        knot_counts = records["knot_count"]
        first_indices = knot_counts.cumsum() - knot_counts
        last_indices = knot_counts.cumsum() - 1
        # A value's bin is the number of interior knots that it reaches. Infinity is the padding.
        indices = first_indices[:, None] + np.arange(1, knot_counts.max())
        is_interior = indices < last_indices[:, None]
        interior_knots = np.where(is_interior, knots.take(indices, mode="clip"), np.inf)

        x = graph.gather_columns(self._clipped_columns, records["column"])
        x = add_node("Max", x, add_constant(knots[first_indices]))
        x = add_node("Min", x, add_constant(knots[last_indices]))
        expanded = add_node("Unsqueeze", x, graph.add_indices([2]))
        is_reached = add_node("GreaterOrEqual", expanded, add_constant(interior_knots))
        indicators = graph.add_cast(is_reached, bool, np.int64)
        bin_indices = add_node("ReduceSum", indicators, graph.add_indices([2]), keepdims=0)
        row_indices = add_node("Add", bin_indices, graph.add_indices(first_indices))

        def gather_rows(values: Array) -> str:
            return add_node("Gather", add_constant(values), row_indices)

        distances = add_node("Sub", x, gather_rows(knots))
        fractions = add_node("Div", distances, gather_rows(np.diff(knots)))
        increments = gather_rows(np.diff(table, axis=0))
        fractions = add_node("Unsqueeze", fractions, graph.add_indices([2]))
        increments = add_node("Mul", fractions, increments)
        self._inputs.append(add_node("Flatten", add_node("Add", gather_rows(table), increments)))

    def add_category_embedding(self, column: int, table: Array, table_index: int) -> None:
        self._inputs.append(self._gather_category_rows(column, table))

    def add_category_bias(self, column: int, table: Array, table_index: int) -> None:
        self._category_biases.append(self._gather_category_rows(column, table))

    def add_features(self, records: Array) -> None:
        graph = self._graph

        def add_group(kind: Any, indices: Array) -> str:
            group = records[indices]
            return graph.add_formula(
                FEATURE_FORMULAS[kind],
                z=lambda: graph.gather_columns(self._z, group["column"]),
                v=lambda: graph.gather_columns(self._clipped_columns, group["column"]),
                a=lambda: graph.add_constant(group["a"]),
                b=lambda: graph.add_constant(group["b"]),
            )

        self._inputs.append(graph.map_column_groups(records["kind"], add_group))

    def concatenate_inputs(self) -> str:
        return self._graph.add_node("Concat", *self._inputs, axis=1)

    def select_columns(self, column_count: int) -> str:
        return self._z

    def add_dense(self, x: str, weights: Array, biases: Array, layer_index: int) -> str:
        graph = self._graph
        return graph.add_node("Gemm", x, graph.add_constant(weights), graph.add_constant(biases))

    def add_activation(self, x: str, activation: LayerActivation, layer_index: int) -> str:
        return _add_activation(self._graph, x, activation)

    @cached_property
    def _clipped_columns(self) -> str:
        """The columns with NaN replaced by 0 and large values clipped, added on first use."""
        graph = self._graph
        is_missing = graph.add_node("IsNaN", self._z)
        imputed = graph.add_node("Where", is_missing, graph.add_constant(0), self._z)
        bounds = map(graph.add_constant, (-FEATURE_CLIP_LIMIT, FEATURE_CLIP_LIMIT))
        return graph.add_node("Clip", imputed, *bounds)

    def _gather_category_rows(self, column: int, table: Array) -> str:
        graph = self._graph
        add_node = graph.add_node
        clipped_columns = self._clipped_columns
        values = graph.gather_columns(self._z, column)
        codes = graph.add_cast(graph.gather_columns(clipped_columns, column), graph.dtype, np.int64)
        is_valid = add_node("Equal", values, graph.add_cast(codes, np.int64, graph.dtype))
        is_valid = add_node("And", is_valid, add_node("Greater", codes, graph.add_indices(-1)))
        is_valid = add_node("And", is_valid, add_node("Less", codes, graph.add_indices(len(table))))
        padded = graph.add_constant(np.pad(table, [(0, 1), (0, 0)]))  # a zero row for invalid codes
        row_indices = add_node("Where", is_valid, codes, graph.add_indices(len(table)))
        return add_node("Gather", padded, row_indices)


def _concatenate_columns(graph: GraphBuilder, inputs: Sequence[ColumnInput | None]) -> str:
    """Return the matrix of `inputs`. An unused column is filled with a copy of a used one."""
    columns = []
    axes = graph.add_indices([1])
    for x, codes in filter(None, inputs):
        if codes is not None:
            x = graph.add_node(
                "LabelEncoder",
                x,
                domain="ai.onnx.ml",
                default_float=-1.0,
                keys_strings=list(codes),
                values_floats=list(map(float, codes.values())),
            )
            x = graph.add_cast(x, np.float32, np.float64)
        columns.append(graph.add_node("Unsqueeze", x, axes))
    indices = np.cumsum([bool(column) for column in inputs]).clip(min=1) - 1
    return graph.gather_columns(graph.add_node("Concat", *columns, axis=1), indices)


def _add_input_stage(graph: GraphBuilder, export: Export, x: str) -> str:
    """Return the standardized columns of `x` and the derived features, in the network's dtype."""
    architecture = export.architecture
    dtype = export.io_dtype
    if scaling := architecture.input_scaling:
        x = graph.add_cast(x, dtype, np.float64)
        dtype = np.dtype(np.float64)
        x = graph.add_node("Sub", x, graph.add_constant(scaling.offset, dtype))
        x = graph.add_node("Mul", x, graph.add_constant(1 / scaling.spread, dtype))
    if architecture.derived_features:
        derived = [_add_derived_feature(graph, x, terms) for terms in architecture.derived_features]
        x = graph.add_node("Concat", x, *derived, axis=1)
    return graph.add_cast(x, dtype, graph.dtype)


def _add_derived_feature(graph: GraphBuilder, z: str, terms: DerivedFeature) -> str:
    """Add the sum of `terms`. One matrix product for all features would propagate NaN to each."""
    columns, coefficients, origins, is_sine = map(np.array, zip(*terms, strict=True))
    x = graph.add_node("Sub", graph.gather_columns(z, columns), graph.add_constant(origins, float))
    x = graph.add_node("Mul", x, graph.add_constant(coefficients, float))
    if is_sine.any():
        x = graph.add_node("Where", graph.add_constant(is_sine, bool), graph.add_node("Sin", x), x)
    return graph.add_node("ReduceSum", x, graph.add_indices([1]))


def _add_output_stage(graph: GraphBuilder, export: Export, raw_predictions: str) -> None:
    """Apply the output activation, the quantile order and the output scaling."""
    architecture = export.architecture
    dtype = graph.dtype
    graph.is_output_stage = True
    x = _add_activation(graph, raw_predictions, architecture.output_activation)
    if order := architecture.quantile_order:
        quantiles = (graph.gather_columns(x, [index]) for index in order)
        running_maxima = accumulate(quantiles, partial(graph.add_node, "Max"))
        ordered = graph.add_node("Concat", *running_maxima, axis=1)
        x = graph.gather_columns(ordered, np.argsort(order))
    if scaling := architecture.output_scaling:
        x = graph.add_cast(x, dtype, np.float64)
        dtype = np.dtype(np.float64)
        x = graph.add_node("Mul", x, graph.add_constant(scaling.spread, dtype))
        x = graph.add_node("Add", x, graph.add_constant(scaling.offset, dtype))
    graph.add_cast(x, dtype, export.io_dtype)


def _add_activation(graph: GraphBuilder, x: str, activation: LayerActivation) -> str:
    if not isinstance(activation, str):
        return graph.map_column_groups(
            activation,
            lambda name, indices: _add_activation(graph, graph.gather_columns(x, indices), name),
        )
    entry = ACTIVATIONS[activation]
    # ONNX Runtime implements several of the activation operators only for float32.
    if entry.onnx_operator and (graph.dtype == np.float32 or not entry.formula):
        return graph.add_node(entry.onnx_operator, x)
    return graph.add_formula(entry.formula, x=x)
