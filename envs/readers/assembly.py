"""The one path from any format's tasks, edges and data items to an `Application`."""

from collections.abc import Sequence
from typing import NamedTuple

from envs.common.errors import InputError
from envs.model.application import Application, Item, Task
from envs.readers.limits import MAX_DEPENDENCIES, MAX_TASKS, check_count
from envs.readers.records import format_names


class TaskSpec(NamedTuple):
    name: str
    cycles: float | None  # None: the file gives no work
    after: Sequence[str] = ()
    input_bytes: float | None = None
    output_bytes: float | None = None
    allowed_on: Sequence[str] | None = None


class Edge(NamedTuple):
    source: str
    target: str
    size_bytes: float | None = None  # None: it only orders the two tasks


def assemble_application(
    name: str,
    tasks: Sequence[TaskSpec],
    edges: Sequence[Edge] = (),
    items: Sequence[Item] = (),
    default_cycles: float | None = None,
) -> tuple[Application, list[str]]:
    """The validated application, and notes. Each edge with a size becomes an item of its own."""
    check_count(len(tasks), MAX_TASKS, "tasks")
    check_count(
        len(edges) + sum(len(task.after) for task in tasks), MAX_DEPENDENCIES, "dependencies"
    )
    notes = _check_missing_cycles(tasks, default_cycles)
    predecessors = {task.name: dict.fromkeys(task.after) for task in tasks}
    for source, target, _ in edges:
        for endpoint in (source, target):
            if endpoint not in predecessors:
                raise InputError(
                    f"dependency {source!r} -> {target!r} names unknown task {endpoint!r}"
                )
        predecessors[target][source] = None
    edge_items, edge_notes = _build_edge_items(edges)
    application = Application(
        name,
        tuple(
            Task(
                task.name,
                (default_cycles or 0.0) if task.cycles is None else task.cycles,
                tuple(predecessors[task.name]),
                None if task.allowed_on is None else tuple(task.allowed_on),
            )
            for task in tasks
        ),
        (*_build_task_items(tasks, predecessors, items), *items, *edge_items),
    )
    check_count(len(application.dependencies), MAX_DEPENDENCIES, "dependencies")
    return application, notes + edge_notes


def _check_missing_cycles(tasks: Sequence[TaskSpec], default_cycles: float | None) -> list[str]:
    names = [task.name for task in tasks if task.cycles is None]
    if not names:
        return []
    if default_cycles is not None:
        value = f"{default_cycles:g} cycles (default_task_cycles)"
        return [f"Tasks without work ({len(names):,}) get {value}."]
    problem = "it has structure but no work or runtime"
    if any(task.cycles for task in tasks):
        problem = f"task {format_names(names)} has no work or runtime, as other tasks do"
    raise InputError(
        f"{problem}; set workload.units.default_task_cycles to the cycles of such a task"
    )


def _build_edge_items(edges: Sequence[Edge]) -> tuple[list[Item], list[str]]:
    sizes: dict[tuple[str, str], float] = {}
    for source, target, size in edges:
        if size is not None:
            sizes[source, target] = max(size, sizes.get((source, target), 0.0))
    items = [
        Item(f"{source}->{target}", size, source, (target,))
        for (source, target), size in sizes.items()
    ]
    notes = []
    if repeat_count := len(edges) - len({edge[:2] for edge in edges}):
        notes.append(f"Repeated edges ({repeat_count:,}) count once, at their largest size.")
    return items, notes


def _build_task_items(
    tasks: Sequence[TaskSpec], predecessors: dict[str, dict[str, None]], items: Sequence[Item]
) -> list[Item]:
    """The items that `input_bytes` and `output_bytes` stand for."""
    successors: dict[str | None, list[str]] = {}
    for name, sources in predecessors.items():
        for source in sources:
            successors.setdefault(source, []).append(name)
    for item in items:
        successors.setdefault(item.producer, []).extend(item.consumers)
    task_items = []
    for task in tasks:
        if task.input_bytes is not None:
            task_items.append(Item(f"{task.name}.input", task.input_bytes, None, (task.name,)))
        if task.output_bytes is not None:
            readers = tuple(dict.fromkeys(successors.get(task.name, ())))
            task_items.append(Item(task.name, task.output_bytes, task.name, readers, not readers))
    return task_items


def describe_data_flow(application: Application) -> list[str]:
    """Notes on data that a graph with a size per edge does not have."""
    notes = []
    if not any(item.producer is None or item.result for item in application.items):
        notes.append(
            "The file has no inputs or results, so entry tasks run on the device and exit tasks "
            "send nothing back."
        )
    sized = {(item.producer, task) for item in application.items for task in item.consumers}
    if unsized_count := sum(pair not in sized for pair in application.dependencies):
        notes.append(f"Edges without a size ({unsized_count:,}) carry no data.")
    return notes
