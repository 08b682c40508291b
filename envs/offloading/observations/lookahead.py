"""Lookahead features for each placement (`agent.outlook`), for graphs unlike the paper's.

Tasks of a real workflow can differ by a factor of 1,000, so its mean task is a poor unit. These
features are bounded ratios to the task being decided, or to its application's remaining work.
"""

import math
from itertools import accumulate

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.observations.base import (
    BASE_FEATURE_COUNT,
    PLACEMENT_FEATURE_COUNT,
    compute_seconds_per_bit,
    compute_time_unit,
)
from envs.offloading.observations.features import define_features
from envs.offloading.observations.forecast import (
    NOMINAL_SPEED_FRACTION,
    Forecast,
    compute_forecast,
    count_competing_decisions,
    estimate_path_end_s,
    get_competing_decision,
)
from envs.offloading.observations.graph_statistics import (
    NEUTRAL,
    SERVER_SAVINGS,
    UPLOADED,
    GraphStatistics,
    compute_graph_statistics,
    compute_untransferred_fraction,
    update_statistics,
)
from envs.offloading.observations.partitioning import (
    fix_placement,
    propagate_messages,
    receive_messages,
)
from envs.offloading.simulator.dynamics import Outcome, preview_task
from envs.offloading.simulator.state import DOWN, LOCAL, UP, SimulatorState

# Columns that depend on the placement.
_OUTCOME = define_features(
    end_past_forecast_coarse="remaining_time",
    end_past_forecast="task_time",
    end_past_bound="task_time",
    finish_past_stage_end="task_time",
    finish_past_successor_release="task_time",
    processor_wait="task_time",
    input_wait="task_time",
    cpu_idle_time="remaining_time",
    uplink_idle_time="remaining_time",
    downlink_idle_time="remaining_time",
    finish_past_earliest_server="task_time",
    upload_past_earliest_server="task_time",
)
_DOWNSTREAM = define_features(
    path_end_past_best="task_time",
    path_end_past_forecast="remaining_time",
    path_end_excess="remaining_time",
    path_end_excess_over_forecast="remaining_time",
    side_gain_idle="task_time",
    side_gain_busy="task_time",
    side_gain_overloaded="task_time",
    side_loss_idle="remaining_time",
    side_loss_busy="remaining_time",
    side_loss_overloaded="remaining_time",
)
# Columns that all rows of a decision share, negated in the local row.
_COMPARISON = define_features(
    server_saving="task_time",
    server_saving_wide="task_time",
    server_saving_coarse="remaining_time",
    server_path_saving="task_time",
    server_wait="task_time",
    server_upload_time="task_time",
    server_upload_time_coarse="remaining_time",
    server_finish_past_backlog="task_time",
    local_start_past_server="task_time",
    task_vs_remaining_time="ratio",
    task_vs_mean_task_time="ratio",
)
_TRANSFER = define_features(
    missing_upload_time="task_time",
    missing_download_time="task_time",
    result_transfer_time="task_time",
    link_vs_mean_link="ratio",
    transfer_fraction="ratio",
    transfer_fraction_past_remaining="ratio",
    server_transfer_gain="task_time",
    pending_local_data_time="remaining_time",
    pending_remote_data_time="remaining_time",
    uploaded_input_time="remaining_time",
    successor_gain_idle="task_time",
    successor_gain_busy="task_time",
    successor_gain_overloaded="task_time",
)
_GRAPH = define_features(
    progress="ratio",
    remaining_parallelism="ratio",
    graph_parallelism="ratio",
    criticality="ratio",
    path_fraction="ratio",
    task_vs_largest_remaining="ratio",
    task_vs_typical_remaining="ratio",
    largest_remaining_fraction="ratio",
    unblocked_vs_task_work="ratio",
    unblocked_fraction="ratio",
    dependent_vs_task_work="ratio",
    remaining_input_time="remaining_time",
    remaining_intermediate_time="remaining_time",
    remaining_result_time="remaining_time",
    successor_remote_predecessor_excess="ratio",
    successor_other_predecessors="count",
    successor_vs_task_work="ratio",
)
_SLACK = define_features(
    cpu_forecast_slack="remaining_time",
    uplink_forecast_slack="remaining_time",
    downlink_forecast_slack="remaining_time",
    server_forecast_slack="remaining_time",
    release_forecast_slack="remaining_time",
    stage_forecast_slack="remaining_time",
    fluid_end_past_bound="remaining_time",
    server_idle_time="remaining_time",
    cpu_free_past_competitors="remaining_time",
    cpu_free_past_backlog="remaining_time",
    remaining_vs_local_capacity="ratio",
    remaining_vs_mean_task_time="ratio",
    device_end_past_fluid_end="remaining_time",
    local_only_end_past_forecast="remaining_time",
    local_only_fraction="ratio",
)
_RANK = define_features(
    size_rank="ratio",
    rank_times_progress="ratio",
    rank_progress_distance="ratio",
    bound_rank="ratio",
    remaining_vs_competitors="ratio",
    offloaded_past_competitors="ratio",
    offloaded_vs_local_work="ratio",
    device_vs_server_capacity="ratio",
    rank_vs_server_count="ratio",
)
LOOKAHEAD_FEATURES = _OUTCOME + _DOWNSTREAM + _COMPARISON + _TRANSFER + _GRAPH + _SLACK + _RANK
LOOKAHEAD_FEATURE_COUNT = len(LOOKAHEAD_FEATURES)
_DOWNSTREAM_OFFSET, _SHARED_OFFSET = accumulate(map(len, (_OUTCOME, _DOWNSTREAM)))
# Offsets within the shared columns.
_TRANSFER_OFFSET, _GRAPH_OFFSET, _SLACK_OFFSET, _RANK_OFFSET = accumulate(
    map(len, (_COMPARISON, _TRANSFER, _GRAPH, _SLACK))
)
BASE_FEATURE_BOUND = 1.5  # keeps the base features of any graph near the training distribution


