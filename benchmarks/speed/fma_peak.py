"""Measurement of one core's peak float32 FMA throughput on the instruction set in use."""

import sys
import tempfile
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

from benchmarks.common.machine import get_instruction_set
from benchmarks.common.reporting import REPOSITORY_ROOT
from benchmarks.common.timing import call_with_timing

ITERATION_COUNT = 30_000_000
VECTOR_BYTES = {"generic": 16, "avx2": 32, "avx512": 64}


@cache
def _build_fma_loop() -> ModuleType:
    """Compile and import fma_loop.pyx."""
    from Cython.Build import cythonize
    from setuptools import Distribution, Extension

    include_directory = str(REPOSITORY_ROOT / "src" / "platform")
    vector_bytes = VECTOR_BYTES[get_instruction_set().split("_")[0]]
    extension = Extension(
        "fma_loop",
        [str(Path(__file__).with_name("fma_loop.pyx"))],
        include_dirs=[include_directory],
        define_macros=[("VECTOR_BYTES", str(vector_bytes)), ("REAL_BYTES", "4")],
        extra_compile_args=["-O3", "-march=native"],
    )
    with tempfile.TemporaryDirectory() as build_directory:
        modules = cythonize(
            [extension], include_path=[include_directory], build_dir=build_directory, quiet=True
        )
        build = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
        build.build_lib = build.build_temp = build_directory
        build.ensure_finalized()
        build.run()
        sys.path.append(build_directory)
        return import_module("fma_loop")


def measure_peak_flops() -> float:
    """Return the FLOP/s of a loop of independent FMA instructions."""
    run_fma_loop = _build_fma_loop().run_fma_loop
    (flop_count, _), seconds = call_with_timing(partial(run_fma_loop, ITERATION_COUNT, 0.5))
    return flop_count / seconds
