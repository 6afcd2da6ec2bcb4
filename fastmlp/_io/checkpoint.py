"""The checkpoint file, from which an interrupted fit resumes."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Lock
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from fastmlp._data.array_dataset import ArrayDataset
from fastmlp._data.dataset import Dataset
from fastmlp._io.atomic import FilePath
from fastmlp._io.serialization import FORMAT_VERSION, SerializedModel
from fastmlp._training.checkpoint import CheckpointEntry, SavedRun
from fastmlp._training.divergence import DivergenceError
from fastmlp._utils.checks import warn_caller
from fastmlp._version import __version__

Value = TypeVar("Value")

_WRITE_INTERVAL_FACTOR = 100  # the time between writes, in multiples of a write's duration
#: The arguments that can differ in the call that resumes.
_IGNORED_ARGUMENTS = frozenset(
    {"threads", "n_jobs", "progress", "verbose", "callback", "max_seconds", "checkpoint"}
)


@dataclass(eq=False)
class Checkpoint:
    """The state of one fit's training calls. Without a `path` it stores nothing."""

    path: Path | None = None
    identity: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    runs: dict[str, SavedRun] = field(default_factory=dict)
    is_unfinished: bool = False
    _next_write_time: float = 0
    _lock: Lock = field(default_factory=Lock)

    def get_or_store(self, name: str, value: Value) -> Value:
        """Return the first call's `value` of a quantity that depends on chance or on timing."""
        return self.values.setdefault(name, value) if self.path else value

    def get_entry(self, member_index: int) -> CheckpointEntry | None:
        if self.path is None:
            return None
        name = str(member_index)
        return CheckpointEntry(self.runs.get(name), partial(self._update_run, name))

    def _update_run(self, name: str, run: SavedRun) -> None:
        with self._lock:
            self.runs[name] = run
            if (start_time := perf_counter()) >= self._next_write_time:
                # The first write raises, to report an unusable path before any work is lost.
                with _warn_on_os_error("updated") if self._next_write_time else nullcontext():
                    self.write()
                duration = perf_counter() - start_time
                self._next_write_time = start_time + _WRITE_INTERVAL_FACTOR * duration

    def write(self) -> None:
        from fastmlp._io.model_file import write_model

        assert self.path
        runs = self.runs.items()
        run_values = {name: run.values for name, run in runs}
        content = {"identity": self.identity, "values": self.values, "runs": run_values}
        arrays = {f"{name}.{key}": array for name, run in runs for key, array in run.arrays.items()}
        metadata = {"version": FORMAT_VERSION, "checkpoint": content}
        write_model(self.path, SerializedModel(metadata, arrays))

    def read(self) -> None:
        from fastmlp._io.model_file import read_verified_file

        assert self.path
        metadata, arrays = read_verified_file(os.fspath(self.path))
        content = metadata.get("checkpoint", {})
        if content.get("identity") != self.identity:
            raise ValueError(
                f"{self.path} is not a checkpoint of this fit: its data, arguments or version of "
                "fastmlp differ. Delete it to start over, or pass another path"
            )
        self.values = content["values"]
        for name, values in content["runs"].items():
            own = {k.partition(".")[2]: a for k, a in arrays.items() if k.startswith(f"{name}.")}
            self.runs[name] = SavedRun(values, own)


@contextmanager
def open_checkpoint(
    path: FilePath | None, arguments: dict[str, Any], *datasets: Dataset | None
) -> Iterator[Checkpoint]:
    """Yield the fit's checkpoint. On exit, update the file if it is unfinished, else delete it."""
    if path is None:
        yield Checkpoint()
        return
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be the path of a file, not {path!r}")
    path = Path(path)
    checkpoint = Checkpoint(path, _compute_fit_fingerprint(arguments, datasets))
    if path.exists():
        checkpoint.read()
    try:
        yield checkpoint
    except BaseException as error:
        checkpoint.is_unfinished = not isinstance(error, DivergenceError)  # which would recur
        raise
    finally:
        if not checkpoint.is_unfinished:
            with _warn_on_os_error("deleted"):
                path.unlink(missing_ok=True)
        elif os.path.exists(path):
            with _warn_on_os_error("updated"):
                checkpoint.write()


@contextmanager
def _warn_on_os_error(action: str) -> Iterator[None]:
    """Continue the fit if the disk is full, or if another process has locked the file."""
    try:
        yield
    except OSError as error:
        warn_caller(f"the checkpoint could not be {action}: {error.strerror or error}")


def _compute_fit_fingerprint(
    arguments: dict[str, Any], datasets: tuple[Dataset | None, ...]
) -> str:
    fixed = {name: value for name, value in arguments.items() if name not in _IGNORED_ARGUMENTS}
    fingerprints = [data and data.map_reduce(ArrayDataset.compute_fingerprint) for data in datasets]
    text = json.dumps([__version__, fingerprints, fixed], default=_to_json_value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)
