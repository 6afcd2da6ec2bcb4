"""The `--strict-skips` option, with which CI fails on a missing optional dependency."""

import shutil
import subprocess
import sys
from pathlib import Path

SKIPPED_TESTS = """
import pytest

@pytest.mark.skipif(True, reason="a declared condition")
def test_marker(): pass

def test_platform(): pytest.skip("this CPU has no such instruction")

def test_missing_module(): pytest.importorskip("no_such_module")

def test_other_reason(): pytest.skip("to do")

@pytest.mark.xfail
def test_expected_failure(): assert False
"""


def test_only_unexpected_skips_fail(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_functions.py").write_text(SKIPPED_TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')")
    command = [sys.executable, "-m", "pytest", "--strict-skips", "--continue-on-collection-errors"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 failed, 2 skipped, 1 xfailed, 1 error" in output
    assert "FAILED test_functions.py::test_missing_module" in output
    assert "FAILED test_functions.py::test_other_reason" in output
