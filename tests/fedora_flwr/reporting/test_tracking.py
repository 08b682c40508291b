"""W&B, read back from its offline files. Nothing here reaches beyond loopback."""

import json
import os
import socket
import subprocess

import pytest
import wandb
import yaml
from in_process import run_trainer
from tiny_runs import interrupt_run, prepare_tiny_run, resume_run
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb_files import read_offline_runs
from wandb_server import run_wandb_server

from fedora_flwr.installation import ROOT
from fedora_flwr.reporting.episode_chart import render_policy_episode
from fedora_flwr.runs.directory import RunDirectory


@pytest.fixture(autouse=True)
def private_wandb(tmp_path, monkeypatch):
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(
        "fedora_flwr.reporting.run_report.write_run_report", lambda *_: None
    )  # slow to draw
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        wandb.teardown()  # it reads the environment once
        yield
        wandb.teardown()


def test_tracker_logs_all_rounds_of_resumed_run_under_one_id(tmp_path):
    directory = resume_run(
        interrupt_run(prepare_tiny_run(tmp_path / "run", "wandb.mode=offline"), after_round=2)
    )
    *earlier, logged = read_offline_runs(directory.path)
    history, summary = directory.read_history(), directory.read_summary()

    assert {each.run.run_id for each in (*earlier, logged)} == {
        directory.read_checkpoint().run_id[:12]
    }
    assert logged.axes == {"round"}
    assert [
        (entry["round"], entry["cost"], entry["sites/site-1/cost"]) for entry in logged.rounds
    ] == [(entry["round"], entry["cost"], entry["sites"]["site-1"]["cost"]) for entry in history]
    baselines = summary["validation_opponents"]
    assert [entry["baselines/heft/composite"] for entry in logged.rounds] == (
        [baselines["heft"]["composite"]] * 3
    )
    best = min(baselines[name]["composite"] for name in ("greedy-tuned", "sjf-tuned"))
    assert logged.rounds[-1]["composite_ratio"] == history[-1]["composite"] / best
    for key in ("dqn_loss", "distance_from_global"):
        assert logged.rounds[-1][f"train/{key}"] == history[-1]["train"][key]
        site_value = history[-1]["sites"]["site-1"]["train"][key]
        assert logged.rounds[-1][f"sites/site-1/train/{key}"] == site_value
    assert logged.rounds[-1]["bytes"] == summary["bytes"]
    assert logged.config["training"] == directory.read_config().training.model_dump(mode="json")
    assert logged.summary["test/cost"] == summary["test"]["cost"]
    (table,) = logged.tables
    assert table["data"][0][:2] == ["fedora", summary["test"]["composite"]]
    (entry,) = logged.artifacts["model"].manifest.contents
    assert (entry.path, entry.size) == ("policy.safetensors", directory.policy_file.stat().st_size)


def test_tracker_logs_epsilon_of_a_run_without_site_metrics(tmp_path):
    settings = ["sites=3", "rounds=2", "wandb.mode=offline", "privacy.secure_aggregation=true"]
    settings += ["privacy.clipping_norm=1", "privacy.noise_multiplier=2"]
    lines = []
    directory = run_trainer(prepare_tiny_run(tmp_path / "run", *settings), log=lines.append)
    (logged,) = read_offline_runs(directory.path)
    first, last = (entry["privacy/epsilon"] for entry in logged.rounds)
    assert first < last == directory.read_summary()["privacy"]["epsilon"]
    assert logged.summary["privacy/epsilon"] == last and "warning" not in "".join(lines)


@pytest.mark.parametrize("key", ["", "0" * 40], ids=["no login", "no server"])
def test_tracker_falls_back_to_offline_mode(tmp_path, monkeypatch, key):
    monkeypatch.setenv("WANDB_API_KEY", key)
    monkeypatch.setattr("fedora_flwr.reporting.tracking.INIT_TIMEOUT_S", 1)
    lines = []
    directory = run_trainer(
        prepare_tiny_run(tmp_path / "run", "wandb.mode=online"), log=lines.append
    )
    assert sum("W&B could not start online" in line for line in lines) == 1
    assert directory.is_finished and len(read_offline_runs(directory.path)[-1].rounds) == 3


