"""Rewards for a policy that decides whole applications one after another.

A decision is charged the change that it makes to a forecast of its application's cost, which is
potential-based shaping (Ng et al., 1999), and the wait that its server and link time passes on
to others.
"""

import math

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.observations.base import compute_time_unit
from envs.offloading.simulator.dynamics import compute_monetary_cost
from envs.offloading.simulator.load import compute_capacity_hz, count_edge_servers
from envs.offloading.simulator.state import CELL, LOCAL, NONE, SimulatorState
from envs.offloading.simulator.timeline import compute_mean_load, compute_resource_load

RAMP_WIDTH = 0.04  # of the sigmoid that smooths a missed limit, as a fraction of the limit
# Subtracted whatever the action, so that values stay near zero.
TYPICAL_OFFLOADED_FRACTION, TYPICAL_COST = 0.75, 0.05
# Waiting applications per server at which a wait counts half: with many, more run locally.
HALF_WEIGHT_QUEUE_LENGTH = 7.0


def compute_shaped_rewards(
    state: SimulatorState, congestion_penalty: float, violation_penalty: float
) -> np.ndarray:
    """Return a reward per decision, in units of the application's mean task time on its device.

    Without `congestion_penalty`, an application's rewards sum to minus its cost and its smoothed
    violations, plus a term that its own decisions do not change.
    """
    is_queued, rewards = np.empty(len(state.apps), np.bool_), np.empty(len(state.tasks))
    _fill_is_queued(state, is_queued)
    _fill_rewards(state, is_queued, congestion_penalty, violation_penalty, rewards)
    return rewards


@compiled
def smooth_violation(value: float, limit: float) -> float:
    """From 0 well within `limit`, over 0.5 at it, to 1 well beyond."""
    return 1 / (1 + math.exp(min(50.0, (1 - value / limit) / RAMP_WIDTH)))


@compiled
def _fill_is_queued(state: SimulatorState, is_queued: np.ndarray) -> None:
    """Whether each application finds earlier work on the servers or cell (Lindley's recursion)."""
    for index, episode in enumerate(state.episodes):
        capacity_hz, backlog_end_s = compute_capacity_hz(state, index), -math.inf
        for task in state.tasks[episode.first_decision : episode.end_decision]:
            if task.step == 0:
                release_s = state.apps[task.app].release_s
                is_queued[task.app] = backlog_end_s >= release_s
                backlog_end_s = max(backlog_end_s, release_s)
            server_s = task.cycles / capacity_hz * _is_on_edge_server(state, index, task.placement)
            backlog_end_s += max(server_s, task.radio_s * episode.subchannel_share / 2)


@compiled
def _is_on_edge_server(state: SimulatorState, episode_index: int, placement: int) -> bool:
    return placement != LOCAL and not state.servers[episode_index, placement - 1].is_cloud


@compiled
def _compute_wait_weights(state: SimulatorState, episode_index: int) -> tuple[float, float, float]:
    """The part of a second on the servers, in the cell and on a backhaul for which others wait.

    It is the squared utilisation until the mean finish. Without a shared cell the servers' is 1.
    """
    episode = state.episodes[episode_index]
    since_s, until_s = state.apps[episode.first_app].release_s, 0.0
    for app in state.apps[episode.first_app : episode.end_app]:
        until_s += app.finish_s / (episode.end_app - episode.first_app)
    server_load, cell_load, backhaul_load = 1.0, 0.0, 0.0
    for index, links in enumerate(state.shared_links[episode_index]):
        for link in links:
            load = compute_resource_load(state.device_segments, link, since_s, until_s)
            if index == CELL:
                cell_load = max(cell_load, load)
            else:
                backhaul_load = max(backhaul_load, load)
    if episode.subchannel_share:
        server_load = 0.0
        for index, server in enumerate(state.servers[episode_index]):
            segments = state.load_profiles[episode_index, index]
            server_load += compute_mean_load(segments, server.segment_count, since_s, until_s)
        server_load /= count_edge_servers(state, episode_index)
    return server_load**2, cell_load**2, backhaul_load**2


@compiled
def _compute_own_cost(
    state: SimulatorState, decision_index: int, violation_penalty: float
) -> float:
    """The change in the application's forecast cost and violations."""
    task = state.tasks[decision_index]
    app, following = state.apps[task.app], task.next_decision_index
    episode = state.episodes[app.episode]
    before_s = task.forecast_s - app.release_s
    after_s = (
        app.finish_s if following == NONE else state.tasks[following].forecast_s
    ) - app.release_s
    violations = smooth_violation(after_s, app.deadline_s) - smooth_violation(
        before_s, app.deadline_s
    )
    violations += smooth_violation(task.app_energy_j, app.energy_budget_j)
    violations -= smooth_violation(task.app_energy_j - task.energy_j, app.energy_budget_j)
    cost = episode.delay_weight * (after_s - before_s) + episode.energy_weight * task.energy_j
    cost += episode.price_weight * compute_monetary_cost(state, decision_index, task.placement)
    return cost + violation_penalty * violations


@compiled
def _fill_rewards(
    state: SimulatorState,
    is_queued: np.ndarray,
    congestion_penalty: float,
    violation_penalty: float,
    rewards: np.ndarray,
) -> None:
    # The later applications of the servers' busy period, and what a second's wait costs them.
    queue_length = queue_cost = server_weight = cell_weight = backhaul_weight = 0.0
    for index in range(len(state.tasks) - 1, -1, -1):
        task = state.tasks[index]
        app = state.apps[task.app]
        episode = state.episodes[app.episode]
        weight = episode.delay_weight + episode.energy_weight
        if index == episode.end_decision - 1:
            server_weight, cell_weight, backhaul_weight = _compute_wait_weights(state, app.episode)
        is_on_edge = _is_on_edge_server(state, app.episode, task.placement)
        offloaded_cycles = task.cycles * (is_on_edge - TYPICAL_OFFLOADED_FRACTION)
        wait_s = server_weight * offloaded_cycles / compute_capacity_hz(state, app.episode)
        wait_s += cell_weight * task.radio_s * episode.subchannel_share
        wait_s += backhaul_weight * task.backhaul_s
        server_count = count_edge_servers(state, app.episode)
        wait_s /= 1 + queue_length / server_count / HALF_WEIGHT_QUEUE_LENGTH
        device_s = task.cycles / state.devices[app.episode, app.device].cpu_hz
        cost = _compute_own_cost(state, index, violation_penalty)
        cost += congestion_penalty * queue_cost * wait_s - TYPICAL_COST * weight * device_s
        rewards[index] = -cost / (weight * compute_time_unit(state, task.app))
        if task.step == 0 and is_queued[task.app]:
            violation = smooth_violation(app.finish_s - app.release_s, app.deadline_s)
            derivative = violation * (1 - violation) / (RAMP_WIDTH * app.deadline_s)
            queue_length += 1
            queue_cost += episode.delay_weight + violation_penalty * derivative
        elif task.step == 0:
            queue_length = queue_cost = 0.0
