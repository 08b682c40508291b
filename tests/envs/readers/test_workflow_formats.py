"""WfFormat up to 1.4, Pegasus, Standard Task Graph files and Alibaba's trace."""

import pytest
from graph_files import get_cycles, get_sizes

from envs.readers import alibaba, documents, load_applications
from envs.readers.units import UnitSettings


def build_flat_task(name, task_id, reads=(), writes=(), **fields):
    files = [
        {"link": link, "name": "out.txt", "path": path, "sizeInBytes": 5}
        for link, paths in (("input", reads), ("output", writes))
        for path in paths
    ]
    return {"name": name, "id": task_id, "runtimeInSeconds": 1, "files": files, **fields}


def test_wfformat_resolves_process_names_through_file_paths(read_graph):
    tasks = [
        build_flat_task("TRIM", "1", writes=["/a/"], children=["ALIGN"]),
        build_flat_task("TRIM", "2", writes=["/b/"], children=["ALIGN"]),
        build_flat_task("ALIGN", "3", reads=["/b"], parents=["TRIM"]),
        build_flat_task("ALIGN", "4", reads=["/a/"], parents=["TRIM"]),
        build_flat_task("SETUP", "5"),
        build_flat_task("REPORT", "6", parents=["SETUP"]),
    ]
    loaded = read_graph({"workflow": {"tasks": tasks}})
    assert set(loaded.application.dependencies) == {
        ("TRIM_1", "ALIGN_4"),
        ("TRIM_2", "ALIGN_3"),
        ("SETUP_5", "REPORT_6"),
    }
    assert get_sizes(loaded) == {"/a/out.txt": 5, "/b/out.txt": 5}


@pytest.mark.parametrize(("parent", "expected"), [("2", ["A_2"]), ("A", ["A_1", "A_2"])])
def test_wfformat_without_files_resolves_ids_and_repeated_names(read_graph, parent, expected):
    tasks = [build_flat_task("A", "1"), build_flat_task("A", "2")]
    loaded = read_graph(
        {"workflow": {"jobs": [*tasks, build_flat_task("B", "3", parents=[parent])]}}
    )
    assert loaded.application.dependencies == tuple((name, "B_3") for name in expected)


def test_wfformat_matches_a_file_without_a_path_to_its_only_path(read_graph):
    tasks = [build_flat_task("a", "1", writes=["/a/"]), build_flat_task("b", "2", reads=[None])]
    assert read_graph({"workflow": {"tasks": tasks}}).application.dependencies == (("a", "b"),)


def test_wfformat_without_execution_gets_default_cycles(read_graph):
    document = {"workflow": {"specification": {"tasks": [{"id": "a"}]}}}
    assert get_cycles(read_graph(document, default_task_cycles=9)) == {"a": 9}


DAX = """<adag version="3.6">
<file name="raw"><metadata key="size">10</metadata><pfn url="file:///raw"/></file>
<executable namespace="n" name="tool" version="1">
  <profile namespace="pegasus" key="runtime">4</profile></executable>
<executable namespace="n" name="tool" version="2">
  <profile namespace="pegasus" key="runtime">8</profile></executable>
<job id="a" namespace="n" name="tool" version="2">
  <uses name="raw" link="input"/><uses name="mid" link="output"/></job>
<job id="b" name="tool"><metadata key="runtime">2</metadata>
  <uses name="mid" link="input"><metadata key="size"> 20 </metadata></uses>
  <uses name="end" link="output" size="30"/></job>
<job id="c" name="other"><metadata key="time">60</metadata></job>
<job id="d" name="other"><metadata key="time">noon</metadata></job>
<child ref="c"><parent ref="b"/></child></adag>"""
PEGASUS_YAML = """x-pegasus: {apiLang: python}
pegasus: 5.0
name: demo
siteCatalog: {sites: []}
replicaCatalog: {replicas: [{lfn: raw, pfns: [], metadata: {size: 10}}]}
transformationCatalog:
  transformations:
  - {namespace: n, name: tool, version: '1', profiles: {pegasus: {runtime: 4}}}
  - {namespace: n, name: tool, version: '2', sites: [{name: x, profiles: {pegasus: {runtime: 8}}}]}
jobs:
- {type: job, id: a, namespace: n, name: tool, version: '2', arguments: [-i, 5],
   uses: [{lfn: raw, type: input}, {lfn: mid, type: output, stageOut: true}]}
- {type: job, id: b, name: tool, profiles: {pegasus: {runtime: '2'}, env: {A: b}},
   uses: [{lfn: mid, type: input, metadata: {size: 20}}, {lfn: end, type: output, size: '30'}]}
- {type: job, id: c, name: other, metadata: {time: '60'}, uses: []}
- {type: job, id: d, name: other}
jobDependencies: [{id: b, children: [c]}]
"""


