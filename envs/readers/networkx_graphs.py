"""`networkx.DiGraph` objects, and the files that networkx writes: node-link JSON, GraphML, GML."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, tostring

from envs.common.errors import InputError
from envs.common.labels import escape_control_characters
from envs.model.application import Application
from envs.readers.attributes import NODE_KEYS, AttributeGraph, read_attribute_graph
from envs.readers.limits import MAX_DEPENDENCIES, MAX_TASKS, check_count, check_nesting
from envs.readers.loaded import LoadedApplication
from envs.readers.native import to_native
from envs.readers.units import DEFAULT_UNITS, UnitSettings, scale_application

if TYPE_CHECKING:
    import networkx as nx

GRAPHML_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
GML_START = re.compile(r'(?>\s+|#.*|[A-Za-z]\w*[ \t]+(?:"[^"]*"|[\d.]+))*+graph\s*\[')
GML_TOKEN = re.compile(
    r'"[^"]*"|#.*|(?:\b(?P<key>node|edge)\s*)?(?P<bracket>[\[\]])'
    r"|(?<![\w.])(?P<mantissa>\d++)(?=[eE][-+]?\d)"
)


def from_networkx(graph: nx.DiGraph, units: UnitSettings = DEFAULT_UNITS) -> Application:
    """Nodes carry the keys of a native task, and an edge may carry `size_bytes`.

    `graph.graph["items"]` lists named items. Other attributes are ignored.
    """
    converted = _convert_graph(graph, "application", "networkx")
    # The caller's own attributes are not checked for misspellings of ours.
    keys = {
        *NODE_KEYS,
        "size_bytes",
        "Weight",
        "weight",
        units.work_attribute,
        units.data_attribute,
    }

    def select(attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in attributes.items() if key in keys}

    nodes = [(name, select(attributes)) for name, attributes in converted.nodes]
    edges = [(source, target, select(attributes)) for source, target, attributes in converted.edges]
    loaded = read_attribute_graph(replace(converted, nodes=nodes, edges=edges), units)
    return scale_application(loaded, units).application


def to_networkx(application: Application) -> nx.DiGraph:
    """A node per task and an edge per dependency. Items may span edges, so the graph lists them."""
    import networkx as nx  # slow to import, and most formats do not need it

    graph = nx.DiGraph(name=application.name, items=to_native(application)["items"])
    for task in application.tasks:
        attributes: dict[str, Any] = {"cycles": task.cycles}
        if task.allowed_on is not None:
            attributes["allowed_on"] = list(task.allowed_on)
        graph.add_node(task.name, **attributes)
    graph.add_edges_from(application.dependencies)
    return graph


def read_node_link(
    document: Mapping[str, Any], name: str, units: UnitSettings
) -> LoadedApplication:
    import networkx as nx

    edges_key = "links" if "links" in document else "edges"  # `links` until networkx 3.6
    nodes, edges = document["nodes"], document.get(edges_key)
    for key, records, required in (
        ("nodes", nodes, {"id"}),
        (edges_key, edges, {"source", "target"}),
    ):
        if not isinstance(records, list):
            raise InputError(f"{key}: expected a list (got {records!r:.60})")
        for index, record in enumerate(records):
            if not (isinstance(record, Mapping) and required <= record.keys()):
                raise InputError(f"{key}[{index}]: expected the keys {sorted(required)}")
    _check_size(len(nodes), len(edges or ()))
    with _report_parser_errors("node-link JSON"):
        data = {**document, "multigraph": True}
        graph = nx.node_link_graph(data, directed=True, edges=edges_key)
        graph.graph = dict(graph.graph or {})
    ids = [tuple(node["id"]) if isinstance(node["id"], list) else node["id"] for node in nodes]
    _check_declared_nodes(graph, [str(node_id) for node_id in ids])
    return read_attribute_graph(_convert_graph(graph, name, "node-link"), units)


def read_graphml(root: Element, name: str, units: UnitSettings) -> LoadedApplication:
    """`root` has had its namespaces removed."""
    import networkx as nx

    if (graph_count := len(root.findall(".//graph"))) != 1:
        raise InputError(f"it has {graph_count} <graph> elements; one, without nesting, is needed")
    nodes, edges = root.findall("graph/node"), root.findall("graph/edge")
    _check_size(len(nodes), len(edges))
    for element in root.iterfind("graph/*"):
        if element.tag not in ("node", "edge", "data", "desc"):
            raise InputError(f"unsupported element <{element.tag}> in <graph>")
    defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
    for key in root.findall("key"):
        key.set("attr.type", "string")  # values are converted where the node can be named
        attribute = key.attrib.setdefault("attr.name", key.get("id", ""))
        for domain, values in defaults.items():
            if key.get("for", "all") in (domain, "all") and (value := key.findtext("default")):
                values[attribute] = value.strip()
    for data in root.iter("data"):
        data.text = data.text and data.text.strip()
    root.set("xmlns", GRAPHML_NAMESPACE)
    with _report_parser_errors("GraphML"):
        graph = nx.parse_graphml(tostring(root, "unicode"), force_multigraph=True)
    _check_declared_nodes(graph, [node.get("id", "") for node in nodes])
    return read_attribute_graph(_convert_graph(graph, name, "graphml", defaults), units)


def looks_like_gml(text: str) -> bool:
    return GML_START.match(text) is not None


def read_gml(text: str, name: str, units: UnitSettings) -> LoadedApplication:
    import networkx as nx

    start = GML_START.match(text)
    assert start is not None
    _check_gml_limits(text)
    # Without these, networkx rejects a repeated edge, and reads igraph's 1e+09 as `1` and `e 9`.
    body = GML_TOKEN.sub(
        lambda token: token[0] + "." * bool(token["mantissa"]), text[start.end() :]
    )
    with _report_parser_errors("GML"):
        graph = nx.parse_gml(f"{start[0]} multigraph 1 {body}", label="id")
    labels = {node: str(label) for node, label in graph.nodes(data="label", default="")}
    converted = _convert_graph(graph, name, "gml")
    if all(labels.values()) and len(set(labels.values())) == len(labels):
        names = {str(node): label for node, label in labels.items()}
        converted = replace(
            converted,
            nodes=[(names[node], data) for node, data in converted.nodes],
            edges=[
                (names[source], names[target], data) for source, target, data in converted.edges
            ],
        )
    return read_attribute_graph(converted, units)


def _check_gml_limits(text: str) -> None:
    depth, counts = 0, {"node": 0, "edge": 0}
    for token in GML_TOKEN.finditer(text):
        depth += {"[": 1, "]": -1}.get(token["bracket"], 0)
        check_nesting(depth)
        if token["key"]:
            counts[token["key"]] += 1
    _check_size(counts["node"], counts["edge"])


def _check_size(node_count: int, edge_count: int) -> None:
    check_count(node_count, MAX_TASKS, "tasks")
    check_count(edge_count, MAX_DEPENDENCIES, "dependencies")


def _check_declared_nodes(graph: nx.DiGraph, declared_names: list[str]) -> None:
    """networkx merges a repeated node, and adds one that only an edge names."""
    declared: set[str] = set()
    for name in declared_names:
        if not name or name in declared:
            raise InputError(f"node {name!r} is defined twice" if name else "a node has no id")
        declared.add(name)
    for node in map(str, graph):
        if node not in declared:
            raise InputError(f"an edge names unknown node {node!r}")


def _convert_graph(
    graph: nx.DiGraph,
    name: str,
    format_name: str,
    defaults: Mapping[str, Mapping[str, str]] | None = None,
) -> AttributeGraph:
    if not graph.is_directed():
        raise InputError("the graph is undirected; a task graph is directed (networkx.DiGraph)")

    def complete(domain: str, attributes: dict[str, Any]) -> dict[str, Any]:
        present = {
            key: value
            for key, value in attributes.items()
            if not (value is None or (isinstance(value, str) and not value))
        }
        return {**defaults[domain], **present} if defaults else present

    return AttributeGraph(
        str(graph.name or name),
        format_name,
        [(str(node), complete("node", data)) for node, data in graph.nodes(data=True)],
        [(str(u), str(v), complete("edge", data)) for u, v, data in graph.edges(data=True)],
        graph.graph.get("items"),
    )


@contextmanager
def _report_parser_errors(format_name: str) -> Iterator[None]:
    """networkx's readers raise built-in exceptions for most malformed input."""
    import networkx as nx

    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (
        nx.NetworkXError,
        AttributeError,
        LookupError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        message = escape_control_characters(f"{error!s:.200}")
        raise InputError(f"not valid {format_name}: {message}") from None
