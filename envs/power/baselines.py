"""Non-learning baselines for power control. They have access to the model and the state."""

from collections.abc import Callable
from functools import partial

import numpy as np

from envs.power.costs import LOCAL
from envs.power.devices import Devices
from envs.power.optimum import compute_optimal_costs, compute_total_costs, is_reduced
from envs.power.settings import PowerSettings

type Baseline = Callable[[Devices], np.ndarray]


def build_baselines(model: PowerSettings) -> dict[str, Baseline]:
    baselines: dict[str, Baseline] = {"always-local": partial(select_fixed_level, LOCAL)}
    baselines |= {
        f"level-{level}": partial(select_fixed_level, level)
        for level in range(1, model.power_levels)
    }
    baselines["one-step"] = select_greedy_level
    if is_reduced(model):
        baselines["optimum"] = select_optimal_level
    return baselines


def select_fixed_level(level: int, devices: Devices) -> np.ndarray:
    return np.full(devices.count, level)


def select_greedy_level(devices: Devices) -> np.ndarray:
    """The level with the minimum cost in this epoch, penalties included."""
    return devices.compute_level_outcomes().cost.argmin(axis=0)


def select_optimal_level(devices: Devices) -> np.ndarray:
    """The level with the minimum expected cost until the end of the episode."""
    cost_to_go = compute_optimal_costs(devices.model)[devices.epoch + 1]
    outcomes = devices.compute_level_outcomes()
    return compute_total_costs(devices.model, outcomes, devices.charging, cost_to_go).argmin(axis=0)
