"""Directories with side files, and the `inspect` command on directories and traces."""

import json
import re

import pytest
from typer import Typer
from typer.testing import CliRunner

from envs.common.errors import InputError
from envs.readers import list_application_files, load_applications
from fedora_flwr.cli.inspect import inspect

SIDE_FILES = {
    "a/metadata.yaml": "tasks: 12\nworkflow: demo\ndependencies: [numpy]\nstats: {tasks: 2}",
    "b/metadata.yaml": "authors: [{name: Ada}]",
    "index.json": '[{"id": "demo"}]',
    "replicas.yml": "pegasus: '5.0'\nreplicas: [{lfn: a}]",
    "platform.xml": "<platform/>",
    "generate.py": 'for t in tasks:\n\tprint({"tasks": [t]})',
    "__init__.py": "",
    "results.csv": "a,b\n1,2",
    "notes.txt": "to do: this: and that",
    "cache.pkl": "\0\1",
}


@pytest.fixture
def directory(tmp_path):
    for name, text in {**SIDE_FILES, "a/graph.yaml": "tasks: [{name: a, cycles: 1}]"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def run_inspect(*arguments):
    app = Typer()
    app.command()(inspect)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_load_applications_lists_skipped_side_files(directory):
    files = load_applications([directory])
    assert list(files.loaded) == list_application_files([directory]) == [directory / "a/graph.yaml"]
    assert set(files.skipped) == {directory / name for name in SIDE_FILES}
    assert "'metadata.yaml (2 files)'" in files.notes[-1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("truncated.json", '{"name": "x", "task_gr'),
        ("empty.json", ""),
        ("misspelt.yaml", "taks: [{name: a, cycles: 1}]"),
        ("renamed.json", '{"taskgraph": {"tasks": [{"name": "a"}]}}'),
        ("no_tasks.json", '{"dependencies": [{"source": "a"}]}'),
        ("truncated.dot", "digra"),
        ("truncated.txt", '{"tasks": [{"na'),
        ("cyclic", "digraph { a [size=1] a -> a }"),
        ("graph.data", "@HYPERPERIOD 60"),
    ],
)
def test_load_applications_stops_at_a_damaged_graph(directory, name, text):
    (directory / name).write_text(text)
    with pytest.raises(InputError, match=re.escape(f"{directory / name}: ")):
        load_applications([directory])


@pytest.mark.parametrize("pattern", ["b", "b/metadata.yaml", "*/metadata.yaml"])
def test_load_applications_rejects_a_pattern_without_applications(directory, pattern):
    with pytest.raises(InputError, match=r"metadata\.yaml: none of its keys"):
        load_applications([directory / "a", directory / pattern])


def test_inspect_keeps_skipped_files_out_of_json_output(directory):
    result = run_inspect(directory, "--json")
    assert json.loads(result.stdout)["tasks"] == 1 and "cache.pkl" in result.stderr
    assert "cache.pkl" in run_inspect(directory).stdout


def test_inspect_summarizes_a_trace_as_the_simulator_samples_it(tmp_path):
    path = tmp_path / "walk [${1}].txt"
    path.write_text("3 10 1\n0 99 99\n1 30 5\n0 99 99\n")
    settings = {"header": "false", "duration": 1, "uplink": 2, "downlink": 3, "unit": "Mbit/s"}
    arguments = [path, *(f"channel.trace.{key}={value}" for key, value in settings.items())]
    summary = json.loads(run_inspect(*arguments, "--json").stdout)
    expected = {"samples": 4, "mean_uplink_bps": 15e6, "mean_downlink_bps": 2e6}
    assert summary | expected == summary
    assert "mean 15 Mbit/s (10 Mbit/s to 30 Mbit/s)" in run_inspect(*arguments).stdout