@compiled
def softsign(value: float, scale: float) -> float:
    """Map `value` to (-2, 2), with 1 at `scale`."""
    return 2 * value / (abs(value) + scale) if value else 0.0


@compiled
def saturate_excess(excess: float, scale: float) -> float:
    """0 for `excess` <= 0 and 1 at `scale`. It saturates at 4, so large excesses stay distinct."""
    return 2 * softsign(max(0.0, excess), 3 * scale)


@compiled
def normalize_difference(left: float, right: float) -> float:
    """Return the relative difference of two non-negative values, in [-1.5, 1.5]."""
    return 1.5 * (left - right) / (left + right) if left + right > 0 else 0.0


def prepare_lookahead(state: SimulatorState) -> GraphStatistics:
    """Return the statistics that `fill_lookahead_features` needs for one rollout of `state`."""
    statistics = compute_graph_statistics(state)
    propagate_messages(state, statistics)
    return statistics


@compiled
def fill_lookahead_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_indices: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Fill the last LOOKAHEAD_FEATURE_COUNT columns of `observations`, and bound the base columns.

    It must be called for every decision of an episode, in order.
    """
    first = observations.shape[2] - LOOKAHEAD_FEATURE_COUNT
    for index, decision_index in enumerate(decision_indices):
        task = state.tasks[decision_index]
        if decision_index > state.episodes[state.apps[task.app].episode].first_decision:
            update_statistics(state, statistics, decision_index - 1)
            fix_placement(state, statistics, decision_index - 1)
        receive_messages(state, statistics, decision_index)
        forecast = compute_forecast(state, statistics, decision_index)
        task.forecast_s, task.horizon_s = forecast.end_s, forecast.remaining_s
        local, remote, min_end_s = _preview_alternatives(
            state, statistics, decision_index, forecast, masks[index]
        )
        up_bits = sum_missing_bits(state, statistics, decision_index, UP)
        down_bits = sum_missing_bits(state, statistics, decision_index, DOWN)
        shared = observations[index, LOCAL, first + _SHARED_OFFSET :]
        _fill_comparison_features(
            state, statistics, decision_index, forecast, local, remote, shared
        )
        _fill_transfer_features(
            state,
            statistics,
            decision_index,
            forecast,
            up_bits,
            down_bits,
            shared[_TRANSFER_OFFSET:],
        )
        _fill_graph_features(state, statistics, decision_index, forecast, shared[_GRAPH_OFFSET:])
        _fill_slack_features(state, statistics, decision_index, forecast, shared[_SLACK_OFFSET:])
        _fill_rank_features(state, statistics, decision_index, forecast, shared[_RANK_OFFSET:])
        # The transfers of inputs and results that are saved if the task runs on a server.
        saved_bits = down_bits - up_bits - statistics.tasks[decision_index].result_bits
        transfer_gain_s = saved_bits * compute_seconds_per_bit(state, decision_index)
        for placement in range(observations.shape[1]):
            row, outcome = observations[index, placement, first:], local
            for column in range(len(shared)):
                row[_SHARED_OFFSET + column] = shared[column]
            if placement != LOCAL and masks[index, placement]:
                outcome = preview_task(state, decision_index, placement, 1.0)
            _fill_outcome_features(
                state, statistics, decision_index, placement, forecast, outcome, remote, row
            )
            end_s = estimate_path_end_s(
                state, statistics, decision_index, placement, outcome, forecast
            )
            _fill_downstream_features(
                statistics,
                decision_index,
                placement,
                forecast,
                end_s,
                min_end_s,
                transfer_gain_s,
                row[_DOWNSTREAM_OFFSET:],
            )
            _bound_values(observations[index, placement, :BASE_FEATURE_COUNT])
        # A feature that favours a server disfavours the device. With the local row negated, one
        # weight expresses both, which speeds up learning.
        _negate_values(observations[index, LOCAL, PLACEMENT_FEATURE_COUNT:BASE_FEATURE_COUNT])
        _negate_values(shared)


@compiled
def _preview_alternatives(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    forecast: Forecast,
    action_mask: np.ndarray,
) -> tuple[Outcome, Outcome, float]:
    """Return the local outcome, the earliest server's, and the minimum path end of all."""
    local = remote = preview_task(state, decision_index, LOCAL, 1.0)
    min_end_s, has_server = math.inf, False
    for placement in range(len(action_mask)):
        if not action_mask[placement]:
            continue
        outcome = (
            local if placement == LOCAL else preview_task(state, decision_index, placement, 1.0)
        )
        min_end_s = min(
            min_end_s,
            estimate_path_end_s(state, statistics, decision_index, placement, outcome, forecast),
        )
        if placement != LOCAL and (not has_server or outcome.done_s < remote.done_s):
            remote, has_server = outcome, True
    return local, remote, min_end_s


