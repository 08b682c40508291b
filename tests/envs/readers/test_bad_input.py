"""Bad input gets one message, with the file and the location."""

import json
import os

import pytest

from envs.common.errors import FileAccessError, InputError
from envs.readers import parse_application, read_application
from envs.readers.documents import read_document
from envs.readers.limits import MAX_FILE_BYTES, MAX_TASKS

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
ENTITY_BOMB = '<!DOCTYPE adag [<!ENTITY a "x"><!ENTITY b "&a;&a;">]><adag>&b;</adag>'


def build_wfformat(task, runs=({"id": "a", "runtimeInSeconds": 1},)):
    workflow = {"specification": {"tasks": [{"id": "a"} | task]}, "execution": {"tasks": runs}}
    return json.dumps({"workflow": workflow})


CASES = [
    ("", "the file is empty"),
    ("just words", "not an application"),
    ("taks: []", "none of its keys ('taks')"),
    ("tasks: []", "no tasks"),
    ("tasks: [{name: a, cylces: 1}]", "tasks['a'].cylces: unknown key"),
    ("tasks: [{name: a, cycles: -1}]", "tasks['a'].cycles: input should be greater than or equal"),
    ("tasks: [{name: a, cycles: .inf}]", "tasks['a'].cycles: input should be a finite number"),
    ("tasks: [{name: a, cycles: true}]", "expected a number"),
    ("tasks: [{name: 1.10, cycles: 1}]", "must be in quotes"),
    ("tasks: [{name: a, cycles: 1, allowed_on: []}]", "tasks['a'].allowed_on"),
    ("tasks: [{name: a, cycles: 1, after: z}]", "'a' comes after unknown task 'z'"),
    ("tasks: [{name: a, cycles: 1}, {name: a, cycles: 1}]", "task 'a' is defined twice"),
    ("tasks: [{name: a, cycles: 1, after: b}, {name: b, cycles: 1, after: a}]", "a -> b -> a"),
    ("tasks: [{name: a, cycles: 1e308}, {name: b, cycles: 1e308}]", "add up to more"),
    ("tasks:\n- name: a\n  name: b", "line 3: key 'name' is given twice"),
    ("tasks:\n- {name: a, cyc", "not valid YAML"),
    ("tasks:\n\t- name: a", r"line 2, column 1, in '\t- name: a'"),
    ("tasks:\n\t- name: a", "line 2 has a tab"),
    ("tasks:\n\xa0\xa0name: a", "line 2 has a no-break space"),
    ("tasks:\n  -\u202fname: a", "line 2 has a narrow no-break space"),
    ('{"tasks":\xa0[]}', "line 1 has a no-break space"),
    ('{"tasks": []} []', "Extra data"),
    ("name:\xa0x\ntasks: []", "line 1 has a no-break space"),
    ("tasks: !!python/object:os.system {}", "line 1: YAML tags"),
    ("tasks: &loop [*loop]", "alias *loop has no finished anchor"),
    ("tasks: " + "[" * 70 + "]" * 70, "line 1: it is nested deeper"),
    (ALIAS_BOMB, "with aliases expanded"),
    ('{"tasks": [{"name": "a", "cycles": NaN}]}', "finite number"),
    ('{"tasks": [{"name": "a", "cycles": ' + "9" * 5000 + "}]}", "finite number"),
    ('{"tasks": [{"name": "a", "cycles": 1, "cycles": 2}]}', "key 'cycles' is given twice"),
    ('{"tasks": [\n{"name": "a", ', "line 2, column 15: not valid JSON: it ends too early"),
    ("[" * 65 + "]" * 65, "nested deeper"),
    ("[" * 100_000, "nested deeper"),
    ('{"tasks": [{"name": "a", "cost": 1}], "dependancies": []}', "did you mean 'dependencies'"),
    (
        '{"tasks": [{"name": "a", "cost": 1}],'
        ' "dependencies": [{"source": "a", "target": "z", "size": 1}]}',
        "dependency 'a' -> 'z' names unknown task 'z'",
    ),
    (build_wfformat({"inputfiles": ["x"]}), "did you mean 'inputFiles'"),
    (build_wfformat({"inputFiles": ["x"]}), "task 'a' names unknown file 'x'"),
    (build_wfformat({"children": ["z"]}), "task 'a' has unknown child 'z'"),
    (build_wfformat({}, runs=[]), "no work or runtime; set workload.units.default_task_cycles"),
    ('<adag><job id="a" runtime="-2"/></adag>', "negative runtimes in 1 of its jobs: 'a'"),
    ('<adag><job id="a" runtime="1"><use/></job></adag>', "job 'a': unknown element <use>"),
    ('<adag><job id="a"/></adag>', "set workload.units.default_task_cycles"),
    (
        '<adag><job id="a" runtime="1"/><child ref="z"><parent ref="a"/></child></adag>',
        "unknown job 'z'",
    ),
    ('<adag>\n<job id="a"', "line 2"),
    ('<adag><job id="a"><uses file="f" size="-1"/></job></adag>', "negative sizes in 1 of"),
    ("<html/>", "starts with <adag>"),
    ("<adag>" * 70 + "</adag>" * 70, "nested deeper"),
    (ENTITY_BOMB, "declares XML entities"),
    ("digraph {\n a [size=1]\n a -> -> b }", "syntax error in line 3"),
    ("digraph {\n a [size=1]\n a -> ", "line 3: not valid DOT: a brace or quote is not closed"),
    ("digraph { a [size=1] }\n b [size=2] }", "line 1: the graph ends here"),
    ("digraph { a [size=1e9] }", "put the number in quotes"),
    ("digraph { a [size=1] a -> z }", "task 'z' has no work"),
    ('digraph { a [size="-1"] }', "node 'a': size: input should be greater"),
    ("digraph { a [size=1, expect_sise=1] }", "did you mean 'expect_size'"),
    ("digraph { a [size=1, expect_size=1] b [size=1] }", "node 'b' has no expect_size"),
    ('digraph { "" [size=1] }', "empty name"),
    ("graph { a [size=1] }", "undirected"),
    ("// daggen\nNODE_COUNT 2\nNODE 0 1 ROOT 0.0 0.0", "DOT output is needed"),
    ("@TASK_GRAPH 0 {\n TASK t0 TYPE 0\n}", "this is TGFF"),
    ("digraph { a [label=x] }", "work_attribute to a node attribute (it has 'label')"),
    ("digraph { a [cylces=1] }", "did you mean 'cycles'"),
    ("digraph { a [Weight=1] b }", "node 'b' has no Weight"),
    ("digraph { a [Weight=x] }", "node 'a': Weight: input should be a valid number"),
    ("digraph { a [size=1] b [size=1] a -> b [size=-2] }", "edge 'a' -> 'b': size"),
    ("digraph { a [size=1] a -> root }", "task 'root' has no work"),
    ('digraph { a [cycles=1, allowed_on="[oops"] }', "allowed_on: expected a list"),
    ('{"directed": false, "nodes": [{"id": 1}], "edges": []}', "undirected"),
    ('{"directed": true, "nodes": [{"id": 1}]}', "edges: expected a list"),
    ('{"nodes": [{"id": 1}, {"id": 1}], "edges": []}', "node '1' is defined twice"),
    ('{"nodes": [{"id": 1}], "links": [{"source": 1, "target": 2}]}', "unknown node '2'"),
    ('{"nodes": [{"id": 1}], "links": [{"source": 1}]}', "links[0]: expected the keys"),
    ("<graphml><graph/><graph/></graphml>", "2 <graph> elements"),
    ('<graphml><graph edgedefault="directed"><node/></graph></graphml>', "a node has no id"),
    ("<graphml><graph><hyperedge/></graph></graphml>", "unsupported element <hyperedge>"),
    ("graph [ node [ id 1 cycles 1 ] ]", "undirected"),
    ("graph [ directed 1 node [ id 1 ] edge [ source 1 target 2 ] ]", "undefined target 2"),
    ("graph [" + " a [" * 70, "nested deeper"),
    ("graph [" + " node [ ]" * (MAX_TASKS + 1), "50,001 tasks"),
    ("pegasus: '5.0'\njobs: [{id: a, type: pegasusWorkflow}]", "flatten a sub-workflow"),
    ("pegasus: '5.0'\njobs: [{id: a}]\njobDependancies: []", "did you mean 'jobDependencies'"),
    ("pegasus: '5.0'\njobs: [{id: a, uses: [{lfn: f, type: input, size: big}]}]", "file 'f': size"),
    ("2\n0 0 0\n1 5 1 0\n", "it has 2 tasks, but states 2 and 2 dummies"),
    ("1\n0 0 0\n1 5 2 0\n2 0 1 1", "line 3: task 1 does not have the 2 predecessors"),
    ("1\n0 0 0\n1 -5 1 0\n2 0 1 1", "line 3: expected a finite, non-negative cost"),
    ("50001\n0 0 0\n", "the limit is 50,000"),
    ("M1,1,j,1,Terminated,1,2,1,1\nM2,1,j,1,Terminated,1\n", "line 2: it has 6 cells"),
    ("M1,1,j,1,Terminated,1,x,1,1\n", "line 1, column 'end_time'"),
    ("R2_1,1,j,1,Terminated,1,2,1,1\n", "job 'j': task 'R2_1' needs one task 1"),
    ("M1,1,j,1,Terminated,1,2,1,1\nM1,1,k,1,Terminated,1,2,1,1", "it has 2 jobs"),
    ("tasks:\n- name: café".encode("cp1252"), "line 2: it is not UTF-8"),
]


