"""Predecessors, layers and the critical path of an application's graph."""

from graphlib import TopologicalSorter

from envs.model.application import Application


def list_predecessors(application: Application) -> dict[str, list[str]]:
    predecessors: dict[str, list[str]] = {task.name: [] for task in application.tasks}
    for source, target in application.dependencies:
        predecessors[target].append(source)
    return predecessors


def compute_layers(application: Application) -> list[list[str]]:
    """Task names by the number of tasks on the longest path that leads to them."""
    sorter = TopologicalSorter(list_predecessors(application))
    sorter.prepare()
    layers = []
    while ready := sorter.get_ready():
        layers.append(list(ready))
        sorter.done(*ready)
    return layers


def compute_critical_path_cycles(application: Application) -> float:
    predecessors = list_predecessors(application)
    cycles = {task.name: task.cycles for task in application.tasks}
    path_cycles: dict[str, float] = {}
    for name in TopologicalSorter(predecessors).static_order():
        path_cycles[name] = cycles[name] + max(
            (path_cycles[source] for source in predecessors[name]), default=0.0
        )
    return max(path_cycles.values())
