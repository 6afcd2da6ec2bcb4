"""The multilayer perceptron for CPUs.

Estimators, which need the "sklearn" extra:
    MLPClassifier, MLPRegressor
Networks:
    Network, History, Epoch, DivergenceError, load
Integration with compiled code:
    Snapshot, get_include, show_config
Submodules:
    sizing (choosing hidden layers), kernels (single operations), plot (needs the "plot" extra)
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("fastmlp._core") is None:
    raise ImportError(
        f"fastmlp was imported from {__path__[0]}, where its compiled core is not built. "
        "A source checkout hides an installed copy: run Python from another directory, or "
        "build in place with `pip install -e .`"
    )

from fastmlp import kernels, sizing
from fastmlp._config import show_config
from fastmlp._data.backends import register_backend as _register_backend
from fastmlp._history import Epoch, History
from fastmlp._io.snapshot import Snapshot, get_include
from fastmlp._load import load
from fastmlp._network import Network
from fastmlp._training.divergence import DivergenceError
from fastmlp._version import __version__

if TYPE_CHECKING:
    from fastmlp.estimators import MLPClassifier as MLPClassifier
    from fastmlp.estimators import MLPRegressor as MLPRegressor

_register_backend("to_delayed", "fastmlp._dask")

# The estimators are omitted, so that `import *` works without scikit-learn.
__all__ = [
    "DivergenceError",
    "Epoch",
    "History",
    "Network",
    "Snapshot",
    "__version__",
    "get_include",
    "kernels",
    "load",
    "show_config",
    "sizing",
]


def __getattr__(name: str) -> Any:
    """Import the names that need an extra on first use."""
    if name in ("estimators", "plot"):
        return import_module(f"fastmlp.{name}")
    if name in ("MLPClassifier", "MLPRegressor"):
        return getattr(import_module("fastmlp.estimators"), name)
    raise AttributeError(f"module 'fastmlp' has no attribute {name!r}")


def __dir__() -> list[str]:
    """List the public names, including those whose extra is installed but not yet imported."""
    estimators = ["MLPClassifier", "MLPRegressor"] if find_spec("sklearn") else []
    return [*__all__, *estimators, *(["plot"] if find_spec("matplotlib") else [])]