def test_tracker_error_does_not_stop_training(tmp_path, monkeypatch):
    monkeypatch.setattr(wandb.Run, "log", lambda *_: 1 / 0)
    lines = []
    directory = run_trainer(
        prepare_tiny_run(tmp_path / "run", "wandb.mode=offline"), log=lines.append
    )
    assert any("W&B could not log a round" in line for line in lines)
    assert directory.is_finished and len(directory.read_history()) == 3


def test_tracker_joins_example_sweep_from_agent_environment(tmp_path, monkeypatch):
    sweep = yaml.safe_load((ROOT / "examples" / "sweep.yaml").read_text())
    parameters = {
        key: {"value": space["values"][0] if "values" in space else space["min"] / 10}
        for key, space in sweep["parameters"].items()
    }
    (tmp_path / "chosen.yaml").write_text(yaml.safe_dump(parameters))
    monkeypatch.setenv("WANDB_SWEEP_PARAM_PATH", str(tmp_path / "chosen.yaml"))
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    monkeypatch.setenv("WANDB_RUN_ID", "trial1")
    assert sweep["command"] == ["fedora-flwr", "train", "wandb.mode=online", "${args_no_hyphens}"]
    arguments = create_sweep_command_args({"args": parameters})["args_no_hyphens"]

    directory = run_trainer(prepare_tiny_run(tmp_path / "run", "wandb.mode=offline", *arguments))
    (logged,) = read_offline_runs(directory.path)
    assert (logged.run.sweep_id, logged.run.run_id) == ("sweep1", "trial1")
    assert logged.config["strategy"]["mu"] == parameters["strategy.mu"]["value"]
    assert logged.rounds[-1][sweep["metric"]["name"]] == directory.read_history()[-1]["composite"]


def test_wandb_sync_uploads_everything_from_moved_run_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "mine")
    lines = []
    original = run_trainer(
        prepare_tiny_run(tmp_path / "run", "wandb.mode=offline"), log=lines.append
    )
    assert not [line for line in lines if "W&B could not" in line]
    wandb.teardown()
    moved = RunDirectory(original.path.rename(tmp_path / "moved"))
    assert all(path.resolve().is_relative_to(moved.path) for path in moved.path.rglob("*"))

    with run_wandb_server() as server:
        subprocess.run(
            ["wandb", "sync", *map(str, moved.path.glob("wandb/offline-run-*"))],
            cwd=moved.path,
            env=os.environ | {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40},
            timeout=60,
            check=True,
        )
    (logged,) = read_offline_runs(moved.path)
    uploads = server.uploads
    assert uploads["/artifacts/policy.safetensors"] == moved.policy_file.read_bytes()
    assert uploads["/files/policy.safetensors"] == moved.policy_file.read_bytes()
    assert logged.artifacts.keys() == {"model"}
    assert json.loads(uploads[f"/files/{logged.media['results.path']}"]) == logged.tables[0]
    assert uploads[f"/files/{logged.media['gantt.path']}"].startswith(b"\x89PNG")
    assert {"mine", "fedora", "offloading", "simulation"} < set(logged.run.tags)


@pytest.mark.parametrize(
    ("overrides", "is_deployed"),
    [
        (["agent.view=flat", "site.timing=serial", "method=centralized"], False),
        (["workload.arrival_rate_hz=1", "workload.arrivals_per_device=2", "method=local"], False),
        (["workload.files=app.yaml"], True),
    ],
)
def test_render_policy_episode_returns_rgb_image(tmp_path, monkeypatch, overrides, is_deployed):
    monkeypatch.chdir(tmp_path)
    app = tmp_path / "app.yaml"
    app.write_text("tasks: [{name: a, cycles: 1e8}, {name: b, cycles: 1e8, after: [a]}]")
    directory = run_trainer(prepare_tiny_run(tmp_path / "run", "rounds=1", *overrides))
    app.unlink()  # a deployed site's files are not on the server
    image = render_policy_episode(directory, is_deployed)
    assert image.shape[2] == 3 and image.min() < image.max()
