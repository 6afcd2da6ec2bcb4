"""Construction of ONNX nodes and constants, including those of element-wise formulas."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebfit, chebpts1
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from fastmlp._io.exporters.formulas import translate_formula
from fastmlp._utils.arrays import Array

_OPERATORS = {"mult": "Mul", "usub": "Neg"}  # other operators are the capitalized function names
_BOOLEAN_OPERATORS = {"eq": "Equal", "isnan": "IsNaN"}
_MAX_ERF_ARGUMENT = 6  # erf rounds to ±1 in float64 beyond this magnitude
_ERF_SERIES_DEGREE = 79


class GraphBuilder:
    """The nodes and constants of a graph. Each method returns the name of the resulting tensor."""

    def __init__(self, dtype: np.dtype[Any], input_names: list[str]) -> None:
        self.dtype = dtype
        self.is_output_stage = False  # selects the accurate form of sigmoid
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = ""  # prevents collisions between generated names and `input_names`
        while any(name.startswith(self._prefix) for name in input_names):
            self._prefix += "_"

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def add_constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = f"{self._prefix}constant_{len(self.constants)}"
        array = np.asarray(values, self.dtype if dtype is None else dtype)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def add_indices(self, indices: ArrayLike) -> str:
        return self.add_constant(indices, np.int64)

    def add_cast(self, x: str, source: DTypeLike, target: DTypeLike) -> str:
        if np.dtype(source) == np.dtype(target):
            return x
        return self.add_node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))

    def gather_columns(self, x: str, indices: ArrayLike) -> str:
        return self.add_node("Gather", x, self.add_indices(indices), axis=1)

    def map_column_groups(
        self, keys: Sequence[Any] | Array, add_group: Callable[[Any, Array], str]
    ) -> str:
        """Call `add_group(key, indices)` for each distinct key, and restore the order of `keys`."""
        groups = {key: np.flatnonzero(np.equal(keys, key)) for key in np.unique(keys)}
        grouped = self.add_node("Concat", *(add_group(*group) for group in groups.items()), axis=1)
        return self.gather_columns(grouped, np.argsort(np.concatenate(list(groups.values()))))

    def add_formula(self, formula: str, **variables: str | Callable[[], str]) -> str:
        """Add `formula`. Each variable is a tensor name or a function that adds the tensor.

        Such a function is called on first use, so that the graph has no unused nodes.
        """

        @cache
        def add_leaf(leaf: str | float) -> str:
            if not isinstance(leaf, str):
                return self.add_constant(leaf)
            variable = variables[leaf]
            return variable if isinstance(variable, str) else variable()

        return translate_formula(formula, add_leaf, self._add_call)

    def _add_call(self, function: str, *operands: str) -> str:
        is_float64 = self.dtype != np.float32
        if function in _BOOLEAN_OPERATORS:
            result = self.add_node(_BOOLEAN_OPERATORS[function], *operands)
            return self.add_cast(result, bool, self.dtype)
        if function == "expm1":
            return self.add_formula("exp(x) - 1", x=operands[0])
        if function == "log1p":
            return self.add_formula("log(1 + x)", x=operands[0])
        # ONNX Runtime's Sigmoid has an absolute error of 1e-7 and fuses into float32-only kernels.
        if function == "sigmoid" and (self.is_output_stage or is_float64):
            max_exponent = int(-np.log(np.finfo(self.dtype).tiny))
            return self.add_formula(f"1 / (1 + exp(min(-x, {max_exponent})))", x=operands[0])
        # The negations prevent the fusion of Gemm and Tanh, which also supports only float32.
        if function == "tanh" and is_float64:
            return self.add_node("Neg", self.add_node("Tanh", self.add_node("Neg", *operands)))
        if function == "erf" and is_float64:  # ONNX Runtime implements Erf only for float32
            return self._add_erf_series(*operands)
        return self.add_node(_OPERATORS.get(function, function.capitalize()), *operands)

    def _add_erf_series(self, x: str) -> str:
        """Add a Chebyshev series for erf(x), evaluated by Clenshaw's recurrence."""
        limit = _MAX_ERF_ARGUMENT
        points = chebpts1(_ERF_SERIES_DEGREE + 1)
        values = [math.erf(limit * point) for point in points]
        # The factor makes the tails exceed 1 in magnitude, so that they are clipped to exactly ±1.
        coefficients = (1 + 1e-14) * chebfit(points, values, _ERF_SERIES_DEGREE)
        # The recurrence uses twice the argument after its mapping to [-1, 1].
        u = self.add_formula(f"min(max(x, -{limit}), {limit}) / {limit / 2}", x=x)
        current = previous = self.add_constant(0)
        for coefficient in coefficients[:0:-1]:
            term = self.add_node("Sub", self.add_constant(coefficient), previous)
            previous = current
            current = self.add_node("Add", self.add_node("Mul", u, current), term)
        return self.add_formula("min(max(u * a / 2 - b, -1), 1)", u=u, a=current, b=previous)
