"""DQN + TD3, PPO and SAC: their gradients, what they learn, and their graph encoder."""

import numpy as np
import pytest
import torch
from pytest import approx
from single_site import SingleSite

from clients.algorithms.dqn_td3 import Minibatch
from clients.algorithms.registry import build_algorithm
from clients.policies.base import NetworkSpec
from clients.storage.buffers import compute_n_step_returns
from fedora_flwr.config.loading import load_config

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
COPYCAT = ("env.id=toy_envs:Copycat-v0", "evaluation.episodes=30", "training.reward_scale=1")
FAST_PPO = (
    *("agent.kind=ppo", "agent.layers=[16]", "training.steps=1024", "training.envs=32"),
    *("training.cycles=4", "ppo={learning_rate: [0.02, 0.005], epochs: 4, batch: 64}"),
)
GAT = ("agent.gat.embedding=3", "agent.gat.frozen=false", "training.encoder_interval=2")


def run_mlp(name, weights, values):
    if name == "critics":
        values = values * torch.tensor([1, 1, 1, 1, 5])  # agent.critic_action_scale
    for index in range(3):
        values = (values.relu() if index else values) @ weights[f"{name}.{index}.weight"]
        values = values + weights[f"{name}.{index}.bias"]
    return values


@pytest.mark.parametrize("device", DEVICES)
def test_dqn_td3_update_has_the_gradients_of_the_papers_losses(device):
    settings = ["agent.dqn_layers=[8,7]", "agent.td3_layers=[6,5]", "training.huber=null"]
    settings += ["training.policy_delay=1", "training.critic_rate=1e-12"]
    spec = NetworkSpec(4, 1, 1, 1, per_placement=True)
    algorithm = build_algorithm(spec, load_config(overrides=settings), device=device)
    algorithm.start_round((), np.random.default_rng(0))
    weights = algorithm.get_parameters().shared
    generator = torch.Generator().manual_seed(0)
    rows, actions, rewards, next_rows = (
        torch.randn(*shape, generator=generator) for shape in [(9, 4), (9, 1), (9, 1), (9, 3, 4)]
    )
    critic_inputs, had_effect = torch.cat([rows, actions], 1), torch.arange(9) < 6
    columns = (
        *(rows, torch.zeros(9, 1, dtype=torch.int64), critic_inputs, rewards),
        *(torch.full((9, 1), 0.9), next_rows, torch.tensor([-torch.inf, 0, 0]).expand(9, 1, 3)),
        *(torch.zeros(9, 1), had_effect),
    )
    algorithm.update(Minibatch(*(column.to(device) for column in columns)))

    online = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    fixed = {name: tensor.detach() for name, tensor in online.items()}
    best, choices = run_mlp("dqn", fixed, next_rows)[:, 1:].max(dim=1)
    next_row = next_rows[torch.arange(9), 1 + choices[:, 0]]
    next_inputs = torch.cat([next_row, run_mlp("actor", fixed, next_row)[0].tanh()], 1)
    least = run_mlp("critics", fixed, next_inputs).amin(0)
    own_inputs = torch.cat([rows, run_mlp("actor", online, rows)[0].tanh()], 1)
    loss = (run_mlp("dqn", online, rows) - rewards - 0.9 * best).square().sum() / 18  # Eq. 25
    loss += (run_mlp("critics", online, critic_inputs) - rewards - 0.9 * least).square().sum() / 18
    loss -= run_mlp("critics", fixed, own_inputs)[0, had_effect].mean()  # Eq. 32
    loss.backward()
    for optimizer in algorithm.optimizers.values():
        for name, gradient in optimizer.split_vector(optimizer.gradient.cpu()).items():
            assert gradient.numpy() == approx(online[name].grad.numpy(), abs=1e-5), name


@pytest.mark.parametrize("actions", ["heads", "box", "both"])
def test_ppo_learns_each_action_space(actions, tmp_path):
    site = SingleSite(tmp_path, *COPYCAT, *FAST_PPO, f"env.kwargs.actions={actions}")
    assert site.evaluate()["return"] < 0.7
    diagnostics = site.train().training
    assert site.evaluate()["return"] > 0.85  # of 1
    assert {"policy_loss", "value_loss", "value_mean", "entropy", "approx_kl"} < set(diagnostics)


def test_sac_learns_a_continuous_action_and_lowers_its_temperature(tmp_path):
    settings = ["agent.kind=sac", "agent.layers=[32]", "training.steps=200", "training.batch=32"]
    settings += ["training.updates=100", "sac={learning_rate: [0.02, 0.002], alpha_rate: 0.02}"]
    site = SingleSite(tmp_path, *COPYCAT, "env.kwargs.actions=box", *settings, "sac.alpha=0.5")
    assert site.evaluate()["return"] < 0.6
    assert site.train().training["alpha"] < 0.3
    assert site.evaluate()["return"] > 0.8


