"""Wrappers, action masks, seeding and API checks of `open_vector_env`."""

import random

import numpy as np
import pytest

import fedora_flwr
from clients.problems.environments import compute_returns, open_vector_env
from clients.settings import EnvSettings

pytestmark = pytest.mark.filterwarnings("ignore:.*(Overriding environment|reward returned)")


def build_settings(name, wrappers=(), **kwargs):
    return EnvSettings(id=f"toy_envs:{name}-v0", kwargs=kwargs, wrappers=list(wrappers))


def compute_constant_returns(settings, seed=0):
    def select_first_action(envs, observations):
        return np.zeros(envs.num_envs, int)

    return compute_returns(settings, 3, select_first_action, np.random.default_rng(seed)).tolist()


def test_compute_returns_seeds_and_restores_global_generators():
    returns, next_draws = [], []
    for global_seed, seed in [(1, 0), (2, 0), (1, 5)]:
        random.seed(global_seed), np.random.seed(global_seed)
        returns.append(compute_constant_returns(build_settings("GlobalRandom"), seed))
        next_draws.append((random.random(), np.random.rand()))
    assert returns[0] == returns[1] != returns[2]
    assert next_draws[2] == (random.Random(1).random(), np.random.RandomState(1).rand())


@pytest.mark.parametrize("mask_type", ["array", "list", "tuple"])
def test_random_baseline_respects_info_masks(mask_type):
    overrides = ["env.id=toy_envs:InfoMasked-v0", f"env.kwargs.mask_type={mask_type}", "sites=1"]
    (result,) = fedora_flwr.evaluate("random", overrides=[*overrides, "evaluation.episodes=20"])
    assert result["return"] == 0


def test_policy_function_receives_observations_without_masks():
    overrides = ["env.id=toy_envs:InfoMasked-v0", "sites=1", "evaluation.episodes=20"]
    (result,) = fedora_flwr.evaluate(lambda state: np.array([state, state]), overrides=overrides)
    assert result["return"] < 0


def test_wrappers_apply_innermost_first_with_keyword_arguments():
    wrappers = [
        {"toy_envs:SumReward": {"scale": 10}},
        {"gymnasium.wrappers:ClipReward": {"max_reward": 15}},
    ]
    settings = build_settings("Nonconforming", wrappers, fault="array reward")
    assert compute_constant_returns(settings) == [15] * 3


def test_wrappers_replace_a_vector_entry_point():
    wrappers = [{"gymnasium.wrappers:FrameStackObservation": {"stack_size": 3}}]
    with open_vector_env(EnvSettings(id="CartPole-v1", kwargs={}, wrappers=wrappers), 2) as envs:
        assert envs.reset(seed=0)[0].shape == (2, 3, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (build_settings("Nonconforming", fault="old step"), "step must return 5 values"),
        (
            build_settings(
                "Nonconforming", ["toy_envs:SumReward"], fault="old step", max_episode_steps=4
            ),
            "step must return 5 values",
        ),
        (build_settings("Nonconforming", fault="no info"), "reset must return 2 values"),
        (build_settings("Nonconforming", fault="array reward"), r"`reward`.* shape \(2,\)"),
        (build_settings("Nonconforming", fault="no reward"), "`reward`.* NoneType"),
        (build_settings("Unseedable", fault=None), r"reset\(self, \*, seed=None, options=None\)"),
        (build_settings("InfoMasked", mask_type="short"), "has 3 entries.* 5 discrete choices"),
        (build_settings("Copycat", ["builtins:print"]), "must be a subclass of gymnasium.Wrapper"),
        (build_settings("Copycat", ["toy_envs:Missing"]), "env.wrappers: cannot import"),
        (build_settings("Copycat", [{"toy_envs:SumReward": {"gain": 1}}]), "SumReward.*'gain'"),
    ],
)
def test_open_vector_env_names_the_violated_rule(settings, message, capsys):
    state = random.getstate()
    with pytest.raises(fedora_flwr.InputError, match=message):
        open_vector_env(settings, 1)
    assert random.getstate() == state and not capsys.readouterr().out
