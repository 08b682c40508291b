"""Time limits, rendering and final metrics of the package's vector environments."""

import gymnasium as gym
import numpy as np
import pytest

import fedora_flwr
from envs.offloading.metrics import compute_metrics

OFFLOADING, POWER = "FedoraOffloading-v0", "FedoraPowerControl-v0"
SITE = {"devices": 3, "servers": 2}


@pytest.mark.parametrize("env_id", [OFFLOADING, POWER])
def test_vector_env_truncates_and_resets_at_next_step(env_id):
    envs = gym.make_vec(env_id, 2, max_episode_steps=2, render_mode=None)
    envs.reset(seed=0)
    steps = [envs.step(envs.action_space.sample()) for _ in range(6)]
    assert [step[3].tolist() for step in steps] == [[False] * 2, [True] * 2, [False] * 2] * 2
    assert not any(step[2].any() for step in steps) and not steps[2][1].any()
    assert envs.render() is None


@pytest.mark.parametrize("env_id", [OFFLOADING, POWER])
@pytest.mark.parametrize("kwargs", [{"render_mode": "ansi"}, {"max_episode_steps": 0}])
def test_vector_env_rejects_invalid_arguments(env_id, kwargs):
    with pytest.raises(fedora_flwr.InputError, match=next(iter(kwargs))):
        gym.make_vec(env_id, 2, **kwargs)


@pytest.mark.parametrize("arrivals", [{}, {"arrival_rate_hz": 1}])
def test_final_metrics_equal_those_of_each_episode_alone(arrivals):
    envs = gym.make_vec(OFFLOADING, 4, site=SITE, workload={"tasks": [2, 5], **arrivals})
    envs.reset(seed=0)
    envs.action_space.seed(0)
    episode_count = 0
    while episode_count < 25:
        _, _, terminated, _, infos = envs.step(envs.action_space.sample())
        assert (infos.get("_cost", False) == terminated).all()
        for slot in np.flatnonzero(terminated):
            state = envs._slot_steppers[slot].state
            episode = state.episodes[envs._slot_episodes[slot]]
            apps = state.apps[episode["first_app"] : episode["end_app"]]
            tasks = state.tasks[episode["first_decision"] : episode["end_decision"]]
            actual = {key: values[slot] for key, values in infos.items() if key[0] != "_"}
            assert actual == pytest.approx(compute_metrics(state._replace(apps=apps, tasks=tasks)))
            episode_count += 1


def test_offloading_vector_env_renders_one_frame_per_environment():
    settings = {"site": SITE, "workload": {"tasks": 2}, "render_mode": "rgb_array"}
    envs, single = gym.make_vec(OFFLOADING, 2, **settings), gym.make(OFFLOADING, **settings)
    envs.reset(seed=0), single.reset(seed=0)
    for _ in range(2):
        actions = envs.action_space.sample()
        envs.step(actions), single.step({key: value[0] for key, value in actions.items()})
    first, second = envs.render()
    assert np.array_equal(first, single.render()) and not np.array_equal(first, second)
