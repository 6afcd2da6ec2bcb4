"""Execution of tasks on shards: in this process, or on the workers of a `distributed` client."""

from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from typing import Any

import dask
from dask.base import get_scheduler

Call = tuple[int, Callable[..., Any], Sequence[Any]]  # a shard index, a function and its blocks
_POLL_SECONDS = 0.5


class Executor:
    """Runs without a cluster: there is one shard, and Dask's own scheduler reads the partitions."""

    is_remote = False

    def compute_tasks(self, tasks: Sequence[Any]) -> list[Any]:
        return list(dask.compute(*tasks))

    def open_shards(self, max_count: int) -> int:
        """Assign up to `max_count` shards to worker threads, and return their count."""
        return 1

    def find_local_shards(self, collection: Any) -> list[list[int]] | None:
        """Return the shards on the workers that hold each partition, if it is persisted."""
        return None

    def persist_tasks(self, tasks: Sequence[Any], shard_indices: Sequence[int]) -> list[Any]:
        """Run each task on the worker of its shard, and leave the result there."""
        return self.compute_tasks(tasks)

    def run_calls(self, calls: Sequence[Call]) -> list[Any]:
        return [function(*blocks) for _, function, blocks in calls]


class ClusterExecutor(Executor):
    """If a shard's worker dies, the shard moves to another, and Dask recomputes its blocks."""

    is_remote = True

    def __init__(self, client: Any) -> None:
        self._client = client
        self._lock = Lock()
        self._addresses: list[str] = []  # of each shard's worker
        self._pinned_blocks: dict[tuple[Any, str], Any] = {}

    def open_shards(self, max_count: int) -> int:
        thread_counts = self._get_thread_counts()
        self._addresses = [
            address
            for thread_index in range(max(thread_counts.values()))
            for address in sorted(thread_counts)
            if thread_index < thread_counts[address]
        ][:max_count]
        return len(self._addresses)

    def find_local_shards(self, collection: Any) -> list[list[int]] | None:
        from distributed import futures_of

        futures = futures_of(collection)
        holders = self._client.who_has(futures)
        shards = {
            key[1]: [i for i, address in enumerate(self._addresses) if address in holders[key]]
            for key in (future.key for future in futures if isinstance(future.key, tuple))
        }
        return [shards[index] for index in sorted(shards)] or None

    def persist_tasks(self, tasks: Sequence[Any], shard_indices: Sequence[int]) -> list[Any]:
        futures: dict[int, Any] = {}
        for shard in set(shard_indices):
            own = [i for i, index in enumerate(shard_indices) if index == shard]
            submitted = self._client.compute(
                [tasks[i] for i in own], workers=[self._addresses[shard]], allow_other_workers=True
            )
            futures.update(zip(own, submitted, strict=True))
        return [futures[i] for i in range(len(tasks))]

    def run_calls(self, calls: Sequence[Call]) -> list[Any]:
        from distributed import wait

        while True:
            with self._lock:
                addresses = self._addresses
                futures = [self._submit_call(addresses[i], task, own) for i, task, own in calls]
            while addresses == self._addresses:
                try:
                    wait(futures, _POLL_SECONDS)
                except TimeoutError as error:
                    error.__traceback__ = None  # its reference cycle would keep the blocks alive
                else:
                    return self._client.gather(futures)
                self._reassign_shards()

    def _submit_call(
        self, address: str, function: Callable[..., Any], blocks: Sequence[Any]
    ) -> Any:
        # Without the restriction to one worker, Dask would balance the load by moving rows.
        submit = partial(self._client.submit, workers=[address], pure=False)
        for block in blocks:
            if (block.key, address) not in self._pinned_blocks:
                self._pinned_blocks[block.key, address] = submit(_pin_block, block)
        return submit(function, *(self._pinned_blocks[block.key, address] for block in blocks))

    def _reassign_shards(self) -> None:
        """Move each shard of a dead worker to the least loaded live one."""
        with self._lock:
            threads = self._get_thread_counts()
            addresses = list(self._addresses)
            for shard in (i for i, address in enumerate(addresses) if address not in threads):
                addresses[shard] = min(threads, key=lambda a: addresses.count(a) / threads[a])
            self._addresses = addresses
            self._pinned_blocks = {k: f for k, f in self._pinned_blocks.items() if k[1] in threads}

    def _get_thread_counts(self) -> dict[str, int]:
        """Return the thread count of each worker, waiting until there is one."""
        while not (thread_counts := self._client.nthreads()):
            self._client.wait_for_workers(1)
        return thread_counts


def get_executor() -> Executor:
    """Return the executor for Dask's current scheduler."""
    client = getattr(get_scheduler(), "__self__", None)
    return ClusterExecutor(client) if hasattr(client, "who_has") else Executor()


def _pin_block(block: Any) -> Any:
    return block
