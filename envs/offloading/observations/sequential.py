"""The features of a policy that decides whole applications one after another.

An observation has a row for the device and for each of the edge servers that would finish soonest,
and one for the cloud if there is one.
Each feature is a bounded ratio, so a row means the same on any hardware. Nothing here reads a later
arrival, or the channel of a later task.
"""

import math
from typing import NamedTuple

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.baselines.heuristics import compute_best_local_hz
from envs.offloading.observations.base import compute_seconds_per_bit, compute_time_unit
from envs.offloading.observations.features import define_features
from envs.offloading.observations.forecast import Forecast, compute_forecast, estimate_path_end_s
from envs.offloading.observations.graph_statistics import (
    SERVER_SAVINGS,
    GraphStatistics,
    update_statistics,
)
from envs.offloading.observations.lookahead import (
    fill_successor_features,
    normalize_difference,
    saturate_excess,
    softsign,
    sum_missing_bits,
)
from envs.offloading.observations.partitioning import fix_placement, receive_messages
from envs.offloading.simulator.dynamics import (
    LOCAL_INDEX,
    NONE_INDEX,
    Outcome,
    compute_outcome_cost,
    is_valid_placement,
    preview_task,
)
from envs.offloading.simulator.load import count_edge_servers
from envs.offloading.simulator.state import DOWN, LOCAL, NONE, UP, SimulatorState
from envs.offloading.simulator.timeline import compute_mean_load, find_segment

PLACEMENT_FEATURES = define_features(
    is_local="flag",
    cost_saving="task_time",
    cost_regret="remaining_time",
    path_end_after_bound="task_time",
    path_end_after_forecast="task_time",
    path_end_after_forecast_overall="remaining_time",
    processor_wait="task_time",
    transfer_wait="task_time",
    finish_after_backlog="task_time",
    finish_after_successor_release="task_time",
    successor_regret="task_time",
    successor_regret_overall="remaining_time",
    partition_gain_idle="task_time",
    partition_gain_busy="task_time",
    partition_gain_saturated="task_time",
    path_urgency="deadline",
    idle_time_before="task_time",
    done_after_best_server="task_time",
    reserved_time_after="mean_task_time",
    upload_time="task_time",
)
GRAPH_FEATURES = define_features(
    task_size="mean_task_time",
    task_size_overall="remaining_time",
    remaining_time="mean_task_time",
    parallelism="ratio",
    fraction_of_path="ratio",
    inverse_tasks_remaining="count",
    successor_count="count",
    unblocked_work="ratio",
    dependent_work="task_time",
    output_transfer_time="task_time",
    missing_upload_time="task_time",
    missing_download_time="task_time",
    channel_slowness="ratio",
    data_on_device="remaining_time",
    data_on_servers="remaining_time",
    remaining_intermediate_data="remaining_time",
    remaining_inputs_and_results="remaining_time",
    successor_side="ratio",
    successor_other_inputs="count",
    successor_size="task_time",
)
LOAD_FEATURES = define_features(
    backlog="mean_task_time",
    backlog_after_device="task_time",
    backlog_after_device_overall="remaining_time",
    backlog_gaps="mean_task_time",
    first_idle_server="mean_task_time",
    imminent_load="ratio",
    work_per_device_time="ratio",
    forecast_after_bound="mean_task_time",
    fluid_end_after_path_end="remaining_time",
    link_backlog="mean_task_time",
    best_server_saving="task_time",
    best_server_wait="task_time",
)
SITE_FEATURES = define_features(
    waiting_apps_per_server="count",
    waiting_apps_per_server_wide="count",
    waiting_work="mean_task_time",
    offered_load="ratio",
    server_speed="ratio",
    server_count="count",
    best_local_share="ratio",
    energy_weight="ratio",
    urgency="deadline",
    urgency_overall="remaining_time",
    queue_urgency="deadline",
    energy_spent="energy_budget",
)
SEQUENTIAL_FEATURES = (*PLACEMENT_FEATURES, *GRAPH_FEATURES, *LOAD_FEATURES, *SITE_FEATURES)
SEQUENTIAL_FEATURE_COUNT = len(SEQUENTIAL_FEATURES)
_GRAPH_COLUMN = len(PLACEMENT_FEATURES)
_LOAD_COLUMN = _GRAPH_COLUMN + len(GRAPH_FEATURES)
_SITE_COLUMN = _LOAD_COLUMN + len(LOAD_FEATURES)


