"""DAGBench's JSON, and SAGA's, which is its `task_graph` part alone. Neither has units."""

from collections.abc import Mapping
from typing import Any

from envs.common.fields import NonNegativeFloat
from envs.readers.assembly import Edge
from envs.readers.limits import MAX_TASKS, check_count
from envs.readers.loaded import LoadedApplication
from envs.readers.records import ForeignRecord, Name, validate_record
from envs.readers.unitless import build_unitless_application
from envs.readers.units import UnitSettings


class _Task(ForeignRecord):
    name: Name
    cost: NonNegativeFloat


class _Dependency(ForeignRecord):
    source: Name
    target: Name
    size: NonNegativeFloat


class _TaskGraph(ForeignRecord):
    tasks: list[_Task]
    dependencies: list[_Dependency]


def read_dagbench(document: Mapping[str, Any], name: str, units: UnitSettings) -> LoadedApplication:
    wrapped = "task_graph" in document
    task_graph = document["task_graph"] if wrapped else document
    if isinstance(task_graph, Mapping) and isinstance(task_graph.get("tasks"), list):
        check_count(len(task_graph["tasks"]), MAX_TASKS, "tasks")
    graph = validate_record(_TaskGraph, task_graph)
    network_note = "The file's network is not used: the site supplies processors and links."
    return build_unitless_application(
        str(document.get("name") or name),
        "dagbench" if wrapped else "saga",
        [(task.name, task.cost) for task in graph.tasks],
        [Edge(edge.source, edge.target, edge.size) for edge in graph.dependencies],
        units,
        [network_note] if "network" in document else [],
    )
