"""Each application format, on small files with expected values computed by hand."""

import gc
import json
import subprocess
import sys

import networkx as nx
import pytest
from graph_files import get_cycles, get_sizes

from envs.common.errors import InputError
from envs.model.application import Item, Task
from envs.readers import find_files, from_networkx, parse_application, read_application
from fedora_flwr.cli.inspection import format_application_summary, summarize_application
from fedora_flwr.installation import ROOT

EXAMPLES = ROOT / "examples"

SAGA = {
    "tasks": [{"name": "b", "cost": 3}, {"name": "a", "cost": 1}, {"name": "c", "cost": 2}],
    "dependencies": [
        {"source": "a", "target": "b", "size": 10},
        {"source": "a", "target": "c", "size": 30},
        {"source": "a", "target": "b", "size": 10},
    ],
}


def test_native_outputs_go_to_all_successors_or_to_the_device(read_graph):
    loaded = read_graph(
        "\ufefftasks:\r\n"
        "  - {name: no, cycles: 1e9, output_bytes: 5, after: cafe\u0301}\r\n"
        "  - {name: 007, cycles: 0, after: [café, café], allowed_on: local}\r\n"
        "  - {name: café, cycles: 2_000, input_bytes: 9, output_bytes: 7}\r\n"
    )
    assert loaded.application.tasks == (
        Task("no", 1e9, ("café",)),
        Task("007", 0, ("café",), ("local",)),
        Task("café", 2000),
    )
    assert loaded.application.items == (
        Item("no", 5, "no", (), result=True),
        Item("café.input", 9, None, ("café",)),
        Item("café", 7, "café", ("no", "007")),
    )
    assert (loaded.format, loaded.tasks, loaded.dependencies) == ("native", 3, 2)


def test_native_item_adds_a_dependency():
    application = parse_application(
        {
            "tasks": [{"name": "a", "cycles": 1}, {"name": "b", "cycles": 1}],
            "items": [
                {"name": "x", "size_bytes": 4, "producer": "a", "consumers": ["b"]},
                {"name": "y", "size_bytes": 2, "producer": "b"},
            ],
        }
    )
    assert application.dependencies == (("a", "b"),)
    assert [item.result for item in application.items] == [False, True]


def test_unitless_graph_is_scaled_to_the_paper_means(read_graph):
    loaded = read_graph({"name": "g", "task_graph": SAGA, "network": {"speed": float("inf")}})
    assert get_cycles(loaded) == pytest.approx({"a": 2.525e7, "b": 7.575e7, "c": 5.05e7})
    assert get_sizes(loaded) == pytest.approx({"a->b": 76_250, "a->c": 228_750})
    assert (loaded.format, loaded.dependencies) == ("dagbench", 2)
    for expected in ("Work is scaled by 2.525e+07", "Data is scaled by 7625", "Repeated edges (1)"):
        assert expected in " ".join(loaded.notes)


@pytest.mark.parametrize(
    ("units", "work", "data"),
    [
        ({"cycles_per_cost": 1e6, "bytes_per_size": 1e3}, 1e6, 1e4),
        ({"cycles_per_cost": 1e6}, 1e6, 76_250),
        ({"cycles_per_cost": 1e6, "bytes_per_size": 1e3, "scale": "paper"}, 2.525e7, 76_250),
        ({"scale": "none"}, 1, 10),
    ],
)
def test_unit_settings_override_automatic_scaling(read_graph, units, work, data):
    loaded = read_graph(SAGA, **units)
    assert loaded.format == "saga"
    assert (get_cycles(loaded)["a"], get_sizes(loaded)["a->b"]) == pytest.approx((work, data))


def test_wfformat_joins_runtimes_by_id_and_uses_each_machines_clock(read_graph):
    specification = {
        "tasks": [
            {"name": "same", "id": "a", "children": ["b"], "outputFiles": ["x", "log"]},
            {"name": "same", "id": "b", "inputFiles": ["x", "table"]},
        ],
        "files": [
            {"id": name, "sizeInBytes": size}
            for name, size in {"x": 5e9, "log": 1, "table": 7, "spare": 3}.items()
        ],
    }
    execution = {
        "tasks": [
            {"id": "b", "runtimeInSeconds": 3, "machines": ["unknown-speed"]},
            {"id": "a", "runtimeInSeconds": 2, "machines": ["fast"]},
        ],
        "machines": [
            {"nodeName": "fast", "cpu": {"speedInMHz": 2500}},
            {"nodeName": "unknown-speed", "cpu": {"coreCount": 4}},
        ],
    }
    document = {"workflow": {"specification": specification, "execution": execution}}
    loaded = read_graph(document, reference_cpu_hz=2e9)
    assert get_cycles(loaded) == {"a": 5e9, "b": 6e9}
    assert set(loaded.application.items) == {
        Item("x", 5e9, "a", ("b",)),
        Item("log", 1, "a", (), result=True),
        Item("table", 7, None, ("b",)),
    }
    assert "left out: 'spare'" in " ".join(loaded.notes)


def test_wfformat_reads_a_flat_task_list(read_graph):
    def task(name, link, **rest):
        return {"name": name, "files": [{"name": "x", "link": link, "sizeInBytes": 8}], **rest}

    tasks = [
        task("a", "output", runtimeInSeconds=1, machine="m"),
        task("b", "input", runtime=0, parents=["a"]),
    ]
    machines = [{"nodeName": "m", "cpu": {"speed": 1200}}]
    loaded = read_graph({"workflow": {"tasks": tasks, "machines": machines}})
    assert get_cycles(loaded) == {"a": 1.2e9, "b": 0}
    assert loaded.application.items == (Item("x", 8, "a", ("b",)),)