class Context(NamedTuple):
    """What the feature groups of one decision share."""

    forecast: Forecast
    unit_s: float  # the application's mean task on its device
    backlog_end_s: float  # of the servers' reserved work from the task's release, without gaps
    first_idle_s: float  # the earliest end of a server's reservations
    imminent_load: float  # the servers' load just after the task's release
    fluid_end_s: float  # of the remaining work, if it flowed evenly over servers and device
    path_end_s: float  # of the longest remaining path, on an idle site
    end_s: float  # the forecast finish of the application
    missing_up_s: float  # the task's part of the uploads that it would cause
    missing_down_s: float
    local: Outcome  # at the nominal frequency
    remote: Outcome  # on the best server; `local` if there is none


@compiled
def fill_sequential_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    queues: np.ndarray,
    decision_indices: np.ndarray,
    rows: np.ndarray,
    placements: np.ndarray,
) -> None:
    """Fill `rows` [decisions, candidates, features], and each row's placement or NONE.

    It must see every decision of an episode, in order.
    """
    for index, decision_index in enumerate(decision_indices):
        task = state.tasks[decision_index]
        if decision_index > state.episodes[state.apps[task.app].episode].first_decision:
            update_statistics(state, statistics, decision_index - 1)
            fix_placement(state, statistics, decision_index - 1)
        receive_messages(state, statistics, decision_index)
        candidates, first_row = placements[index], rows[index, LOCAL]
        best_server, remote, last = _select_candidates(state, decision_index, candidates)
        context = _build_context(state, statistics, decision_index, best_server, remote)
        task.forecast_s, task.horizon_s = context.end_s, context.forecast.remaining_s

        _fill_graph_features(state, statistics, decision_index, context, first_row[_GRAPH_COLUMN:])
        _fill_load_features(state, decision_index, context, first_row[_LOAD_COLUMN:])
        _fill_site_features(state, queues, decision_index, context, first_row[_SITE_COLUMN:])
        for row_index, placement in enumerate(candidates):
            row = rows[index, row_index]
            for column in range(SEQUENTIAL_FEATURE_COUNT):
                row[column] = first_row[column] if column >= _GRAPH_COLUMN else 0.0
            if placement == NONE:
                continue
            outcome = context.local if placement == LOCAL else last
            if placement == best_server:
                outcome = remote
            elif 0 < row_index < len(candidates) - 1:
                outcome = preview_task(state, decision_index, placement, 1.0)
            _fill_placement_features(
                state, statistics, decision_index, placement, outcome, context, row
            )


