"""stopped-METHOD-v1 are runs of the first release, stopped after two of their three rounds."""

import shutil

import numpy as np
import pytest
from in_process import run_trainer

from clients.storage.files import read_arrays
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.checkpoint import Checkpoint
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.policy_file import read_policy
from strategies.transport.serialization import unpack_payload


def copy_stored_run(method, tmp_path):
    stored = ROOT / "tests" / "stored" / f"stopped-{method}-v1"
    return RunDirectory(shutil.copytree(stored, tmp_path / "run"))


@pytest.mark.parametrize("method", ["scaffold", "local"])
def test_read_checkpoint_migrates_every_array_of_version_1(method, tmp_path):
    directory = copy_stored_run(method, tmp_path)
    expected, _ = read_arrays(directory.checkpoint_file, "checkpoint")
    checkpoint = directory.read_checkpoint()
    groups = {f"{name}:": getattr(checkpoint, name) for name in ("model", "initial", "best")}
    groups |= {f"state:site-{site}/": each for site, each in checkpoint.client_states.items()}
    groups |= {f"best:site-{site}/": each for site, each in checkpoint.best_client_models.items()}
    actual = {prefix + name: each[name] for prefix, each in groups.items() for name in each}
    np.testing.assert_equal(actual, expected)
    assert checkpoint.trained_rounds == {0: 2, 1: 2} and list(checkpoint.baselines) == [0, 1]


@pytest.mark.parametrize("method", ["scaffold", "local"])
def test_resume_of_version_1_keeps_a_best_model_that_is_not_beaten(method, tmp_path, monkeypatch):
    directory, comparisons = copy_stored_run(method, tmp_path), []
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)
    monkeypatch.setattr(
        "fedora_flwr.server.trainer.is_no_worse", lambda _, best: comparisons.append(best)
    )
    recorded = directory.read_history()[0]["sites"]
    assert run_trainer(directory).read_summary()["best_round"] == 1
    for site, metrics in comparisons[0].items():
        assert metrics["composite"] == pytest.approx(recorded[f"site-{site}"]["composite"], 1e-3)
    assert len(comparisons[0]) == 2


def test_resume_of_version_1_continues_each_local_model_on_its_site(tmp_path):
    directory, sent = copy_stored_run("local", tmp_path), {}
    expected = directory.read_checkpoint().client_states

    def record_model(site, message, reply):
        if message.metadata.message_type == "train":
            sent[site] = unpack_payload(message)[1]["model-shared"]
        return reply

    policy = read_policy(run_trainer(directory, record_model).path)
    np.testing.assert_equal(sent, expected)
    assert list(policy.site_models) == [0, 1] and not policy.model.shared


def test_checkpoint_round_trip_keeps_names_with_separators(tmp_path):
    arrays = {"site-0/a:b.0": np.ones(2, np.float32)}
    checkpoint = Checkpoint(
        server_state=arrays, client_states={11: arrays}, best_scores={3: {"return": 1.0}}
    )
    directory = RunDirectory(tmp_path)
    directory.write_checkpoint(checkpoint)
    np.testing.assert_equal(vars(directory.read_checkpoint()), vars(checkpoint))
