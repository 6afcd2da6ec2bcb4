import os
import re
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from fastmlp import _core

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=500)
settings.load_profile("seeded")

MISSING_DEPENDENCY_PATTERN = re.compile(r"could not import|not installed")
PLATFORM_PATTERN = re.compile(r"\b(CPU|NEON|instruction set|vector width|Linux|macOS|Windows)\b")


def pytest_addoption(parser):
    parser.addoption(
        "--strict-skips",
        action="store_true",
        help="fail a test that is skipped for a reason other than the platform or the CPU",
    )


def is_expected_skip(reason, node):
    """Return whether a skip is due to a `skipif` marker of `node` or names a platform property."""
    if MISSING_DEPENDENCY_PATTERN.search(reason):
        return False
    declared_reasons = [marker.kwargs.get("reason") for marker in node.iter_markers("skipif")]
    return reason in declared_reasons or bool(PLATFORM_PATTERN.search(reason))


def fail_unexpected_skip(report, node):
    if node.config.getoption("strict_skips") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not is_expected_skip(reason, node):
            report.outcome = "failed"
            report.longrepr = f"unexpected skip with --strict-skips: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_unexpected_skip((yield), item)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_unexpected_skip((yield), collector)


@pytest.fixture(params=_core.SUPPORTED_ISAS)
def isa(request):
    """Run the test on each instruction set that this CPU supports."""
    previous_isa = _core.get_isa()
    _core.select_isa(request.param)
    yield request.param
    _core.select_isa(previous_isa)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(params=["int16", "int8"])
def precision(request):
    return request.param


@pytest.fixture
def integer_isa(isa, precision):
    """Run the test on each instruction set that uses integer GEMM for `precision`."""
    if "dotprod" in _core.BUILT_ISAS and (isa, precision) != ("dotprod", "int8"):
        pytest.skip("NEON uses floating-point GEMM for this precision")


@pytest.fixture(scope="module")
def client():
    """Return a Dask client with two local worker processes, as the module's default scheduler."""
    from dask.distributed import Client, LocalCluster

    with mock.patch.dict(os.environ):  # Dask does not restore the variables that it sets
        os.environ.pop("OMP_NUM_THREADS", None)
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
        with cluster, Client(cluster) as client:
            yield client
