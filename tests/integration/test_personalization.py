"""Personal parameters, the site embedding and local rounds, through whole runs."""

import shutil

import numpy as np
import pytest
import torch
from deployed_in_process import DeployedGrid
from in_process import run_trainer
from pytest import approx
from single_site import SingleSite
from tiny_runs import have_same_result, interrupt_run, prepare_tiny_run, resume_run

import fedora_flwr
from clients.policies.layouts import EMBEDDING_NAME, NetworkLayout, initialize_mlp
from clients.policies.mlp import Mlp
from clients.site import Site
from envs.common.errors import InputError
from fedora_flwr.runs.policy_file import read_policy
from strategies.transport.serialization import unpack_payload

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")
HEAD = "strategy.personal_parameters=['dqn.1.*']"
ALL_THREE = (HEAD, "agent.site_embedding=2", "strategy.local_fraction=0.5", "rounds=4")
COPYCAT = ("env.id=toy_envs:Copycat-v0", "env.kwargs.actions=both")


@pytest.fixture(autouse=True)
def skip_run_report(monkeypatch):
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)


def record_array_names(output_directory, *settings):
    """Return the run, and the names of the arrays in each of site 0's downloads and uploads."""
    downloads, uploads = [], []

    def record_names(site, message, reply):
        if site == 0 and message.content:
            for names, each in ((downloads, message), (uploads, reply)):
                names.append({name for group in unpack_payload(each)[1].values() for name in group})
        return reply

    directory = run_trainer(prepare_tiny_run(output_directory, *settings), record_names)
    return directory, downloads[1:], uploads[1:]  # without `prepare`


@pytest.mark.parametrize("method", ["fednova", "scaffold"])
def test_personal_arrays_are_in_no_upload_and_only_in_the_first_download(method, tmp_path):
    directory, downloads, uploads = record_array_names(tmp_path, f"method={method}", *ALL_THREE)
    policy = read_policy(directory.path)
    personal = {name for name in policy.model.shared if "dqn.1" in name or "site_embedding" in name}
    federated = policy.model.shared.keys() - personal
    assert len(personal) == 5
    assert uploads[:4] == [federated, federated, set(), set()] and not any(uploads[4:])
    assert downloads[:5] == [federated | personal, federated, federated, set(), set()]
    initial = directory.read_checkpoint().initial
    for name in personal:
        np.testing.assert_equal(policy.model.shared[name], initial[name])
        assert not np.array_equal(*(each.shared[name] for each in policy.site_models.values()))


def test_personal_arrays_do_not_change_what_a_single_site_learns(tmp_path):
    plain, personal = (
        run_trainer(prepare_tiny_run(tmp_path / name, "sites=1", "strategy.mu=0", *settings))
        for name, settings in {
            "plain": (),
            "personal": (HEAD, "strategy.local_fraction=0.4"),
        }.items()
    )
    np.testing.assert_equal(
        *(read_policy(each.path).get_parameters(0).shared for each in (plain, personal))
    )


def test_local_method_counts_no_bytes_and_uploads_no_arrays(tmp_path):
    directory, _, uploads = record_array_names(tmp_path, "method=local")
    assert directory.read_summary()["bytes"] == 0 and not any(uploads)
    assert not directory.global_policy_file.exists()
    with pytest.raises(InputError, match="has none for site 2"):
        fedora_flwr.evaluate(directory.path, overrides=["sites=3"])


def test_each_site_selects_the_round_of_its_own_best_validation_score(tmp_path, monkeypatch):
    scores, evaluate_model = {0: [1, 3, 2], 1: [3, 1, 2]}, Site.evaluate_model
    models = {0: [], 1: []}

    def evaluate_with_fixed_scores(site, model, split):
        (metrics,), index = evaluate_model(site, model, split), site.config.index
        models[index].append(model.shared)
        return [metrics | {"composite": scores[index].pop(0) if scores[index] else 0.5}]

    monkeypatch.setattr(Site, "evaluate_model", evaluate_with_fixed_scores)
    directory = run_trainer(prepare_tiny_run(tmp_path, HEAD))
    assert [site["best_round"] for site in directory.read_summary()["sites"].values()] == [1, 2]
    for index, model in read_policy(directory.path).site_models.items():
        np.testing.assert_equal(model.shared, models[index][index])
        np.testing.assert_equal(models[index][-1], models[index][index])  # the one that was tested


