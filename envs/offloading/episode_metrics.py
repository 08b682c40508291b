"""The metrics of `compute_metrics`, separately for each of many finished episodes."""

import numpy as np

from envs.offloading.metrics import compute_costs, compute_delays, has_prices
from envs.offloading.simulator.state import LOCAL, SimulatorState


def compute_episode_metrics(state: SimulatorState, indices: np.ndarray) -> dict[str, np.ndarray]:
    """One value per episode in `indices`, vectorised because many episodes end in each step."""
    episodes = state.episodes[indices]
    app_indices, app_counts = _expand_ranges(episodes["first_app"], episodes["end_app"])
    task_indices, task_counts = _expand_ranges(episodes["first_decision"], episodes["end_decision"])
    apps = state.apps[app_indices]
    selected = state._replace(apps=apps)
    first_apps = app_counts.cumsum() - app_counts

    def average(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values.astype(float), first_apps) / app_counts

    delays_s, cost = compute_delays(selected), average(compute_costs(selected))
    late, over_budget = delays_s > apps["deadline_s"], apps["energy_j"] > apps["energy_budget_j"]
    sorted_delays_s = delays_s[np.lexsort((delays_s, np.repeat(first_apps, app_counts)))]
    p95_ranks = first_apps + 0.95 * (app_counts - 1)
    width = state.allowed.shape[1]
    cells = np.repeat(np.arange(len(episodes)) * width, task_counts)
    cells += state.tasks["placement"][task_indices]
    shares = np.bincount(cells, minlength=len(episodes) * width).reshape(-1, width).T / task_counts
    return {
        "cost": cost,
        "composite": cost + average(apps["violations"] + late + over_budget),
        "delay_s": average(delays_s),
        "delay_p95_s": np.interp(p95_ranks, np.arange(len(apps)), sorted_delays_s),
        "energy_j": average(apps["energy_j"]),
        **({"monetary_cost": average(apps["monetary_cost"])} if has_prices(state) else {}),
        "completion_rate": average(~late & ~over_budget),
        "share_local": shares[LOCAL],
        **{f"share_server_{index}": share for index, share in enumerate(shares[1:])},
    }


def _expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The concatenation of every range(start, end), and the length of each."""
    counts = ends - starts
    return np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum()), counts
