"""The paper's view: one step is the joint action of all the devices of a site."""

from typing import NamedTuple

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.observations.base import compress_range, compute_time_unit
from envs.offloading.observations.features import define_features
from envs.offloading.rewards import compute_step_reward
from envs.offloading.simulator.dynamics import (
    commit_valid_task,
    is_valid_placement,
    replay_episodes,
    reset_episodes,
)
from envs.offloading.simulator.state import DOWN, LOCAL, NONE, UP, SimulatorState

JOINT_FEATURES = define_features(
    has_task="flag",
    energy_remaining="ratio",
    deadline_remaining="ratio",
    progress="ratio",
    task_work="1e8 cycles",
    output_size="300 kB",
    missing_upload_size="300 kB",
    missing_download_size="300 kB",
    critical_path_work="mean_task_time",
    remaining_work="mean_task_time",
    release_time="s",
    cpu_free_time="s",
)
DEVICE_FEATURES = len(JOINT_FEATURES)
LIMIT = 100.0  # the upper bound of every value in a view


class JointView(NamedTuple):
    """Eq. 19 for each episode. The features of a device with no task in this step are zero."""

    devices: np.ndarray  # [episodes, devices, JOINT_FEATURES]
    links: np.ndarray  # [episodes, devices, servers, direction]: rates, in units of 50 Mbit/s
    servers: np.ndarray  # [episodes, servers]: the end of the last reservation, in seconds
    mask: np.ndarray  # [episodes, devices, placements]
    decision_indices: np.ndarray  # [episodes, devices]: the task that each device decides, or NONE
    # [episodes, shared links, direction]: like `servers`, for the cell and then each backhaul
    shared_links: np.ndarray


