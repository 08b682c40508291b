"""Which policy a site has in service after a run, a forced promotion and a rollback."""

import json
import shutil

import pytest
from deployed_in_process import DeployedGrid
from described_sites import assert_same_policy
from typer.testing import CliRunner

from envs.common.errors import InputError
from fedora_flwr.cli.main import app
from fedora_flwr.deployment.policy_store import MAX_STACK_SIZE, PolicyStore

UNTRAINED = ["rounds=1", "training.updates=0"]


@pytest.fixture
def grid(tmp_path, monkeypatch):
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)
    grid = DeployedGrid(tmp_path, ["a"])
    grid.state = grid.bundle("a") / "state"
    return grid


def run_deploy(command, grid):
    CliRunner().invoke(app, ["deploy", command, str(grid.bundle("a"))], catch_exceptions=False)


def read_promotion(grid):
    return json.loads((grid.state / "report.json").read_text())["promotion"]


def test_site_promotes_only_a_policy_that_is_no_worse_until_it_is_forced(grid):
    settings = {"one": ["seed=1"], "other": ["seed=2", "agent.dqn_layers=[4]"]}
    runs, composites = {}, {}
    for name in settings:
        shutil.rmtree(grid.state, ignore_errors=True)
        runs[name] = grid.train(*UNTRAINED, *settings[name], out=name).path
        assert read_promotion(grid)["promoted"]
        composites[name] = read_promotion(grid)["validation"]["new"]["composite"]
    better, worse = sorted(settings, key=composites.get)
    assert composites[better] < composites[worse]

    shutil.copy(runs[worse] / "policy.safetensors", grid.state)
    grid.train(*UNTRAINED, *settings[better], out="upgrade")
    assert_same_policy(grid.state, runs[better])

    summary = grid.train(*UNTRAINED, *settings[worse], out="downgrade").read_summary()
    assert_same_policy(grid.state, runs[better])
    promotion = read_promotion(grid)
    assert not promotion["promoted"] and summary["sites"]["a"]["promotion"] == promotion
    scores = {name: metrics["composite"] for name, metrics in promotion["validation"].items()}
    assert scores == {"new": composites[worse], "current": composites[better]}
    assert any("a keeps its current policy" in line for line in grid.lines)

    for command, expected in [("promote", worse), ("rollback", better), ("rollback", worse)]:
        run_deploy(command, grid)
        assert_same_policy(grid.state, runs[expected])
    with pytest.raises(InputError, match="has no previous policy"):
        run_deploy("rollback", grid)


def test_site_keeps_a_policy_that_it_cannot_compare_with_the_new_one(grid):
    grid.train(*UNTRAINED)
    current = (grid.state / "policy.safetensors").read_bytes()
    grid.train(*UNTRAINED, "env.id=CartPole-v1", "agent.kind=hybrid", out="cartpole")
    assert "another environment" in read_promotion(grid)["reason"]
    assert (grid.state / "policy.safetensors").read_bytes() == current

    (grid.state / "policy.safetensors").write_text("of a later version")
    grid.train(*UNTRAINED, out="again")
    assert "cannot be scored" in read_promotion(grid)["reason"]
    assert (grid.state / "policy.safetensors").read_text() == "of a later version"


def test_policy_store_bounds_its_history_and_ignores_a_repeated_delivery(tmp_path):
    store, file = PolicyStore(tmp_path), tmp_path / "delivered"
    for version in [*range(12), 11]:
        file.write_text(str(version))
        with store.hold_lock():
            store.candidates.push_file(file)
            store.promote_candidate()
    previous = [int(path.read_text()) for path in store.previous.list_files()]
    assert previous == list(range(11 - MAX_STACK_SIZE, 11))
    assert store.current_file.read_text() == "11" and not store.candidates.list_files()
