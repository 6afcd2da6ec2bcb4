"""Element-wise formulas, written once and translated into each export format.

A formula is a Python expression of numbers, variables, + - * / ==, and the functions abs, cos, erf,
exp, expm1, isnan, log1p, max, min, sigmoid, sin, sqrt and tanh. A Boolean result is 0 or 1. The
formulas of the activations are in fastmlp/_model/activations.py.
"""

import ast
from collections.abc import Callable

from fastmlp._model.input_encoder import FeatureKind

FEATURE_CLIP_LIMIT = 1e15
#: The variable z is a standardized column, which may be NaN; v is z with NaN replaced by 0 and
#: clipped to ±FEATURE_CLIP_LIMIT; a and b are the feature's constants.
FEATURE_FORMULAS = {
    FeatureKind.CLIPPED: "b * v / sqrt(1 + (a * v) * (a * v))",
    FeatureKind.MISSING: "isnan(z)",
    FeatureKind.RAMP: "min(max((v - a) * b, 0), 1)",
    FeatureKind.CATEGORY: "z == a",
    FeatureKind.LINEAR: "b * min(max(v, -a), a)",
}
#: Derivatives with respect to z, where z is not NaN. Those of the other kinds are 0.
FEATURE_DERIVATIVES = {
    FeatureKind.CLIPPED: "b / sqrt(1 + (a * v) * (a * v)) / (1 + (a * v) * (a * v))",
    FeatureKind.RAMP: "b * (min((v - a) * b, 0) == 0) * (1 - (min((v - a) * b, 1) == 1))",
    FeatureKind.LINEAR: "b * (1 - (min(abs(v), a) == a))",
}


def translate_formula(
    formula: str, translate_leaf: Callable[[str | float], str], translate_call: Callable[..., str]
) -> str:
    """Translate the syntax tree of `formula` in post-order.

    `translate_leaf` receives a variable's name or a number. `translate_call` receives a function's
    name, or one of add, sub, mult, div, usub and eq, followed by the translated operands.
    """

    def translate_node(node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return translate_leaf(name)
            case ast.Constant(int(number) | float(number)):
                return translate_leaf(number)
            case ast.Call(ast.Name(function), arguments):
                return translate_call(function, *map(translate_node, arguments))
            case ast.UnaryOp(operator, operand):
                return translate_call(_get_operator_name(operator), translate_node(operand))
            case ast.BinOp(left, infix, right) | ast.Compare(left, [infix], [right]):
                operands = translate_node(left), translate_node(right)
                return translate_call(_get_operator_name(infix), *operands)
        raise SyntaxError(f"formula {formula!r} has the unsupported term {ast.unparse(node)}")

    return translate_node(ast.parse(formula, mode="eval").body)


def _get_operator_name(operator: ast.AST) -> str:
    return type(operator).__name__.lower()
