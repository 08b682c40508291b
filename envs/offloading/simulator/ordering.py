"""The order in which tasks are decided. It is the scheduler's choice, not part of the model.

Every order takes an application's tasks by descending upward rank, and keeps arrival batches apart.
"""

from typing import Literal

import numpy as np

from envs.common.compiled import compiled
from envs.model.graphs import compute_offsets
from envs.offloading.simulator.dynamics import get_fastest_hz
from envs.offloading.simulator.load import compute_capacity_hz
from envs.offloading.simulator.state import NONE, SimulatorState

type Order = Literal["round_robin", "shortest_first", "deadline"]

# The speed of a device that waits for the servers, as a fraction of its maximum.
WAITING_DEVICE_SHARE = 0.6


def set_order(state: SimulatorState, order: Order) -> None:
    """Rearrange the state in place. `serial` timing is defined by its steps, and keeps them."""
    if order == "round_robin" or state.episodes[0]["serial"]:
        _permute_tasks(state, state.tasks["app"], interleaved=True)
    elif order == "shortest_first":
        sequence_applications(state, state.apps["cycles"])
    else:
        sequence_applications(state, compute_deadline_positions(state))


def sequence_applications(state: SimulatorState, keys: np.ndarray) -> None:
    """Decide whole applications one after another, by ascending `keys` [applications]."""
    positions = invert_permutation(np.argsort(keys, kind="stable"))
    _permute_tasks(state, positions[state.tasks["app"]], interleaved=False)


def compute_deadline_positions(state: SimulatorState) -> np.ndarray:
    """Smith's rule (1956) on a fluid estimate of the finish times, within each arrival batch.

    From the last position backwards, take the longest application that would meet its deadline
    there. Where deadlines are loose, or none can be met, that is shortest first.
    """
    sequence = np.lexsort((state.apps["cycles"], state.apps["arrival_batch"]))
    _apply_smith_rule(state, sequence)
    return invert_permutation(sequence)


def invert_permutation(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


@compiled
def fill_order_fields(state: SimulatorState, interleaved: bool) -> None:
    """Fill the fields that follow from the tasks' positions."""
    for app in state.apps:
        app.last_decision = NONE
    site_cycles, step_first = 0.0, 0
    for index, task in enumerate(state.tasks):
        app, leader = state.apps[task.app], state.tasks[step_first]
        if app.last_decision != NONE:
            state.tasks[app.last_decision].next_decision_index = index
        app.last_decision, task.next_decision_index = index, NONE
        site_cycles += task.cycles
        same_batch = state.apps[leader.app].arrival_batch == app.arrival_batch
        if not (interleaved and same_batch and leader.step == task.step):
            step_first = index
        task.site_cycles, task.step_first_decision = site_cycles, step_first
    step_end = len(state.tasks)
    for index in range(len(state.tasks) - 1, -1, -1):
        state.tasks[index].step_end_decision = step_end
        if state.tasks[index].step_first_decision == index:
            step_end = index


@compiled
def _apply_smith_rule(state: SimulatorState, sequence: np.ndarray) -> None:
    """`sequence` holds application indices by arrival batch and ascending cycles."""
    for last in range(len(sequence) - 1, 0, -1):
        batch, first, queued_cycles = state.apps[sequence[last]].arrival_batch, last + 1, 0.0
        while first > 0 and state.apps[sequence[first - 1]].arrival_batch == batch:
            first -= 1
            queued_cycles += state.apps[sequence[first]].cycles
        for position in range(last, first - 1, -1):
            chosen = sequence[position]
            app = state.apps[chosen]
            finish_s = _estimate_finish_s(state, chosen, queued_cycles, last - first + 1)
            if finish_s <= app.release_s + app.deadline_s:
                for moved in range(position, last):
                    sequence[moved] = sequence[moved + 1]
                sequence[last] = chosen
                break


@compiled
def _estimate_finish_s(
    state: SimulatorState, app_index: int, queued_cycles: float, queued_count: int
) -> float:
    """For the last of `queued_count` applications, which have `queued_cycles` together."""
    app = state.apps[app_index]
    device_hz = WAITING_DEVICE_SHARE * state.devices[app.episode, app.device].cpu_hz
    total_hz = compute_capacity_hz(state, app.episode) + queued_count * device_hz
    path_s = app.critical_path_cycles / get_fastest_hz(state, app_index)
    return max(queued_cycles / total_hz, app.release_s + path_s)


def _permute_tasks(state: SimulatorState, app_keys: np.ndarray, interleaved: bool) -> None:
    """`app_keys` [decisions] orders the applications."""
    tasks = state.tasks
    keys = (app_keys, tasks["step"]) if interleaved else (tasks["step"], app_keys)
    old_indices = np.lexsort((*keys, state.apps["arrival_batch"][tasks["app"]]))
    new_indices = invert_permutation(old_indices)
    if (np.diff(old_indices) < 0).any():
        for array in (tasks, state.rates, state.allowed):
            array[:] = array.take(old_indices, axis=0)
        _regroup_slices(tasks, "successor", state.successors)
        _regroup_slices(tasks, "read", state.reads)
        state.successors[:] = new_indices[state.successors]
        producers = state.items["producer"]
        producers[:] = np.where(producers == NONE, NONE, new_indices[producers])
    fill_order_fields(state, interleaved)


def _regroup_slices(tasks: np.ndarray, name: str, values: np.ndarray) -> None:
    """Lay the tasks' slices of `values` end to end in the tasks' order again."""
    counts = tasks[f"end_{name}"] - tasks[f"first_{name}"]
    offsets = compute_offsets(counts)
    values[:] = values[np.arange(len(values)) + np.repeat(tasks[f"first_{name}"] - offsets, counts)]
    tasks[f"first_{name}"], tasks[f"end_{name}"] = offsets, offsets + counts
