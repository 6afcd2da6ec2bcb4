"""The interface through which layer and encoder types export themselves."""

from typing import Protocol, TypeVar

from fastmlp._model.activations import LayerActivation
from fastmlp._utils.arrays import Array

#: A back end's reference to an intermediate result, such as an ONNX tensor name or a C buffer.
Value = TypeVar("Value")


class Exporter(Protocol[Value]):
    """A back end that generates code for the branches of a network.

    `Export.traverse_branches` calls the methods in forward order. A new layer or encoder type adds
    one method here and in each back end, and calls it from its own `export`. The `layer_index` and
    `table_index` arguments count from 0 in each branch, so a back end can use them in names.
    """

    def begin_branch(self, branch_index: int) -> None:
        """Start a branch that has no inputs yet."""

    def end_branch(self, x: Value) -> Value:
        """Add `x` and the branch's category biases to the raw predictions, and return that sum."""

    # Encoders read the standardized columns and append their outputs to the branch's inputs.

    def add_numeric_embedding(self, records: Array, knots: Array, table: Array) -> None:
        """Append, for each of `records`, the interpolation between two rows of `table`."""

    def add_category_embedding(self, column: int, table: Array, table_index: int) -> None:
        """Append the row of `table` for the code in `column`, or zeros for an unknown code."""

    def add_category_bias(self, column: int, table: Array, table_index: int) -> None:
        """Add the row of `table` for the code in `column` to the raw predictions."""

    def add_features(self, records: Array) -> None:
        """Append one input for each of `records`; see `FeatureKind`."""

    def concatenate_inputs(self) -> Value:
        """Return the inputs that the encoders have appended."""

    def select_columns(self, column_count: int) -> Value:
        """Return the standardized columns as the inputs of a branch that has no encoder."""

    # Layers map one value to the next.

    def add_dense(self, x: Value, weights: Array, biases: Array, layer_index: int) -> Value:
        """Return x @ weights + biases."""

    def add_activation(self, x: Value, activation: LayerActivation, layer_index: int) -> Value:
        """Return activation(x). The back end may overwrite `x`."""