@compiled
def _select_candidates(
    state: SimulatorState, decision_index: int, candidates: np.ndarray
) -> tuple[int, Outcome, Outcome]:
    """The device, then the servers by ascending cost; of equal ones, the least idle one first.

    The last candidate of a site with a cloud is its cheapest cloud, and no other is a cloud.
    Returns the first valid server or NONE, its outcome, and that of the last candidate.
    """
    episode_index = state.apps[state.tasks[decision_index].app].episode
    episode, servers = state.episodes[episode_index], state.servers[episode_index]
    candidates[0] = LOCAL if is_valid_placement(state, decision_index, LOCAL_INDEX) else NONE
    previous, first_server = (-math.inf, 0.0, 0), NONE_INDEX
    first = last = Outcome(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for rank in range(1, len(candidates)):
        best = (math.inf, 0.0, NONE_INDEX)
        is_cloud_rank = episode.has_cloud and rank == len(candidates) - 1
        if is_cloud_rank:
            previous = (-math.inf, 0.0, 0)
        for placement in range(1, state.allowed.shape[1]):
            if servers[placement - 1].is_cloud == is_cloud_rank and is_valid_placement(
                state, decision_index, placement
            ):
                outcome = preview_task(state, decision_index, placement, 1.0)
                cost = compute_outcome_cost(episode, outcome)
                idle_s = _compute_idle_time_s(state, decision_index, placement, outcome.start_s)
                if previous < (cost, idle_s, placement) < best:
                    best, last = (cost, idle_s, placement), outcome
        candidates[rank], previous = best[2], best
        if first_server == NONE:
            first_server, first = best[2], last
    return first_server, first, last


@compiled
def _compute_idle_time_s(
    state: SimulatorState, decision_index: int, placement: int, start_s: float
) -> float:
    """The time before `start_s` for which the processor would have been idle."""
    app = state.apps[state.tasks[decision_index].app]
    if placement == LOCAL:
        return start_s - app.cpu_free_s
    segments = state.load_profiles[app.episode, placement - 1]
    count = state.servers[app.episode, placement - 1].segment_count
    return start_s - max(segments[find_segment(segments, count, start_s)].from_s, app.release_s)


@compiled
def _build_context(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    best_server: int,
    remote: Outcome,
) -> Context:
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    app = state.apps[task.app]
    forecast = compute_forecast(state, statistics, decision_index)
    unit_s, now_s = compute_time_unit(state, task.app), task.released_s
    backlog_end_s, first_idle_s, imminent_load = now_s, math.inf, 0.0
    for index, server in enumerate(state.servers[app.episode]):
        if server.is_cloud:
            continue
        segments, count = state.load_profiles[app.episode, index], server.segment_count
        weight, last_s = (
            server.cpu_hz / forecast.capacity_hz,
            max(now_s, segments[count - 1].from_s),
        )
        backlog_end_s += (
            weight * (last_s - now_s) * compute_mean_load(segments, count, now_s, last_s)
        )
        imminent_load += weight * compute_mean_load(segments, count, now_s, now_s + 1.5 * unit_s)
        first_idle_s = min(first_idle_s, last_s)
    busy_cycles = forecast.capacity_hz * backlog_end_s + forecast.nominal_hz * app.cpu_free_s
    total_hz = forecast.capacity_hz + forecast.nominal_hz
    fluid_end_s = (busy_cycles + task.cycles + task.remaining_cycles) / total_hz
    path_end_s = now_s + min(stats.path_s[DOWN], stats.path_s[UP])
    # `device_end_s` counts from the device's last use by any application, though gaps are usable.
    device = state.devices[app.episode, app.device]
    device_end_s = forecast.device_end_s - max(0.0, device.cpu_free_s - app.cpu_free_s)

    nominal_share = forecast.nominal_hz / device.cpu_hz
    local = preview_task(state, decision_index, LOCAL_INDEX, nominal_share)
    seconds_per_bit = compute_seconds_per_bit(state, decision_index)
    return Context(
        forecast,
        unit_s,
        backlog_end_s,
        first_idle_s,
        imminent_load,
        fluid_end_s,
        path_end_s,
        max(fluid_end_s, path_end_s, app.finish_lower_bound_s, device_end_s),
        sum_missing_bits(state, statistics, decision_index, UP) * seconds_per_bit,
        sum_missing_bits(state, statistics, decision_index, DOWN) * seconds_per_bit,
        local,
        local if best_server == NONE else remote,
    )


@compiled
def _fill_placement_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    placement: int,
    outcome: Outcome,
    context: Context,
    out: np.ndarray,
) -> None:
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    app = state.apps[task.app]
    episode, forecast = state.episodes[app.episode], context.forecast
    task_s, remaining_s = forecast.task_s, forecast.remaining_s
    is_local = placement == LOCAL
    other = context.remote if is_local else context.local
    other_placement = LOCAL + 1 if is_local else LOCAL
    saving = episode.delay_weight * (other.done_s - outcome.done_s)
    saving += episode.energy_weight * (other.energy_j - outcome.energy_j)
    saving += episode.price_weight * (other.monetary_cost - outcome.monetary_cost)
    saving /= episode.delay_weight + episode.energy_weight
    downstream_s = stats.downstream_s[DOWN if is_local else UP]
    path_end_s = max(outcome.done_s, outcome.finish_s + downstream_s)
    regret_s = estimate_path_end_s(state, statistics, decision_index, placement, outcome, forecast)
    regret_s -= estimate_path_end_s(
        state, statistics, decision_index, other_placement, other, forecast
    )
    needed_s = app.finish_s
    if task.end_successor > task.first_successor:
        needed_s = state.tasks[state.successors[task.first_successor]].released_s

    out[0] = 1.0 if is_local else -1.0
    out[1] = softsign(saving, 0.5 * task_s)
    out[2] = saturate_excess(-saving, 0.3 * remaining_s)
    out[3] = softsign(path_end_s - app.finish_lower_bound_s, task_s)
    out[4] = softsign(path_end_s - context.end_s, task_s)
    out[5] = softsign(path_end_s - context.end_s, remaining_s)
    out[6] = softsign(outcome.start_s - outcome.ready_s, task_s)
    out[7] = softsign(outcome.ready_s - task.released_s, task_s)
    out[8] = softsign(outcome.finish_s - context.backlog_end_s, 2 * task_s)
    out[9] = softsign(outcome.finish_s - needed_s, task_s)
    out[10] = softsign(regret_s, task_s)
    out[11] = saturate_excess(regret_s, 0.3 * remaining_s)
    result_s = stats.result_bits * compute_seconds_per_bit(state, decision_index)
    for load, fraction in enumerate(SERVER_SAVINGS):
        gain_s = context.missing_down_s - context.missing_up_s - result_s + fraction * task_s
        gain_s += stats.incoming_messages_s[load]
        out[12 + load] = -0.6 * out[0] * softsign(gain_s, task_s)
    out[15] = 1 - softsign(app.release_s + app.deadline_s - path_end_s, 0.15 * app.deadline_s)
    out[16] = softsign(
        _compute_idle_time_s(state, decision_index, placement, outcome.start_s), task_s
    )
    if not is_local:
        count = state.servers[app.episode, placement - 1].segment_count
        last_s = state.load_profiles[app.episode, placement - 1, count - 1].from_s
        out[17] = softsign(outcome.done_s - context.remote.done_s, 0.3 * task_s)
        out[18] = softsign(max(0.0, last_s - outcome.start_s), context.unit_s)
        out[19] = softsign(outcome.upload_s, task_s)


