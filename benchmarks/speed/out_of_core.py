"""Fit and predict on memory-mapped arrays that are larger than the heap limit. Linux only.

A run needs 4.5 GiB in the temporary directory, and takes one to two minutes.
"""

import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from benchmarks.common.cli import create_parser
from benchmarks.common.machine import read_process_status
from benchmarks.common.reporting import format_table, report_sections
from fastmlp import Network

MIB = 2**20
COLUMN_COUNT = 128
BLOCK_ROW_COUNT = 2**14
FILE_SIZE_TO_HEAP_LIMIT_RATIO = 8
FILE_MIB_BY_DTYPE = {"float32": 4096, "uint8": 2304}


def write_dataset(output_directory: Path, dtype: str, row_count: int) -> np.ndarray:
    """Write X.npy and y.npy, and return the exact column means of X."""
    rng = np.random.default_rng(0)
    X = open_memmap(output_directory / "X.npy", "w+", dtype, (row_count, COLUMN_COUNT))
    y = open_memmap(output_directory / "y.npy", "w+", np.float32, (row_count,))
    column_sums = np.zeros(COLUMN_COUNT)
    for start in range(0, row_count, BLOCK_ROW_COUNT):
        block = rng.integers(0, 256, (BLOCK_ROW_COUNT, COLUMN_COUNT), np.uint8)
        X[start : start + BLOCK_ROW_COUNT] = block
        y[start : start + BLOCK_ROW_COUNT] = np.hypot(block[:, 0], block[:, -1], dtype=np.float32)
        column_sums += block.sum(axis=0)
    return column_sums / row_count


@contextmanager
def limit_heap(max_added_bytes: int) -> Iterator[None]:
    """Limit the heap's growth with RLIMIT_DATA, which does not count shared file mappings."""
    used_bytes = 1024 * read_process_status("VmData")
    previous_limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + max_added_bytes, previous_limits[1]))
    try:
        with suppress(MemoryError):
            np.empty(2 * max_added_bytes, np.uint8)
            raise RuntimeError(
                f"RLIMIT_DATA is not enforced: {2 * max_added_bytes} bytes were allocated "
                f"with max_added_bytes={max_added_bytes}"
            )
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, previous_limits)


def run_with_heap_limit(dtype: str, file_mib: int) -> list[str]:
    """Fit and predict on a file of `file_mib` MiB, verify the results, and return a table row."""
    row_count = file_mib * MIB // (COLUMN_COUNT * np.dtype(dtype).itemsize)
    heap_limit_mib = file_mib // FILE_SIZE_TO_HEAP_LIMIT_RATIO
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        column_means = write_dataset(directory, dtype, row_count)
        X, y = (np.load(directory / name, mmap_mode="r") for name in ("X.npy", "y.npy"))
        out = open_memmap(directory / "out.npy", "w+", np.float32, (row_count, 1))
        network = Network([COLUMN_COUNT, 16, 1], seed=0)
        with limit_heap(heap_limit_mib * MIB):
            network.fit(X, y, epochs=1, progress=False)
            network.predict(X, out=out)

        # The means standardize to zero only if the scaler counted every row exactly once.
        assert np.abs(network.activations(column_means, 0)).max() < 1e-9
        # An overflow of a 32-bit offset would corrupt the predictions of the last rows.
        last_rows = slice(-BLOCK_ROW_COUNT, None)
        assert np.array_equal(out[last_rows], network.predict(X[last_rows].astype(np.float32)))
        r_squared = 1 - np.mean((out[last_rows, 0] - y[last_rows]) ** 2) / np.var(y[last_rows])
        assert r_squared > 0.9, f"r_squared must exceed 0.9, got {r_squared}"
    return [
        f"{row_count:,} × {COLUMN_COUNT} {dtype}",
        f"{file_mib:,} MiB",
        f"{row_count * COLUMN_COUNT:,}",
        f"{heap_limit_mib} MiB",
        f"{r_squared:.4f}",
    ]


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    table = format_table(
        ["Dataset", "File size", "Elements", "Heap limit", "R² on the last rows"],
        [run_with_heap_limit(dtype, file_mib) for dtype, file_mib in FILE_MIB_BY_DTYPE.items()],
    )
    report_sections({"out-of-core": table}, arguments.write)


if __name__ == "__main__":
    main()