@compiled
def sum_missing_bits(
    state: SimulatorState, statistics: GraphStatistics, decision_index: int, side: int
) -> float:
    """Return the task's amortised part of its inputs that are not on `side`."""
    task, bits = state.tasks[decision_index], 0.0
    for item in state.reads[task.first_read : task.end_read]:
        if state.replicas[item, side].available_at_s == math.inf:
            bits += state.items[item].bits / statistics.pending_reader_counts[item]
    return bits


@compiled
def _negate_values(values: np.ndarray) -> None:
    for column, value in enumerate(values):
        values[column] = -value


@compiled
def _bound_values(values: np.ndarray) -> None:
    for column, value in enumerate(values):
        values[column] = value / np.sqrt(
            np.float32(1) + value * value * np.float32(BASE_FEATURE_BOUND**-2)
        )


@compiled
def _fill_outcome_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    placement: int,
    forecast: Forecast,
    outcome: Outcome,
    remote: Outcome,
    out: np.ndarray,
) -> None:
    """The outcome on `placement`, relative to the forecast and to the earliest server's outcome."""
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    app = state.apps[task.app]
    device = state.devices[app.episode, app.device]
    task_s, remaining_s = forecast.task_s, forecast.remaining_s
    end_s = max(
        outcome.done_s, outcome.finish_s + stats.downstream_s[DOWN if placement == LOCAL else UP]
    )
    needed_s = app.finish_s
    if task.end_successor > task.first_successor:
        needed_s = state.tasks[state.successors[task.first_successor]].released_s
    out[0] = softsign(end_s - forecast.end_s, remaining_s)
    out[1] = softsign(end_s - forecast.end_s, task_s)
    out[2] = softsign(end_s - app.finish_lower_bound_s, task_s)
    out[3] = softsign(outcome.finish_s - forecast.stage_end_s, task_s)
    out[4] = softsign(outcome.finish_s - needed_s, task_s)
    out[5] = softsign(outcome.start_s - outcome.ready_s, task_s)
    out[6] = softsign(outcome.ready_s - task.released_s, task_s)

    # An application appends to its uses of the device, so its later tasks cannot fill idle time.
    def scale_idle_time(start_s: float, free_s: float) -> float:
        return softsign(start_s - max(free_s, app.release_s), 0.3 * remaining_s)

    out[7] = out[8] = out[9] = out[10] = out[11] = 0.0
    if placement == LOCAL:
        out[7] = scale_idle_time(outcome.start_s, device.cpu_free_s)
        return
    if outcome.upload_s:
        out[8] = scale_idle_time(outcome.ready_s - outcome.upload_s, device.uplink_free_s)
    if stats.result_bits:
        out[9] = scale_idle_time(outcome.finish_s, device.downlink_free_s)
    out[10] = softsign(outcome.done_s - remote.done_s, 0.3 * task_s)
    out[11] = softsign(outcome.upload_s - remote.upload_s, 0.2 * task_s)


