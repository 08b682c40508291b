"""FedoraOffloading-v0 as an ordinary Gymnasium environment."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pytest import approx

import fedora_flwr

ID = "FedoraOffloading-v0"
SMALL = {"site": {"devices": 3, "servers": 2}, "workload": {"tasks": [2, 5]}}


def all_local(env):
    return {
        key: np.full(space.shape, key == "share", space.dtype)
        for key, space in env.action_space.items()
    }


@pytest.mark.parametrize(
    "settings",
    [SMALL, {"site": {"timing": "serial", "devices": 2}}, {"workload": {"arrival_rate_hz": 1}}],
)
def test_it_passes_the_checker(settings):
    check_env(gym.make(ID, **settings).unwrapped, skip_render_check=settings is not SMALL)


def test_a_step_is_the_whole_sites_action_and_earns_eq21():
    env = gym.make(ID, site={"devices": 4}, workload={"tasks": 3, "cycles": 1e8})
    observation, _ = env.reset(seed=0)
    assert observation["action_mask"].tolist() == [[1, 0, 0, 0]] * 4  # first tasks are pinned
    steps = [env.step(all_local(env)) for _ in range(3)]
    assert [step[1] for step in steps] == approx([1 - 0.5 * 0.1 / 1.5 - 0.5 * 0.1] * 3)
    assert [step[2] for step in steps] == [False, False, True]
    assert steps[0][0]["devices"][:, 1] == approx(0.9)  # residual energy
    assert steps[-1][4]["cost"] == approx(0.3)


def test_the_vector_form_resets_each_episode_at_the_next_step():
    envs = gym.make_vec(ID, 5, workload={"tasks": [2, 6], "cycles": 1e8}, site={"devices": 1})
    assert type(envs.unwrapped).__name__ == "OffloadingVectorEnv"
    observation, _ = envs.reset(seed=0)
    ended, lengths, length = np.zeros(5, bool), set(), np.zeros(5, int)
    for _ in range(100):
        observation, rewards, now_ended, _, _ = envs.step(all_local(envs))
        assert observation in envs.observation_space
        assert rewards == approx(np.where(ended, 0, 1 - 0.5 * 0.1 / 1.5 - 0.5 * 0.1))
        assert (observation["devices"][:, 0, 0] == ~now_ended).all()
        length = np.where(ended, 0, length + 1)
        lengths |= set(length[now_ended])
        ended = now_ended
    assert lengths == {2, 3, 4, 5, 6}


def test_it_renders_the_schedule_so_far():
    env = gym.make(ID, render_mode="rgb_array", **SMALL)
    env.reset(seed=0)
    before = env.render()
    env.step(all_local(env))
    assert before.shape[2] == 3 and not np.array_equal(before, env.render())


def test_bad_actions_and_settings_are_refused():
    env = gym.make(ID, **SMALL).unwrapped
    env.reset(seed=0)
    for action in ({"placement": [0, 3, 0]}, {"share": [1, np.nan, 1]}):
        with pytest.raises(ValueError, match="placements must be"):
            env.step(all_local(env) | action)
    with pytest.raises(fedora_flwr.InputError, match=r"site\.device: unknown key"):
        gym.make(ID, site={"device": 3})
