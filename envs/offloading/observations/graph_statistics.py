"""Per task, statistics of the rest of its graph and of the placements made before it.

A graph is known when its application arrives. A task's statistics use only its own link rates
and those of earlier tasks.
"""

import math
from typing import NamedTuple

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.observations.base import compute_seconds_per_bit
from envs.offloading.simulator.dynamics import get_fastest_hz
from envs.offloading.simulator.state import DOWN, LOCAL, NONE, UP, SimulatorState

# The fraction of a task's local time that a server saves when idle, busy and overloaded.
SERVER_SAVINGS = (0.8, 0.0, -0.8)
NEUTRAL = 1
UPLOADED = 2  # an index beside DOWN and UP: device inputs that are already on the servers

_FLOAT_FIELDS = (
    "first_s_per_bit mean_s_per_bit predecessor_count upstream_cycles "
    # The task's data. An item is transferred once, so its size is divided among its readers.
    "input_bits intermediate_bits result_bits transfer_fraction io_time_s "
    # Sums over the application's later tasks.
    "remaining_input_bits remaining_intermediate_bits remaining_result_bits "
    "remaining_transfer_cycles remaining_squared_cycles max_remaining_cycles blocked_cycles "
    "dependent_cycles "
    # Sums that include the task: device time that is needed at any server speed.
    "pinned_s split_s io_bound_s "
    # Updated by `update_statistics`.
    "site_offloaded_cycles app_offloaded_cycles local_predecessor_count remote_predecessor_count "
)
TASK_STATISTICS = np.dtype(
    [(name, np.float64) for name in _FLOAT_FIELDS.split()]
    + [(name, np.float64, 2) for name in ("downstream_s", "path_s", "missing_bits")]
    + [(name, np.float64, len(SERVER_SAVINGS)) for name in ("incoming_messages_s", "gain_s")]
    + [("pending_bits", np.float64, 3), ("first_decision", np.int64)]
    + [("is_counted", np.bool_), ("is_pinned", np.bool_)],
    align=True,
)
# The size of the items on an edge, in full and divided among their readers; and the messages of
# partitioning.py, by direction (FORWARD, BACKWARD) and server load.
EDGE_STATISTICS = np.dtype(
    [
        ("bits", np.float64),
        ("amortized_bits", np.float64),
        ("messages_s", np.float64, (2, len(SERVER_SAVINGS))),
    ]
)


class GraphStatistics(NamedTuple):
    tasks: np.ndarray  # [decisions] of TASK_STATISTICS
    edges: np.ndarray  # EDGE_STATISTICS, indexed like `state.successors`
    reader_counts: np.ndarray  # [items]
    pending_reader_counts: np.ndarray  # [items]: readers that are not placed yet
    pending_bits: np.ndarray  # [items, 3]: for such readers; only DOWN, only UP, or UPLOADED


def compute_graph_statistics(state: SimulatorState) -> GraphStatistics:
    """Return the statistics for one rollout of `state`, in its current task order."""
    reader_counts = np.bincount(state.reads, minlength=len(state.items))
    tasks = np.zeros(len(state.tasks), TASK_STATISTICS)
    pending_bits = np.zeros((len(reader_counts), 3))
    edges = np.zeros(len(state.successors), EDGE_STATISTICS)
    statistics = GraphStatistics(tasks, edges, reader_counts, reader_counts.copy(), pending_bits)
    _fill_statistics(state, statistics)
    return statistics


