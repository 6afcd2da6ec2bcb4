"""The hardware, library versions and resource usage of the current process."""

import platform
import re
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import threadpoolctl

import fastmlp
from fastmlp import _core


def get_instruction_set() -> str:
    """Return the name of the instruction set that fastmlp uses, such as "avx2"."""
    return _core.get_isa()


def get_thread_pool_info(user_api: str) -> dict[str, Any]:
    """Return threadpoolctl's description of the first thread pool with this `user_api`."""
    return next(pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == user_api)


def get_thread_limit() -> int:
    """Return the maximum number of threads that fastmlp uses by default."""
    return get_thread_pool_info("fastmlp")["num_threads"]


def read_process_status(field: str) -> int:
    """Return a numeric `field` of Linux's /proc/self/status. Memory sizes are in KiB."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def read_cpu_name() -> str:
    """Return the CPU's name with its family and model, or else the architecture's name."""
    path = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(.+?)\s*: (.*)", path.read_text())) if path.exists() else {}
    if "cpu family" not in fields:
        return platform.machine()
    # The model name of a virtual CPU often omits the generation.
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def describe_machine(packages: Iterable[str] = ()) -> str:
    """Return a description of the CPU, the BLAS, and the versions of NumPy and `packages`."""
    versions = [f"Python {platform.python_version()}", f"fastmlp {fastmlp.__version__}"]
    for package in ("numpy", *packages):
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            versions.append(f"{package} not installed (skipped)")
    blas = get_thread_pool_info("blas")
    return (
        f"{read_cpu_name()}, {get_thread_limit()} cores, {get_instruction_set()} engines. "
        f"BLAS: {blas['internal_api']} {blas['version']}, {blas.get('architecture')} kernel. "
        f"{', '.join(versions)}."
    )