@pytest.mark.parametrize(
    "settings",
    [
        ("agent.gat={embedding: 2, frozen: true}", "strategy.compression=topk"),
        (
            "agent.kind=ppo",
            "strategy.personal_parameters=['value.*']",
            "strategy.participation=0.5",
        ),
        (
            *("agent.kind=sac", "env.id=Pendulum-v1", "training.steps=20"),
            "env.kwargs.max_episode_steps=10",
            *("agent.normalize_observations=true", "strategy.personal_parameters=['normalizer.*']"),
        ),
        ("refinement={after: 1, decisions: 100}", "strategy.compression=int8"),
        (*COPYCAT, "agent.network=toy_agents:NormalizedNetwork", "strategy.personal_parameters=[]"),
    ],
)
def test_personalized_run_resumes_exactly(settings, tmp_path):
    whole = run_trainer(prepare_tiny_run(tmp_path / "whole", *ALL_THREE, *settings))
    assert not any(line["left_out"] for line in whole.read_history())
    stopped = interrupt_run(prepare_tiny_run(tmp_path / "stopped", *ALL_THREE, *settings), 1)
    assert have_same_result(resume_run(interrupt_run(stopped, 3)), whole)


def test_new_sites_get_the_global_model_and_trained_sites_their_own(tmp_path):
    directory = run_trainer(prepare_tiny_run(tmp_path / "run", *ALL_THREE))
    recorded = [site["test"]["cost"] for site in directory.read_summary()["sites"].values()]
    (own,) = fedora_flwr.evaluate(directory.path)
    assert [site["cost"] for site in own["sites"]] == approx(recorded)
    renamed = ["per_site=[{name: site-0}, {name: newcomer}]"]
    mixed, shared = fedora_flwr.evaluate(
        directory.path, directory.global_policy_file, overrides=renamed
    )
    assert mixed["sites"] == [own["sites"][0], shared["sites"][1]]
    continued = run_trainer(
        prepare_tiny_run(tmp_path / "new", f"init={directory.path}", "rounds=1")
    )
    np.testing.assert_equal(
        continued.read_checkpoint().initial, read_policy(directory.global_policy_file).model.shared
    )


def test_site_embedding_equals_further_constant_inputs():
    rng = np.random.default_rng(0)
    arrays = initialize_mlp(NetworkLayout([3, 4, 2], site_embedding_size=2), rng)
    arrays[EMBEDDING_NAME][:] = [0.5, -2]
    inputs = rng.standard_normal((5, 3), np.float32)
    weight = np.concatenate([arrays["0.weight"][0], arrays["conditioning.weight"][0]])
    hidden = np.hstack([inputs, [[0.5, -2]] * 5]) @ weight + arrays["0.bias"][0]
    expected = np.tanh(hidden) @ arrays["1.weight"][0] + arrays["1.bias"][0]
    network = Mlp(arrays, "tanh")
    assert network(torch.tensor(inputs))[0].numpy(force=True) == approx(expected, abs=1e-6)
    assert network.export_numpy()(inputs) == approx(expected, abs=1e-6)


def test_init_adds_a_site_embedding_without_changing_the_policy(tmp_path):
    source = run_trainer(
        prepare_tiny_run(tmp_path / "source", "rounds=1", "agent.gat={epochs: 0, graphs: 4}")
    )
    plain, extended = (
        SingleSite(tmp_path, f"init={source.path}", f"agent.site_embedding={size}")
        for size in (0, 3)
    )
    assert extended.model.shared[f"dqn.{EMBEDDING_NAME}"].shape == (1, 1, 3)
    assert extended.evaluate() == plain.evaluate()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["strategy.personal_parameters=['dqn.9.*']"], "'dqn.9.\\*' matches none of actor.0.bias"),
        (["strategy.personal_parameters=['*']"], "use method=local"),
        (
            ["env.id=toy_envs:Counter-v0", "agent={kind: toy_agents:Reinforce, site_embedding: 2}"],
            "no federated parameter site_embedding",
        ),
    ],
)
def test_run_refuses_patterns_that_match_nothing_or_everything(settings, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        run_trainer(prepare_tiny_run(tmp_path, *settings))


def test_deployed_sites_store_their_own_policies_and_the_server_the_global_one(tmp_path):
    grid, answered = DeployedGrid(tmp_path, ["a", "b"]), set()

    def repeat_first_finish(name, request, message, reply):
        if name == "a" and request.kind == "finish" and not answered:
            answered.add(name)
            return None
        return reply

    directory = grid.train(*ALL_THREE, "strategy.compression=int8", tamper=repeat_first_finish)
    server = read_policy(directory.path)
    stored = [read_policy(grid.bundle(name) / "state").model for name in "ab"]
    assert len({model.shared["dqn.1.bias"].tobytes() for model in (server.model, *stored)}) == 3
    assert not server.site_models
    assert all("best_round" in site for site in directory.read_summary()["sites"].values())


def test_deployed_site_that_loses_its_personal_arrays_is_sent_the_initial_ones(tmp_path):
    grid = DeployedGrid(tmp_path, ["a", "b"])

    def remove_state(name, request, message, reply):
        if name == "a" and request.round == 1:
            shutil.rmtree(grid.bundle(name) / "state" / "replay")
        return reply

    history = grid.train(HEAD, tamper=remove_state).read_history()
    assert [list(line["left_out"]) for line in history] == [[], ["a"], []]
