"""What an earlier release stored must open whole. Never regenerate a released format.

run-v1 is a finished run. stopped-v1 is the same run, stopped after its first round.
outlook-v1 is a policy with `agent.outlook`, a scenario, and the metrics of its plan.
"""

import json
import shutil

from in_process import run_trainer
from pytest import approx

import fedora_flwr
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.policy_file import read_policy

STORED = ROOT / "tests" / "stored"
FINISHED = RunDirectory(STORED / "run-v1")


def test_version_1_policy_reproduces_its_recorded_cost():
    (result,) = fedora_flwr.evaluate(FINISHED.path)
    assert result["cost"] == approx(FINISHED.read_summary()["test"]["cost"], rel=1e-3)
    assert FINISHED.read_config() == read_policy(FINISHED.path).config


def test_version_1_policy_with_lookahead_reproduces_its_plan():
    directory = STORED / "outlook-v1"
    recorded = json.loads((directory / "figures.json").read_text())
    plan = fedora_flwr.load_policy(directory).plan(directory / "scenario.yaml")
    assert {name: plan[name] for name in recorded} == approx(recorded, rel=1e-5)


def test_version_1_checkpoint_and_site_state_resume(tmp_path):
    resumed = run_trainer(RunDirectory(shutil.copytree(STORED / "stopped-v1", tmp_path / "run")))
    assert [line["round"] for line in resumed.read_history()] == [1, 2]
    assert resumed.read_history()[0]["train"] == FINISHED.read_history()[0]["train"]
    actual, expected = resumed.read_checkpoint().model, FINISHED.read_checkpoint().model
    assert actual["dqn.0.weight"] == approx(expected["dqn.0.weight"], abs=1e-3)
