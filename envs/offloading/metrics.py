"""Metrics of episodes that have been scheduled."""

import numpy as np

from envs.offloading.simulator.execution import execute_plan
from envs.offloading.simulator.state import LOCAL, SimulatorState


def compute_delays(state: SimulatorState) -> np.ndarray:
    return state.apps["finish_s"] - state.apps["release_s"]


def compute_costs(state: SimulatorState) -> np.ndarray:
    """Per application, its term of Eq. 18: w_d * delay + w_e * energy, plus w_p * price."""
    weights = state.episodes[0]
    return (
        weights["delay_weight"] * compute_delays(state)
        + weights["energy_weight"] * state.apps["energy_j"]
        + weights["price_weight"] * state.apps["monetary_cost"]
    )


def has_prices(state: SimulatorState) -> bool:
    return bool(state.servers[0]["price_per_s"].any())


def compute_composite(state: SimulatorState) -> float:
    """Section V: the mean cost plus the violations per application, with the actual sizes."""
    return _compute_composite(execute_plan(state))


def compute_metrics(state: SimulatorState) -> dict[str, float]:
    """Means per application, with the actual sizes."""
    state = execute_plan(state)
    delays_s, (is_late, is_over_budget) = compute_delays(state), _find_missed_limits(state)
    task_counts = np.bincount(state.tasks["placement"], minlength=state.allowed.shape[1])
    shares = (task_counts / len(state.tasks)).tolist()
    return {
        "cost": float(compute_costs(state).mean()),
        "composite": _compute_composite(state),
        "delay_s": float(delays_s.mean()),
        "delay_p95_s": float(np.percentile(delays_s, 95)),
        "energy_j": float(state.apps["energy_j"].mean()),
        **(
            {"monetary_cost": float(state.apps["monetary_cost"].mean())}
            if has_prices(state)
            else {}
        ),
        "completion_rate": float((~is_late & ~is_over_budget).mean()),
        "share_local": shares[LOCAL],
        **{f"share_server_{index}": share for index, share in enumerate(shares[1:])},
    }


def _find_missed_limits(state: SimulatorState) -> tuple[np.ndarray, np.ndarray]:
    apps = state.apps
    return compute_delays(state) > apps["deadline_s"], apps["energy_j"] > apps["energy_budget_j"]


def count_violations(state: SimulatorState) -> np.ndarray:
    """Per application: resource violations, a missed deadline and an exceeded budget."""
    is_late, is_over_budget = _find_missed_limits(state)
    return state.apps["violations"] + is_late + is_over_budget


def _compute_composite(state: SimulatorState) -> float:
    return float(compute_costs(state).mean()) + float(count_violations(state).mean())
