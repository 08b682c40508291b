"""The PettingZoo environment."""

import pytest
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.test.state_test import state_test
from pettingzoo.utils import parallel_to_aec
from pytest import approx

from fedora_flwr import InputError, make_parallel_env

SMALL = {"site": {"devices": 3}, "workload": {"tasks": [2, 5]}}
NETWORK = {
    "site": {"devices": 3, "cloud": True, "backhaul_bps": 1e8, "deadline_s": 0.3},
    "channel": {"mobility": {"speed_mps": 20}, "subchannels": 1},
    "workload": {
        "tasks": [2, 5],
        "arrival_rate_hz": 2,
        "arrivals_per_device": 2,
        "estimate_error": 0.2,
    },
}


@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")
@pytest.mark.parametrize("settings", [SMALL, NETWORK])
def test_parallel_env_passes_the_tests_of_pettingzoo(settings):
    parallel_api_test(make_parallel_env(**settings), num_cycles=100)
    parallel_seed_test(lambda: make_parallel_env(**settings), num_cycles=100)
    api_test(parallel_to_aec(make_parallel_env(**settings)), num_cycles=30)
    state_test(parallel_to_aec(make_parallel_env(**settings)), make_parallel_env(**settings))


@pytest.mark.parametrize(("settings", "app_count"), [(SMALL, 3), (NETWORK, 6)])
def test_rewards_sum_to_minus_the_composite(settings, app_count):
    env = make_parallel_env(**settings)
    observations, _ = env.reset(seed=0)
    total = 0.0
    while env.agents:
        actions = {
            agent: each["action_mask"].nonzero()[0][-1] for agent, each in observations.items()
        }
        observations, rewards, _, _, infos = env.step(actions)
        total += sum(rewards.values())
    assert -total / app_count == approx(infos["device_0"]["composite"])


def test_an_action_selects_its_own_devices_cpu_level():
    workload = {"tasks": 1, "cycles": 1e8}
    env = make_parallel_env(cpu_levels=[0.5, 1], site={"devices": 2}, workload=workload)
    env.reset(seed=0)
    rewards = env.step({"device_0": 0, "device_1": 1})[1]
    # 0.2 s and 0.025 J at half speed; 0.1 s and 0.1 J at full speed.
    assert rewards == approx({"device_0": -0.1125, "device_1": -0.1})
    with pytest.raises(RuntimeError, match="call reset"):
        env.step({})


def test_invalid_actions_and_settings_are_rejected():
    env = make_parallel_env(**SMALL)
    env.reset(seed=0)
    for actions in ({"device_0": 0}, dict.fromkeys(env.agents, 7), dict.fromkeys(env.agents, -1)):
        with pytest.raises(ValueError, match="needs an action from 0 to 6"):
            env.step(actions)
    with pytest.raises(InputError, match="cpu_levels"):
        make_parallel_env(cpu_levels=[2])
