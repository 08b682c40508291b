"""A plan is made for the declared sizes and the present rates, and runs with the actual ones."""

import numpy as np

from envs.offloading.simulator.dynamics import replay_episodes
from envs.offloading.simulator.state import NONE, SimulatorState


def sample_size_factors(
    state: SimulatorState, rng: np.random.Generator, sigma: float, copy_count: int = 1
) -> None:
    """Draw actual over declared size for each task and item: log-normal, with mean 1.

    The state holds the same episodes `copy_count` times, and the copies get equal factors.
    """
    for records in (state.tasks, state.items):
        factors = rng.lognormal(-(sigma**2) / 2, sigma, len(records) // copy_count)
        records["size_factor"] = np.tile(factors, copy_count)


def execute_plan(
    state: SimulatorState, episode_indices: np.ndarray | None = None
) -> SimulatorState:
    """Return the scheduled state as it runs: the same order, placements and shares, re-timed.

    With `episode_indices`, only those episodes are valid in the result.
    """
    indices = np.arange(len(state.episodes)) if episode_indices is None else episode_indices
    has_estimate_error = state.tasks[0]["size_factor"] != 1
    has_rate_error = (
        state.has_rate_series and not state.episodes["uses_rate_samples"][indices].all()
    )
    if not (has_estimate_error or has_rate_error):
        return state
    actual = state.copy_for_replay()
    tasks, items = actual.tasks, actual.items
    if has_estimate_error:
        tasks["cycles"] *= tasks["size_factor"]
        items["bits"] *= items["size_factor"]
        tasks["size_factor"] = items["size_factor"] = 1
        outputs = items[items["producer"] != NONE]
        tasks["output_bits"] = np.bincount(outputs["producer"], outputs["bits"], len(tasks))
    replay_episodes(actual, indices, state.has_rate_series)
    if has_rate_error:
        # Reward shaping then charges a slow transfer to the decision that caused it.
        has_next = tasks["next_decision_index"] != NONE
        lags_s = tasks["app_delay_s"] - state.tasks["app_delay_s"]
        tasks["forecast_s"][tasks["next_decision_index"][has_next]] += lags_s[has_next]
    return actual