@compiled
def _fill_downstream_features(
    statistics: GraphStatistics,
    decision_index: int,
    placement: int,
    forecast: Forecast,
    end_s: float,
    min_end_s: float,
    transfer_gain_s: float,
    out: np.ndarray,
) -> None:
    """The effect on the successors: a later path end, and data on the other side."""
    task_s, remaining_s = forecast.task_s, forecast.remaining_s
    out[0] = softsign(end_s - min_end_s, task_s)
    out[1] = softsign(end_s - forecast.end_s, 0.5 * remaining_s)
    out[2] = saturate_excess(end_s - min_end_s, 0.3 * remaining_s)
    out[3] = saturate_excess(end_s - max(min_end_s, forecast.end_s), 0.1 * remaining_s)
    for load, saving in enumerate(SERVER_SAVINGS):
        gain_s = (
            transfer_gain_s
            + saving * task_s
            + statistics.tasks[decision_index].incoming_messages_s[load]
        )
        if placement == LOCAL:
            gain_s = -gain_s
        out[4 + load] = 0.6 * softsign(gain_s, task_s)
        out[4 + len(SERVER_SAVINGS) + load] = saturate_excess(-gain_s, 0.2 * remaining_s)


@compiled
def _fill_comparison_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    forecast: Forecast,
    local: Outcome,
    remote: Outcome,
    out: np.ndarray,
) -> None:
    """The local outcome relative to the earliest server's."""
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    task_s, remaining_s = forecast.task_s, forecast.remaining_s
    saved_s = local.done_s - remote.done_s
    out[0] = softsign(saved_s, task_s)
    out[1] = softsign(saved_s, 6 * task_s)
    out[2] = softsign(saved_s, 0.3 * remaining_s)
    out[3] = softsign(saved_s + stats.downstream_s[DOWN] - stats.downstream_s[UP], task_s)
    out[4] = softsign(remote.start_s - remote.ready_s, task_s)
    out[5] = softsign(remote.upload_s, task_s)
    out[6] = softsign(remote.upload_s, 0.3 * remaining_s)
    out[7] = softsign(remote.finish_s - forecast.backlog_end_s, task_s)
    out[8] = softsign(local.start_s - remote.start_s, task_s)
    out[9] = normalize_difference(task_s, 0.3 * remaining_s)
    out[10] = normalize_difference(task_s, 0.4 * compute_time_unit(state, task.app))


