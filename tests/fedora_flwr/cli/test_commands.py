"""The command line, except for training."""

import json
import subprocess
import sys
import tomllib

import click
import pytest
import typer

from fedora_flwr.cli import main
from fedora_flwr.installation import ROOT
from fedora_flwr.reporting.metrics import TUNED_BASELINES

SITE = ROOT / "examples" / "site.yaml"
CYCLE = "tasks: [{name: a, cycles: 1, after: [b]}, {name: b, cycles: 1, after: [a]}]"


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedora-flwr", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main.main()
        return exit_.value.code, *capsys.readouterr()

    return run_main


def test_evaluate_prints_only_json(run_command, smoke_run):
    status, stdout, _ = run_command(
        "evaluate", smoke_run.path, "heft", "random", "site.devices=3", "--json"
    )
    lines = [json.loads(line) for line in stdout.splitlines()]
    assert status == 0 and [line["policy"] for line in lines] == [
        str(smoke_run.path),
        "heft",
        "random",
    ]
    assert lines[0].keys() >= {"cost", "composite", "delay_s", "energy_j", "completion_rate"}


def test_plan_prints_json_per_scenario_and_writes_gantt_chart(run_command, smoke_run, tmp_path):
    status, stdout, _ = run_command("plan", SITE, SITE, "--policy", smoke_run.path, "--json")
    assert status == 0 and [len(json.loads(line)["devices"]) for line in stdout.splitlines()] == [
        5,
        5,
    ]
    assert (
        run_command("plan", SITE, "--policy", "greedy", "--search-ms", 5, "--gantt", "a.png")[0]
        == 0
    )
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_plan_lists_missed_limits(run_command):
    stdout = run_command("plan", SITE, "--policy", "ale", "site.deadline_s=0.01")[1]
    assert "scanner misses its deadline" in stdout and "conveyor-motor misses its budget" in stdout


def test_inspect_prints_json_per_file(run_command):
    status, stdout, _ = run_command("inspect", ROOT / "examples" / "applications", "--json")
    assert (
        status == 0
        and [json.loads(line)["format"] for line in stdout.splitlines()] == ["native"] * 3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "round=3"], "round: unknown key"),
        (["train", "--preset", "huge"], "unknown preset"),
        (["train", "--config", "none.yaml"], "none.yaml"),
        (["train", "workload.files=cycle.yaml"], "a -> b -> a"),
        (["train", "workload.files=*.json"], "no file matches"),
        (["train", "reward=nowhere:reward"], "cannot import"),
        (["train", "init=nowhere"], "nowhere"),
        (["train", "--resume"], "--out"),
        (["train", "--resume", "--out", "nowhere"], "not a run directory"),
        (["train", "--out", "cycle.yaml"], "cycle.yaml"),
        (["evaluate", "gredy"], "not a run directory, a policy file or one of"),
        (["evaluate", "cycle.yaml"], "damaged"),
        (["plan", "cycle.yaml", "--policy", "heft"], "this is an application"),
        (["plan", SITE, "--policy", "heft", "--gantt", "a.doc"], "a.doc"),
        (["inspect", "cycle.yaml"], "a -> b -> a"),
    ],
)
def test_main_exits_with_status_2_and_one_line_on_invalid_input(
    run_command, tmp_path, arguments, message
):
    (tmp_path / "cycle.yaml").write_text(CYCLE)
    status, stdout, stderr = run_command(*arguments)
    assert (status, stdout) == (2, "") and message in stderr and stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["cycle.yaml"]


def test_main_ignores_user_package_named_envs(tmp_path):
    for name in ("envs", "conf"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    assert (
        subprocess.run(
            ["fedora-flwr", "inspect", ROOT / "examples/applications"], **options
        ).returncode
        == 0
    )
    failure = subprocess.run([sys.executable, "-c", "import fedora_flwr"], **options)
    assert "hides fedora-flwr's own package 'envs'" in failure.stderr


def test_evaluate_table_ranks_by_composite_against_best_tuned_baseline(run_command):
    small = ["--preset", "smoke", "sites=1", "site.devices=3"]
    header, *rows = map(
        str.split, run_command("evaluate", "ale", "greedy-tuned", *small)[1].splitlines()
    )
    assert {row[0] for row in rows} == {"ale", *TUNED_BASELINES}
    assert header[:2] == ["policy", "composite"] and header[-2:] == ["x", rows[0][0]]
    assert rows[0][-1] == "1.000" and rows == sorted(rows, key=lambda row: float(row[1]))


def test_version_option_prints_package_version(run_command):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert run_command("--version") == (0, f"fedora-flwr {project['version']}\n", "")


@pytest.mark.parametrize("command", [[], ["train"], ["compare"]])
def test_help_lists_methods_presets_and_settings_file(run_command, command):
    names = run_command(*command, "--help")[1].replace(",", " ").split()
    expected = [path.stem for path in ROOT.glob("conf/[mp]*/*.yaml")]
    assert {"fedora", "smoke", str(ROOT / "conf" / "default.yaml"), *expected} <= set(names)


def test_help_has_no_escaped_brackets(run_command):
    def list_command_paths(command):
        yield []
        for name, child in command.commands.items() if isinstance(command, click.Group) else ():
            yield from ([name, *path] for path in list_command_paths(child))

    paths = list_command_paths(typer.main.get_command(main.app))
    text = "".join(run_command(*path, "--help")[1] for path in paths)
    assert "[required]" in text and "\\" not in text


def test_main_module_imports_no_slow_library():
    code = "import sys, fedora_flwr.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "flwr", "numba", "pydantic", "matplotlib", "wandb"} & set(modules)
