"""Optional dependencies, which are imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Add installation instructions to an ImportError from the enclosed imports."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{feature} requires the {extra!r} extra ({error}). Install fastmlp[{extra}], "
            f'for example with `pip install ".[{extra}]"` in the repository root'
        ) from error
