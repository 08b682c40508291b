"""The power-control model, against numbers worked by hand."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import fedora_flwr
from envs.power.baselines import build_baselines
from envs.power.costs import compute_outcome
from envs.power.devices import BITS, DEADLINE_S, PRIORITY, Devices
from envs.power.optimum import compute_optimal_costs
from envs.power.settings import PowerSettings

ENV_ID = "FedoraPowerControl-v0"
TABLE_I = PowerSettings()
# Level 1 is 0.1 W and the noise is 1e-14 W, so a gain of 3e-13 gives SNR 3 and 200 kbit/s.
ROUND_NUMBERS = PowerSettings(max_power_dbm=30, power_levels=11)


def approximate_outcome(model, level, bits, gain=1.0, battery=1.0, resources=1.0, charging=False):
    values = map(np.array, (level, bits, gain, battery, resources, charging))
    return pytest.approx(tuple(map(float, compute_outcome(model, *values))))


def build_devices(count, **settings):
    return Devices(PowerSettings(**settings), count, np.random.default_rng(0))


def test_compute_outcome_matches_local_mode_equations():
    # 6e6 cycles: power 3.6, 0.012 s, so 0.0432 J of 0.1 J. The drain is 0.005 of the battery.
    assert approximate_outcome(TABLE_I, 0, 10e3) == (
        1.8 + 0.006,
        False,
        1 - 0.432 - 0.005,
        1 - 0.2 + 0.1,
    )


def test_compute_outcome_matches_edge_mode_equations_for_each_beta():
    # 5e6 cycles: power 0.05, 0.00125 s. Transmission takes 0.05 s, and 0.005 J.
    assert approximate_outcome(ROUND_NUMBERS, 1, 10e3, 3e-13) == (
        0.5 * 0.15 + 0.5 * 0.05125,
        False,
        0.945,
        1,
    )
    latency_weighted = ROUND_NUMBERS.model_copy(update={"beta": 0.9})
    assert approximate_outcome(latency_weighted, 1, 10e3, 3e-13) == (
        0.1 * 0.15 + 0.9 * 0.05125,
        False,
        0.945,
        1,
    )


def test_compute_outcome_drops_infeasible_task_without_consumption():
    model = PowerSettings(battery_penalty=2, resource_penalty=3)
    assert approximate_outcome(model, 0, 10e3, battery=0.4) == (1.806 + 2 * 1.032, True, 0.395, 1)
    assert approximate_outcome(model, 0, 10e3, resources=0.14) == (
        1.806 + 3 * 1.06,
        True,
        0.995,
        0.24,
    )
    assert approximate_outcome(model, 0, 10e3, resources=0.2) == (1.806, False, 0.563, 0.1)
    assert approximate_outcome(ROUND_NUMBERS, 1, 10e3, 3e-13, battery=0) == (
        0.100625 + 1.05,
        True,
        0,
        1,
    )


def test_compute_outcome_charges_battery_at_zero_cost_when_idle():
    assert approximate_outcome(TABLE_I, 9, 0, battery=0.5, charging=True) == (
        0,
        False,
        0.5 + 0.16 - 0.005,
        1,
    )


def test_compute_outcome_has_minimum_cost_at_level_1_with_table_i():
    levels, bits, gains = np.ix_(range(10), TABLE_I.task_bits, TABLE_I.gains)
    costs = compute_outcome(TABLE_I, levels, bits, gains, *np.ones(3)).cost
    assert (costs.argmin(axis=0) == 1).all()


def test_step_serves_earliest_deadline_and_cancels_expired_tasks():
    devices = build_devices(1, arrival_rate_hz=0, queue_length=4)
    devices.queue[0] = [[5e3, 0.1, 0.1], [10e3, 0.15, 0.1], [15e3, 0.5, 0.5], [20e3, 0.9, 0.8]]
    cost, lost_counts = devices.step(np.array([0]))
    assert cost == pytest.approx([0.903])
    assert lost_counts["cancelled"] == 1
    expected = [[15e3, 0.3, 0.5], [20e3, 0.7, 0.8], [0, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(devices.queue[0], expected)


def test_devices_queue_poisson_arrivals_in_deadline_order():
    queue = build_devices(20_000).queue
    waiting = queue[..., BITS] > 0
    assert waiting.sum(axis=1).mean() == pytest.approx(1, abs=0.03)
    assert waiting.sum(axis=1).var() == pytest.approx(1, abs=0.05)
    assert (np.diff(queue[..., DEADLINE_S])[waiting[:, 1:]] >= 0).all()
    noise = (queue[..., DEADLINE_S] - queue[..., PRIORITY])[waiting]
    assert (noise.min(), noise.max()) == pytest.approx((0, 0.1), abs=0.001)


def test_step_rejects_arrivals_when_queue_is_full():
    devices = build_devices(2000, arrival_rate_hz=100, queue_length=1)
    assert devices.step(np.ones(2000, int))[1]["refused"].mean() == pytest.approx(19, abs=0.3)


def test_step_quantizes_battery_without_bias():
    devices = build_devices(5000, arrival_rate_hz=0, charging_starts=0, queue_length=1)
    for _ in range(20):
        devices.step(np.zeros(5000, int))
    assert devices.battery.mean() == pytest.approx(0.9, abs=0.004)
    np.testing.assert_allclose(devices.battery * 20, (devices.battery * 20).round())


def test_optimal_baseline_conserves_battery_unlike_greedy_baseline():
    # The local mode costs 1 and takes the whole battery. Transmission takes 1 s at 0.001 W:
    # it costs 1.5 and takes a tenth. Local twice is 1 + (1 + a penalty of 2); edge twice is 3.
    model = PowerSettings(
        **{"epochs": 2, "queue_length": 1, "arrival_rate_hz": 1000, "task_bits": [1e5]},
        **{"gains": [1e-11], "max_power_dbm": 0, "power_levels": 2, "beta": 1},
        **{"device_cycles_per_bit": 1, "device_cpu_hz": 1e5, "device_power_per_cycle": 1e-7},
        **{"edge_cycles_per_bit": 1, "edge_cpu_hz": 2e5, "battery_j": 0.01, "drain_j": 0},
        **{"charging_starts": 0, "resources_per_bit": 0},
    )
    assert compute_optimal_costs(model)[0, -1, -1, 0] == pytest.approx(3)
    assert simulate_mean_cost(model, "optimum", 1) == pytest.approx(3)
    assert simulate_mean_cost(model, "one-step", 1) == pytest.approx(1 + 1.5 + 1.1)


def simulate_mean_cost(model, name, episodes):
    devices, baseline = (
        Devices(model, episodes, np.random.default_rng(1)),
        build_baselines(model)[name],
    )
    return sum(devices.step(baseline(devices))[0].mean() for _ in range(model.epochs))


def test_compute_optimal_costs_matches_simulated_cost():
    model = PowerSettings(
        **{"queue_length": 1, "epochs": 8, "gains": [3e-14, 1e-12], "power_levels": 4},
        **{"battery_j": 0.04, "device_power_per_cycle": 2e-8, "resources_per_bit": 4.5e-5},
        **{"charging_starts": 0.1, "charging_stops": 0.5, "resource_steps": 10},
    )
    simulate_cost = cache(lambda name: simulate_mean_cost(model, name, 20_000))
    assert simulate_cost("optimum") == pytest.approx(
        compute_optimal_costs(model)[0, -1, -1, 0], rel=0.01
    )
    assert simulate_cost("optimum") < 0.99 * simulate_cost("one-step")


def test_power_env_passes_gymnasium_checker():
    check_env(gym.make(ENV_ID).unwrapped)
    check_env(gym.make(ENV_ID, gains=[1e-13], queue_length=1).unwrapped)


def test_vector_env_matches_single_env_and_autoresets_at_next_step():
    single, vector = gym.make(ENV_ID), gym.make_vec(ENV_ID, 1)
    np.testing.assert_array_equal(single.reset(seed=3)[0], vector.reset(seed=3)[0][0])
    for epoch in range(20):
        *single_step, _ = single.step(epoch % 10)
        *vector_step, _ = vector.step(np.array([epoch % 10]))
        assert single_step[0] in single.observation_space
        assert single_step[2:] == [epoch == 19, False]
        for expected, actual in zip(single_step, vector_step, strict=True):
            np.testing.assert_array_equal(expected, actual[0])
    observations, rewards, terminated, *_ = vector.step(np.array([0]))
    np.testing.assert_array_equal(observations[0], single.reset()[0])
    assert (rewards[0], terminated[0]) == (0, False)


def test_step_samples_tasks_and_gains_independently_of_actions():
    first, second = build_devices(50), build_devices(50)
    for _ in range(10):
        first.step(np.full(50, 0))
        second.step(np.full(50, 9))
    np.testing.assert_array_equal(first.queue, second.queue)
    np.testing.assert_array_equal(first.gain, second.gain)


def test_power_env_rejects_unknown_key_and_invalid_level():
    with pytest.raises(fedora_flwr.InputError, match="gian: unknown key"):
        gym.make(ENV_ID, gian=1)
    env = gym.make(ENV_ID)
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 9"):
        env.step(10)
