"""An application: tasks, their dependencies and the data items between them."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from envs.common.errors import InputError
from envs.model.graphs import DEVICE, Graphs

LOCAL = "local"


@dataclass(frozen=True)
class Task:
    name: str
    cycles: float
    after: tuple[str, ...] = ()
    allowed_on: tuple[str, ...] | None = (
        None  # `local` and server names; None allows every placement
    )


@dataclass(frozen=True)
class Item:
    name: str
    size_bytes: float
    producer: str | None  # None: the device holds it from the start
    consumers: tuple[str, ...] = ()
    result: bool = False  # it must end on the device


@dataclass(frozen=True)
class Application:
    """A validated task graph. A task that reads an item also waits for the item's producer."""

    name: str
    tasks: tuple[Task, ...]
    items: tuple[Item, ...] = ()

    def __post_init__(self) -> None:
        if not self.tasks:
            raise InputError("the application has no tasks")
        self._check_names()
        self._check_numbers()
        self._check_acyclic()

    @cached_property
    def dependencies(self) -> tuple[tuple[str, str], ...]:
        """Each (predecessor, successor) pair once."""
        pairs = [(predecessor, task.name) for task in self.tasks for predecessor in task.after]
        pairs += [
            (item.producer, consumer)
            for item in self.items
            if item.producer is not None
            for consumer in item.consumers
        ]
        return tuple(dict.fromkeys(pairs))

    @cached_property
    def total_cycles(self) -> float:
        return sum(task.cycles for task in self.tasks)

    @cached_property
    def graph(self) -> Graphs:
        """The same application as arrays, with tasks and items in the order given here."""
        indices = {task.name: index for index, task in enumerate(self.tasks)}
        edges = [
            (indices[predecessor], indices[successor])
            for predecessor, successor in self.dependencies
        ]
        reads = [
            (index, indices[consumer])
            for index, item in enumerate(self.items)
            for consumer in dict.fromkeys(item.consumers)
        ]
        producers = [
            DEVICE if item.producer is None else indices[item.producer] for item in self.items
        ]
        return Graphs(
            task_counts=np.array([len(self.tasks)]),
            cycles=np.array([task.cycles for task in self.tasks], dtype=np.float64),
            edges=np.array(edges, dtype=np.int64).reshape(-1, 2),
            item_counts=np.array([len(self.items)]),
            item_bytes=np.array([item.size_bytes for item in self.items], dtype=np.float64),
            item_producers=np.array(producers, dtype=np.int64),
            item_is_result=np.array([item.result for item in self.items], dtype=np.bool_),
            reads=np.array(reads, dtype=np.int64).reshape(-1, 2),
        )

    def _check_names(self) -> None:
        if (name := _find_duplicate(task.name for task in self.tasks)) is not None:
            raise InputError(f"task {name!r} is defined twice")
        if (key := _find_duplicate((item.producer, item.name) for item in self.items)) is not None:
            raise InputError(f"data item {key[1]!r} is defined twice")
        task_names = {task.name for task in self.tasks}
        for task in self.tasks:
            for predecessor in task.after:
                if predecessor not in task_names:
                    raise InputError(f"task {task.name!r} comes after unknown task {predecessor!r}")
        for item in self.items:
            for task_name in (item.producer, *item.consumers):
                if task_name is not None and task_name not in task_names:
                    raise InputError(f"data item {item.name!r} names unknown task {task_name!r}")

    def _check_numbers(self) -> None:
        amounts = [("task", task.name, task.cycles, "cycles") for task in self.tasks]
        amounts += [("data item", item.name, item.size_bytes, "bytes") for item in self.items]
        for kind, name, amount, unit in amounts:
            if not (math.isfinite(amount) and amount >= 0):
                raise InputError(
                    f"{kind} {name!r} has {amount:g} {unit}; it must be finite and not negative"
                )

    def _check_acyclic(self) -> None:
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for predecessor, successor in self.dependencies:
            sorter.add(successor, predecessor)
        try:
            sorter.prepare()
        except CycleError as error:
            names = [name if name.isprintable() else repr(name) for name in error.args[1]]
            if len(names) > 30:
                names[20:-5] = [f"({len(names) - 25:,} more)"]
            raise InputError(f"the tasks form a cycle: {' -> '.join(names)}") from None


def _find_duplicate[Key](keys: Iterable[Key]) -> Key | None:
    return next((key for key, count in Counter(keys).items() if count > 1), None)
