"""The exact optimum of the reduced version, whose queue holds one task, by backward induction.

There each epoch's task and gain are sampled independently, so only the battery, the resources
and the charging state carry over to the next epoch.
"""

from functools import lru_cache

import numpy as np

from envs.power.costs import Outcome, compute_outcome
from envs.power.settings import PowerSettings


def is_reduced(model: PowerSettings) -> bool:
    return model.queue_length == 1


@lru_cache(maxsize=8)
def compute_optimal_costs(model: PowerSettings) -> np.ndarray:
    """[epochs + 1, battery step, resource step, charging]: the optimal cost-to-go.

    The expectation is taken before the epoch's task and gain are sampled.
    """
    grid = np.ix_(
        np.arange(model.power_levels),
        np.array([0, *model.task_bits]),
        np.array(model.gains),
        np.linspace(0, 1, model.battery_steps + 1),
        np.linspace(0, 1, model.resource_steps + 1),
        np.arange(2),
    )
    result = compute_outcome(model, *grid)
    idle_probability = np.exp(-model.arrival_rate_hz * model.epoch_s)
    size_count = len(model.task_bits)
    task_probabilities = [idle_probability, *[(1 - idle_probability) / size_count] * size_count]
    costs = np.zeros((model.epochs + 1, *result.battery.shape[3:]))
    for epoch in reversed(range(model.epochs)):
        min_costs = compute_total_costs(model, result, grid[-1], costs[epoch + 1]).min(axis=0)
        costs[epoch] = np.average(min_costs.mean(axis=1), axis=0, weights=task_probabilities)
    return costs


def compute_total_costs(
    model: PowerSettings, result: Outcome, charging: np.ndarray, cost_to_go: np.ndarray
) -> np.ndarray:
    """An action's cost plus the expectation of `cost_to_go`, one epoch of the optimal costs."""
    starts, stops = model.charging_starts, model.charging_stops
    cost_to_go = cost_to_go @ np.array([[1 - starts, starts], [stops, 1 - stops]]).T
    return result.cost + sum(
        battery_probability * resource_probability * cost_to_go[battery, resources, charging * 1]
        for battery, battery_probability in _list_roundings(result.battery, model.battery_steps)
        for resources, resource_probability in _list_roundings(
            result.resources, model.resource_steps
        )
    )


def _list_roundings(fractions: np.ndarray, steps: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The two steps that a fraction may be rounded to, each with its probability."""
    lower_step = np.minimum(fractions * steps, steps - 1).astype(np.int64)
    remainder = fractions * steps - lower_step
    return [(lower_step, 1 - remainder), (lower_step + 1, remainder)]