@compiled
def update_statistics(
    state: SimulatorState, statistics: GraphStatistics, decision_index: int
) -> None:
    """Propagate the placement of `decision_index` to the statistics of later decisions."""
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    is_remote = task.placement != LOCAL
    if decision_index + 1 < state.apps[task.app].batch_end_decision:
        statistics.tasks[decision_index + 1].site_offloaded_cycles = (
            stats.site_offloaded_cycles + task.cycles * is_remote
        )
    if task.next_decision_index == NONE:
        return
    following = statistics.tasks[task.next_decision_index]
    following.app_offloaded_cycles = stats.app_offloaded_cycles + task.cycles * is_remote
    for index in range(task.first_successor, task.end_successor):
        successor = statistics.tasks[state.successors[index]]
        successor.remote_predecessor_count += is_remote
        successor.local_predecessor_count += not is_remote
        successor.missing_bits[DOWN if is_remote else UP] += statistics.edges[index].amortized_bits
    for kind in range(3):
        following.pending_bits[kind] = stats.pending_bits[kind]
    for item in state.reads[task.first_read : task.end_read]:
        statistics.pending_reader_counts[item] -= 1
        _update_pending_bits(state, statistics, item, following.pending_bits)
    for item in range(task.first_write, task.end_write):
        _update_pending_bits(state, statistics, item, following.pending_bits)


@compiled
def compute_untransferred_fraction(statistics: GraphStatistics, decision_index: int) -> float:
    """Return the fraction of the remaining tasks' input and result bits not yet transferred."""
    stats = statistics.tasks[decision_index]
    bits = (
        stats.input_bits
        + stats.remaining_input_bits
        + stats.result_bits
        + stats.remaining_result_bits
    )
    return min(1.0, max(0.0, 1 - stats.pending_bits[UPLOADED] / bits)) if bits else 1.0


@compiled
def compute_local_time_s(state: SimulatorState, decision_index: int) -> float:
    """Return the task's duration on its device at full speed."""
    task = state.tasks[decision_index]
    app = state.apps[task.app]
    return task.cycles / state.devices[app.episode, app.device].cpu_hz


@compiled
def _update_pending_bits(
    state: SimulatorState, statistics: GraphStatistics, item: int, totals: np.ndarray
) -> None:
    is_local = state.replicas[item, DOWN].available_at_s < math.inf
    is_remote = state.replicas[item, UP].available_at_s < math.inf
    is_produced = state.items[item].producer != NONE
    pending_count = statistics.pending_reader_counts[item]
    parts = (
        1.0 * (is_produced and pending_count > 0 and not is_remote),
        1.0 * (is_produced and pending_count > 0 and not is_local),
        (is_remote and not is_produced) * pending_count / max(1, statistics.reader_counts[item]),
    )
    for kind, part in enumerate(parts):
        bits = part * state.items[item].bits
        totals[kind] += bits - statistics.pending_bits[item, kind]
        statistics.pending_bits[item, kind] = bits


@compiled
def _fill_statistics(state: SimulatorState, statistics: GraphStatistics) -> None:
    for decision_index in range(len(state.tasks)):
        _propagate_forward(state, statistics, decision_index)
    for decision_index in range(len(state.tasks) - 1, -1, -1):
        _fill_data_statistics(state, statistics, decision_index)
        _sum_remaining(state, statistics, decision_index)
        _propagate_backward(state, statistics, decision_index)


@compiled
def _propagate_forward(
    state: SimulatorState, statistics: GraphStatistics, decision_index: int
) -> None:
    """Update the mean link rate, and the longest path to each successor."""
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    s_per_bit = compute_seconds_per_bit(state, decision_index)
    if task.step == 0:
        stats.first_decision, stats.first_s_per_bit = decision_index, s_per_bit
    stats.mean_s_per_bit += (s_per_bit - stats.mean_s_per_bit) / (task.step + 1)
    if task.next_decision_index != NONE:
        following = statistics.tasks[task.next_decision_index]
        following.first_decision = stats.first_decision
        following.first_s_per_bit = stats.first_s_per_bit
        following.mean_s_per_bit = stats.mean_s_per_bit
    for successor_index in state.successors[task.first_successor : task.end_successor]:
        successor = statistics.tasks[successor_index]
        successor.predecessor_count += 1
        successor.upstream_cycles = max(
            successor.upstream_cycles, stats.upstream_cycles + task.cycles
        )


