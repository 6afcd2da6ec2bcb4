"""The C back end for the forward pass, which is the body of NAME_predict."""

import re
from itertools import pairwise

import numpy as np

from fastmlp._io.exporters.c_source import (
    BUFFERS,
    C_TYPES,
    Buffer,
    TranslationUnit,
    format_loop,
    get_output_buffer,
    get_symbol_prefix,
)
from fastmlp._io.exporters.export import Export
from fastmlp._io.exporters.formulas import FEATURE_CLIP_LIMIT, FEATURE_FORMULAS
from fastmlp._model.activations import ACTIVATIONS, SOFTMAX_ACTIVATIONS, LayerActivation
from fastmlp._model.architecture import Architecture
from fastmlp._model.input_encoder import NUMERIC_EMBEDDING_DIM, FeatureKind
from fastmlp._utils.arrays import Array

_DENSE_TEMPLATE = """\
static void $_{name}(const {real} *$_restrict in, long input_count,
    const {real} *$_restrict weights, const {real} *$_restrict biases, {real} *$_restrict out,
    long unit_count)
{{
    for (long j = 0; j < unit_count; j++) out[j] = biases[j];
    for (long i = 0; i < input_count; i++)
        for (long j = 0; j < unit_count; j++) out[j] += in[i] * weights[i * unit_count + j];
}}
"""
_ELEMENTWISE_TEMPLATE = """\
static {real} $_{name}({real} x)
{{
    return (void)x, {expression};
}}
"""
_SOFTMAX_TEMPLATE = """\
static void $_{name}({real} *z, long unit_count)
{{
    {real} maximum = z[0], sum = 0;
    for (long j = 1; j < unit_count; j++) maximum = z[j] > maximum ? z[j] : maximum;
    for (long j = 0; j < unit_count; j++)
        sum += z[j] = z[j] == maximum ? 1 : exp{f}(z[j] - maximum);
    for (long j = 0; j < unit_count; j++) z[j] /= sum;
}}
"""
_LOG_SOFTMAX_TEMPLATE = """\
static void $_{name}({real} *z, long unit_count)
{{
    {real} maximum = z[0], sum = 0;
    for (long j = 1; j < unit_count; j++) maximum = z[j] > maximum ? z[j] : maximum;
    for (long j = 0; j < unit_count; j++)
        sum += exp{f}(z[j] = z[j] == maximum ? 0 : z[j] - maximum);
    for (long j = 0; j < unit_count; j++) z[j] -= log{f}(sum);
}}
"""
_FEATURE_TEMPLATE = """\
/* Evaluate a feature's formula for the standardized column z, which is NaN if missing. */
static {real} $_{name}(int kind, {real} z, {real} a, {real} b)
{{
    const {real} v = isnan(z) ? 0 : z < -{limit} ? -{limit} : z > {limit} ? {limit} : z;
    switch (kind) {{
{cases}
    }}
    return 0;
}}
"""
_NUMERIC_EMBEDDING_TEMPLATE = """\
/* Interpolate linearly between the table rows of the two knots that enclose z. */
static void $_{name}({real} z, long knot_count, const {real} *knots, const {real} *table,
    {real} *out)
{{
    long bin = 0;
    if (isnan(z)) z = 0;
    z = z < knots[0] ? knots[0] : z > knots[knot_count - 1] ? knots[knot_count - 1] : z;
    while (bin + 2 < knot_count && knots[bin + 1] <= z) bin++;
    z = (z - knots[bin]) / (knots[bin + 1] - knots[bin]);
    table += {dim} * bin;
    for (long j = 0; j < {dim}; j++)
        out[j] = table[j] + z * (table[{dim} + j] - table[j]);
}}
"""
_CATEGORY_ROW_TEMPLATE = """\
/* Add row z of the table to out, if z is a valid category code. */
static void $_{name}({real} z, long category_count, long dim, const {real} *table, {real} *out)
{{
    if (z >= 0 && z < ({real})category_count && ({real})(long)z == z)
        for (long j = 0; j < dim; j++) out[j] += table[dim * (long)z + j];
}}
"""


