"""Federated training on environments other than the offloading model."""

import numpy as np
import pytest
from in_process import train

import fedora_flwr
from clients.algorithms.registry import build_algorithm
from clients.problems import environments
from clients.problems.base import make_problem
from clients.storage.buffers import compute_n_step_returns
from fedora_flwr.config.loading import load_config

pytestmark = pytest.mark.filterwarnings("ignore:.*(Overriding environment|reward is an inf)")
COPYCAT, COUNTER = "env.id=toy_envs:Copycat-v0", "env.id=toy_envs:Counter-v0"
SMALL = [
    *("sites=2", "rounds=4", "agent.dqn_layers=[32]", "agent.td3_layers=[32,32]"),
    *("training.episodes=30", "training.updates=150", "training.batch=32"),
    *("training.reward_scale=1", "training.critic_rate=0.01", "training.actor_rate=0.003"),
    *("training.dqn_rate=0.01", "training.exploration_span=1", "training.noise=[0.8,0.2]"),
    *("evaluation.episodes=30", "evaluation.validation_episodes=12"),
]


def collect_transitions(*overrides, count=12):
    sites = load_config(
        overrides=["sites=1", "training.reward_scale=1", *overrides]
    ).build_site_configs()
    problem = make_problem(sites)
    algorithm = build_algorithm(problem.spec, sites[0])
    request = algorithm.build_request([count], None)
    rollout, metrics = problem.collect_rollouts(algorithm.build_policy(), request)
    return compute_n_step_returns(rollout, sites[0].training.td_steps), metrics


@pytest.mark.parametrize("actions", ["discrete", "heads", "binary", "box", "both"])
def test_train_learns_each_action_space(actions, tmp_path):
    directory = train(tmp_path, COPYCAT, f"env.kwargs.actions={actions}", *SMALL, preset=None)
    summary = directory.read_summary()
    assert summary["opponents"]["random"]["return"] < 0.6
    assert summary["test"]["return"] > 0.85  # of 1

    act = fedora_flwr.load_policy(tmp_path).act
    for result in fedora_flwr.evaluate(tmp_path, act):
        assert result["return"] == pytest.approx(summary["test"]["return"], abs=1e-5)


@pytest.mark.parametrize(("ending", "last_discount"), [("terminated", 0), ("truncated", 0.5)])
def test_collect_bootstraps_only_on_truncation(ending, last_discount):
    settings = [f"env.kwargs.ending={ending}", "training.gamma=0.5", "training.td_steps=1"]
    transitions, metrics = collect_transitions(COUNTER, *settings)
    left = transitions.observations[:, 0, 0]
    last = left[transitions.observation_indices] == 1
    assert last.sum() == 12  # nothing from after an episode's end
    assert metrics["reward"] * 12 == pytest.approx(len(last))
    assert set(transitions.discounts[last]) == {last_discount}
    assert set(transitions.discounts[~last]) == {0.5}
    continuing = transitions.discounts > 0
    assert (
        left[transitions.next_observation_indices][continuing]
        == left[transitions.observation_indices][continuing] - 1
    ).all()


def test_collect_keeps_n_step_returns_within_an_episode(monkeypatch):
    monkeypatch.setattr(environments, "MAX_ENV_COUNT", 5)
    settings = ["env.kwargs.ending=truncated", "training.gamma=0.5", "training.td_steps=3"]
    transitions, _ = collect_transitions(COUNTER, *settings)
    left = transitions.observations[transitions.observation_indices, 0, 0]
    assert (left == 1).sum() == 12
    np.testing.assert_allclose(transitions.discounts, 0.5**left)
    np.testing.assert_allclose(transitions.rewards, 2 - 2 * 0.5**left)


@pytest.mark.parametrize("method", ["fedora", "scaffold", "local", "centralized"])
def test_train_passes_per_site_env_kwargs(method, tmp_path):
    per_site = "per_site=[{}, {env: {kwargs: {bonus: 100}}}]"
    directory = train(tmp_path, COPYCAT, per_site, f"method={method}", "rounds=2")
    (result,) = fedora_flwr.evaluate(tmp_path)
    assert [site["return"] // 50 for site in result["sites"]] == [0, 2]
    assert result["return"] == directory.read_summary()["test"]["return"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.id=NoSuch-v0"], "cannot make NoSuch-v0"),
        (["env.id=no_such_module:Name-v0"], "no_such_module"),
        ([COPYCAT, "env.kwargs.colour=red"], "colour"),
        (["env.id=toy_envs:Reader-v0"], r"observation space Text\("),
        ([COPYCAT, "env.kwargs.actions=text"], r"action space Text\("),
        ([COPYCAT, "env.kwargs.actions=integer box"], "float dtype"),
        ([COPYCAT, "env.kwargs.actions=largest float"], "largest float32 counts as infinite"),
        ([COPYCAT, "env.kwargs.actions=unbounded"], "finite bounds"),
        ([COPYCAT, "method=fl-ddpg"], "'ddpg' cannot act in Discrete"),
        ([COPYCAT, "reward=mine:reward"], "has its own"),
        ([COPYCAT, "env.kwargs.bonus=.inf"], "not finite"),
        ([COPYCAT, "agent.kind=toy_envs:Reader"], "must subclass fedora_flwr.Agent"),
        ([COUNTER, "env.kwargs.ending=never"], "set env.kwargs.max_episode_steps"),
    ],
)
def test_collect_rejects_invalid_settings(overrides, message, monkeypatch):
    monkeypatch.setattr(environments, "MAX_EPISODE_STEPS", 10)
    with pytest.raises(fedora_flwr.InputError, match=message):
        collect_transitions(*overrides, count=1)


def test_collect_truncates_at_max_episode_steps():
    settings = ["env.kwargs.ending=never", "env.kwargs.max_episode_steps=7"]
    assert collect_transitions(COUNTER, *settings, count=2)[1]["reward"] == 7


def test_evaluate_rejects_unknown_baselines_and_invalid_actions():
    with pytest.raises(
        fedora_flwr.InputError, match=r"greedy: not a run directory.* one of random$"
    ):
        fedora_flwr.evaluate("greedy", overrides=[COPYCAT])
    with pytest.raises(fedora_flwr.InputError, match=r"an action in Discrete\(3"):
        fedora_flwr.evaluate(lambda observation: 7, overrides=[COPYCAT])
