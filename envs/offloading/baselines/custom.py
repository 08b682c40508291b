"""A user's own scheduling function, run like any other policy."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from envs.common.errors import InputError
from envs.offloading.simulator.dynamics import (
    Outcome,
    commit_task,
    is_valid_placement,
    preview_task,
    reset_episodes,
)
from envs.offloading.simulator.network import get_recent_bps
from envs.offloading.simulator.ordering import set_order
from envs.offloading.simulator.state import DOWN, LOCAL, UP, SimulatorState


class LinkRates(NamedTuple):
    downlink_bps: float
    uplink_bps: float
    recent_downlink_bps: float  # the mean before the application's release
    recent_uplink_bps: float


class Decision(NamedTuple):
    """One task that is to be placed. Placement 0 is its device, and s + 1 is server s."""

    cycles: float
    tail_cycles: float  # on the longest path after it
    later_cycles: float  # of all its application's undecided tasks
    cpu_hz: list[float]  # by placement
    places: list[int]  # the valid placements
    rivals: int  # other applications with a task in this step
    preview: Callable[[int, float], Outcome]  # (placement, share) -> times and energy
    get_rates: Callable[[int], LinkRates]  # by a server's placement


def schedule_with_function(
    state: SimulatorState, decide: Callable[[Decision], tuple[int, float]]
) -> None:
    set_order(state, "round_robin")
    reset_episodes(state)
    for decision_index in range(len(state.tasks)):
        decision = _build_decision(state, decision_index)
        commit_task(state, decision_index, *_validate_action(decision.places, *decide(decision)))


def _build_decision(state: SimulatorState, decision_index: int) -> Decision:
    task = state.tasks[decision_index]
    episode, device = state.apps[task["app"]][["episode", "device"]].tolist()
    cpu_hz = [
        float(state.devices["cpu_hz"][episode, device]),
        *state.servers["cpu_hz"][episode].tolist(),
    ]
    placements = [
        placement
        for placement in range(LOCAL, len(cpu_hz))
        if is_valid_placement(state, decision_index, placement)
    ]
    return Decision(
        float(task["cycles"]),
        float(task["critical_path_cycles"]),
        float(task["remaining_cycles"]),
        cpu_hz,
        placements,
        int(task["step_end_decision"] - task["step_first_decision"] - 1),
        lambda placement, share: preview_task(
            state, decision_index, *_validate_action(placements, placement, share)
        ),
        partial(_get_link_rates, state, decision_index),
    )


def _get_link_rates(state: SimulatorState, decision_index: int, placement: int) -> LinkRates:
    if placement not in range(LOCAL + 1, state.allowed.shape[1]):
        raise InputError(f"get_rates: placement {placement} is not a server")
    server = int(placement) - 1
    recent = [get_recent_bps(state, decision_index, server, each) for each in (DOWN, UP)]
    return LinkRates(*state.rates[decision_index, server].tolist(), *recent)


def _validate_action(placements: list[int], placement: int, share: float) -> tuple[int, float]:
    if placement not in placements or not (math.isfinite(share) and 0 < share <= 1):
        raise InputError(
            f"a scheduler returned placement {placement} with share {share}; "
            f"the valid placements are {placements}, and a share is above 0 and at most 1"
        )
    return int(placement), float(share)