@compiled
def _fill_graph_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    context: Context,
    out: np.ndarray,
) -> None:
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    task_s, remaining_s = context.forecast.task_s, context.forecast.remaining_s
    cycles, path_cycles = (
        task.cycles + task.remaining_cycles,
        task.cycles + task.critical_path_cycles,
    )
    seconds_per_bit, mean_s_per_bit = (
        compute_seconds_per_bit(state, decision_index),
        stats.mean_s_per_bit,
    )
    device_bits = stats.remaining_input_bits + stats.remaining_result_bits
    out[0] = normalize_difference(task_s, context.unit_s)
    out[1] = normalize_difference(task_s, 0.3 * remaining_s)
    out[2] = normalize_difference(remaining_s, 4 * context.unit_s)
    out[3] = normalize_difference(cycles, 2.5 * path_cycles)
    out[4] = 2 * task.cycles / max(1.0, path_cycles) - 1
    out[5] = 2 / (state.apps[task.app].task_count - task.step) - 0.5
    out[6] = softsign(1.0 * (task.end_successor - task.first_successor), 1.5) - 0.5
    out[7] = 2 * max(0.0, task.remaining_cycles - stats.blocked_cycles) / max(1.0, cycles) - 0.5
    out[8] = normalize_difference(stats.dependent_cycles, task.cycles)
    out[9] = softsign(task.output_bits * seconds_per_bit, task_s) - 0.7
    out[10] = softsign(context.missing_up_s, task_s)
    out[11] = softsign(context.missing_down_s, task_s)
    out[12] = 3 * normalize_difference(seconds_per_bit, mean_s_per_bit)
    out[13] = softsign(stats.pending_bits[DOWN] * mean_s_per_bit, 0.5 * remaining_s)
    out[14] = softsign(stats.pending_bits[UP] * mean_s_per_bit, 0.5 * remaining_s)
    out[15] = softsign(stats.remaining_intermediate_bits * mean_s_per_bit, remaining_s) - 0.7
    out[16] = softsign(device_bits * mean_s_per_bit, remaining_s)
    fill_successor_features(state, statistics, decision_index, 2.0, out[17:20])


