"""A thread-based map that supports cancellation."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from threading import Thread
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

#: On Windows, Ctrl-C does not interrupt a wait for a lock, so the main thread polls instead.
POLL_SECONDS = 0.05


def map_in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    thread_count: int,
    cancel: Callable[[], object] = lambda: None,
) -> list[Result]:
    """Return `function` of each item, in order. The calling thread processes the first item.

    After an exception or Ctrl-C, no further item starts and `cancel` must end the running calls.
    """
    results: list[Any] = [None] * len(items)
    pending = deque(range(1, len(items)))
    errors = []

    def claim_indices() -> Iterator[int]:
        # Without the GIL, a shared iterator could give two threads the same index.
        with suppress(IndexError):
            while True:
                yield pending.popleft()

    def call_and_catch(action: Callable[[], object]) -> None:
        try:
            action()
        except BaseException as error:
            errors.append(error)
            cancel()

    def process_items(*first_index: int) -> None:
        for index in chain(first_index, claim_indices()):
            if not errors:
                results[index] = function(items[index])

    worker_count = min(thread_count, len(items)) - 1
    workers = [Thread(target=call_and_catch, args=[process_items]) for _ in range(worker_count)]
    for worker in workers:
        worker.start()
    if items:
        call_and_catch(partial(process_items, 0))
    for worker in workers:
        while worker.is_alive():
            call_and_catch(partial(worker.join, POLL_SECONDS))
    if errors:
        raise errors[0]
    return results
