"""DOT, GraphML, GML and node-link JSON."""

import json

import networkx as nx
import pytest
from graph_files import get_cycles, get_sizes

from envs.model.application import Item, Task
from envs.readers import read_application

NETWORKX_WRITERS = {
    "dot": nx.nx_agraph.write_dot,
    "gml": nx.write_gml,
    "graphml": nx.write_graphml,
    "node-link": lambda graph, path: path.write_text(
        json.dumps(nx.node_link_data(graph, edges="links"))
    ),
}


@pytest.mark.parametrize("format_name", NETWORKX_WRITERS)
def test_networkx_files_keep_every_documented_attribute(tmp_path, format_name):
    placements, items = ["local", "edge-0"], [{"name": "map", "size_bytes": 9, "consumers": ["b"]}]
    if format_name == "graphml":  # which has no lists
        placements, items = "local, edge-0", str(items)
    graph = nx.MultiDiGraph(items=items)
    graph.add_node("a é", cycles=4e22, input_bytes=1, allowed_on=placements, color="red")
    graph.add_node("b", cycles=2**40, output_bytes=2)
    graph.add_edges_from([("a é", "b", {"size_bytes": size}) for size in (7, 5)])
    NETWORKX_WRITERS[format_name](graph, tmp_path / "graph")
    loaded = read_application(tmp_path / "graph")
    assert loaded.format == format_name
    assert loaded.application.tasks == (
        Task("a é", 4e22, (), ("local", "edge-0")),
        Task("b", 2**40, ("a é",)),
    )
    assert get_sizes(loaded) == {"a é.input": 1, "b": 2, "map": 9, "a é->b": 7}


def test_graphml_applies_key_defaults_without_a_namespace(read_graph):
    loaded = read_graph(
        """<graphml><key id="cycles"><default> 5 </default></key>
        <key id="k" for="edge" attr.name="size_bytes" attr.type="int"/>
        <graph edgedefault="directed"><edge source="a" target="b"><data key="k">1e3</data></edge>
        <node id="a"/><node id="b"><data key="cycles">6</data></node></graph></graphml>"""
    )
    assert (get_cycles(loaded), get_sizes(loaded)) == ({"a": 5, "b": 6}, {"a->b": 1000})


def test_gml_reads_exponents_repeated_edges_and_repeated_labels(read_graph):
    loaded = read_graph(
        """Creator "igraph [1e5]"\nVersion 1\ngraph\n[ directed 1
        node [ id 0 label "x" cycles 2e+09 ] node [ id 1 label "x" cycles 1.5E3 ]
        edge [ source 0 target 1 ] edge [ source 0 target 1 ] ]"""
    )
    assert (get_cycles(loaded), loaded.dependencies) == ({"0": 2e9, "1": 1500}, 1)


def test_dot_weights_are_unitless_costs(read_graph):
    text = "digraph { a [Weight=1, height=2] b [Weight=3] a -> b [Weight=4] }"
    assert get_cycles(read_graph(text)) == pytest.approx({"a": 2.525e7, "b": 7.575e7})
    loaded = read_graph(text, cycles_per_cost=10, bytes_per_size=100)
    assert (get_cycles(loaded), get_sizes(loaded)) == ({"a": 10, "b": 30}, {"a->b": 400})


def test_settings_name_other_attributes(read_graph):
    text = "digraph { a [ms=2, size=9] b [ms=3, size=9] a -> b [kb=4, size=9] }"
    units = {"cycles_per_cost": 1e6, "bytes_per_size": 1e3}
    loaded = read_graph(text, work_attribute="ms", data_attribute="kb", **units)
    assert (get_cycles(loaded), get_sizes(loaded)) == ({"a": 2e6, "b": 3e6}, {"a->b": 4000})
    loaded = read_graph("digraph { a [cycles=1] }", work_attribute="ms")
    assert "No node has the attribute 'ms' (work_attribute)." in loaded.notes


def test_simgrid_root_and_end_stand_for_the_device(read_graph):
    loaded = read_graph(
        """digraph { root [order=1] a [size=2] b [size=3] root -> a [size=10] root -> b
        a -> b [size="-1"] b -> end [size=20] root -> end [size=30] }"""
    )
    assert (loaded.format, loaded.tasks, loaded.dependencies) == ("simgrid", 2, 1)
    assert loaded.application.items == (
        Item("root->a", 10, None, ("a",)),
        Item("b->end", 20, "b", (), result=True),
    )


def test_simgrid_end_with_a_size_is_a_task(read_graph):
    loaded = read_graph("digraph { end [size=5] root -> end [size=1] }")
    assert get_cycles(loaded) == {"end": 5}


def test_workflow_diagram_gets_default_cycles_except_at_connectors(read_graph):
    loaded = read_graph(
        """digraph "dag" { edge [weight=3]
        v0 [shape=point, label="", width=0.1, xlabel="Channel.of"]
        v1 [label=<<b>{sample &#10; "x</b>>] v0 -> v1 [label="reads"]
        subgraph cluster_g { v2 [shape=circle, label="", width=0.1] } v1 -> v2 -> end }""",
        default_task_cycles=7,
    )
    assert get_cycles(loaded) == {"v0": 0, "v1": 7, "v2": 0, "end": 7}
    assert (loaded.dependencies, get_sizes(loaded)) == (3, {})
