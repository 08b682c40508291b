"""The DOT dialects with a node `size` (daggen, SimGrid, MRLCO), and workflow diagrams."""

import re
from dataclasses import replace

from envs.common.errors import InputError, add_error_context
from envs.common.fields import NonNegativeFloat
from envs.model.application import Item
from envs.readers.assembly import Edge, TaskSpec, assemble_application, describe_data_flow
from envs.readers.attributes import (
    AttributeGraph,
    Attributes,
    find_work_attribute,
    read_amount,
    read_attribute_graph,
)
from envs.readers.dot_parser import parse_dot
from envs.readers.loaded import LoadedApplication
from envs.readers.records import ForeignRecord, validate_record
from envs.readers.units import UnitSettings

NO_SIZE = re.compile(r"-1(\.0*)?")  # SimGrid's size of an edge that only orders two tasks


class _Node(ForeignRecord):
    size: NonNegativeFloat | None = None
    expect_size: NonNegativeFloat | None = None
    alpha: str | None = None


class _Edge(ForeignRecord):
    size: NonNegativeFloat | None = None


def read_dot(text: str, name: str, units: UnitSettings) -> LoadedApplication:
    graph = parse_dot(text, name)
    work_key = find_work_attribute(graph, units)
    if graph.has_node_attribute("size") and work_key not in {units.work_attribute or "", "cycles"}:
        return _read_sized_graph(graph, units)
    if units.data_attribute is None and graph.has_edge_attribute("size") and work_key is None:
        units = units.model_copy(update={"data_attribute": "size", "bytes_per_size": None})
    connectors = {name for name, attributes in graph.nodes if _is_connector(attributes)}
    if work_key or len(connectors) in (0, len(graph.nodes)):
        return read_attribute_graph(graph, units)
    nodes = [(name, {"cycles": 0} if name in connectors else data) for name, data in graph.nodes]
    loaded = read_attribute_graph(replace(graph, nodes=nodes), units)
    note = f"Unlabelled points ({len(connectors):,}) are channels or joins, and have no work."
    return replace(loaded, notes=(*loaded.notes, note))


def _is_connector(attributes: Attributes) -> bool:
    """How Nextflow draws channels and operators, and Airflow the ends of a task group."""
    is_small_circle = attributes.get("shape") == "circle" and "width" in attributes
    return attributes.get("shape") == "point" or (is_small_circle and "label" not in attributes)


def _read_sized_graph(graph: AttributeGraph, units: UnitSettings) -> LoadedApplication:
    sources, targets = ({edge[index] for edge in graph.edges} for index in (0, 1))
    device_names = {"root"} - targets | {"end"} - sources
    nodes, edges, is_simgrid = {}, [], False
    for name, attributes in graph.nodes:
        if name in device_names and NO_SIZE.fullmatch(attributes.get("size", "-1")):
            is_simgrid = True
            continue
        with add_error_context(f"node {name!r}"):
            nodes[name] = validate_record(_Node, attributes)
    for source, target, attributes in graph.edges:
        if units.data_attribute in attributes:
            size = read_amount(attributes, units.data_attribute, source, target)
            size = size and size * (units.bytes_per_size or 1)
        elif NO_SIZE.fullmatch(attributes.get("size", "")):
            size, is_simgrid = None, True
        else:
            with add_error_context(f"edge {source!r} -> {target!r}"):
                size = validate_record(_Edge, attributes).size
        edges.append(Edge(source, target, size))

    if any(node.expect_size is not None for node in nodes.values()):
        loaded = _build_mrlco_application(graph.name, nodes, edges, units)
    else:
        loaded = _build_flop_application(graph.name, nodes, edges, units)
        loaded = replace(loaded, format="simgrid") if is_simgrid else loaded
    if any(node.alpha for node in nodes.values()):
        note = "`alpha` (Amdahl's factor) is not used: a task runs on one processor."
        return replace(loaded, notes=(*loaded.notes, note))
    return loaded


def _build_flop_application(
    name: str, nodes: dict[str, _Node], edges: list[Edge], units: UnitSettings
) -> LoadedApplication:
    """An endpoint that is not in `nodes` is SimGrid's `root` or `end`: the device."""
    tasks = [
        TaskSpec(task, node.size and node.size * units.cycles_per_flop)
        for task, node in nodes.items()
    ]
    task_edges, device_sizes = [], dict[tuple[str, str], float]()
    for source, target, size in edges:
        if source in nodes and target in nodes:
            task_edges.append(Edge(source, target, size))
        elif size is not None and (source in nodes or target in nodes):
            device_sizes[source, target] = max(size, device_sizes.get((source, target), 0))
    items = [
        Item(f"{source}->{target}", size, source, result=True)
        if source in nodes
        else Item(f"{source}->{target}", size, None, (target,))
        for (source, target), size in device_sizes.items()
    ]
    application, notes = assemble_application(
        name, tasks, task_edges, items, units.default_task_cycles
    )
    if len(task_edges) < len(edges):
        notes.append("`root` and `end`, where they have no size, stand for the device.")
    unit_note = (
        f"A node's size is flop, at {units.cycles_per_flop:g} cycles each (cycles_per_flop), "
        "and an edge's size is bytes."
    )
    return LoadedApplication(
        application, "daggen", (unit_note, *describe_data_flow(application), *notes)
    )


def _build_mrlco_application(
    name: str, nodes: dict[str, _Node], edges: list[Edge], units: UnitSettings
) -> LoadedApplication:
    tasks = []
    for task, node in nodes.items():
        if node.size is None or node.expect_size is None:
            key = "size" if node.size is None else "expect_size"
            raise InputError(f"node {task!r} has no {key}, as other nodes do")
        cycles = node.size * units.cycles_per_byte
        tasks.append(TaskSpec(task, cycles, input_bytes=node.size, output_bytes=node.expect_size))
    application, notes = assemble_application(name, tasks, [Edge(*edge[:2]) for edge in edges])
    if any(edge.size_bytes is not None for edge in edges):
        notes.append("Edge sizes are not used: a task's successors read its expect_size bytes.")
    unit_note = (
        f"A node's size is bytes of input from the device, at {units.cycles_per_byte:g} cycles "
        "each (cycles_per_byte), and its expect_size is bytes of output."
    )
    return LoadedApplication(application, "mrlco", (unit_note, *notes))
