"""Fusion of all the work on one partition into a single task.

Between two tasks, an idle worker can steal the second and have the rows transferred. Dask's own
fusion stops where X and y branch from one table.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from dask.core import get, istask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

_SHARED_OWNER_ID = -1  # the owner of a task that several partitions depend on


@dataclass
class _Subgraph:
    tasks: dict[Hashable, Any]
    input_keys: list[Hashable]  # computed outside the subgraph
    output_keys: list[Hashable]

    def __call__(self, function: Callable[..., Any], arguments: Sequence[Any], *inputs: Any) -> Any:
        nodes = {
            key: DataNode(key, value) for key, value in zip(self.input_keys, inputs, strict=True)
        }
        return function(get(self.tasks | nodes, self.output_keys), *arguments)


class FusedPartitions:
    def __init__(self, partitions: Sequence[Sequence[Any]]) -> None:
        """`partitions` lists the delayed values of each partition."""
        graphs = {id(value.dask): value.dask for values in partitions for value in values}
        output_keys = [[value.key for value in values] for values in partitions]
        graph, dependencies = cull(dict(HighLevelGraph.merge(*graphs.values())), output_keys)
        owners = _find_owners(graph, dependencies, output_keys)
        self._subgraphs = [_extract_subgraph(graph, dependencies, owners, k) for k in output_keys]
        self._shared_tasks = cull(graph, [subgraph.input_keys for subgraph in self._subgraphs])[0]

    def map_values(
        self, function: Callable[..., Any], arguments: Sequence[Sequence[Any]]
    ) -> list[Any]:
        """Return a task per partition that calls `function` on its values and its `arguments`."""
        name = f"partition-{uuid4().hex}"
        function_key = f"function-{name}"  # a separate node, so that it is sent only once
        tasks: dict[Any, Any] = {function_key: DataNode(function_key, function)}
        for i, (subgraph, own) in enumerate(zip(self._subgraphs, arguments, strict=True)):
            inputs = map(TaskRef, subgraph.input_keys)
            tasks[name, i] = Task((name, i), subgraph, TaskRef(function_key), own, *inputs)
        graph = HighLevelGraph.from_collections(name, self._shared_tasks | tasks)
        return [Delayed((name, i), graph, layer=name) for i in range(len(arguments))]


def _find_owners(
    graph: dict[Any, Any], dependencies: dict[Any, list[Any]], output_keys: list[list[Any]]
) -> dict[Any, int]:
    """Return the one partition that depends on each task. A shuffle's barrier counts as shared."""
    owners = {key: _SHARED_OWNER_ID for key in graph if getattr(graph[key], "block_fusion", False)}
    for index, keys in enumerate(output_keys):
        pending = list(keys)
        while pending:
            if (owner := owners.get(key := pending.pop())) not in (index, _SHARED_OWNER_ID):
                owners[key] = index if owner is None else _SHARED_OWNER_ID
                pending += dependencies[key]
    return owners


def _extract_subgraph(
    graph: dict[Any, Any],
    dependencies: dict[Any, list[Any]],
    owners: dict[Any, int],
    output_keys: list[Any],
) -> _Subgraph:
    """Return a partition's own tasks, up to those that depend on a shared one."""
    subgraph = _Subgraph({}, [], output_keys)
    pending = list(output_keys)
    while pending:
        if (key := pending.pop()) in subgraph.tasks or key in subgraph.input_keys:
            continue
        if istask(graph[key]) and _SHARED_OWNER_ID not in map(
            owners.get, [key, *dependencies[key]]
        ):
            subgraph.tasks[key] = graph[key]
            pending += dependencies[key]
        else:
            subgraph.input_keys.append(key)
    return subgraph
