"""Assembly and writing of an exported C source file and its header."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fastmlp._io.atomic import FilePath, write_atomically
from fastmlp._io.exporters.c_forward import ForwardPass
from fastmlp._io.exporters.c_jacobian import generate_jacobian_statements
from fastmlp._io.exporters.c_source import (
    C_TYPES,
    TranslationUnit,
    format_array,
    format_string_literal,
)
from fastmlp._io.exporters.export import Export
from fastmlp._utils.checks import warn_caller

_KEYWORD_PATTERN = re.compile(
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|"
    "inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|"
    "union|unsigned|void|volatile|while|_Bool|_Complex|_Imaginary"
)
# Only a header that starts with this text is overwritten, so it must not change between releases.
_BANNER = "/* A multilayer perceptron, exported by fastmlp."
_HEADER_TEMPLATE = """\
{banner} {layer_sizes}; C99 or C++; link with -lm.
 * The functions are stateless and thread-safe.
 */
#ifndef $_FASTMLP_H
#define $_FASTMLP_H
#ifdef __cplusplus
extern "C" {{
#endif

enum {{ $_n_inputs = {column_count}, $_n_outputs = {output_count} }};

{declarations}
#ifdef __cplusplus
}}
#endif
#endif
"""
_PREAMBLE = """\
#include <math.h>

#ifdef __cplusplus
#define $_restrict __restrict
#else
#define $_restrict restrict
#endif
"""


class _PublicFunction(NamedTuple):
    comment: str
    signature: str
    statements: list[str]

    def format_declaration(self) -> str:
        return f"/* {self.comment} */\n{self.signature};\n"

    def format_definition(self) -> str:
        body = "".join(f"    {statement}\n" for statement in self.statements)
        return f"{self.signature}\n{{\n{body}}}\n"


def write_c(path: FilePath, export: Export, name: str, with_jacobian: bool) -> None:
    """Write the source to `path`, and a header with the same stem if `path` has a C suffix."""
    is_identifier = isinstance(name, str) and name.isascii() and name.isidentifier()
    if not is_identifier or _KEYWORD_PATTERN.fullmatch(name):
        raise ValueError(f"name must be a C identifier, such as 'model', got {name!r}")
    texts = _generate_files(export, with_jacobian)
    header, source = (text.replace("$", name).encode("ascii") for text in texts)
    write_atomically(path, source)
    source_path = Path(os.fsdecode(path))
    if source_path.suffix not in (".c", ".cc", ".cpp"):
        return
    header_path = source_path.with_suffix(".h")
    if header_path.exists() and not header_path.read_bytes().startswith(_BANNER.encode()):
        warn_caller(f"{header_path} was not overwritten, because fastmlp did not generate it")
    else:
        write_atomically(header_path, header)


def _generate_files(export: Export, with_jacobian: bool) -> tuple[str, str]:
    """Return the header and the source, which repeats the header to be self-contained."""
    architecture = export.architecture
    unit = TranslationUnit(architecture.dtype)
    io_type = C_TYPES[export.io_dtype.name]
    functions = [
        _PublicFunction(
            "Read one row of $_n_inputs unscaled values from x, and write $_n_outputs values to y.",
            f"void $_predict(const {io_type} *x, {io_type} *y)",
            ForwardPass(export, unit).generate_statements(),
        )
    ]
    if with_jacobian:
        functions.append(
            _PublicFunction(
                "Compute y, and write dy[o]/dx[i] to dy_dx[o * $_n_inputs + i].",
                f"void $_jacobian(const {io_type} *x, {io_type} *y, {io_type} *dy_dx)",
                generate_jacobian_statements(export, unit),
            )
        )
    string_arrays = _collect_string_arrays(export)
    declarations = [function.format_declaration() for function in functions]
    declarations += [f"extern {declaration};\n" for declaration in string_arrays]
    header = _HEADER_TEMPLATE.format(
        banner=_BANNER,
        layer_sizes="-".join(map(str, architecture.layer_sizes)),
        column_count=architecture.column_count,
        output_count=architecture.output_count,
        declarations="\n".join(declarations),
    )
    definitions = [
        *(format_array(declaration, items, 1) for declaration, items in string_arrays.items()),
        *unit.definitions.values(),
        *(function.format_definition() for function in functions),
    ]
    return header, "\n".join([header, _PREAMBLE, *definitions])


def _collect_string_arrays(export: Export) -> dict[str, list[str]]:
    """Return the null-terminated items of each public string array, keyed by its declaration."""
    values_by_name: dict[str, Iterable[object]] = {
        "feature_names": export.feature_names,
        "labels": export.labels,
        **{f"categories_{column}": values for column, values in export.categories.items()},
    }
    return {
        f"const char *const $_{name}[]": [*literals, "0"]
        for name, values in values_by_name.items()
        if (literals := [format_string_literal(str(value)) for value in values])
    }
