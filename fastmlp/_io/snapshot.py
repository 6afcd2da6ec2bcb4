"""Snapshots and ctypes bindings for the C API in fastmlp.h."""

from ctypes import CFUNCTYPE, c_int, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from fastmlp import _core
from fastmlp._utils.arrays import Array

_INFERENCE_PROTOTYPE = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p)
_REFCOUNT_PROTOTYPE = CFUNCTYPE(None, c_void_p)


def get_include() -> str:
    """Return the include directory that contains `fastmlp.h` and `fastmlp.pxd`."""
    return str(Path(__file__).parents[1] / "include")


def _bind_entry_point(name: str, address: int) -> object:
    prototype = _REFCOUNT_PROTOTYPE if name in ("retain", "release") else _INFERENCE_PROTOTYPE
    return prototype(address)


class Snapshot(_core.HandleOwner):
    """An immutable copy of a network for compiled code, returned by `Network.snapshot`.

    Attributes
    ----------
    handle : int
        The address of the `fastmlp_model`. It is valid until this object is destroyed and
        every call to `retain` has been matched by a call to `release`.
    n_inputs, n_outputs, scratch_bytes : int
    ctypes
        The functions of `fastmlp.h`, for ctypes and Numba. `predict` and `jacobian` for
        float64, and `predictf` and `jacobianf` for float32, take `(handle, x, rows, out,
        scratch)` and return 0, or 1 for a non-finite input. `retain` and `release` take
        the handle. As in C, the pointers are not validated.
    """

    ctypes = SimpleNamespace(
        **{name: _bind_entry_point(name, address) for name, address in _core.ENTRY_POINTS.items()}
    )

    def new_scratch(self) -> Array:
        """Return a scratch buffer of `scratch_bytes` bytes. Each calling thread needs its own."""
        return np.empty(self.scratch_bytes, np.uint8)