@pytest.mark.parametrize("settings", [(), ("agent.view=flat",), GAT])
def test_ppo_starts_each_iteration_with_a_probability_ratio_of_one(settings, tmp_path):
    one_step = ("agent.kind=ppo", "ppo.epochs=1", "ppo.batch=100000")
    diagnostics = SingleSite(tmp_path, *one_step, *settings).request_round()[1].training
    assert diagnostics["approx_kl"] == approx(0, abs=1e-7)


def test_ppo_stops_its_epochs_at_the_target_kl(tmp_path):
    settings = ("agent.kind=ppo", "ppo.epochs=6", "ppo.batch=100000", "training.cycles=1")
    for target_kl, step_count in (("null", 6), ("1e-7", 2)):
        _, reply = SingleSite(tmp_path, *settings, f"ppo.target_kl={target_kl}").request_round()
        assert reply.steps["policy"] == step_count


def test_ppo_leaves_the_actor_alone_if_no_continuous_action_had_an_effect(tmp_path):
    site = SingleSite(tmp_path, "agent.kind=ppo", "ppo.learn_noise=true")
    problem = site.site.problem
    algorithm = build_algorithm(problem.spec, site.config)
    rollout, _ = problem.collect_rollouts(
        algorithm.build_policy(), algorithm.build_request([2], None)
    )
    algorithm.learn_from_rollout(
        rollout._replace(continuous_masks=np.zeros_like(rollout.continuous_masks))
    )
    trained = algorithm.get_parameters().shared
    changed = [name for name in trained if (trained[name] != site.initial.shared[name]).any()]
    assert {name.partition(".")[0] for name in changed} == {"policy", "value"}


@pytest.mark.parametrize("kind", ["hybrid", "dqn", "ddpg", "ppo", "sac"])
def test_graph_encoder_is_trained_and_uploaded(kind, tmp_path):
    site = SingleSite(tmp_path, *GAT, f"agent.kind={kind}")
    upload, reply = site.request_round()
    assert reply.steps["encoder"] >= 2 and not site.initial.frozen
    name = "encoder.enter.weight"
    assert (upload.model.shared[name] != site.initial.shared[name]).any()


@pytest.mark.parametrize("setting", ["agent.gat.frozen=true", "agent.view=flat"])
def test_frozen_graph_encoder_is_not_uploaded(setting, tmp_path):
    site = SingleSite(tmp_path, *GAT, setting)
    assert "gat.enter.weight" in site.initial.frozen
    assert {name.partition(".")[0] for name in site.request_round()[0].model.shared} == {
        "dqn",
        "actor",
        "critics",
    }


@pytest.mark.parametrize("settings", [(), ("agent.kind=ddpg",), ("agent.outlook=true",)])
def test_embed_applications_reproduces_the_embeddings_that_the_policy_saw(settings, tmp_path):
    site = SingleSite(tmp_path, *GAT, *settings)
    algorithm = build_algorithm(site.site.problem.spec, site.config)
    request = algorithm.build_request([3], None)
    rollout, _ = site.site.problem.collect_rollouts(algorithm.build_policy(), request)
    indices, embeddings = algorithm.embed_applications(
        compute_n_step_returns(rollout, 2), np.array([2, 0])
    )
    assert len(indices) == rollout.graphs.node_counts[[0, 2]].sum()
    assert embeddings.detach().numpy() == approx(rollout.observations[indices, -1, -3:], abs=1e-5)


@pytest.mark.parametrize("shape", ["[6,6,3]", "[2,6,6]"])
def test_default_cnn_learns_from_images(shape, tmp_path):
    environment = ("env.id=toy_agents:BrightHalf-v0", f"env.kwargs.shape={shape}")
    small = ("training.steps=128", "training.envs=16", "training.cycles=2", "rounds=4")
    site = SingleSite(tmp_path, *environment, "agent.kind=ppo", *small, "evaluation.episodes=20")
    assert site.initial.shared["policy.extractor.0.weight"].shape[1] == min(
        site.site.problem.spec.image_shape
    )
    site.train()
    assert site.evaluate()["return"] == 1


@pytest.mark.parametrize("algorithm", [FAST_PPO, ("training.episodes=40", "training.updates=30")])
def test_normalization_makes_a_badly_scaled_environment_learnable(algorithm, tmp_path):
    normalized = ("agent.normalize_observations=true", "agent.normalize_rewards=true")
    environment = ("env.id=toy_agents:OffsetCue-v0", "evaluation.episodes=20", "rounds=2")
    site = SingleSite(tmp_path, *environment, *algorithm, *normalized, "training.reward_scale=1")
    site.train()
    assert site.evaluate()["return"] == 100
    buffers = site.model.buffers
    assert buffers["normalizer.observation_mean"] == approx(20_000.5, abs=0.15)
    assert buffers["normalizer.observation_variance"] == approx(0.25, abs=0.05)
    assert 100 < buffers["normalizer.return_variance"] <= 2500
