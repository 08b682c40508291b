"""The fine-tuning phase: its step, and when it applies."""

import numpy as np
import pytest
import torch
from pytest import approx
from single_site import SingleSite
from tiny_runs import TINY

from clients.algorithms.fine_tuning import precondition_gradient
from clients.algorithms.registry import build_algorithm
from clients.policies.base import NetworkSpec
from clients.policies.networks import export_network
from clients.problems.base import PairedRollout
from clients.storage.buffers import END, build_rollout
from envs.offloading.advantages import predict_costs
from envs.offloading.metrics import compute_costs
from fedora_flwr.config.loading import load_config

ONLY_FINE_TUNING = ("refinement.after=0", "rounds=1")


def test_precondition_gradient_divides_by_both_second_moments():
    inputs, outputs = torch.diag(torch.tensor([1.0, 3.0])), torch.tensor([[7.0]])
    expected = [1 / (moment + 0.2) / 1.2 for moment in (0.5, 1.5)]
    actual = precondition_gradient(torch.ones(2, 1), inputs, outputs, 0.2)
    assert actual[:, 0].tolist() == approx(expected)


@pytest.mark.parametrize("entropy", [0, 0.1])
def test_update_finds_the_best_arm_and_continuous_action_of_a_bandit(entropy):
    refinement = f"refinement={{step_size: 0.1, temperature: 0.1, noise: 0.3, entropy: {entropy}}}"
    config = load_config(overrides=[*ONLY_FINE_TUNING, refinement, "agent.dqn_layers=[8]"])
    algorithm = build_algorithm(NetworkSpec(2, 1, 1, 1, per_placement=True), config, 1)
    instances = np.random.default_rng(0).normal(size=(750, 3, 2)).astype(np.float32)
    rows = np.tile(instances, (4, 1, 1))
    masks, indices = np.ones((len(rows), 1, 3), np.bool_), np.arange(len(rows))
    for algorithm.progress in np.linspace(0, 1, 40):
        actions = algorithm.build_policy().select_actions(rows, masks, algorithm.build_sampler())
        rewards = (
            rows[indices, actions.discrete[:, 0], 0] - 5 * (actions.continuous[:, 0] - 0.5) ** 2
        )
        advantages = rewards - np.tile(rewards.reshape(4, -1).mean(axis=0), 4)
        rollout = build_rollout(rows, masks, actions, advantages, np.full(len(rows), END), 0)
        algorithm.update(PairedRollout(rollout, np.zeros(len(rows), np.bool_), np.zeros(0)))
    actions = algorithm.build_policy().select_actions(rows, masks)
    assert (actions.discrete[:, 0] == rows[..., 0].argmax(axis=1)).mean() > 0.9
    assert np.abs(actions.continuous - 0.5).mean() < 0.1


def test_update_draws_the_share_on_a_server_to_full(tmp_path):
    refinement = "refinement={decisions: 300, step_size: 0.1}"
    site = SingleSite(tmp_path, *ONLY_FINE_TUNING, refinement)
    problem = site.site.problem
    algorithm = build_algorithm(problem.spec, site.config, 1)
    arguments = algorithm.build_policy(), algorithm.build_sampler(), algorithm.rng, None
    batch, _ = problem.collect_paired_rollouts(*arguments)
    rollout = batch.rollout
    assert batch.full_share_masks.tolist() == (rollout.discrete_actions[:, 0] > 0).tolist()
    chosen_rows = rollout.observations[
        np.arange(len(rollout.rewards)), rollout.discrete_actions[:, 0]
    ]
    for _ in range(40):  # without noise, no advantage moves the actor
        shares = np.tanh(export_network(algorithm.actor)(chosen_rows))
        algorithm.update(batch._replace(rollout=rollout._replace(continuous_actions=shares)))
    assert np.median(shares[batch.full_share_masks]) > 0.9


def test_value_network_learns_the_error_of_the_forecast(tmp_path):
    steady = "refinement={decisions: 600, temperature: 1e-6, noise: 0.01}"
    site = SingleSite(tmp_path, *ONLY_FINE_TUNING, steady, "agent.outlook=true")
    problem = site.site.problem
    acting, learning = (build_algorithm(problem.spec, site.config, 1) for _ in range(2))
    policy, sampler = acting.build_policy(), acting.build_sampler()
    state = problem.workloads[0].sample(acting.rng, 200)
    (trajectory,) = problem.build_runner(policy).run_episodes([state], sampler)

    def predict_values(observations):
        return export_network(learning.value)(observations[:, 0])[:, 0]

    def measure_error():
        outputs = predict_values(trajectory.observations[np.argsort(trajectory.decision_indices)])
        return np.abs(
            predict_costs(state, outputs) - compute_costs(state)[state.tasks["app"]]
        ).mean()

    initial_error = measure_error()
    for learning.progress in np.linspace(0, 1, 40):
        learning.update(
            problem.collect_paired_rollouts(policy, sampler, acting.rng, predict_values)[0]
        )
    assert measure_error() < 0.6 * initial_error


@pytest.mark.parametrize(
    "setting",
    [
        *("reward=eq21", "reward=mine:reward", "agent.view=flat", "agent.network=mine:Network"),
        *("agent.kind=mine:Agent", "agent.kind=ppo", "agent.kind=sac"),
    ],
)
def test_learning_rounds_leaves_no_fine_tuning_that_would_override_a_choice(setting):
    settings = [*TINY, "rounds=4", "refinement.after=2"]
    assert load_config(overrides=settings).learning_rounds == 2
    assert load_config(overrides=[*settings, setting]).learning_rounds == 4
