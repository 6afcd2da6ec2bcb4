"""Validated access to the stored arrays from which the parts of a model restore themselves."""

from typing import Any, NamedTuple

import numpy as np

from fastmlp._utils.arrays import Array


class StateReader(dict[str, Array]):
    """The stored arrays that have not been read yet."""

    def find_keys(self, prefix: str) -> list[str]:
        return [key for key in self if key.startswith(prefix)]

    def pop_array(
        self, key: str, shape: tuple[int, ...], dtype: Any, *, allow_non_finite: bool = False
    ) -> Array:
        array = self.pop(key)
        dtype = np.dtype(dtype)
        if array.shape != shape or array.dtype.name != dtype.name:
            raise ValueError(
                f"{key} is {array.dtype} of shape {array.shape}, not {dtype} of shape {shape}"
            )
        if not (allow_non_finite or np.isfinite(array).all()):
            raise ValueError(f"{key} contains NaN or infinity")
        return array


class StoredRecords(NamedTuple):
    """The stored form of a record array: one array per field, under an explicit key."""

    dtype: np.dtype[Any]
    keys: dict[str, str]  # by field name

    def to_arrays(self, records: Array) -> dict[str, Array]:
        return {key: records[name] for name, key in self.keys.items()}

    def is_present(self, reader: StateReader, prefix: str = "") -> bool:
        return any(prefix + key in reader for key in self.keys.values())

    def read(self, reader: StateReader, prefix: str = "") -> Array:
        """Return the records, or none if they are absent. The core validates their indices."""
        if not self.is_present(reader, prefix):
            return np.zeros(0, self.dtype)
        records = np.zeros(reader[prefix + next(iter(self.keys.values()))].size, self.dtype)
        for name, key in self.keys.items():
            records[name] = reader.pop_array(prefix + key, records.shape, self.dtype[name])
        return records
