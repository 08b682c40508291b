"""The base features of a decision: one row for each placement.

Times are in units of the application's mean task (run on its device at full speed) and relative
to the lower bound of its finish time, so a row has the same meaning on a site of any size or
speed. No feature depends on later arrival batches, or on the channel of a later task.
"""

import math
from itertools import accumulate

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.baselines.heuristics import compute_best_local_hz
from envs.offloading.observations.features import Feature, define_features
from envs.offloading.simulator.dynamics import get_fastest_hz, is_valid_placement, preview_task
from envs.offloading.simulator.load import compute_capacity_hz
from envs.offloading.simulator.state import DOWN, LOCAL, NONE, UP, SimulatorState
from envs.offloading.simulator.timeline import compute_mean_load, find_segment

DETAILED_TASK_COUNT, UPCOMING_TASK_COUNT = 2, 10
MAX_COMPETING_APPS = 12  # sampled per decision

_PLACEMENT = define_features(
    is_local="flag",
    finish_past_bound="mean_task_time",
    bound_increase="mean_task_time",
    duration="mean_task_time",
    weighted_energy="mean_task_time",  # with the weighted price
    queue_wait="mean_task_time",
    finish_past_backlog="mean_task_time",
    result_download_time="mean_task_time",
    upload_time="mean_task_time",
    delay_to_competitors="mean_task_time",
    idle_time_before_start="mean_task_time",
    backlog_after_start="mean_task_time",
)
_TASK = define_features(
    task_work="mean_task_time",
    critical_path_work="mean_task_time",
    remaining_work="mean_task_time",
    parallel_work="mean_task_time",
    inverse_remaining_tasks="ratio",
    successor_count="count",
    is_exit_task="flag",
    output_upload_time="mean_task_time",
    cpu_slack="mean_task_time",
    uplink_slack="mean_task_time",
    downlink_slack="mean_task_time",
    release_slack="mean_task_time",
    bound_past_app_finish="mean_task_time",
    deadline_remaining="ratio",
    energy_remaining="ratio",
    best_local_share="ratio",
    energy_weight="ratio",
)
_UPCOMING_SUMMARY = define_features(
    upcoming_local_input_time="mean_task_time",
    upcoming_remote_input_time="mean_task_time",
    upcoming_path_end="mean_task_time",
    steps_to_first_successor="count",
    first_successor_slack="mean_task_time",
)
_UPCOMING_TASK = define_features(
    work="mean_task_time",
    local_input_time="mean_task_time",
    remote_input_time="mean_task_time",
    release_slack="mean_task_time",
    is_successor="flag",
)
_UPCOMING = _UPCOMING_SUMMARY + tuple(
    Feature(f"next_{offset + 1}_{name}", unit)
    for offset in range(DETAILED_TASK_COUNT)
    for name, unit in _UPCOMING_TASK
)
_SITE = define_features(
    mean_backlog="mean_task_time",
    min_backlog="mean_task_time",
    backlog_past_device_free="mean_task_time",
    competitors_per_server="count",
    final_competitors_per_server="count",
    queue_until_first_successor="mean_task_time",
    queue_until_app_end="mean_task_time",
    queue_until_batch_end="mean_task_time",
    projected_backlog="mean_task_time",
    server_speedup="ratio",
    undecided_competitors_per_server="count",
)
_CONTENTION = define_features(
    server_load_before_release="ratio",
    server_load_after_release="ratio",
    server_load_after_bound="ratio",
    competitor_parallelism="ratio",
    competitor_bound_lag="mean_task_time",
    competitor_release_lag="mean_task_time",
)
BASE_FEATURES = _PLACEMENT + _TASK + _UPCOMING + _SITE + _CONTENTION
BASE_FEATURE_COUNT = len(BASE_FEATURES)
PLACEMENT_FEATURE_COUNT = len(_PLACEMENT)  # the other columns are equal in all rows of a decision
# Orders a task's placements by completion time.
FINISH_COLUMN = [feature.name for feature in BASE_FEATURES].index("finish_past_bound")
# Offsets within the columns that all rows share.
_UPCOMING_OFFSET, _SITE_OFFSET, _CONTENTION_OFFSET = accumulate(map(len, (_TASK, _UPCOMING, _SITE)))


@compiled
def compress_range(value: float) -> float:
    """Nearly linear for small `value`, then proportional to its square root."""
    return 0.5 * value / math.sqrt(1 + 0.25 * abs(value))