@compiled
def _fill_data_statistics(
    state: SimulatorState, statistics: GraphStatistics, decision_index: int
) -> None:
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    for item in state.reads[task.first_read : task.end_read]:
        bits = state.items[item].bits / statistics.reader_counts[item]
        if state.items[item].producer == NONE:
            stats.input_bits += bits
        else:
            stats.intermediate_bits += bits
            edge = statistics.edges[_find_edge(state, state.items[item].producer, decision_index)]
            edge.bits += state.items[item].bits
            edge.amortized_bits += bits
    for written in state.items[task.first_write : task.end_write]:
        stats.result_bits += written.bits * written.is_result
    local_s = compute_local_time_s(state, decision_index)
    bits = stats.input_bits + (stats.result_bits + stats.intermediate_bits + task.output_bits) / 2
    transfer_s = bits * stats.first_s_per_bit
    stats.transfer_fraction = transfer_s / (transfer_s + local_s) if transfer_s else 0.0

    stats.is_pinned = True
    for placement in range(LOCAL + 1, state.allowed.shape[1]):
        stats.is_pinned &= not state.allowed[decision_index, placement]
    io_time_s = stats.io_time_s = (stats.input_bits + stats.result_bits) * stats.first_s_per_bit
    if stats.is_pinned:
        stats.pinned_s = local_s
    elif io_time_s:  # such tasks can be divided between the processor and the radio
        stats.split_s = local_s * io_time_s / (local_s + io_time_s)
        stats.io_bound_s = local_s * (io_time_s > local_s)  # the transfer outlasts a local run


@compiled
def _sum_remaining(state: SimulatorState, statistics: GraphStatistics, decision_index: int) -> None:
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    if task.next_decision_index == NONE:
        return
    cycles = state.tasks[task.next_decision_index].cycles
    following = statistics.tasks[task.next_decision_index]
    stats.remaining_input_bits = following.remaining_input_bits + following.input_bits
    stats.remaining_intermediate_bits = (
        following.remaining_intermediate_bits + following.intermediate_bits
    )
    stats.remaining_result_bits = following.remaining_result_bits + following.result_bits
    stats.remaining_transfer_cycles = (
        following.remaining_transfer_cycles + following.transfer_fraction * cycles
    )
    stats.remaining_squared_cycles = following.remaining_squared_cycles + cycles**2
    stats.max_remaining_cycles = max(following.max_remaining_cycles, cycles)
    stats.blocked_cycles = following.blocked_cycles
    stats.pinned_s += following.pinned_s
    stats.split_s += following.split_s
    stats.io_bound_s += following.io_bound_s
    for successor_index in state.successors[task.first_successor : task.end_successor]:
        cycles, successor = state.tasks[successor_index].cycles, statistics.tasks[successor_index]
        stats.dependent_cycles += (
            cycles + successor.dependent_cycles
        ) / successor.predecessor_count
        if not successor.is_counted:  # in reverse order, this is its last predecessor
            stats.blocked_cycles += cycles
            successor.is_counted = True


@compiled
def _propagate_backward(
    state: SimulatorState, statistics: GraphStatistics, decision_index: int
) -> None:
    """For each side, the least time to the graph's end on an idle site, transfers included.

    `path_s` counts from the task's start, and `downstream_s` from its finish.
    """
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    s_per_bit = stats.first_s_per_bit
    for index in range(task.first_successor, task.end_successor):
        successor = statistics.tasks[state.successors[index]]
        for side in (DOWN, UP):
            other_side_s = successor.path_s[1 - side] + statistics.edges[index].bits * s_per_bit
            stats.downstream_s[side] = max(
                stats.downstream_s[side], min(successor.path_s[side], other_side_s)
            )
    remote_s = task.cycles / get_fastest_hz(state, task.app)
    stats.path_s[DOWN] = compute_local_time_s(state, decision_index) + stats.downstream_s[DOWN]
    stats.path_s[UP] = remote_s + max(stats.downstream_s[UP], stats.result_bits * s_per_bit)


@compiled
def _find_edge(state: SimulatorState, predecessor_index: int, successor_index: int) -> int:
    first = state.tasks[predecessor_index].first_successor
    end = state.tasks[predecessor_index].end_successor
    return first + int(np.searchsorted(state.successors[first:end], successor_index))
