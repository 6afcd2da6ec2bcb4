"""The C back end for NAME_jacobian: one forward pass, and one backward pass for each output."""

from fastmlp._io.exporters.c_forward import (
    ForwardPass,
    define_embedding_arguments,
    define_feature_arguments,
    define_feature_function,
    format_linear_term,
)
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
from fastmlp._io.exporters.formulas import FEATURE_DERIVATIVES
from fastmlp._model.activations import LayerActivation
from fastmlp._model.input_encoder import NUMERIC_EMBEDDING_DIM
from fastmlp._utils.arrays import Array

_DENSE_TEMPLATE = """\
static void $_{name}(const {real} *$_restrict deltas, long unit_count,
    const {real} *$_restrict weights, {real} *$_restrict out, long input_count)
{{
    for (long i = 0; i < input_count; i++) {{
        {real} sum = 0;
        for (long j = 0; j < unit_count; j++) sum += weights[i * unit_count + j] * deltas[j];
        out[i] = sum;
    }}
}}
"""
_NUMERIC_EMBEDDING_TEMPLATE = """\
static {real} $_{name}({real} z, long knot_count, const {real} *knots,
    const {real} *table, const {real} *deltas)
{{
    {real} sum = 0;
    long bin = 0;
    if (!(z >= knots[0] && z <= knots[knot_count - 1])) return 0;
    while (bin + 2 < knot_count && knots[bin + 1] <= z) bin++;
    table += {dim} * bin;
    for (long j = 0; j < {dim}; j++) sum += deltas[j] * (table[{dim} + j] - table[j]);
    return sum / (knots[bin + 1] - knots[bin]);
}}
"""
# The derivative of activated output k with respect to raw prediction i. When these expressions
# are evaluated, the C array `raw` holds the activated outputs.
_ELEMENTWISE_OUTPUT_DELTA = "i == k ? derivatives_output[k] : 0"
_SOFTMAX_OUTPUT_DELTAS = {
    "softmax": "raw[k] * (i == k ? 1 - raw[i] : -raw[i])",
    "log_softmax": "(i == k) - exp((double)raw[i])",
}


def generate_jacobian_statements(export: Export, unit: TranslationUnit) -> list[str]:
    """Return the statements that compute `y` and `dy_dx` from `x`."""
    return [
        *ForwardPass(export, unit, store_derivatives=True).generate_statements(),
        f"for (long o = 0; o < {export.architecture.output_count}; o++) {{",
        *(f"    {statement}" for statement in BackwardPass(export, unit).generate_statements()),
        "}",
    ]


class BackwardPass:
    """An `Exporter` whose statements compute row `o` of `dy_dx`.

    Each `Buffer` holds the gradient with respect to the corresponding value of the forward pass,
    and the C array `dz` accumulates the gradient with respect to `z`. The layers arrive in forward
    order, so `end_branch` reverses their statements.
    """

    def __init__(self, export: Export, unit: TranslationUnit) -> None:
        self._export = export
        self._unit = unit
        self._statements: list[str] = []
        self._layer_statements: list[str] = []
        self._encoder_statements: list[str] = []
        self._prefix = ""
        self._input_count = 0

    def generate_statements(self) -> list[str]:
        architecture = self._export.architecture
        column_count = architecture.column_count
        self._statements += [
            "const long k = source_indices[o];",
            f"double dz[{column_count + len(architecture.derived_features)}] = {{0}};",
        ]
        self._export.traverse_branches(self)
        if (records := architecture.term_records) is not None:
            term = format_linear_term(self._unit, architecture, records)
            delta = f"dz[{column_count} + $_term_feature_index[i]]"
            derivative = f"$_term_coefficient[i] * ($_term_is_sine[i] ? cos({term}) : 1)"
            update = f"if ({delta} != 0) dz[$_term_column[i]] += {delta} * {derivative}"
            self._statements.append(format_loop(len(records), update))
        value = "dz[i]"
        if architecture.input_scaling:
            value += " * $_input_factor[i]"
        if architecture.output_scaling:
            value += " * $_output_spread[o]"
        io_type = C_TYPES[self._export.io_dtype.name]
        assignment = f"dy_dx[o * {column_count} + i] = ({io_type})({value})"
        return [*self._statements, format_loop(column_count, assignment)]

    def begin_branch(self, branch_index: int) -> None:
        self._layer_statements = []
        self._encoder_statements = []
        self._prefix = get_symbol_prefix(branch_index)
        self._input_count = 0

    def end_branch(self, x: Buffer) -> Buffer:
        activation = str(self._export.architecture.output_activation)
        delta = _SOFTMAX_OUTPUT_DELTAS.get(activation, _ELEMENTWISE_OUTPUT_DELTA)
        self._statements += [
            format_loop(x.size, f"{x.name}[i] = ({self._unit.real_type})({delta})"),
            *reversed(self._layer_statements),
            *self._encoder_statements,
        ]
        return x

    def add_numeric_embedding(self, records: Array, knots: Array, table: Array) -> None:
        unit = self._unit
        dim = NUMERIC_EMBEDDING_DIM
        name = "backpropagate_embedding"
        function = unit.define_function(name, _NUMERIC_EMBEDDING_TEMPLATE, dim=dim)
        column, arguments = define_embedding_arguments(unit, self._prefix, records, knots, table)
        deltas = f"{BUFFERS[0]} + {self._input_count} + {dim} * i"
        update = f"dz[{column}] += (double){function}({arguments}, {deltas})"
        self._encoder_statements.append(format_loop(len(records), update))
        self._input_count += dim * len(records)

    def add_category_embedding(self, column: int, table: Array, table_index: int) -> None:
        """Skip the embedding's inputs, because a category code has no derivative."""
        self._input_count += table.shape[1]

    def add_category_bias(self, column: int, table: Array, table_index: int) -> None:
        """Add no statement, because a category code has no derivative."""

    def add_features(self, records: Array) -> None:
        function = define_feature_function(self._unit, "differentiate_feature", FEATURE_DERIVATIVES)
        column, arguments = define_feature_arguments(self._unit, self._prefix, records)
        product = f"{BUFFERS[0]}[{self._input_count} + i] * {function}({arguments})"
        update = f"if (!isnan(z[{column}])) dz[{column}] += (double)({product})"
        self._encoder_statements.append(format_loop(len(records), update))
        self._input_count += len(records)

    def concatenate_inputs(self) -> Buffer:
        return Buffer(BUFFERS[0], self._input_count)

    def select_columns(self, column_count: int) -> Buffer:
        update = f"dz[i] += (double){BUFFERS[0]}[i]"
        self._encoder_statements.append(format_loop(column_count, update))
        return Buffer(BUFFERS[0], column_count)

    def add_dense(self, x: Buffer, weights: Array, biases: Array, layer_index: int) -> Buffer:
        output = get_output_buffer(x, len(biases))
        symbol = self._unit.define_array(f"{self._prefix}weights_{layer_index}", weights)
        function = self._unit.define_function("backpropagate_dense", _DENSE_TEMPLATE)
        self._layer_statements.append(
            f"{function}({output.name}, {output.size}, {symbol}, {x.name}, {x.size});"
        )
        return output

    def add_activation(self, x: Buffer, activation: LayerActivation, layer_index: int) -> Buffer:
        update = f"{x.name}[i] *= derivatives_{self._prefix}{layer_index}[i]"
        self._layer_statements.append(format_loop(x.size, update))
        return x
