"""The import rules of docs/architecture.md, and the package's public names."""

import ast
import pydoc
import re
from pathlib import Path

import pytest

import fastmlp
from fastmlp import Network

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "fastmlp"

# From the bottom up. A module may import from its own layer and those before it.
LAYERS = [
    "_version",
    "_history",
    "_utils",
    "_core",
    "_model",
    "_data",
    "_training",
    "_io",
    "_network",
    "kernels",
    "_config",
    "sizing",
    "plot",
    "estimators._preprocessing",
    "estimators._parameters",
    "estimators._fitting",
    "estimators._streaming",
    "estimators._fitted_state",
    "estimators._serialization",
    "estimators._attributes",
    "estimators._base",
    "estimators._streaming.partial_fit",
    "estimators",
    "_load",
    "_dask",
]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
    if path.parent.name != "_engines" and path != PACKAGE / "__init__.py"
}


def get_layer_index(module):
    matches = [layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")]
    return LAYERS.index(max(matches, key=len))


def list_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fastmlp"):
            yield from (
                f"{node.module}.{alias.name}".removeprefix("fastmlp.") for alias in node.names
            )


@pytest.mark.parametrize("module", MODULES)
def test_module_imports_only_lower_layers(module):
    assert not [
        name
        for name in list_imports(MODULES[module])
        if get_layer_index(name) > get_layer_index(module)
    ]


NETWORK_USERS = range(LAYERS.index("_network") + 1, LAYERS.index("_dask"))


@pytest.mark.parametrize("module", [m for m in MODULES if get_layer_index(m) in NETWORK_USERS])
def test_higher_layers_use_no_private_network_attribute(module):
    network = Network([1, 1])
    private = {name for name in dir(network) if re.match(r"_[a-z]", name)}
    assert "_model" in private
    used = {node.attr for node in ast.walk(MODULES[module]) if isinstance(node, ast.Attribute)}
    assert not used & private


@pytest.mark.parametrize("module", [m for m in MODULES if not m.startswith("_dask")])
def test_only_dask_backend_imports_dask(module):
    assert not re.search(r"(?m)^(import|from) (dask|distributed)\b", get_import_text(module))


@pytest.mark.parametrize("module", [m for m in MODULES if m.startswith("_dask")])
def test_dask_backend_does_not_import_estimators(module):
    assert "estimators" not in get_import_text(module)


def get_import_text(module):
    nodes = ast.walk(MODULES[module])
    return "\n".join(ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom))


def test_dir_and_help_list_public_names():
    expected = {*fastmlp.__all__, "MLPClassifier", "MLPRegressor", "plot"}
    assert set(dir(fastmlp)) == expected
    text = pydoc.render_doc(fastmlp, renderer=pydoc.plaintext)
    assert all(name in text for name in expected - {"__version__"})
