"""A forecast of an application's finish time, from a fluid model and from its critical path."""

from typing import NamedTuple

from envs.common.compiled import compiled
from envs.offloading.baselines.heuristics import compute_best_local_hz
from envs.offloading.observations.base import MAX_COMPETING_APPS, compute_time_unit
from envs.offloading.observations.graph_statistics import (
    GraphStatistics,
    compute_untransferred_fraction,
)
from envs.offloading.simulator.dynamics import Outcome, get_fastest_hz
from envs.offloading.simulator.state import DOWN, LOCAL, UP, SimulatorState

# A device's expected frequency over its stand-alone optimum; servers take part of its work.
NOMINAL_SPEED_FRACTION = 0.75


class Forecast(NamedTuple):
    # Durations, always positive.
    task_s: float  # of the task on its device
    remaining_s: float  # of the application's remaining work
    # Points in time.
    stage_end_s: float  # all tasks decided before the first successor have finished
    fluid_end_s: float  # all tasks decided before the application's end have finished
    device_end_s: float  # the device has finished the work that cannot be offloaded
    end_s: float  # the maximum of these and of the critical path's end
    backlog_end_s: float  # the mean end of the servers' reservations
    mean_device_free_s: float  # the mean end of the competing devices' reservations
    # Frequencies.
    capacity_hz: float  # the sum over the servers
    nominal_hz: float  # the device's expected frequency


@compiled
def get_competing_decision(state: SimulatorState, decision_index: int, sample_index: int) -> int:
    """Return one of `count_competing_decisions` decision indices, spaced evenly over the step."""
    task = state.tasks[decision_index]
    step_size = task.step_end_decision - task.step_first_decision
    return task.step_first_decision + sample_index * step_size // count_competing_decisions(
        state, decision_index
    )


@compiled
def count_competing_decisions(state: SimulatorState, decision_index: int) -> int:
    task = state.tasks[decision_index]
    return min(MAX_COMPETING_APPS, task.step_end_decision - task.step_first_decision)


@compiled
def compute_forecast(
    state: SimulatorState, statistics: GraphStatistics, decision_index: int
) -> Forecast:
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    app = state.apps[task.app]
    episode, device = state.episodes[app.episode], state.devices[app.episode, app.device]
    capacity_hz = backlog_end_s = free_s = 0.0
    for index, server in enumerate(state.servers[app.episode]):
        if server.is_cloud:
            continue
        end_s = state.load_profiles[app.episode, index, server.segment_count - 1].from_s
        capacity_hz += server.cpu_hz
        backlog_end_s += server.cpu_hz * max(end_s, app.release_s)
    backlog_end_s /= capacity_hz
    competitor_count = count_competing_decisions(state, decision_index)
    for sample_index in range(competitor_count):
        competing_app = state.apps[
            state.tasks[get_competing_decision(state, decision_index, sample_index)].app
        ]
        free_s += (
            max(state.devices[app.episode, competing_app.device].cpu_free_s, app.release_s)
            / competitor_count
        )

    best_hz = compute_best_local_hz(episode.delay_weight, episode.energy_weight, device.kappa)
    nominal_hz = device.cpu_hz * min(
        1.0, max(episode.min_share, NOMINAL_SPEED_FRACTION * best_hz / device.cpu_hz)
    )
    devices_hz = (task.step_end_decision - task.step_first_decision) * nominal_hz
    total_hz = capacity_hz + devices_hz
    fluid_start_s = (capacity_hz * backlog_end_s + devices_hz * free_s) / total_hz

    def compute_fluid_time_s(last_decision: int) -> float:
        return (state.tasks[last_decision].site_cycles - task.site_cycles + task.cycles) / total_hz

    fluid_s = stage_s = compute_fluid_time_s(state.tasks[app.last_decision].step_end_decision - 1)
    if task.end_successor > task.first_successor:
        stage_s = compute_fluid_time_s(
            state.tasks[state.successors[task.first_successor]].step_first_decision - 1
        )
    path_s = (task.cycles + task.critical_path_cycles) / get_fastest_hz(state, task.app)
    device_work_s = (
        stats.pinned_s + stats.split_s * compute_untransferred_fraction(statistics, decision_index)
    ) / NOMINAL_SPEED_FRACTION
    device_end_s = max(device.cpu_free_s, app.release_s) + device_work_s
    unit_s = compute_time_unit(state, task.app)
    return Forecast(
        task.cycles / device.cpu_hz + 0.05 * unit_s,
        max(fluid_s, device_work_s) / 2 + path_s + 0.2 * unit_s,
        fluid_start_s + stage_s,
        fluid_start_s + fluid_s,
        device_end_s,
        max(
            fluid_start_s + fluid_s,
            device_end_s,
            task.released_s + path_s,
            app.finish_lower_bound_s,
        ),
        backlog_end_s,
        free_s,
        capacity_hz,
        nominal_hz,
    )


@compiled
def estimate_path_end_s(
    state: SimulatorState,
    statistics: GraphStatistics,
    decision_index: int,
    placement: int,
    outcome: Outcome,
    forecast: Forecast,
) -> float:
    """Return the end of the longest path through the task, with each successor on its best side.

    Unlike `downstream_s`, it includes the queues and the other inputs that a successor lacks.
    """
    task, s_per_bit = state.tasks[decision_index], statistics.tasks[decision_index].mean_s_per_bit
    app = state.apps[task.app]
    device = state.devices[app.episode, app.device]
    uplink_free_s = max(device.uplink_free_s, app.release_s)
    if placement != LOCAL and outcome.upload_s:
        uplink_free_s = outcome.ready_s
    downlink_free_s = max(device.downlink_free_s, app.release_s)
    end_s = outcome.done_s
    untransferred = compute_untransferred_fraction(statistics, decision_index)
    for index in range(task.first_successor, task.end_successor):
        successor_index = state.successors[index]
        successor = statistics.tasks[successor_index]
        transfer_s = statistics.edges[index].bits * s_per_bit
        released_s = max(outcome.finish_s, state.tasks[successor_index].released_s)
        down_s = downlink_free_s + successor.missing_bits[DOWN] * s_per_bit
        up_bits = successor.missing_bits[UP] + successor.input_bits * untransferred
        up_s = uplink_free_s + up_bits * s_per_bit
        if placement != LOCAL:
            down_s = max(down_s, outcome.finish_s) + transfer_s
        else:
            up_s = max(up_s, outcome.finish_s) + transfer_s
        local_end_s = max(released_s, down_s, device.cpu_free_s) + successor.path_s[DOWN]
        remote_end_s = max(released_s, up_s, forecast.backlog_end_s) + successor.path_s[UP]
        end_s = max(end_s, min(local_end_s, remote_end_s))
    return end_s
