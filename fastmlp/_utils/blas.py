"""Thread limits for NumPy's BLAS, and interruptible calls of LAPACK."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Event, Lock, Thread, current_thread, main_thread
from typing import Any

from fastmlp._utils.arrays import Array
from fastmlp._utils.parallel import POLL_SECONDS

_MIN_INTERRUPTIBLE_ORDER = 800  # a smaller matrix is factorized within a tenth of a second


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SharedLimit:
    """A reference-counted limit. Only the thread that applied it can restore the original."""

    def __init__(self) -> None:
        self.user_count = 0
        self.exit_stack = ExitStack()
        self.limiter: Any = None

    def apply_limit(self, max_threads: int) -> None:
        if current_thread() is main_thread():
            self.limiter = self.exit_stack.enter_context(
                _get_blas_controller().limit(limits=max_threads)
            )
        else:  # the calling thread can exit before `user_count` reaches 0
            is_set, should_restore = Event(), Event()
            (
                owner := Thread(target=self._hold_limit, args=(max_threads, is_set, should_restore))
            ).start()
            self.exit_stack.callback(owner.join)
            self.exit_stack.callback(should_restore.set)
            is_set.wait()

    def _hold_limit(self, max_threads: int, is_set: Event, should_restore: Event) -> None:
        with _get_blas_controller().limit(limits=max_threads) as self.limiter:
            is_set.set()
            should_restore.wait()


_lock = Lock()
_main_thread_limit = _SharedLimit()
_worker_thread_limit = _SharedLimit()


@contextmanager
def limit_blas_threads(max_threads: int) -> Iterator[None]:
    """Limit BLAS to `max_threads`. The setting is global, so an active limit is shared instead."""
    limit = _main_thread_limit if current_thread() is main_thread() else _worker_thread_limit
    with _lock:
        is_unlimited = not (_main_thread_limit.limiter or _worker_thread_limit.limiter)
        if is_unlimited and any(
            each.num_threads > max_threads for each in _get_blas_controller().lib_controllers
        ):
            limit.apply_limit(max_threads)
        limit.user_count += 1
    try:
        yield
    finally:
        with _lock:
            limit.user_count -= 1
            if not limit.user_count:
                limit.exit_stack.close()
                limit.limiter = None


def _reset_limits_after_fork() -> None:
    """Reset the state, because a forked child lacks the threads that hold the limit and lock."""
    global _lock, _main_thread_limit, _worker_thread_limit
    for limit in (_main_thread_limit, _worker_thread_limit):
        if limit.limiter:
            limit.limiter.restore_original_limits()
    _lock, _main_thread_limit, _worker_thread_limit = Lock(), _SharedLimit(), _SharedLimit()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_limits_after_fork)


def call_interruptible(factorize: Callable[[Array], Array], matrix: Array) -> Array:
    """Return `factorize(matrix)`. LAPACK ignores Ctrl-C, so a long call runs on another thread."""
    if len(matrix) < _MIN_INTERRUPTIBLE_ORDER or current_thread() is not main_thread():
        return factorize(matrix)
    from concurrent.futures import ThreadPoolExecutor, wait

    executor = ThreadPoolExecutor(1)
    try:
        future = executor.submit(factorize, matrix)
        while not future.done():
            wait([future], POLL_SECONDS)
        return future.result()
    finally:
        executor.shutdown(wait=False)