@pytest.mark.parametrize("text", [DAX, PEGASUS_YAML], ids=["dax", "yaml"])
def test_pegasus_finds_runtimes_and_sizes_in_every_scope(read_graph, text):
    loaded = read_graph(text, reference_cpu_hz=10, default_task_cycles=1)
    assert get_cycles(loaded) == {"a": 80, "b": 20, "c": 600, "d": 1}
    assert get_sizes(loaded) == {"raw": 10, "mid": 20, "end": 30}
    assert set(loaded.application.dependencies) == {("a", "b"), ("b", "c")}


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("   2\n  0  0  0\n  1  4  1  0\n  2  6  1  0\n  3  0  2  1  2\n# CP Length : 6\n", {}),
        ("# costs\n2\n0 0 0\n1 4 1\n0 0\n2 6 1\n0 0\n3 0 2\n1 5\n2 7\n", {"1->3": 5, "2->3": 7}),
        ("4\n0 0 0\n1 4 1 0 0\n2 6 1 0 0\n3 0 2 1 5 2 7\n", {"1->3": 5, "2->3": 7}),
    ],
)
def test_stg_reads_each_layout(read_graph, text, sizes):
    loaded = read_graph(text, cycles_per_cost=10, bytes_per_size=1)
    assert (get_cycles(loaded), loaded.dependencies) == ({"0": 0, "1": 40, "2": 60, "3": 0}, 4)
    assert {name: size for name, size in get_sizes(loaded).items() if size} == sizes


BATCH_TASKS = """R2_1_Stg3,9,j_1,1,Terminated,90010,90015,100,0.2
M1,1,j_2,1,Terminated,90000,90000,,
M1,1,j_1,1,Terminated,90000,90010,50,0.2
task_Nzg3_1==,1,j_2,12,Terminated,90000,90002,100,0.2
M1,1,j_running,1,Running,90000,0,100,0.2
M1,1,j_started_earlier,1,Terminated,0,90000,100,0.2
M1_2,1,j_cyclic,1,Terminated,90000,90001,100,0.2
R2_1,1,j_cyclic,1,Terminated,90000,90001,100,0.2
"""


@pytest.mark.parametrize(
    "header", ["", "An extract,,\n\n", "An extract\n" + ",".join(alibaba.COLUMNS) + "\n"]
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_alibaba_groups_rows_by_job_and_skips_invalid_jobs(tmp_path, header, delimiter):
    (tmp_path / "batch_task.csv").write_text((header + BATCH_TASKS).replace(",", delimiter))
    files = load_applications([tmp_path], UnitSettings(reference_cpu_hz=2))
    first, second = files.loaded[tmp_path / "batch_task.csv"]
    assert get_cycles(first) == {"R2_1_Stg3": 10, "M1": 20}
    assert first.application.dependencies == (("M1", "R2_1_Stg3"),)
    assert (second.application.name, second.tasks, second.dependencies) == ("j_2", 2, 0)
    assert sum("invalid jobs (3) are skipped" in note for note in files.notes) == 1


def test_alibaba_streams_past_the_size_limit_and_stops_after_max_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_FILE_BYTES", 10)
    monkeypatch.setattr(alibaba, "LOOKAHEAD_ROWS", 2)
    (tmp_path / "tasks.csv").write_text(BATCH_TASKS + "a damaged row that is never reached\n")
    files = load_applications([tmp_path / "tasks.csv"], UnitSettings(max_jobs=1))
    assert [len(application.tasks) for application in files.applications] == [2]
    assert "first 1 jobs" in files.notes[-1]