@compiled
def _fill_transfer_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    forecast: Forecast,
    up_bits: float,
    down_bits: float,
    out: np.ndarray,
) -> None:
    """The task's amortised transfers, and the partitioning messages from its successors."""
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    s_per_bit, task_s = compute_seconds_per_bit(state, decision_index), forecast.task_s
    out[0] = softsign(up_bits * s_per_bit, task_s)
    out[1] = softsign(down_bits * s_per_bit, task_s)
    out[2] = softsign(stats.result_bits * s_per_bit, task_s)
    out[3] = 3 * normalize_difference(s_per_bit, stats.mean_s_per_bit)
    out[4] = 2 * stats.transfer_fraction - 0.6
    out[5] = 0.0
    if task.remaining_cycles > 0:
        out[5] = 3 * (
            stats.transfer_fraction
            - min(1.0, stats.remaining_transfer_cycles / task.remaining_cycles)
        )
    out[6] = softsign(
        (down_bits - up_bits) * s_per_bit + stats.incoming_messages_s[NEUTRAL], task_s
    )
    for kind in (DOWN, UP, UPLOADED):
        out[7 + kind] = softsign(
            stats.pending_bits[kind] * stats.mean_s_per_bit, 0.5 * forecast.remaining_s
        )
    for index in range(len(SERVER_SAVINGS)):
        out[10 + index] = softsign(stats.incoming_messages_s[index], 0.5 * task_s)


@compiled
def _fill_graph_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    forecast: Forecast,
    out: np.ndarray,
) -> None:
    """The shape of the remaining graph, and the task's position in it."""
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    app, first = state.apps[task.app], state.tasks[stats.first_decision]
    pending_cycles = task.cycles + task.remaining_cycles
    path_cycles = task.cycles + task.critical_path_cycles
    longest_cycles = first.cycles + first.critical_path_cycles
    unblocked_cycles = max(0.0, task.remaining_cycles - stats.blocked_cycles)
    s_per_bit, remaining_s = stats.mean_s_per_bit, forecast.remaining_s
    out[0] = 3 * (1 - pending_cycles / max(1.0, app.cycles)) - 1.5
    out[1] = normalize_difference(pending_cycles, 3 * path_cycles)
    out[2] = normalize_difference(app.cycles, 3 * longest_cycles)
    out[3] = 3 * (stats.upstream_cycles + path_cycles) / max(1.0, longest_cycles) - 2
    out[4] = 2 * task.cycles / max(1.0, path_cycles) - 1
    out[5] = normalize_difference(task.cycles, stats.max_remaining_cycles)
    out[6] = normalize_difference(
        task.cycles * task.remaining_cycles, stats.remaining_squared_cycles
    )
    out[7] = 2 * stats.max_remaining_cycles / max(1.0, pending_cycles)
    out[8] = normalize_difference(unblocked_cycles, 2 * task.cycles)
    out[9] = 2 * unblocked_cycles / max(1.0, pending_cycles) - 0.5
    out[10] = normalize_difference(stats.dependent_cycles, task.cycles)
    out[11] = softsign(
        stats.remaining_input_bits
        * compute_untransferred_fraction(statistics, decision_index)
        * s_per_bit,
        remaining_s,
    )
    out[12] = softsign(stats.remaining_intermediate_bits * s_per_bit, remaining_s)
    out[13] = softsign(stats.remaining_result_bits * s_per_bit, 0.5 * remaining_s)
    fill_successor_features(state, statistics, decision_index, 3.0, out[14:17])


@compiled
def fill_successor_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    predecessor_scale: float,
    out: np.ndarray,
) -> None:
    """The first successor's remote excess, predecessor count and relative cycles; 0 without one."""
    task = state.tasks[decision_index]
    out[0] = out[1] = out[2] = 0.0
    if task.end_successor > task.first_successor:
        successor_index = state.successors[task.first_successor]
        successor = statistics.tasks[successor_index]
        remote_excess = successor.remote_predecessor_count - successor.local_predecessor_count
        out[0] = remote_excess / (1 + 0.5 * successor.predecessor_count)
        out[1] = softsign(successor.predecessor_count - 1, predecessor_scale)
        out[2] = normalize_difference(state.tasks[successor_index].cycles, task.cycles)


