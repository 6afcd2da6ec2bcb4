"""The layout of the flat parameter vector."""

from typing import Literal, NamedTuple

from fastmlp._utils.arrays import Array

ParameterKind = Literal["weights", "biases", "numeric_embedding", "category_embedding"]


class ParameterSpec(NamedTuple):
    """One trainable array, as declared by a layer or an encoder."""

    kind: ParameterKind
    index: int  # type: ignore[assignment]  # among the branch's arrays of this kind
    shape: tuple[int, ...]
    key: str  # its name in a model file, without the branch prefix
    layer_index: int = 0  # the layer that it is frozen with
    is_penalized: bool = False  # the L2 penalty of the full-batch solvers applies to it
    is_output: bool = False  # the branch's raw predictions are linear in all such arrays


class Segment(NamedTuple):
    """The range of the flat parameter vector that holds one array."""

    spec: ParameterSpec
    branch_index: int
    start: int
    stop: int

    @property
    def key(self) -> str:
        """The array's name in a model file."""
        return get_branch_prefix(self.branch_index) + self.spec.key

    def get_view(self, vector: Array) -> Array:
        return vector[self.start : self.stop].reshape(self.spec.shape)


def get_branch_prefix(branch_index: int) -> str:
    """Return the prefix of a branch's array names in a model file."""
    return f"branches.{branch_index}." if branch_index else ""
