"""Whole runs, with the real server and client code in one process."""

import json
import subprocess
import sys

import numpy as np
import pytest
from in_process import run_trainer, train
from pytest import approx

import fedora_flwr
from clients.seeding import RngStream, count_held_out_episodes, create_rng
from clients.storage.files import VERSIONS, read_arrays, write_arrays
from fedora_flwr.config.loading import load_config
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.policy_file import read_policy
from strategies.transport import serialization


class Killed(BaseException):
    pass


def have_same_policy(one, other):
    first, second = (
        read_policy(one.path).model.merge_roles(),
        read_policy(other.path).model.merge_roles(),
    )
    return all(np.array_equal(first[name], second[name]) for name in first)


def test_train_learns_a_policy_that_beats_greedy(tmp_path):
    budget = ["sites=1", "rounds=14", "training.updates=300", "training.variety=0"]
    scoring = ["evaluation.episodes=96", "evaluation.validation_episodes=24", "evaluation.every=2"]
    settings = [*budget, *scoring, "workload.family=mixed", "agent.gat.graphs=64"]
    summary = train(tmp_path, *settings, preset=None).read_summary()
    cost = {name: metrics["cost"] for name, metrics in summary["opponents"].items()}
    assert summary["test"]["cost"] < min(0.97 * cost["greedy"], 1.02 * cost["greedy-tuned"])


def test_run_directory_holds_history_summary_config_and_report(smoke_run):
    history = smoke_run.read_history()
    assert [line["round"] for line in history] == [1, 2, 3]
    assert all(line["cost"] > 0 and line["elapsed_s"] > 0 for line in history)
    assert (
        smoke_run.read_summary()["best_round"]
        == min(history, key=lambda h: h["composite"])["round"]
    )
    assert smoke_run.read_config() == read_policy(smoke_run.path).config
    page = smoke_run.report_file.read_text()
    assert page.count("<img") == 4 and "greedy-tuned" in page and "http" not in page


def test_train_is_repeatable_for_a_seed(smoke_run, tmp_path):
    assert train(tmp_path / "same").policy_file.read_bytes() == smoke_run.policy_file.read_bytes()
    assert not have_same_policy(train(tmp_path / "other", "seed=1"), smoke_run)


@pytest.mark.parametrize("method", ["fedora", "scaffold", "local"])
def test_resume_gives_the_same_policy_after_a_stop_at_any_stage(method, tmp_path):
    settings = [
        f"method={method}",
        "training.replay=600",
        "training.updates=5",
        "agent.gat.embedding=0",
    ]
    seen = []
    uninterrupted = train(
        tmp_path / "uninterrupted", *settings, tamper=lambda *m: seen.append(m) or m[2]
    )
    for stop in (3, 5, 8, 9, 12, len(seen)) if method == "fedora" else (8,):
        remaining = iter(range(stop - 1))

        def kill(site, message, reply, remaining=remaining):
            if next(remaining, None) is None:
                raise Killed
            return reply

        with pytest.raises(Killed):
            train(tmp_path / str(stop), *settings, tamper=kill)
        resumed = run_trainer(RunDirectory(tmp_path / str(stop)))
        assert have_same_policy(resumed, uninterrupted), stop
        assert [h["cost"] for h in resumed.read_history()] == [
            h["cost"] for h in uninterrupted.read_history()
        ]


def test_site_keeps_replay_and_optimizer_state_and_uploads_only_weights(tmp_path):
    replies, adam_steps = [], []

    def record_reply(site, message, reply):
        text, groups = serialization.unpack_payload(reply)
        assert set(groups) <= {"model-shared"}
        arrays = groups.get("model-shared", {})
        assert all(name.split(".")[0] in ("dqn", "actor", "critics", "encoder") for name in arrays)
        assert len(text) < 5000
        if site == 0 and arrays:
            replies.append(json.loads(text))
            state = tmp_path / "sites" / "site-0" / f"state-{len(replies)}.safetensors"
            adam_steps.append(read_arrays(state, "site state")[0]["optimizers.dqn.step"].item())
        return reply

    train(tmp_path, tamper=record_reply)
    transition_counts = np.cumsum([reply["training"]["steps"] for reply in replies])
    assert [reply["transitions"] for reply in replies] == transition_counts.tolist()
    assert adam_steps == [20, 40, 60]
    assert replies[0]["steps"] == {"dqn": 20, "critics": 20, "actor": 10, "encoder": 1}


@pytest.mark.parametrize("weighting", ["replay", "priority", "equal"])
def test_global_model_is_the_weighted_mean(weighting, tmp_path):
    updates = []

    def record_reply(site, message, reply):
        text, groups = serialization.unpack_payload(reply)
        assert set(groups) <= {"model-shared"}
        arrays = groups.get("model-shared", {})
        if arrays:
            updates.append((json.loads(text)["transitions"], arrays["dqn.0.weight"]))
        return reply

    per_site = "per_site=[{priority: 3, training: {episodes: 1}}, {training: {episodes: 6}}]"
    directory = train(
        tmp_path, "rounds=1", per_site, f"strategy.weighting={weighting}", tamper=record_reply
    )
    sizes, models = zip(*updates, strict=True)
    assert sizes[0] < sizes[1]
    weights = {"replay": sizes, "priority": (3, 1), "equal": (1, 1)}[weighting]
    expected = np.average(models, axis=0, weights=weights)
    assert read_policy(directory.path).model.merge_roles()["dqn.0.weight"] == approx(
        expected, abs=1e-6
    )


