"""The import of the package, its import errors and `show_config`."""

import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import fastmlp
from fastmlp import _core


def run_python(code, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
    )


def test_import_does_not_load_heavy_modules():
    loaded = run_python("import sys, fastmlp; print(*sys.modules)").stdout.split()
    assert {"fastmlp.kernels", "fastmlp.sizing"} <= set(loaded)
    heavy_modules = {
        "scipy",
        "sklearn",
        "onnx",
        "matplotlib",
        "pandas",
        "tqdm",
        "safetensors",
        "joblib",
    }
    assert not heavy_modules.intersection(loaded)


def test_import_error_names_missing_extra():
    code = "import sys; sys.modules['sklearn'] = None; from fastmlp import MLPClassifier"
    assert "fastmlp[sklearn]" in run_python(code).stderr


def test_import_of_unbuilt_checkout_suggests_install(tmp_path):
    (tmp_path / "fastmlp").mkdir()
    shutil.copy(fastmlp.__file__, tmp_path / "fastmlp")
    code = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'edit' not in str(f)]\n"
    assert "pip install -e ." in run_python(code + "import fastmlp", tmp_path).stderr


@pytest.mark.parametrize("requested_isa", ["", *_core.BUILT_ISAS, "mmx"])
def test_isa_selection_by_environment_variable(requested_isa):
    result = run_python("import fastmlp; fastmlp.show_config()", FASTMLP_ISA=requested_isa)
    if requested_isa in ("", *_core.SUPPORTED_ISAS):
        assert f"in use: {requested_isa or _core.SUPPORTED_ISAS[-1]}\n" in result.stdout
    else:
        is_built = requested_isa in _core.BUILT_ISAS
        reason = "not supported by this CPU" if is_built else "no such instruction set"
        assert f"FASTMLP_ISA={requested_isa}: {reason}" in result.stderr


def test_no_library_links_openmp():
    libraries = list(Path(fastmlp.__file__).parent.rglob(f"*{EXTENSION_SUFFIXES[-1]}"))
    assert len(libraries) > 2
    for library in libraries:
        assert b"libgomp" not in library.read_bytes()
        assert b"libomp" not in library.read_bytes()


def test_plot_is_available_without_import():
    assert run_python("import fastmlp; fastmlp.plot.learning_curves").stderr == ""