@pytest.mark.parametrize(("content", "message"), CASES, ids=[message for _, message in CASES])
def test_read_application_error_names_the_file_and_the_cause(tmp_path, capfd, content, message):
    path = tmp_path / "bad"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError) as caught:
        read_application(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_read_document_rejects_missing_and_oversized_files(tmp_path):
    path = tmp_path / "graph.json"
    with pytest.raises(InputError, match="cannot read it: No such file"):
        read_document(path)
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 64 MB"):
        read_document(path)


def test_read_application_rejects_a_pipe_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, os.devnull):
        with pytest.raises(FileAccessError, match="not a regular file"):
            read_application(path)


def test_cycle_error_abbreviates_a_long_cycle():
    tasks = [{"name": n, "cycles": 1, "after": [(n - 1) % 1000]} for n in range(1000)]
    with pytest.raises(InputError, match=r"cycle: (\d+ -> ){20}\(976 more\)( -> \d+){5}$"):
        parse_application({"tasks": tasks})


def test_parse_application_rejects_too_many_tasks():
    with pytest.raises(InputError, match="50,001 tasks; the limit is 50,000"):
        parse_application({"tasks": [{"name": "a", "cycles": 1}] * (MAX_TASKS + 1)})


def test_read_document_expands_anchors_and_merges(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text("{a: &base {hz: 1e9, mode: off}, b: {<<: *base, hz: 2}, c: 2024-01-01}")
    assert read_document(path) == {
        "a": {"hz": 1e9, "mode": "off"},
        "b": {"hz": 2, "mode": "off"},
        "c": "2024-01-01",
    }
