"""Random changes to a plan: an array of DECISION in the order in which they are committed.

A move is given the remaining decisions of one application, and changes only those.
"""

import math

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.simulator.state import LOCAL, Record, SimulatorState, build_record_dtype

# `task` indexes `state.tasks`. `start_s` is its start in the plan's last replay, or FIXED_SERVER.
DECISION = build_record_dtype(integers="task placement", floats="share start_s")
BEST_SERVER = -2  # a placement that the next replay resolves
FIXED_SERVER = -1.0  # the next replay keeps the server, even if another one is better
# A uniform random number in [0, 1) for each choice within a move.
UNIFORMS = build_record_dtype(floats="order scope kind variant target length step scale acceptance")

MIN_LOG_STEP, MAX_LOG_STEP = 0.1, 0.5  # the range of a step in log(share) is drawn between these
DEFAULT_LOCAL_SHARE = 0.6  # for the first local task of an application


@compiled
def apply_move(state: SimulatorState, plan: np.ndarray, uniforms: Record) -> bool:
    """Return False if the move that `uniforms` selects does not apply."""
    is_local = plan[0].placement == LOCAL
    is_whole_app = len(plan) == state.apps[state.tasks[plan[0].task].app].task_count
    is_app_move = is_whole_app and uniforms.scope < 0.9
    if not is_app_move and uniforms.order < 0.35:
        # Reorder, and at times make a second change that depends on the new order.
        is_reordered = _reorder_tasks(state, plan, uniforms)
        if is_reordered and uniforms.order > 0.1:
            return True
        is_local = plan[0].placement == LOCAL
    if uniforms.kind < (0.25 if is_app_move else 0.5 * is_local):
        count = 1 if uniforms.length < 0.5 else 2 + int(uniforms.target**2 * len(plan))
        count = len(plan) if is_app_move else count
        max_step = MAX_LOG_STEP * (MIN_LOG_STEP / MAX_LOG_STEP) ** uniforms.scale
        factor = math.exp((2 * uniforms.step - 1) * max_step)
        return _scale_shares(state, plan[:count], factor, count > 1 and uniforms.variant < 0.3)
    if not (is_app_move or is_local) and uniforms.kind < 0.25:
        return _change_server(state, plan[0], uniforms)

    old_cycles, duration = _sum_local_work(state, plan)
    share = old_cycles / duration if old_cycles else DEFAULT_LOCAL_SHARE
    target = int(uniforms.target * len(plan)) * is_app_move
    if not _switch_sides(state, plan[target:], share * (0.85 + 0.3 * uniforms.step), uniforms):
        return False
    if is_app_move and old_cycles:
        # With an exponent of 1, the device takes as long for its new work as for its old.
        ratio = _sum_local_work(state, plan)[0] / old_cycles
        _scale_shares(state, plan, ratio ** min(1.0, 3 * uniforms.scope), np.False_)
    return True


@compiled
def _reorder_tasks(state: SimulatorState, plan: np.ndarray, uniforms: Record) -> bool:
    """Postpone the first task or advance a later one. A dependency in its way moves instead."""
    distance = min(len(plan) - 1, 1 + int(uniforms.scale**2 * min(12, len(plan))))
    is_reordered = False
    for step in range(distance):
        index = step if uniforms.step < 0.5 else distance - 1 - step
        left, right = plan[index], plan[index + 1]
        task, is_dependent = state.tasks[left.task], False
        for successor in state.successors[task.first_successor : task.end_successor]:
            is_dependent |= successor == right.task
        if not is_dependent:
            left.task, right.task = right.task, left.task
            left.placement, right.placement = right.placement, left.placement
            left.share, right.share = right.share, left.share
            left.start_s, right.start_s = right.start_s, left.start_s
            is_reordered = True
    return is_reordered


@compiled
def _sum_local_work(state: SimulatorState, plan: np.ndarray) -> tuple[float, float]:
    """Sum `cycles` and `cycles / share` over the local tasks."""
    cycles = duration = 0.0
    for decision in plan:
        if decision.placement == LOCAL:
            cycles += state.tasks[decision.task].cycles
            duration += state.tasks[decision.task].cycles / decision.share
    return cycles, duration


@compiled
def _scale_shares(
    state: SimulatorState, plan: np.ndarray, factor: float, equalize: bool | np.bool_
) -> bool:
    """Multiply local shares by `factor`, or `equalize` them: the least energy for their time."""
    cycles, duration = _sum_local_work(state, plan)
    if cycles == 0:
        return False
    for decision in plan:
        if decision.placement == LOCAL:
            decision.share = cycles / duration if equalize else decision.share * factor
    return True


@compiled
def _change_server(state: SimulatorState, decision: Record, uniforms: Record) -> bool:
    server_count = state.servers.shape[1]
    offset = int(uniforms.target * (server_count - 1))
    decision.placement = 1 + (decision.placement + offset) % server_count
    decision.share, decision.start_s = 1.0, FIXED_SERVER
    return state.allowed[decision.task, decision.placement]


@compiled
def _switch_sides(
    state: SimulatorState, plan: np.ndarray, local_share: float, uniforms: Record
) -> bool:
    """Move the first task to the other side: in exchange for another, with the next, or alone."""
    to_local = plan[0].placement != LOCAL
    if not _set_side(state, plan[0], to_local, local_share):
        return False
    if uniforms.variant < 0.33:
        for decision in plan[1 + int(6 * uniforms.length**2) :]:
            if (decision.placement == LOCAL) == to_local:
                _set_side(state, decision, not to_local, local_share)
                break
    elif uniforms.variant < 0.66:
        for decision in plan[1 : 2 + int(4 * uniforms.length**2)]:
            _set_side(state, decision, to_local, local_share)
    return True


@compiled
def _set_side(state: SimulatorState, decision: Record, to_local: bool, local_share: float) -> bool:
    """Return whether the task is allowed on that side."""
    is_allowed = False
    for placement in range(state.allowed.shape[1]):
        is_allowed |= state.allowed[decision.task, placement] and (placement == LOCAL) == to_local
    if is_allowed and (decision.placement == LOCAL) != to_local:
        decision.placement = LOCAL if to_local else BEST_SERVER
        decision.share = local_share if to_local else 1.0
    return is_allowed