class ForwardPass:
    """An `Exporter` whose statements compute `y` from `x`.

    The C array `z` holds the standardized columns and derived features, and `raw` the raw
    predictions. With `store_derivatives`, the statements also fill the arrays that `BackwardPass`
    reads: `derivatives_*` for each activation, and `source_indices`.
    """

    def __init__(
        self, export: Export, unit: TranslationUnit, store_derivatives: bool = False
    ) -> None:
        self._export = export
        self._unit = unit
        self._store_derivatives = store_derivatives
        self._statements: list[str] = []
        self._prefix = ""
        self._input_count = 0

    def generate_statements(self) -> list[str]:
        self._add_input_stage()
        self._add_output_stage(self._export.traverse_branches(self))
        return self._statements

    def begin_branch(self, branch_index: int) -> None:
        self._prefix = get_symbol_prefix(branch_index)
        self._input_count = 0

    def end_branch(self, x: Buffer) -> Buffer:
        self._add_loop(x.size, f"raw[i] += {x.name}[i]")
        return Buffer("raw", x.size)

    def add_numeric_embedding(self, records: Array, knots: Array, table: Array) -> None:
        dim = NUMERIC_EMBEDDING_DIM
        function = self._unit.define_function("embed_number", _NUMERIC_EMBEDDING_TEMPLATE, dim=dim)
        _, arguments = define_embedding_arguments(self._unit, self._prefix, records, knots, table)
        output = f"{BUFFERS[0]} + {self._input_count} + {dim} * i"
        self._add_loop(len(records), f"{function}({arguments}, {output})")
        self._input_count += dim * len(records)

    def add_category_embedding(self, column: int, table: Array, table_index: int) -> None:
        dim = table.shape[1]
        self._add_loop(dim, f"{BUFFERS[0]}[{self._input_count} + i] = 0")
        self._add_category_row(column, table, table_index, f"{BUFFERS[0]} + {self._input_count}")
        self._input_count += dim

    def add_category_bias(self, column: int, table: Array, table_index: int) -> None:
        self._add_category_row(column, table, table_index, "raw")

    def add_features(self, records: Array) -> None:
        function = define_feature_function(self._unit, "compute_feature", FEATURE_FORMULAS)
        _, arguments = define_feature_arguments(self._unit, self._prefix, records)
        output = f"{BUFFERS[0]}[{self._input_count} + i]"
        self._add_loop(len(records), f"{output} = {function}({arguments})")
        self._input_count += len(records)

    def concatenate_inputs(self) -> Buffer:
        return Buffer(BUFFERS[0], self._input_count)

    def select_columns(self, column_count: int) -> Buffer:
        return Buffer("z", column_count)

    def add_dense(self, x: Buffer, weights: Array, biases: Array, layer_index: int) -> Buffer:
        output = get_output_buffer(x, len(biases))
        weights_symbol = self._unit.define_array(f"{self._prefix}weights_{layer_index}", weights)
        biases_symbol = self._unit.define_array(f"{self._prefix}biases_{layer_index}", biases)
        function = self._unit.define_function("apply_dense", _DENSE_TEMPLATE)
        self._statements.append(
            f"{function}({x.name}, {x.size}, {weights_symbol}, {biases_symbol}, "
            f"{output.name}, {output.size});"
        )
        return output

    def add_activation(self, x: Buffer, activation: LayerActivation, layer_index: int) -> Buffer:
        self._apply_activation(x, activation, f"{self._prefix}{layer_index}")
        return x

    def _add_loop(self, iteration_count: int, statement: str) -> None:
        self._statements.append(format_loop(iteration_count, statement))

    def _add_input_stage(self) -> None:
        """Declare the local arrays and fill `z`."""
        architecture = self._export.architecture
        real = self._unit.real_type
        column_count = architecture.column_count
        derived_count = len(architecture.derived_features)
        max_width = max(size for branch in architecture.branches for size in branch.layer_sizes)
        self._statements.append(
            f"{real} z[{column_count + derived_count}], buffers[2][{max_width}], "
            f"raw[{architecture.output_count}] = {{0}};"
        )
        standardized = _format_standardized_column(self._unit, architecture, "i")
        self._add_loop(column_count, f"z[i] = ({real}){standardized}")
        if (records := architecture.term_records) is not None:
            term = format_linear_term(self._unit, architecture, records)
            value = f"$_term_is_sine[i] ? sin({term}) : {term}"
            self._statements.append(f"double derived[{derived_count}] = {{0}};")
            self._add_loop(len(records), f"derived[$_term_feature_index[i]] += {value}")
            self._add_loop(derived_count, f"z[{column_count} + i] = ({real})derived[i]")

    def _add_output_stage(self, raw: Buffer) -> None:
        """Apply the output activation, the quantile order and the output scaling, and fill `y`."""
        architecture = self._export.architecture
        self._apply_activation(raw, architecture.output_activation, "output")
        if self._store_derivatives:
            self._statements.append(
                f"long source_indices[{raw.size}]; /* y[i] is computed from this element of raw */"
            )
            self._add_loop(raw.size, "source_indices[i] = i")
        for low, high in pairwise(architecture.quantile_order or ()):
            assignment = f"raw[{high}] = raw[{low}]"
            if self._store_derivatives:
                assignment += f", source_indices[{high}] = source_indices[{low}]"
            self._statements.append(f"if (raw[{high}] < raw[{low}]) {assignment};")
        value = "raw[i]"
        if scaling := architecture.output_scaling:
            spread = self._unit.define_array("output_spread", scaling.spread)
            offset = self._unit.define_array("output_offset", scaling.offset)
            value = f"((double){value} * {spread}[i] + {offset}[i])"
        self._add_loop(raw.size, f"y[i] = ({C_TYPES[self._export.io_dtype.name]}){value}")

    def _add_category_row(self, column: int, table: Array, table_index: int, output: str) -> None:
        symbol = self._unit.define_array(f"{self._prefix}category_table_{table_index}", table)
        function = self._unit.define_function("add_category_row", _CATEGORY_ROW_TEMPLATE)
        category_count, dim = table.shape
        self._statements.append(
            f"{function}(z[{column}], {category_count}, {dim}, {symbol}, {output});"
        )

    def _apply_activation(self, x: Buffer, activation: LayerActivation, layer_name: str) -> None:
        """Overwrite `x` with activation(x)."""
        if activation in SOFTMAX_ACTIVATIONS:
            template = _SOFTMAX_TEMPLATE if activation == "softmax" else _LOG_SOFTMAX_TEMPLATE
            function = self._unit.define_function(f"apply_{activation}", template)
            self._statements.append(f"{function}({x.name}, {x.size});")
            return
        if self._store_derivatives:
            derivatives = f"derivatives_{layer_name}"
            self._statements.append(f"{self._unit.real_type} {derivatives}[{x.size}];")
            self._map_units(x, derivatives, activation, layer_name, is_derivative=True)
        if activation != "identity":
            self._map_units(x, x.name, activation, layer_name, is_derivative=False)

    def _map_units(
        self,
        x: Buffer,
        output: str,
        activation: LayerActivation,
        layer_name: str,
        *,
        is_derivative: bool,
    ) -> None:
        """Write each unit's activation or its derivative to `output`, in one loop per function."""
        names, codes = np.unique(activation, return_inverse=True)
        for code, name in enumerate(names):
            formula = ACTIVATIONS[name].derivative if is_derivative else ACTIVATIONS[name].formula
            identifier = re.sub(r"\W", "_", name.replace("-", "minus"))
            function = self._unit.define_function(
                f"{'differentiate' if is_derivative else 'apply'}_{identifier}",
                _ELEMENTWISE_TEMPLATE,
                expression=self._unit.format_expression(formula),
            )
            condition = ""
            if len(names) > 1:
                array_name = f"activation_codes_{layer_name}"
                symbol = self._unit.define_array(array_name, codes.astype(np.uint8))
                condition = f"if ({symbol}[i] == {code}) "
            self._add_loop(x.size, f"{condition}{output}[i] = {function}({x.name}[i])")


