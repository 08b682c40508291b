"""Advantages of each rollout of an episode, with the mean of its rollouts as the baseline.

A state holds its episodes `rollout_count` times, one set after another.
"""

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.metrics import compute_costs
from envs.offloading.rewards import compute_violations
from envs.offloading.simulator.state import NONE, SimulatorState

LAMBDA = 0.96  # GAE's lambda, per step
MEAN_ERROR_WEIGHT = 0.1  # low, since an error common to all rollouts cancels in the advantages
HUBER_DELTA = 0.5


def compute_penalized_costs(state: SimulatorState, violation_penalty: float) -> np.ndarray:
    """Return each application's cost, increased in proportion to its violations."""
    violations = compute_violations(state)[state.apps["last_decision"]]
    return compute_costs(state) * (1 + violation_penalty * violations / state.apps["task_count"])


def compute_advantages(
    state: SimulatorState,
    costs: np.ndarray,
    rollout_count: int,
    discount: float,
    predicted_costs: np.ndarray | None = None,
) -> np.ndarray:
    """Per decision. `costs` is per application; `predicted_costs` is each decision's estimate."""
    rewards = _compute_relative_rewards(costs, rollout_count)
    apps = state.apps[: rewards.shape[1]]
    app_indices = state.tasks["app"][: len(state.tasks) // rollout_count]
    episodes = state.episodes[: len(state.episodes) // rollout_count]

    def compute_decision_returns(discount: float) -> np.ndarray:
        app_slices = map(slice, episodes["first_app"], episodes["end_app"], strict=False)
        parts = [
            compute_discounted_returns(
                rewards[:, app_slice], apps["batch_end_decision"][app_slice], discount
            )
            for app_slice in app_slices
        ]
        return np.concatenate(parts, axis=1)[:, app_indices]

    returns = compute_decision_returns(discount)
    if predicted_costs is not None:  # GAE replaces the rewards of a decision's arrival batch
        returns += _compute_relative_rewards(
            compute_gae(state, costs, predicted_costs), rollout_count
        ) - compute_decision_returns(0)
    # Normalise by the standard deviation over rollouts, of the application and of the episode.
    app_variances = np.bincount(app_indices, np.square(returns).mean(axis=0)) / apps["task_count"]
    episode_variances = np.bincount(apps["episode"], app_variances) / (
        episodes["end_app"] - episodes["first_app"]
    )
    deviations = np.sqrt(app_variances) + np.sqrt(episode_variances)[apps["episode"]] / 2
    # A long episode gives a noisier signal per decision, and must not dominate the short ones.
    length = (episodes["end_decision"] - episodes["first_decision"])[apps["episode"]]
    return (returns / (np.maximum(deviations, 1e-9) * np.sqrt(length))[app_indices]).ravel()


def compute_discounted_returns(
    rewards: np.ndarray, arrival_batches: np.ndarray, discount: float
) -> np.ndarray:
    """Return [rollouts, applications]: its arrival batch's rewards, plus later ones discounted."""
    _, batch_starts, batch_indices = np.unique(
        arrival_batches, return_index=True, return_inverse=True
    )
    totals = np.add.reduceat(rewards, batch_starts, axis=1)
    for batch in reversed(range(len(batch_starts) - 1)):
        totals[:, batch] += discount * totals[:, batch + 1]
    return totals[:, batch_indices]


def predict_costs(state: SimulatorState, outputs: np.ndarray) -> np.ndarray:
    """Per decision: the forecast cost of its application, corrected by the value `outputs`."""
    tasks, weights = state.tasks, state.episodes[0]
    delay_s = tasks["forecast_s"] - state.apps["release_s"][tasks["app"]]
    spent_j = tasks["app_energy_j"] - tasks["energy_j"]
    forecast_costs = weights["delay_weight"] * delay_s + weights["energy_weight"] * spent_j
    return forecast_costs + _compute_output_scale(state) * outputs


def compute_gae(
    state: SimulatorState, costs: np.ndarray, predicted_costs: np.ndarray
) -> np.ndarray:
    """Per decision: the discounted sum of the later TD errors of its arrival batch.

    This is generalised advantage estimation (Schulman et al., 2016), on costs.
    """
    next_indices, app_indices = state.tasks["next_decision_index"], state.tasks["app"]
    has_next = next_indices != NONE
    # A prediction is revised at the application's next decision, or by its final cost.
    td_errors = np.where(has_next, 0.0, costs[app_indices] - predicted_costs)
    td_errors[next_indices[has_next] - 1] += (
        predicted_costs[next_indices[has_next]] - predicted_costs[has_next]
    )
    _accumulate_td_errors(state, td_errors)
    return td_errors


def compute_value_gradients(
    state: SimulatorState, costs: np.ndarray, rollout_count: int, predicted_costs: np.ndarray
) -> np.ndarray:
    """Per decision: the gradient of the value loss with respect to the network's output."""
    targets, output_scale = predicted_costs.copy(), _compute_output_scale(state)
    _fill_lambda_returns(state, costs, predicted_costs, targets)
    # The output scale shrinks towards an episode's end; the floor bounds the weight of errors.
    mean_costs = np.tile(costs.reshape(rollout_count, -1).mean(axis=0), rollout_count)[
        state.tasks["app"]
    ]
    scale = output_scale / 2 + 0.03 * mean_costs
    errors = ((predicted_costs - targets) / scale).reshape(rollout_count, -1)
    mean_errors = errors.mean(axis=0)
    gradients = (errors - mean_errors).clip(
        -HUBER_DELTA, HUBER_DELTA
    ) + MEAN_ERROR_WEIGHT * mean_errors.clip(-HUBER_DELTA, HUBER_DELTA)
    return gradients.ravel() * output_scale / scale


def _compute_relative_rewards(costs: np.ndarray, rollout_count: int) -> np.ndarray:
    by_rollout = costs.reshape(rollout_count, -1)
    return by_rollout.mean(axis=0) - by_rollout


def _compute_output_scale(state: SimulatorState) -> np.ndarray:
    weights = state.episodes[0]
    return 0.3 * (weights["delay_weight"] + weights["energy_weight"]) * state.tasks["horizon_s"]


@compiled
def _accumulate_td_errors(state: SimulatorState, td_errors: np.ndarray) -> None:
    for decision_index in range(len(td_errors) - 2, -1, -1):
        task = state.tasks[decision_index]
        if decision_index + 1 < state.apps[task.app].batch_end_decision:
            step_size = task.step_end_decision - task.step_first_decision
            td_errors[decision_index] += LAMBDA ** (1 / step_size) * td_errors[decision_index + 1]


@compiled
def _fill_lambda_returns(
    state: SimulatorState, costs: np.ndarray, predicted_costs: np.ndarray, out: np.ndarray
) -> None:
    for decision_index in range(len(out) - 1, -1, -1):
        task = state.tasks[decision_index]
        if task.next_decision_index == NONE:
            out[decision_index] = costs[task.app]
        else:
            out[decision_index] = (
                LAMBDA * out[task.next_decision_index]
                + (1 - LAMBDA) * predicted_costs[task.next_decision_index]
            )
