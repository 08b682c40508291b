"""Graphs whose nodes and edges carry named attributes: DOT, GraphML, GML and node-link JSON."""

import ast
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, RootModel

from envs.common.errors import InputError, add_error_context
from envs.common.fields import NonNegativeFloat
from envs.readers.assembly import Edge, TaskSpec, assemble_application, describe_data_flow
from envs.readers.loaded import LoadedApplication
from envs.readers.native import ItemRecord
from envs.readers.records import ForeignRecord, Names, Record, format_names, validate_record
from envs.readers.unitless import build_unitless_application
from envs.readers.units import UnitSettings

NODE_KEYS = ("cycles", "input_bytes", "output_bytes", "allowed_on")
WEIGHT_KEYS = ("Weight", "weight")

type Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class AttributeGraph:
    name: str
    format: str
    nodes: Sequence[tuple[str, Attributes]]
    edges: Sequence[tuple[str, str, Attributes]]
    items: Any = None  # the graph's own `items` attribute

    def has_node_attribute(self, key: str) -> bool:
        return any(key in attributes for _, attributes in self.nodes)

    def has_edge_attribute(self, key: str) -> bool:
        return any(key in attributes for *_, attributes in self.edges)


def _parse_list(value: Any) -> Any:
    """DOT and GraphML have no lists: networkx writes a list's repr, and people write `a,b`."""
    if isinstance(value, Mapping):  # GML writes a list of one record as the record
        return [value]
    if not isinstance(value, str):
        return value
    if not value.startswith(("[", "(")):
        return [name.strip() for name in value.split(",")]
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(value)
    except SyntaxError, ValueError, TypeError, MemoryError, RecursionError:
        raise ValueError(f"expected a list (got {value!r:.60})") from None


class _Node(ForeignRecord):
    cycles: NonNegativeFloat | None = None
    input_bytes: NonNegativeFloat | None = None
    output_bytes: NonNegativeFloat | None = None
    allowed_on: Annotated[Names, Field(min_length=1), BeforeValidator(_parse_list)] | None = None


class _Edge(ForeignRecord):
    size_bytes: NonNegativeFloat | None = None


class _Graph(Record):
    items: Annotated[list[ItemRecord], BeforeValidator(_parse_list)]


class _Amount(RootModel[Annotated[NonNegativeFloat, Field(allow_inf_nan=False)]]):
    pass


def read_attribute_graph(graph: AttributeGraph, units: UnitSettings) -> LoadedApplication:
    """Work is `work_attribute` if any node has it, else `cycles`, else `Weight` or `weight`."""
    if any(not name for name, _ in graph.nodes):
        raise InputError("a node has an empty name")
    work_key = find_work_attribute(graph, units)
    data_key = units.data_attribute
    if data_key and not graph.has_edge_attribute(data_key):
        data_key = None
    if work_key in (None, "cycles"):
        loaded = _read_native_attributes(graph, data_key, units)
    else:
        assert work_key is not None
        loaded = _read_unitless_attributes(graph, work_key, data_key, units)
    unused_notes = [
        f"No {element} has the attribute {key!r} ({setting})."
        for element, setting, key, used_key in (
            ("node", "work_attribute", units.work_attribute, work_key),
            ("edge", "data_attribute", units.data_attribute, data_key),
        )
        if key and key != used_key
    ]
    return replace(loaded, notes=(*loaded.notes, *unused_notes))


def find_work_attribute(graph: AttributeGraph, units: UnitSettings) -> str | None:
    keys = (units.work_attribute, "cycles", *WEIGHT_KEYS)
    return next((key for key in keys if key and graph.has_node_attribute(key)), None)


def read_amount(attributes: Attributes, key: str | None, *endpoints: str) -> float | None:
    """A non-negative attribute of a node, or of the edge between two `endpoints`."""
    if key not in attributes or key is None:
        return None
    with add_error_context(f"{_describe_element(*endpoints)}: {key}"):
        return validate_record(_Amount, attributes[key]).root


def _describe_element(*endpoints: str) -> str:
    return f"{'node' if len(endpoints) == 1 else 'edge'} {' -> '.join(map(repr, endpoints))}"


def _read_native_attributes(
    graph: AttributeGraph, data_key: str | None, units: UnitSettings
) -> LoadedApplication:
    tasks, edges = [], []
    for name, attributes in graph.nodes:
        with add_error_context(_describe_element(name)):
            tasks.append(TaskSpec(name, **dict(validate_record(_Node, attributes))))
    for source, target, attributes in graph.edges:
        if data_key:
            size = read_amount(attributes, data_key, source, target)
            size = size and size * (units.bytes_per_size or 1)
        else:
            with add_error_context(_describe_element(source, target)):
                size = validate_record(_Edge, attributes).size_bytes
        edges.append(Edge(source, target, size))
    if units.default_task_cycles is None and not any(task.cycles for task in tasks):
        _reject_graph_without_work(graph, tasks)
    records = validate_record(_Graph, {"items": graph.items}).items if graph.items else []
    items = [record.build_item() for record in records]
    application, notes = assemble_application(
        graph.name, tasks, edges, items, units.default_task_cycles
    )
    unit_note = "Work is in cycles and data in bytes."
    if data_key:
        unit_note = f"Work is in cycles, and an edge's {data_key!r} is "
        unit_note += f"{units.bytes_per_size or 1:g} bytes each (bytes_per_size)."
    return LoadedApplication(
        application, graph.format, (unit_note, *notes, *describe_data_flow(application))
    )


def _reject_graph_without_work(graph: AttributeGraph, tasks: Sequence[TaskSpec]) -> None:
    if all(task.cycles is not None for task in tasks):
        return
    keys = list(dict.fromkeys(key for _, attributes in graph.nodes for key in attributes))
    present = format_names([key for key in keys if key != "cycles"], max_count=8) or "none"
    raise InputError(
        "it has structure but no work; set workload.units.default_task_cycles, or set "
        f"workload.units.work_attribute to a node attribute (it has {present})"
    )


def _read_unitless_attributes(
    graph: AttributeGraph, work_key: str, data_key: str | None, units: UnitSettings
) -> LoadedApplication:
    costs = []
    for name, attributes in graph.nodes:
        cost = read_amount(attributes, work_key, name)
        if cost is None:
            raise InputError(f"node {name!r} has no {work_key}, as other nodes do")
        costs.append((name, cost))
    if data_key is None:
        keys = ("size_bytes", work_key, *WEIGHT_KEYS)
        data_key = next(filter(graph.has_edge_attribute, keys), None)
    if data_key == "size_bytes":
        units = units.model_copy(update={"bytes_per_size": 1.0})
    edges = [
        Edge(source, target, read_amount(attributes, data_key, source, target))
        for source, target, attributes in graph.edges
    ]
    note = f"A node's {work_key!r} is its cost"
    note += f", and an edge's {data_key!r} is its size." if data_key else "."
    return build_unitless_application(graph.name, graph.format, costs, edges, units, [note])