def _format_standardized_column(
    unit: TranslationUnit, architecture: Architecture, column: str
) -> str:
    if not (scaling := architecture.input_scaling):
        return f"x[{column}]"
    offset = unit.define_array("input_offset", scaling.offset)
    factor = unit.define_array("input_factor", 1 / scaling.spread)
    return f"(((double)x[{column}] - {offset}[{column}]) * {factor}[{column}])"


def format_linear_term(unit: TranslationUnit, architecture: Architecture, records: Array) -> str:
    """Define the arrays `$_term_*`, and return the expression for term `i` before any sine."""
    for field in records.dtype.names or ():
        unit.define_array(f"term_{field}", records[field])
    standardized = _format_standardized_column(unit, architecture, "$_term_column[i]")
    return f"$_term_coefficient[i] * ({standardized} - $_term_origin[i])"


def define_embedding_arguments(
    unit: TranslationUnit, prefix: str, records: Array, knots: Array, table: Array
) -> tuple[str, str]:
    """Return the column index and the arguments `z, knot_count, knots, table` of embedding `i`."""
    prefix += "embedding_"
    knot_counts = records["knot_count"]
    starts = (knot_counts.cumsum() - knot_counts).astype(np.int32)
    column = unit.define_array(f"{prefix}column", records["column"]) + "[i]"
    knot_count = unit.define_array(f"{prefix}knot_count", knot_counts) + "[i]"
    start = unit.define_array(f"{prefix}start", starts) + "[i]"
    table_symbol = unit.define_array(f"{prefix}table", table)
    knots_symbol = unit.define_array(f"{prefix}knots", knots.astype(unit.dtype))
    return column, (
        f"z[{column}], {knot_count}, {knots_symbol} + {start}, "
        f"{table_symbol} + {NUMERIC_EMBEDDING_DIM} * {start}"
    )


def define_feature_arguments(unit: TranslationUnit, prefix: str, records: Array) -> tuple[str, str]:
    """Return the column index and the arguments `kind, z, a, b` of feature `i`."""
    kind = unit.define_array(f"{prefix}feature_kind", records["kind"].astype(np.uint8))
    column = unit.define_array(f"{prefix}feature_column", records["column"])
    a = unit.define_array(f"{prefix}feature_a", records["a"].astype(unit.dtype))
    b = unit.define_array(f"{prefix}feature_b", records["b"].astype(unit.dtype))
    return f"{column}[i]", f"{kind}[i], z[{column}[i]], {a}[i], {b}[i]"


def define_feature_function(
    unit: TranslationUnit, name: str, formulas: dict[FeatureKind, str]
) -> str:
    """Define a function that selects one of `formulas` by feature kind, and return its symbol."""
    cases = "\n".join(
        f"    case {kind}: return {unit.format_expression(formula)}; /* {kind.name} */"
        for kind, formula in formulas.items()
    )
    limit = unit.format_expression(repr(FEATURE_CLIP_LIMIT))
    return unit.define_function(name, _FEATURE_TEMPLATE, cases=cases, limit=limit)
