"""Live views of a network's weights and biases."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastmlp._model.input_stage import Scaling
from fastmlp._utils.arrays import Array, as_real_array

QUANTIZED_READ_ONLY_MESSAGE = (
    "a quantized network is frozen. Train or change the original, and quantize that again"
)


class LayerArrays(tuple[Array, ...]):
    """One live array for each layer. Assigning to an item writes into the network."""

    before_assignment: Callable[[], None] = staticmethod(lambda: None)

    def __setitem__(self, index: int | slice, values: Any) -> None:
        self.before_assignment()
        if isinstance(index, slice):
            assign_layers(self[index], values, "the assigned list")
        else:
            assign_layers([self[index]], [values], "the assigned array")

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)  # a copy no longer refers to the network


def assign_layers(targets: Iterable[Array], values: Iterable[Any], name: str) -> None:
    """Copy all `values` into `targets`, or raise an error without copying any."""
    targets = list(targets)
    values = list(values)
    if not all(target.flags.writeable for target in targets):
        raise ValueError(QUANTIZED_READ_ONLY_MESSAGE)
    if len(values) != len(targets):
        raise ValueError(f"{name} has {len(values)} layers, but the network has {len(targets)}")
    checked = []
    for layer, (target, value) in enumerate(zip(targets, values, strict=True)):
        label = f"{name}[{layer}]" if len(targets) > 1 else name
        array = as_real_array(value, label)
        if array.shape != target.shape:
            raise ValueError(f"{label} has shape {array.shape}, but must have {target.shape}")
        with np.errstate(over="ignore"):
            checked.append(array.astype(target.dtype))
        if not np.isfinite(checked[-1]).all():
            raise ValueError(f"{label} contains NaN or infinity, or overflows {target.dtype}")
    for target, array in zip(targets, checked, strict=True):
        target[...] = array


def make_read_only(scaling: Scaling | None) -> Scaling | None:
    """Return a read-only view, because the compiled model holds its own copy of `scaling`."""
    return scaling and Scaling(*(np.broadcast_to(part, part.shape) for part in scaling))
