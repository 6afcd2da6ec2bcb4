"""Generation of C99 text: expressions, literals, and the static definitions of one file.

Every symbol starts with the placeholder `$`, which `write_c` replaces by the caller's name, so that
one program can contain several models. User-supplied text appears only in escaped string literals.
"""

from string import ascii_letters, digits
from typing import Any, NamedTuple

import numpy as np

from fastmlp._io.exporters.formulas import translate_formula
from fastmlp._utils.arrays import Array

C_TYPES = {
    "float32": "float",
    "float64": "double",
    "int32": "long",
    "int64": "long",
    "uint8": "unsigned char",
}
#: The names of two scratch buffers. Each dense layer reads one and writes the other.
BUFFERS = ("buffers[0]", "buffers[1]")

_UNESCAPED_BYTES = frozenset(f"{ascii_letters}{digits} !#%&'()+,-./:;<=>[]^_{{|}}~".encode())
_CALL_TEMPLATES = {  # other functions come from libm; {f} is the suffix for float
    "add": "({0} + {1})",
    "sub": "({0} - {1})",
    "mult": "({0} * {1})",
    "div": "({0} / {1})",
    "usub": "(-{0})",
    "eq": "({0} == {1} ? 1.0{f} : 0.0{f})",
    "isnan": "(isnan({0}) ? 1.0{f} : 0.0{f})",
    "max": "({0} < {1} ? {1} : {0})",  # unlike fmax, this propagates NaN
    "min": "({0} > {1} ? {1} : {0})",
    "abs": "fabs{f}({0})",
    "sigmoid": "(1.0{f} / (1.0{f} + exp{f}(-{0})))",
}


class Buffer(NamedTuple):
    """The first `size` elements of a local C array."""

    name: str
    size: int


class TranslationUnit:
    """The static arrays and functions of a C file, in order of first use."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.real_type = C_TYPES[dtype.name]
        self.definitions: dict[str, str] = {}

    def define_function(self, name: str, template: str, **fields: object) -> str:
        """Define a function from `template`, and return its symbol."""
        self.definitions[name] = template.format(
            name=name, real=self.real_type, f=_get_float_suffix(self.dtype), **fields
        )
        return f"$_{name}"

    def define_array(self, name: str, values: Array) -> str:
        """Define a constant array unless `name` is already defined, and return its symbol."""
        if name not in self.definitions:
            suffix = _get_float_suffix(values.dtype)
            with np.printoptions(legacy=False):  # use the shortest digits that round-trip
                literals = [number + suffix for number in values.ravel().astype(str).tolist()]
            declaration = f"static const {C_TYPES[values.dtype.name]} $_{name}[{values.size}]"
            items_per_line = 2 + 16 // values.itemsize
            self.definitions[name] = format_array(declaration, literals, items_per_line)
        return f"$_{name}"

    def format_expression(self, formula: str) -> str:
        """Return `formula` as a C expression in the network's dtype."""
        suffix = _get_float_suffix(self.dtype)

        def format_leaf(leaf: str | float) -> str:
            return leaf if isinstance(leaf, str) else f"{float(leaf)!r}{suffix}"

        def format_call(function: str, *operands: str) -> str:
            return _CALL_TEMPLATES.get(function, function + "{f}({0})").format(*operands, f=suffix)

        return translate_formula(formula, format_leaf, format_call)


def _get_float_suffix(dtype: np.dtype[Any]) -> str:
    return "f" if dtype == np.float32 else ""


def get_symbol_prefix(branch_index: int) -> str:
    """Return the prefix of a branch's array names."""
    return f"branch_{branch_index}_" if branch_index else ""


def get_output_buffer(x: Buffer, size: int) -> Buffer:
    """Return a scratch buffer that does not overlap `x`."""
    return Buffer(BUFFERS[0] if x.name == BUFFERS[1] else BUFFERS[1], size)


def format_loop(iteration_count: int, statement: str) -> str:
    """Return a loop over `statement` with the index `i`."""
    return f"for (long i = 0; i < {iteration_count}; i++) {statement};"


def format_array(declaration: str, items: list[str], items_per_line: int) -> str:
    starts = range(0, len(items), items_per_line)
    lines = (", ".join(items[start : start + items_per_line]) for start in starts)
    return f"{declaration} = {{\n    " + ",\n    ".join(lines) + "\n};\n"


def format_string_literal(text: str) -> str:
    """Return an ASCII literal of the UTF-8 bytes of `text`.

    The escapes are octal, because a hexadecimal escape would include any digit that follows it.
    """
    encoded = text.encode("utf-8", "surrogatepass")
    characters = (chr(byte) if byte in _UNESCAPED_BYTES else f"\\{byte:03o}" for byte in encoded)
    return '"' + "".join(characters) + '"'