class JointStepper:
    """Steps the episodes of a state together. An episode that has ended is skipped."""

    def __init__(self, state: SimulatorState, device_count: int, slot_count: int = 0) -> None:
        """Slots beyond the state's episodes count as ended."""
        reset_episodes(state)
        self.state, self.device_count = state, device_count
        self.cursor = np.full(max(slot_count, len(state.episodes)), NONE)  # next decision indices
        self.cursor[: len(state.episodes)] = state.episodes["first_decision"]

    @property
    def ended(self) -> np.ndarray:
        return self.cursor == NONE

    def build_view(self) -> JointView:
        episodes, servers = len(self.cursor), self.state.servers.shape[1]
        view = JointView(
            np.zeros((episodes, self.device_count, DEVICE_FEATURES), np.float32),
            np.zeros((episodes, self.device_count, servers, 2), np.float32),
            np.zeros((episodes, servers), np.float32),
            np.zeros((episodes, self.device_count, servers + 1), np.int8),
            np.empty((episodes, self.device_count), np.int64),
            np.zeros((episodes, *self.state.shared_links.shape[1:]), np.float32),
        )
        _fill_view(self.state, self.cursor, *view)
        return view

    def step(self, placements: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Apply `placements` and `shares` [episodes, devices]; return Eq. 21 per episode.

        An episode that ends under time-varying rates is replayed under the true ones. Its last
        reward includes the difference, so that its rewards sum to the true return.
        """
        rewards = np.zeros(len(self.cursor))
        placements, shares = (
            np.ascontiguousarray(placements, np.int64),
            np.ascontiguousarray(shares, float),
        )
        previous = self.cursor.copy() if self.state.has_rate_series else None
        _commit_steps(self.state, self.cursor, placements, shares, rewards)
        if previous is not None and (slots := np.flatnonzero((previous != NONE) & self.ended)).size:
            episode_indices = self.state.apps["episode"][self.state.tasks["app"][previous[slots]]]
            rewards[slots] -= self._compute_returns(episode_indices)
            replay_episodes(self.state, episode_indices, True)
            rewards[slots] += self._compute_returns(episode_indices)
        return rewards

    def _compute_returns(self, episode_indices: np.ndarray) -> np.ndarray:
        returns = np.zeros(len(episode_indices))
        _sum_step_rewards(self.state, episode_indices, returns)
        return returns


@compiled
def _sum_step_rewards(
    state: SimulatorState, episode_indices: np.ndarray, returns: np.ndarray
) -> None:
    for index, episode_index in enumerate(episode_indices):
        first = state.episodes[episode_index].first_decision
        while first < state.episodes[episode_index].end_decision:
            returns[index] += compute_step_reward(state, first)
            first = state.tasks[first].step_end_decision


@compiled
def _commit_steps(
    state: SimulatorState,
    cursor: np.ndarray,
    placements: np.ndarray,
    shares: np.ndarray,
    rewards: np.ndarray,
) -> None:
    for slot, first in enumerate(cursor):
        if first == NONE:
            continue
        end = state.tasks[first].step_end_decision
        is_last = end == state.episodes[state.apps[state.tasks[first].app].episode].end_decision
        cursor[slot] = NONE if is_last else end
        for decision_index in range(first, end):
            device = state.apps[state.tasks[decision_index].app].device
            commit_valid_task(state, decision_index, placements[slot, device], shares[slot, device])
        rewards[slot] = compute_step_reward(state, first)


@compiled
def _fill_view(
    state: SimulatorState,
    cursor: np.ndarray,
    devices: np.ndarray,
    links: np.ndarray,
    servers: np.ndarray,
    mask: np.ndarray,
    decision_indices: np.ndarray,
    shared_links: np.ndarray,
) -> None:
    for slot, first in enumerate(cursor):
        for device in range(decision_indices.shape[1]):
            decision_indices[slot, device], mask[slot, device, LOCAL] = NONE, 1
        if first == NONE:
            continue
        app = state.apps[state.tasks[first].app]
        for index, server in enumerate(state.servers[app.episode]):
            reserved_until_s = state.load_profiles[
                app.episode, index, server.segment_count - 1
            ].from_s
            servers[slot, index] = _clip_to_limit(max(0.0, reserved_until_s - app.release_s))
        for index in range(shared_links.shape[1]):
            for direction, link in enumerate(state.shared_links[app.episode, index]):
                if link.segment_count:
                    last = state.device_segments[link.first_segment + link.segment_count - 1]
                    backlog_s = max(0.0, last.from_s - app.release_s)
                    shared_links[slot, index, direction] = _clip_to_limit(backlog_s)
        for decision_index in range(first, state.tasks[first].step_end_decision):
            device = state.apps[state.tasks[decision_index].app].device
            decision_indices[slot, device] = decision_index
            _fill_device_features(state, decision_index, devices[slot, device])
            for index in range(servers.shape[1]):
                for direction in (DOWN, UP):
                    rate = state.rates[decision_index, index, direction]
                    links[slot, device, index, direction] = _clip_to_limit(rate / 5e7)
            for placement in range(mask.shape[2]):
                mask[slot, device, placement] = is_valid_placement(state, decision_index, placement)


@compiled
def _fill_device_features(state: SimulatorState, decision_index: int, out: np.ndarray) -> None:
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    device = state.devices[app.episode, app.device]
    unit_cycles = compute_time_unit(state, task.app) * device.cpu_hz
    upload_bits = download_bits = 0.0
    for item in state.reads[task.first_read : task.end_read]:
        upload_bits += state.items[item].bits * np.isinf(state.replicas[item, UP].available_at_s)
        download_bits += state.items[item].bits * np.isinf(
            state.replicas[item, DOWN].available_at_s
        )
    out[0] = 1.0
    out[1] = max(-1.0, 1 - app.energy_j / app.energy_budget_j)
    out[2] = max(-1.0, 1 - (app.finish_s - app.release_s) / app.deadline_s)
    out[3] = task.step / app.task_count
    out[4] = _clip_to_limit(task.cycles / 1e8)
    out[5] = _clip_to_limit(task.output_bits / 2.4e6)
    out[6] = _clip_to_limit(upload_bits / 2.4e6)
    out[7] = _clip_to_limit(download_bits / 2.4e6)
    out[8] = _clip_to_limit(compress_range(0.25 * task.critical_path_cycles / unit_cycles))
    out[9] = _clip_to_limit(compress_range(0.25 * task.remaining_cycles / unit_cycles))
    out[10] = _clip_to_limit(task.released_s - app.release_s)
    out[11] = _clip_to_limit(max(0.0, device.cpu_free_s - app.release_s))


@compiled
def _clip_to_limit(value: float) -> float:
    return min(LIMIT, value)
