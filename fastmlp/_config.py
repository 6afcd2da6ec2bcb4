"""The build and runtime configuration: `show_config` and the threadpoolctl integration."""

import threadpoolctl

from fastmlp import _core
from fastmlp._version import __version__


def show_config() -> None:
    """Print the version, the instruction sets and the default thread limit."""
    print(f"fastmlp {__version__}")
    print(f"instruction set in use: {_core.get_isa()}")
    print(f"instruction sets built: {', '.join(_core.BUILT_ISAS)}")
    print(f"instruction sets this CPU has: {', '.join(_core.SUPPORTED_ISAS)}")
    print(f"threads: up to {_core.get_thread_limit()}")


class _PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "fastmlp"
    filename_prefixes = ("_core.",)
    check_symbols = ("fastmlp_thread_limit",)

    def get_num_threads(self) -> int:
        return _core.get_thread_limit()

    def set_num_threads(self, num_threads: int) -> None:
        _core.set_thread_limit(num_threads)

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_PoolController)