@compiled
def _fill_slack_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    forecast: Forecast,
    out: np.ndarray,
) -> None:
    """Each resource's slack until the forecast end, and which resource is the bottleneck."""
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    app = state.apps[task.app]
    device = state.devices[app.episode, app.device]
    remaining_s, end_s = forecast.remaining_s, forecast.end_s
    free_s = max(device.cpu_free_s, app.release_s)
    times_s = (
        free_s,
        max(device.uplink_free_s, app.release_s),
        max(device.downlink_free_s, app.release_s),
        forecast.backlog_end_s,
        task.released_s,
        forecast.stage_end_s,
    )
    for column, time_s in enumerate(times_s):
        out[column] = normalize_difference(max(0.0, end_s - time_s), remaining_s)
    gapless_s = app.release_s + stats.site_offloaded_cycles / forecast.capacity_hz
    available_cycles = forecast.nominal_hz * max(0.0, end_s - free_s)
    io_bound_s = stats.pinned_s + stats.io_bound_s * compute_untransferred_fraction(
        statistics, decision_index
    )
    out[6] = softsign(forecast.fluid_end_s - app.finish_lower_bound_s, 0.5 * remaining_s)
    out[7] = softsign(forecast.backlog_end_s - gapless_s, 0.5 * remaining_s)
    out[8] = softsign(free_s - forecast.mean_device_free_s, 0.3 * remaining_s)
    out[9] = softsign(free_s - forecast.backlog_end_s, 0.3 * remaining_s)
    out[10] = normalize_difference(task.remaining_cycles + task.cycles, 2 * available_cycles)
    out[11] = normalize_difference(remaining_s, 3 * compute_time_unit(state, task.app))
    out[12] = softsign(forecast.device_end_s - forecast.fluid_end_s, 0.5 * remaining_s)
    out[13] = softsign(free_s + io_bound_s / NOMINAL_SPEED_FRACTION - end_s, 0.5 * remaining_s)
    out[14] = 2 * io_bound_s * device.cpu_hz / max(1.0, task.remaining_cycles + task.cycles)


@compiled
def _fill_rank_features(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    forecast: Forecast,
    out: np.ndarray,
) -> None:
    """The application's rank among the competing applications.

    The mean delay is lowest when short applications go first. The rank also breaks ties between
    applications of equal size.
    """
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    app = state.apps[task.app]
    step_size = task.step_end_decision - task.step_first_decision
    competitor_count = count_competing_decisions(state, decision_index)
    pending_cycles = task.cycles + task.remaining_cycles
    smaller_count = earlier_count = competitor_pending_cycles = competitor_offloaded_cycles = 0.0
    for sample_index in range(competitor_count):
        other = get_competing_decision(state, decision_index, sample_index)
        competing_app = state.apps[state.tasks[other].app]
        smaller_count += competing_app.cycles < app.cycles or (
            competing_app.cycles == app.cycles and other < decision_index
        )
        earlier_count += competing_app.finish_lower_bound_s < app.finish_lower_bound_s
        competitor_pending_cycles += state.tasks[other].cycles + state.tasks[other].remaining_cycles
        competitor_offloaded_cycles += statistics.tasks[other].app_offloaded_cycles
    rank = (smaller_count + 0.5) / competitor_count
    progress = 1 - (pending_cycles - task.cycles / 2) / max(1.0, app.cycles)
    out[0] = 3 * rank - 1.5
    out[1] = 6 * (rank - 0.5) * (progress - 0.5)
    out[2] = 4 * abs(rank - progress) - 1.3
    out[3] = 3 * (earlier_count + 0.5) / competitor_count - 1.5
    out[4] = normalize_difference(pending_cycles, competitor_pending_cycles / competitor_count)
    out[5] = softsign(
        stats.app_offloaded_cycles - competitor_offloaded_cycles / competitor_count,
        0.2 * app.cycles,
    )
    out[6] = normalize_difference(
        stats.app_offloaded_cycles,
        max(0.0, app.cycles - pending_cycles - stats.app_offloaded_cycles),
    )
    out[7] = normalize_difference(step_size * forecast.nominal_hz, forecast.capacity_hz)
    out[8] = normalize_difference(rank * step_size, len(state.servers[app.episode]))