def test_partial_participation_rotates_and_all_sites_validate(tmp_path):
    history = train(tmp_path, "sites=4", "rounds=4", "strategy.participation=0.5").read_history()
    trained = [tuple(n for n, site in line["sites"].items() if "train" in site) for line in history]
    assert {len(names) for names in trained} == {2} and len(set(trained)) > 1
    assert {line["episodes"] for line in history} == {8}


def test_proximal_term_limits_distance_from_the_global_model(tmp_path):
    def compute_distance(mu):
        checkpoint = train(tmp_path / str(mu), "rounds=1", f"strategy.mu={mu}").read_checkpoint()
        return np.linalg.norm(checkpoint.model["dqn.0.weight"] - checkpoint.initial["dqn.0.weight"])

    assert compute_distance(100) < 0.3 * compute_distance(0)


def test_init_starts_from_an_earlier_policy(smoke_run, tmp_path):
    directory = train(tmp_path / "a", f"init={smoke_run.path}", "seed=5", "training.updates=0")
    assert have_same_policy(directory, smoke_run)
    with pytest.raises(fedora_flwr.InputError, match=r"has agent\.dqn_layers"):
        train(tmp_path / "b", f"init={smoke_run.path}", "agent.dqn_layers=[8]")


def test_run_directory_is_never_overwritten_or_shared(smoke_run):
    with pytest.raises(fedora_flwr.InputError, match="not empty; resume it"):
        train(smoke_run.path)
    with smoke_run.hold_lock(), pytest.raises(fedora_flwr.InputError, match="in use"):
        train(smoke_run.path)


def test_rng_streams_are_disjoint():
    firsts = {create_rng(purpose, 0, site).random() for purpose in RngStream for site in range(6)}
    assert len(firsts) == 6 * len(RngStream)
    assert (
        sum(
            count_held_out_episodes(RngStream.TEST, site)
            for site in load_config().build_site_configs()
        )
        == 512
    )


def test_evaluate_uses_the_test_episodes_of_the_run(smoke_run):
    policy, tuned = fedora_flwr.evaluate(smoke_run.policy_file, "greedy-tuned")
    summary = smoke_run.read_summary()
    assert (policy["cost"], tuned["cost"]) == approx(
        (summary["test"]["cost"], summary["opponents"]["greedy-tuned"]["cost"])
    )
    (larger,) = fedora_flwr.evaluate(
        smoke_run.path, overrides={"site.devices": 25, "site.servers": 5}
    )
    assert larger["cost"] != approx(policy["cost"]) and "share_server_4" in larger


def test_load_policy_refuses_a_damaged_or_newer_file(smoke_run, tmp_path, monkeypatch):
    arrays, details = read_arrays(smoke_run.policy_file, "policy")
    details = {key: details[key] for key in ("config", "network_spec")}
    file = tmp_path / "policy.safetensors"
    for name in ("shared:dqn.1.weight", "shared:encoder.leave.weight"):
        without = {key: array for key, array in arrays.items() if key != name}
        for broken in (
            without,
            without | {name: arrays[name][..., :1]},
            without | {name: arrays[name] * np.nan},
        ):
            write_arrays(file, "policy", broken, details)
            with pytest.raises(fedora_flwr.InputError, match="damaged"):
                fedora_flwr.load_policy(file)
    for content in (b"", smoke_run.policy_file.read_bytes()[:-100]):
        file.write_bytes(content)
        with pytest.raises(fedora_flwr.InputError, match="damaged"):
            fedora_flwr.load_policy(file)
    with monkeypatch.context() as future:
        future.setitem(VERSIONS, "policy", VERSIONS["policy"] + 1)
        write_arrays(file, "policy", arrays, details)
    with pytest.raises(fedora_flwr.InputError, match="needs a newer"):
        fedora_flwr.load_policy(file)


def test_plan_imports_neither_flower_nor_wandb(smoke_run):
    program = (
        "import sys, fedora_flwr; fedora_flwr.load_policy(sys.argv[1]).plan(sys.argv[2]);"
        "print(sorted({'flwr', 'wandb', 'ray'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", program, smoke_run.path, ROOT / "examples" / "site.yaml"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


def test_example_federation_trains(tmp_path):
    directory = train(tmp_path, "sites=2", "rounds=1", config=ROOT / "examples" / "federation.yaml")
    sites = directory.read_summary()["sites"]
    assert list(sites) == ["cameras", "factory-line"]
    assert "share_server_1" in sites["cameras"]["test"]
    assert "share_server_1" not in sites["factory-line"]["test"]


def test_gymnasium_policy_acts_and_cannot_plan(smoke_run, tmp_path):
    policy = fedora_flwr.load_policy(train(tmp_path, "env.id=Pendulum-v1", "rounds=1").path)
    assert -2 <= policy.act(np.array([1, 0, 0], np.float32))[0] <= 2
    with pytest.raises(fedora_flwr.InputError, match="cannot plan"):
        policy.plan(ROOT / "examples" / "site.yaml")
    with pytest.raises(fedora_flwr.InputError, match="call `plan`"):
        fedora_flwr.load_policy(smoke_run.path).act(0)
