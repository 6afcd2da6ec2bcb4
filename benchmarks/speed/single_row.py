"""Time single-row calls from C and from Python against FANN, mlpfile and scikit-learn."""

import ctypes
import subprocess
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

import fastmlp
from benchmarks.common.cli import create_parser
from benchmarks.common.machine import describe_machine
from benchmarks.common.reporting import format_number, format_speedup, format_table, report_sections
from benchmarks.common.timing import time_interleaved
from benchmarks.common.workloads import LEARNING_RATE, Workload
from benchmarks.speed.predictors import create_mlpfile_model
from benchmarks.speed.trainers import create_fann_network, create_sklearn_model

ROW_COUNT = 2000
ROUND_COUNT = 15


def format_row(
    label: str, workload: Workload, seconds: float, peer_name: str, peer_seconds: float
) -> list[str]:
    return [
        label,
        str(workload),
        format_number(1e6 * seconds),
        peer_name,
        format_number(1e6 * peer_seconds),
        format_speedup(peer_seconds / seconds),
    ]


def compile_loops(network: fastmlp.Network) -> ctypes.CDLL:
    """Compile row_loops.c together with the C export of `network`, and load the library."""
    source_path = Path(__file__).with_name("row_loops.c")
    with tempfile.TemporaryDirectory() as build_directory:
        network.to_c(Path(build_directory, "exported.c"), "exported")
        command = ["cc", "-O2", "-shared", "-fPIC", "-I", fastmlp.get_include(), source_path]
        command += ["exported.c", "-o", "loops.so", "-lfloatfann", "-lm"]
        subprocess.run(command, cwd=build_directory, check=True)
        return ctypes.CDLL(Path(build_directory, "loops.so"))


def compare_c_calls(workload: Workload) -> list[list[str]]:
    network = workload.create_network()
    X = workload.generate_data()[0]
    outputs = np.empty((len(X), 1), np.float32)
    loops = compile_loops(network)
    snapshot = network.snapshot()
    data_arguments = (X.ctypes, outputs.ctypes, *map(ctypes.c_size_t, X.shape))
    handle = ctypes.c_void_p(snapshot.handle)
    scratch = snapshot.new_scratch()
    calls = {
        "`fastmlp_predictf`": partial(
            loops.run_fastmlp_loop, *data_arguments, handle, scratch.ctypes
        ),
        "`to_c`, at -O2": partial(loops.run_exported_loop, *data_arguments),
        "FANN": partial(loops.run_fann_loop, *data_arguments, create_fann_network(workload)[1]),
    }
    for call in calls.values():
        outputs.fill(np.nan)
        call()
        np.testing.assert_allclose(outputs, network.predict(X), atol=1e-5)
    loop_seconds = time_interleaved(calls, ROUND_COUNT)
    peer_seconds = loop_seconds.pop("FANN") / len(X)
    return [
        format_row(label, workload, seconds / len(X), "`fann_run`", peer_seconds)
        for label, seconds in loop_seconds.items()
    ]


def compare_jacobian(workload: Workload) -> list[str]:
    x = workload.generate_data()[0][0]
    calls = {
        "fastmlp": partial(workload.create_network().jacobian, x),
        "peer": partial(create_mlpfile_model(workload).jacobian, x),
    }
    np.testing.assert_allclose(calls["fastmlp"](), calls["peer"](), atol=1e-5)
    seconds = time_interleaved(calls, ROUND_COUNT)
    return format_row("`jacobian`", workload, seconds["fastmlp"], "mlpfile", seconds["peer"])


def compare_partial_fit(workload: Workload) -> list[str]:
    X, y = workload.generate_data()
    batches = cycle([(X[i : i + 1], y[i : i + 1].ravel()) for i in range(len(X))])
    network = workload.create_network()
    peer = create_sklearn_model(workload).set_params(warm_start=False)
    calls = {
        "fastmlp": lambda: network.partial_fit(*next(batches), learning_rate=LEARNING_RATE),
        "peer": lambda: peer.partial_fit(*next(batches)),
    }
    seconds = time_interleaved(calls, ROUND_COUNT)
    return format_row(
        "`partial_fit`", workload, seconds["fastmlp"], "scikit-learn", seconds["peer"]
    )


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    rows = compare_c_calls(Workload((8, 16, 1), 1, ROW_COUNT, "sigmoid"))
    for layer_sizes in ((8, 16, 1), (40, 100, 100, 10), (32, 128, 128, 1)):
        rows.append(compare_jacobian(Workload(layer_sizes, 1, ROW_COUNT)))
    rows.append(compare_partial_fit(Workload((8, 16, 1), 1, ROW_COUNT)))
    rows.append(compare_partial_fit(Workload((64, 100, 10), 1, ROW_COUNT, is_classification=True)))
    table = format_table(["One row", "Network", "µs", "Peer", "Peer's µs", "Speedup"], rows)
    machine = describe_machine(["scikit-learn", "mlpfile"])
    report_sections({"one-row": f"{table}\n\n{machine}"}, arguments.write)


if __name__ == "__main__":
    main()
