"""The order of the Cython includes, the core's imports, and the build's instruction sets."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src"
MODULES = ["engine/engine.pyx", "engine/integer_engine.pyx", "core/core.pyx"]


def test_core_imports_only_utils():
    text = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.pyx"))
    assert set(re.findall(r"(?m)^from fastmlp\.(\w+)", text)) == {"_utils"}


def find_included_files(module):
    names = re.findall(r'(?m)^include "(.+)"', module.read_text("utf-8"))
    return [(module.parent / name).resolve() for name in names]


def read_code(part):
    """Return the text of `part` without its comments and strings."""
    return re.sub(r'(?s)""".*?"""|"[^"\n]*"|#[^\n]*', "", part.read_text("utf-8"))


def find_defined_names(code):
    """Return the top-level functions, types and constants of a Cython file."""
    functions = re.findall(r"(?m)^(?:cdef|cpdef|def) [^=(\n]*?(\w+)\(", code)
    types = re.findall(r"(?m)^(?:cdef (?:class|struct|enum)|ctypedef fused) (\w+)", code)
    types += re.findall(r"(?m)^ctypedef .*\(\*(\w+)\)", code)
    enums = "".join(re.findall(r"(?m)^cdef enum.*\n((?: .*\n)+)", code))
    constants = re.findall(r"(?m)^ +([A-Z]\w+)", enums) + re.findall(r"(?m)^([A-Z]\w+) =", code)
    return {*functions, *types, *constants}


def find_used_names(code):
    """Return the referenced functions, types and constants, excluding struct fields."""
    pattern = r"(?<![.\w])(?<!\(\*)(?:[a-z]\w*(?=\()|[a-z]+_\w+\b(?!=)|[A-Z]\w+)"
    return set(re.findall(pattern, code))


@pytest.mark.parametrize("module", MODULES)
def test_included_part_lists_the_earlier_parts_that_it_uses(module):
    parts = find_included_files(SOURCE / module)
    defined = {part: find_defined_names(read_code(part)) for part in parts}
    for index, part in enumerate(parts):
        external = find_used_names(read_code(part)) - defined[part]
        later = {name for other in parts[index + 1 :] for name in external & defined[other]}
        assert not later, f"{part.name} uses names from a later part"
        earlier = [other.stem for other in parts[:index] if external & defined[other]]
        listed = re.search(r"# Uses: ([^.]*)", part.read_text("utf-8"))
        assert (re.findall(r"\w+", listed[1]) if listed else []) == earlier, part.name


def test_every_part_is_included():
    modules = {SOURCE / module for module in MODULES}
    included = {part for module in modules for part in find_included_files(module)}
    assert included == set(SOURCE.rglob("*.pyx")) - modules


def test_shared_engine_code_does_not_depend_on_integer_instructions():
    """An integer engine reuses its base's compiled code, where these have the base's values."""
    macros = {"HAS_FAST_INT16", "HAS_INT8_DOT", "MIN_INT8_INPUT", "INTEGER_MR"}
    recompiled = find_included_files(SOURCE / "engine/integer_engine.pyx")
    kernels = [part for part in recompiled if part.stem in ("quantization", "integer_gemm")]
    forbidden = macros.union(*(find_defined_names(read_code(part)) for part in kernels))
    for part in set(find_included_files(SOURCE / "engine/engine.pyx")) - set(recompiled):
        assert not find_used_names(read_code(part)) & forbidden, part.name


def test_cpu_check_covers_every_compiler_flag():
    header = (SOURCE / "platform/simd.h").read_text("utf-8")
    instruction_sets = runpy.run_path(ROOT / "setup.py")["X86_INSTRUCTION_SETS"]

    def find_checked_features(isa):
        check = re.search(rf"(?s)cpu_has_{isa}\(void\) {{(.*?)}}", header)[1]
        features = set(re.findall(r"\bhas_([a-z0-9]+)", check))
        return features.union(*map(find_checked_features, re.findall(r"cpu_has_(\w+)", check)))

    assert instruction_sets
    for isa, (vector_bytes, flags, base) in instruction_sets.items():
        assert find_checked_features(isa) == {flag.removeprefix("-m") for flag in flags}
        assert base is None or instruction_sets[base].vector_bytes == vector_bytes