@compiled
def compute_time_unit(state: SimulatorState, app_index: int) -> float:
    """Return the seconds that the application's mean task takes on its device at full speed."""
    app = state.apps[app_index]
    if app.cycles == 0:
        return 0.05  # the paper's mean task
    return app.cycles / app.task_count / state.devices[app.episode, app.device].cpu_hz


@compiled
def fill_base_features(
    state: SimulatorState,
    decision_indices: np.ndarray,
    embeddings: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Fill `observations` [decisions, placements, base + embedding columns] and `masks`."""
    for index, decision_index in enumerate(decision_indices):
        unit_s = compute_time_unit(state, state.tasks[decision_index].app)
        shared = observations[
            index, LOCAL, PLACEMENT_FEATURE_COUNT : BASE_FEATURE_COUNT + embeddings.shape[1]
        ]
        _fill_task_features(state, decision_index, unit_s, shared)
        _fill_upcoming_features(state, decision_index, unit_s, shared[_UPCOMING_OFFSET:])
        backlog_end_s = _fill_site_features(state, decision_index, unit_s, shared[_SITE_OFFSET:])
        _fill_contention_features(state, decision_index, unit_s, shared[_CONTENTION_OFFSET:])
        for column in range(embeddings.shape[1]):
            observations[index, LOCAL, BASE_FEATURE_COUNT + column] = embeddings[
                decision_index, column
            ]
        for placement in range(observations.shape[1]):
            row = observations[index, placement]
            for column in range(len(shared)):
                row[PLACEMENT_FEATURE_COUNT + column] = shared[column]
            masks[index, placement] = is_valid_placement(state, decision_index, placement)
            if masks[index, placement]:
                _fill_placement_features(
                    state, decision_index, placement, unit_s, backlog_end_s, row
                )
            else:
                for column in range(PLACEMENT_FEATURE_COUNT):
                    row[column] = 0.0


@compiled
def _fill_placement_features(
    state: SimulatorState,
    decision_index: int,
    placement: int,
    unit_s: float,
    backlog_end_s: float,
    out: np.ndarray,
) -> None:
    """The outcome of the task on `placement`, at full speed.

    Under `serial` timing the last two columns are the server's requested share and user count.
    """
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    episode = state.episodes[app.episode]
    outcome = preview_task(state, decision_index, placement, 1.0)
    critical_path_s = (
        0.0 if episode.serial else task.critical_path_cycles / get_fastest_hz(state, task.app)
    )
    bound_increase = (outcome.done_s + critical_path_s - app.finish_lower_bound_s) / unit_s
    duration = (outcome.finish_s - outcome.start_s) / unit_s
    energy_weight = episode.energy_weight / (episode.delay_weight + episode.energy_weight)
    out[0] = 1.0 if placement == LOCAL else -1.0
    out[1] = compress_range(2 * bound_increase)
    out[2] = compress_range(2 * max(0.0, bound_increase))
    out[3] = compress_range(2 * duration)
    price_weight = episode.price_weight / (episode.delay_weight + episode.energy_weight)
    out[4] = compress_range(
        (4 * energy_weight * outcome.energy_j + 4 * price_weight * outcome.monetary_cost) / unit_s
    )
    out[5] = compress_range(2 * (outcome.start_s - outcome.ready_s) / unit_s)
    out[6] = compress_range((outcome.finish_s - backlog_end_s) / unit_s)
    out[7] = compress_range(2 * (outcome.done_s - outcome.finish_s) / unit_s)
    out[8] = compress_range(2 * outcome.upload_s / unit_s)
    out[9] = out[10] = out[11] = 0.0
    if placement == LOCAL:
        return
    server = state.servers[app.episode, placement - 1]
    competitor_count = task.step_end_decision - task.step_first_decision - 1
    if not server.is_cloud:
        capacity_hz = compute_capacity_hz(state, app.episode)
        out[9] = compress_range(duration * competitor_count * server.cpu_hz / capacity_hz)
    if episode.serial:
        out[10], out[11] = compress_range(server.requested_share), compress_range(server.users)
        return
    # The idle time left before the start, and the time from the start to the last reservation.
    segments = state.load_profiles[app.episode, placement - 1]
    idle_since_s = segments[find_segment(segments, server.segment_count, outcome.start_s)].from_s
    out[10] = compress_range(2 * (outcome.start_s - max(idle_since_s, app.release_s)) / unit_s)
    out[11] = compress_range(
        2 * max(0.0, segments[server.segment_count - 1].from_s - outcome.start_s) / unit_s
    )


@compiled
def _fill_task_features(
    state: SimulatorState, decision_index: int, unit_s: float, out: np.ndarray
) -> None:
    """The task, its application and its device."""
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    episode, device = state.episodes[app.episode], state.devices[app.episode, app.device]
    unit_cycles = unit_s * device.cpu_hz
    now_s = app.finish_lower_bound_s
    best_hz = compute_best_local_hz(episode.delay_weight, episode.energy_weight, device.kappa)
    out[0] = compress_range(2 * task.cycles / unit_cycles)
    out[1] = compress_range(0.5 * task.critical_path_cycles / unit_cycles)
    out[2] = compress_range(0.5 * task.remaining_cycles / unit_cycles)
    out[3] = compress_range(0.5 * (task.remaining_cycles - task.critical_path_cycles) / unit_cycles)
    out[4] = 1.0 / (app.task_count - task.step)
    out[5] = compress_range(task.end_successor - task.first_successor)
    out[6] = task.end_successor == task.first_successor
    out[7] = compress_range(
        2 * task.output_bits * compute_seconds_per_bit(state, decision_index) / unit_s
    )
    out[8] = compress_range((now_s - max(device.cpu_free_s, app.release_s)) / unit_s)
    out[9] = compress_range((now_s - max(device.uplink_free_s, app.release_s)) / unit_s)
    out[10] = compress_range((now_s - max(device.downlink_free_s, app.release_s)) / unit_s)
    out[11] = compress_range((now_s - task.released_s) / unit_s)
    out[12] = compress_range((now_s - app.finish_s) / unit_s)
    out[13] = max(-1.0, 1 - (now_s - app.release_s) / app.deadline_s)
    out[14] = max(-1.0, 1 - app.energy_j / app.energy_budget_j)  # residual energy, Eq. 19
    out[15] = min(2.0, best_hz / device.cpu_hz)
    out[16] = episode.energy_weight / (episode.delay_weight + episode.energy_weight)


@compiled
def _fill_upcoming_features(
    state: SimulatorState, decision_index: int, unit_s: float, out: np.ndarray
) -> None:
    """The application's next DETAILED_TASK_COUNT tasks, and a summary of UPCOMING_TASK_COUNT.

    A one-step target credits an action only for what the next observation shows, so these columns
    give the side and the time at which earlier tasks have left their outputs.
    """
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    units_per_bit = compute_seconds_per_bit(state, decision_index) / unit_s
    unit_cycles = unit_s * state.devices[app.episode, app.device].cpu_hz
    for column in range(_SITE_OFFSET - _UPCOMING_OFFSET):
        out[column] = 0.0
    successor = task.first_successor
    total_local = total_remote = 0.0
    path_end = (task.released_s - app.finish_lower_bound_s) / unit_s + (
        task.cycles + task.critical_path_cycles
    ) / unit_cycles
    later_index = task.next_decision_index
    for offset in range(UPCOMING_TASK_COUNT):
        if later_index == NONE:
            break
        upcoming = state.tasks[later_index]
        local_only = remote_only = 0.0
        for item in state.reads[
            upcoming.first_read : min(upcoming.end_read, upcoming.first_read + 8)
        ]:
            is_local = state.replicas[item, DOWN].available_at_s < math.inf
            is_remote = state.replicas[item, UP].available_at_s < math.inf
            local_only += state.items[item].bits * units_per_bit * (is_local and not is_remote)
            remote_only += state.items[item].bits * units_per_bit * (is_remote and not is_local)
        total_local += local_only
        total_remote += remote_only
        released = (upcoming.released_s - app.finish_lower_bound_s) / unit_s
        path_end = max(
            path_end, released + (upcoming.cycles + upcoming.critical_path_cycles) / unit_cycles
        )
        is_successor = successor < task.end_successor and state.successors[successor] == later_index
        successor += is_successor
        if offset < DETAILED_TASK_COUNT:
            out[5 + 5 * offset] = compress_range(2 * upcoming.cycles / unit_cycles)
            out[6 + 5 * offset] = compress_range(2 * local_only)
            out[7 + 5 * offset] = compress_range(2 * remote_only)
            out[8 + 5 * offset] = compress_range(-released)
            out[9 + 5 * offset] = is_successor
        later_index = upcoming.next_decision_index
    out[0] = compress_range(total_local)
    out[1] = compress_range(total_remote)
    out[2] = compress_range(path_end)
    if task.end_successor > task.first_successor:
        first = state.tasks[state.successors[task.first_successor]]
        out[3] = compress_range(first.step - task.step)
        out[4] = compress_range((app.finish_lower_bound_s - first.released_s) / unit_s)


@compiled
def _fill_site_features(
    state: SimulatorState, decision_index: int, unit_s: float, out: np.ndarray
) -> float:
    """The servers' backlog and the undecided work. Returns the mean end time of the backlog."""
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    device = state.devices[app.episode, app.device]
    server_count, capacity_hz, backlog_end_s, earliest_end_s = 0, 0.0, 0.0, math.inf
    for index, server in enumerate(state.servers[app.episode]):
        if (
            state.rates[decision_index, index, UP] > 0
            and state.rates[decision_index, index, DOWN] > 0
            and not server.is_cloud
        ):
            end_s = state.load_profiles[app.episode, index, server.segment_count - 1].from_s
            end_s = max(end_s, app.release_s)
            server_count += 1
            capacity_hz += server.cpu_hz
            backlog_end_s += end_s * server.cpu_hz
            earliest_end_s = min(earliest_end_s, end_s)
    if server_count == 0 or state.episodes[app.episode].serial:
        backlog_end_s = earliest_end_s = app.finish_lower_bound_s
    else:
        backlog_end_s /= capacity_hz
    server_count, capacity_hz = max(1, server_count), capacity_hz or device.cpu_hz

    def compute_queue_time(later_index: int) -> float:
        return (state.tasks[later_index].site_cycles - task.site_cycles) / capacity_hz / unit_s

    last = state.tasks[app.last_decision]
    needed_index = app.last_decision
    if task.end_successor > task.first_successor:
        needed_index = state.successors[task.first_successor]
    backlog = (backlog_end_s - app.finish_lower_bound_s) / unit_s
    out[0] = compress_range(backlog)
    out[1] = compress_range((earliest_end_s - app.finish_lower_bound_s) / unit_s)
    out[2] = compress_range((backlog_end_s - max(device.cpu_free_s, app.release_s)) / unit_s)
    out[3] = compress_range((task.step_end_decision - task.step_first_decision - 1) / server_count)
    out[4] = compress_range((last.step_end_decision - last.step_first_decision - 1) / server_count)
    out[5] = compress_range(compute_queue_time(needed_index))
    out[6] = compress_range(0.5 * compute_queue_time(app.last_decision))
    out[7] = compress_range(0.25 * compute_queue_time(app.batch_end_decision - 1))
    out[8] = compress_range(backlog + 0.6 * compute_queue_time(app.last_decision))
    out[9] = compress_range(capacity_hz / server_count / device.cpu_hz)
    out[10] = compress_range((task.step_end_decision - 1 - decision_index) / server_count)
    return backlog_end_s


@compiled
def _fill_contention_features(
    state: SimulatorState, decision_index: int, unit_s: float, out: np.ndarray
) -> None:
    """Server load around the task's release, and means over the step's other applications."""
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    servers = state.servers[app.episode]
    load_before = load_after = load_at_bound = 0.0
    for index, server in enumerate(servers):
        segments = state.load_profiles[app.episode, index]
        count = server.segment_count
        now_s = task.released_s
        load_before += compute_mean_load(
            segments, count, max(app.release_s, now_s - 3 * unit_s), now_s
        )
        load_after += compute_mean_load(segments, count, now_s, now_s + 2 * unit_s)
        load_at_bound += compute_mean_load(
            segments, count, app.finish_lower_bound_s, app.finish_lower_bound_s + 2 * unit_s
        )
    out[0] = 2 * load_before / len(servers) - 1
    out[1] = 2 * load_after / len(servers) - 1
    out[2] = 2 * load_at_bound / len(servers) - 1

    step_size = task.step_end_decision - task.step_first_decision
    sample_count = min(MAX_COMPETING_APPS, step_size - 1)
    parallelism = bound_lag = release_lag = 0.0
    for offset in range(1, sample_count + 1):
        competing_task = state.tasks[
            task.step_first_decision
            + (decision_index - task.step_first_decision + offset) % step_size
        ]
        parallelism += 1 - competing_task.critical_path_cycles / max(
            1.0, competing_task.remaining_cycles
        )
        bound_lag += compress_range(
            (state.apps[competing_task.app].finish_lower_bound_s - app.finish_lower_bound_s)
            / unit_s
        )
        release_lag += compress_range((competing_task.released_s - task.released_s) / unit_s)
    out[3] = 2 * parallelism / max(1, sample_count)
    out[4] = bound_lag / max(1, sample_count)
    out[5] = release_lag / max(1, sample_count)


@compiled
def compute_seconds_per_bit(state: SimulatorState, decision_index: int) -> float:
    """Return the inverse of the mean uplink rate to reachable servers, or 0 if there is none."""
    total, count = 0.0, 0
    for rate in state.rates[decision_index, :, UP]:
        total += rate
        count += rate > 0
    return count / total if count else 0.0