def test_dax_has_an_item_per_writer_at_the_writers_size(read_graph):
    loaded = read_graph(
        """<adag jobCount="9">
        <job id="a" runtime="1"><uses file="fit" link="output" size="10"/></job>
        <job id="b" runtime="2"><uses file="fit" link="output" size="20"/></job>
        <job id="c" runtime="0"><uses file="fit" link="input" size="99"/></job>
        <job id="d" runtime="0"><uses file="fit" link="output" size="30"/></job>
        <child ref="c"><parent ref="a"/><parent ref="b"/><parent ref="a"/></child>
        </adag>""",
        reference_cpu_hz=3e9,
    )
    assert get_cycles(loaded) == {"a": 3e9, "b": 6e9, "c": 0, "d": 0}
    assert loaded.application.items == (
        Item("fit", 10, "a", ("c",)),
        Item("fit", 20, "b", ("c",)),
        Item("fit", 30, "d", (), result=True),
    )
    assert loaded.dependencies == 2
    assert "jobCount says '9'" in " ".join(loaded.notes)


def test_dax_counts_a_dependency_that_a_file_implies(read_graph):
    runtime = '<profile namespace="pegasus" key="runtime">4</profile>'
    loaded = read_graph(
        f"""<adag xmlns="http://pegasus.isi.edu/schema/DAX">
        <job id="a">{runtime}<uses name="x" link="output" size="5"/></job>
        <job id="b">{runtime}<uses name="y" link="inout" size="6"/></job>
        <job id="c">{runtime}<uses name="x" link="input" size="5"/></job>
        <child ref="b"><parent ref="a"/></child><child ref="c"><parent ref="b"/></child>
        </adag>"""
    )
    assert set(loaded.application.items) == {
        Item("x", 5, "a", ("c",)),
        Item("y", 6, None, ("b",)),
        Item("y", 6, "b", (), result=True),
    }
    assert (loaded.dependencies, len(loaded.application.dependencies)) == (3, 3)


def test_daggen_sizes_are_flop_and_bytes(read_graph):
    loaded = read_graph(
        """// made by hand }
        digraph G {
          node [size=5]
          1 [size="100", alpha="0.1"]
          1 -> 2 -> "é" [size ="8"]
          2 [size="2e3"]
          subgraph cluster { 1 -> 4 }
        } // the end""",
        cycles_per_flop=2,
    )
    assert get_cycles(loaded) == {"1": 200, "2": 4000, "é": 10, "4": 10}
    assert get_sizes(loaded) == {"1->2": 8, "2->é": 8}
    assert (loaded.format, loaded.dependencies) == ("daggen", 3)


def test_mrlco_sizes_are_input_and_output_bytes(read_graph):
    loaded = read_graph(
        """digraph G { 1 [size="10", expect_size="4"] 2 [size="20", expect_size="6"]
        1 -> 2 [size ="999"] 1 -> 2 [size ="999"] }""",
        cycles_per_byte=50,
    )
    assert get_cycles(loaded) == {"1": 500, "2": 1000}
    assert loaded.application.items == (
        Item("1.input", 10, None, ("1",)),
        Item("1", 4, "1", ("2",)),
        Item("2.input", 20, None, ("2",)),
        Item("2", 6, "2", (), result=True),
    )
    assert (loaded.format, loaded.dependencies) == ("mrlco", 1)


def test_from_networkx_reads_native_attributes():
    graph = nx.DiGraph()
    graph.add_node(0, cycles=5, colour="red", cycle_time=1, input_byte_order="<")
    graph.add_node(1, cycles=6, output_bytes=2)
    graph.add_edge(0, 1, size_bytes=7)
    assert from_networkx(graph).items == (Item("1", 2, "1", (), True), Item("0->1", 7, "0", ("1",)))
    graph.add_node(2)
    with pytest.raises(InputError, match="task '2' has no work"):
        from_networkx(graph)


def test_find_files_skips_documentation_but_no_graph(tmp_path):
    graphs = ["a.txt", "deep/b.json", "license_plate.json", "no_suffix"]
    for name in [*graphs, "LICENSE", "license-tool.txt", "NOTES.md", ".hidden", ".git/c.json"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_files([tmp_path, f"{tmp_path}/**/*.json"]) == [tmp_path / name for name in graphs]
    with pytest.raises(InputError, match=r"\*.dot: no file matches"):
        find_files([tmp_path, f"{tmp_path}/*.dot"])


def test_summarize_application_measures_an_example():
    path = EXAMPLES / "applications" / "vibration_monitor.yaml"
    summary = summarize_application(path, read_application(path))
    expected = {
        "tasks": 7,
        "dependencies": 8,
        "depth": 4,
        "entries": 2,
        "exits": 1,
        "work_cycles": 3.45e8,
        "longest_path_cycles": 2.15e8,
        "data_bytes": 423_000,
        "input_bytes": 240_000,
        "result_bytes": 2000,
    }
    assert summary | expected == json.loads(json.dumps(summary))
    text = format_application_summary(summary | {"file": "[bold]\x1b[2J"})
    assert text.startswith("[bold]\\x1b[2J\n")
    assert "345 Mcycles" in text


def test_inspection_imports_no_heavy_library():
    code = "import sys, fedora_flwr.cli.inspection; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "torch", "matplotlib", "networkx", "flwr"} & set(modules)


@pytest.mark.parametrize("was_enabled", [True, False])
def test_read_application_restores_the_garbage_collector(tmp_path, was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        read_application(EXAMPLES / "applications" / "door_camera.yaml")
        assert gc.isenabled() == was_enabled
        with pytest.raises(InputError):
            read_application(tmp_path / "missing.json")
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
