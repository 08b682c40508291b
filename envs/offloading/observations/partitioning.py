"""Min-sum partitioning of a graph between the device and the servers.

A task's `gain_s` is the time that it and its neighbours save if it runs on a server, for each
server load of SERVER_SAVINGS. Messages along the edges keep tasks that share large items together.
"""

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.observations.graph_statistics import (
    SERVER_SAVINGS,
    GraphStatistics,
    compute_local_time_s,
)
from envs.offloading.simulator.state import LOCAL, SimulatorState

PINNED_GAIN_S = -1e6  # exceeds any transfer time in magnitude
SWEEP_COUNT = 2
# Numba would compile a function once for each literal int.
FORWARD, BACKWARD = np.int64(0), np.int64(1)


@compiled
def propagate_messages(state: SimulatorState, statistics: GraphStatistics) -> None:
    """Initialise every `gain_s`, then run SWEEP_COUNT backward and forward sweeps."""
    for decision_index, stats in enumerate(statistics.tasks):
        for load, saving in enumerate(SERVER_SAVINGS):
            gain_s = saving * compute_local_time_s(state, decision_index) - stats.io_time_s
            stats.gain_s[load] = PINNED_GAIN_S if stats.is_pinned else gain_s
    for _ in range(SWEEP_COUNT):
        for decision_index in range(len(state.tasks) - 1, -1, -1):
            receive_messages(state, statistics, decision_index)
        for decision_index in range(len(state.tasks)):
            _pass_messages(state, statistics, decision_index, FORWARD)


@compiled
def receive_messages(
    state: SimulatorState, statistics: GraphStatistics, decision_index: int
) -> None:
    """Update `incoming_messages_s`: the successors' gain if this task runs on a server."""
    _pass_messages(state, statistics, decision_index, BACKWARD)


@compiled
def fix_placement(state: SimulatorState, statistics: GraphStatistics, decision_index: int) -> None:
    """Pin a committed task to its side, and send the resulting messages to its successors."""
    is_local = state.tasks[decision_index].placement == LOCAL
    for load in range(len(SERVER_SAVINGS)):
        statistics.tasks[decision_index].gain_s[load] = (
            PINNED_GAIN_S if is_local else -PINNED_GAIN_S
        )
    _pass_messages(state, statistics, decision_index, FORWARD)


@compiled
def compute_message_s(gain_s: float, transfer_s: float) -> float:
    """Clip a neighbour's `gain_s` to `transfer_s`, the cost of placing it on the other side."""
    return max(-transfer_s, min(transfer_s, gain_s))


@compiled
def _pass_messages(
    state: SimulatorState, statistics: GraphStatistics, decision_index: int, direction: np.int64
) -> None:
    """Recompute the messages in `direction` on the edges from the task to its successors."""
    task, stats = state.tasks[decision_index], statistics.tasks[decision_index]
    for index in range(task.first_successor, task.end_successor):
        successor, edge = statistics.tasks[state.successors[index]], statistics.edges[index]
        sender, receiver = (stats, successor) if direction == FORWARD else (successor, stats)
        transfer_s = edge.amortized_bits * stats.first_s_per_bit
        for load in range(len(SERVER_SAVINGS)):
            gain_s = sender.gain_s[load] - edge.messages_s[1 - direction, load]
            message_s = compute_message_s(gain_s, transfer_s)
            change_s = message_s - edge.messages_s[direction, load]
            edge.messages_s[direction, load] = message_s
            receiver.gain_s[load] += change_s
            if direction == BACKWARD:
                receiver.incoming_messages_s[load] += change_s