@compiled
def _fill_load_features(
    state: SimulatorState, decision_index: int, context: Context, out: np.ndarray
) -> None:
    task = state.tasks[decision_index]
    app, forecast = state.apps[task.app], context.forecast
    now_s, backlog_end_s, unit_s = task.released_s, context.backlog_end_s, context.unit_s
    device_cycles = forecast.nominal_hz * max(0.0, context.end_s - app.cpu_free_s)
    out[0] = softsign(backlog_end_s - now_s, 3 * unit_s) - 0.7
    out[1] = softsign(backlog_end_s - app.cpu_free_s, 2 * forecast.task_s)
    out[2] = softsign(backlog_end_s - app.cpu_free_s, 2 * forecast.remaining_s)
    out[3] = softsign(max(forecast.backlog_end_s, now_s) - backlog_end_s, 2 * unit_s) - 0.5
    out[4] = softsign(context.first_idle_s - backlog_end_s, unit_s)
    out[5] = 2 * context.imminent_load - 1
    out[6] = normalize_difference(task.cycles + task.remaining_cycles, 2 * device_cycles)
    out[7] = softsign(context.end_s - app.finish_lower_bound_s, unit_s) - 0.7
    out[8] = softsign(context.fluid_end_s - context.path_end_s, 0.5 * forecast.remaining_s)
    out[9] = softsign(max(app.uplink_free_s, app.downlink_free_s) - now_s, unit_s)
    out[10] = softsign(context.local.done_s - context.remote.done_s, forecast.task_s)
    out[11] = softsign(context.remote.start_s - context.remote.ready_s, forecast.task_s) - 0.5


@compiled
def _fill_site_features(
    state: SimulatorState,
    queues: np.ndarray,
    decision_index: int,
    context: Context,
    out: np.ndarray,
) -> None:
    app_index = state.tasks[decision_index].app
    app, queue = state.apps[app_index], queues[app_index]
    episode, device = state.episodes[app.episode], state.devices[app.episode, app.device]
    server_count, capacity_hz = (
        1.0 * count_edge_servers(state, app.episode),
        context.forecast.capacity_hz,
    )
    best_hz = compute_best_local_hz(episode.delay_weight, episode.energy_weight, device.kappa)
    slack_s = app.release_s + app.deadline_s - context.end_s
    queue_slack_s = min(10 * app.deadline_s, queue.latest_start_s - context.backlog_end_s)
    out[0] = softsign(queue.app_count / server_count, 1.5) - 0.7
    out[1] = softsign(queue.app_count / server_count, 8.0)
    out[2] = softsign(queue.cycles / capacity_hz, 10 * context.unit_s) - 0.7
    out[3] = 2 * softsign(app.offered_load, 1.0)
    out[4] = 2 * normalize_difference(capacity_hz / server_count, 2.4 * device.cpu_hz)
    out[5] = normalize_difference(server_count, 3.0)
    out[6] = 3 * (min(1.5, best_hz / device.cpu_hz) - 0.8)
    out[7] = normalize_difference(episode.energy_weight, episode.delay_weight)
    out[8] = 1 - softsign(slack_s, 0.25 * app.deadline_s)
    out[9] = 1 - softsign(slack_s, 0.7 * context.forecast.remaining_s)
    out[10] = 1 - softsign(queue_slack_s, 0.25 * app.deadline_s)
    out[11] = 1 - softsign(app.energy_budget_j - app.energy_j, 0.4 * app.energy_budget_j)
