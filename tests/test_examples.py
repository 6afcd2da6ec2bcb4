"""Run the programs in examples/. Each program asserts its own result."""

import importlib.util
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
BASIC_EXAMPLES = sorted(EXAMPLES_DIRECTORY.glob("*.py"))
INTEGRATION_EXAMPLES = sorted(
    path for path in EXAMPLES_DIRECTORY.glob("integration/*.py") if path.name != "pendulum.py"
)


@pytest.mark.parametrize("example", BASIC_EXAMPLES, ids=lambda path: path.name)
def test_basic_example_runs(example, capsys):
    runpy.run_path(example, run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("example", INTEGRATION_EXAMPLES, ids=lambda path: path.name)
def test_integration_example_runs(example, tmp_path, monkeypatch):
    """Use a subprocess, because these examples install import hooks and start worker processes."""
    if example.name == "torch_model.py" and importlib.util.find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")
    monkeypatch.setenv("CFLAGS", "-O0")  # compilation dominates the run time
    result = subprocess.run(
        [sys.executable, example], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout
