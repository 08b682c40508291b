"""Simulated annealing of one application's decisions, which are a window of the plan.

A move is replayed from the changed decision to the window's end, and its effect on the later
applications is estimated by a price on server and link time. They are replayed only if that
estimate is promising, and never if the move leaves those loads as they were.
"""

import math
from typing import NamedTuple

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.baselines.moves import FIXED_SERVER, apply_move
from envs.offloading.simulator.checkpoint import copy_progress, copy_records
from envs.offloading.simulator.dynamics import (
    commit_task,
    compute_outcome_cost,
    is_valid_placement,
    preview_task,
)
from envs.offloading.simulator.state import CELL, LOCAL, Record, SimulatorState, build_record_dtype

TRIAL, CURRENT, BEST = range(3)  # the rows of `plans`
# Per application. A missed limit costs its penalty, plus its slope per second or joule of excess.
PENALTY = build_record_dtype(floats="deadline budget airtime deadline_slope budget_slope")
APP_MOVE_WEIGHT = 0.6  # extra moves at an application's first decision, per move at the others


class Window(NamedTuple):
    first: int  # positions in the plan
    end: int
    app_indices: np.ndarray  # the window's application, then the later ones
    # The price of one server from `origin_s` to each multiple of `bin_s`; strictly increasing.
    cumulative_prices: np.ndarray
    origin_s: float
    bin_s: float
    usable_gap_s: float  # an idle gap of this length is charged half as much as a reservation
    # The weight of the later applications' replayed cost; the price has the rest. 0: no replay.
    replay_weight: float
    local_shares: np.ndarray  # the only shares that a local task may take; empty for any


@compiled
def anneal_window(
    state: SimulatorState,
    start: SimulatorState,
    cursor: SimulatorState,
    plans: np.ndarray,
    window: Window,
    penalties: np.ndarray,
    moves: np.ndarray,
    temperature: float,
    min_value: float,
) -> float:
    """Try `moves` (UNIFORMS) on `plans[CURRENT]`, at ascending decisions of the window.

    `start` is a checkpoint at `window.first`, and `cursor` is storage for another. The first move
    only evaluates the plan. A plan whose value is below `min_value` is copied to `plans[BEST]`;
    slopes guide the acceptance but are no part of that value. Returns the new `min_value`.
    """
    trial, current, first, end = plans[TRIAL], plans[CURRENT], window.first, window.end
    weight = window.replay_weight
    replay_end = len(current) if weight else end
    copy_progress(start, cursor, current[first:replay_end])
    copy_records(current[first:replay_end], trial[first:])
    moves_per_task = (len(moves) - 1) / (end - first) / (1 + APP_MOVE_WEIGHT)
    credit = 1 + moves[0].target + moves_per_task * (1 + APP_MOVE_WEIGHT * (end - first))
    position = cursor_position = first
    current_estimate = current_score = math.inf
    current_price, current_later = math.nan, (0.0, 0.0)
    for move_index, move in enumerate(moves):
        while credit < 1 and position < end - 1:
            position, credit = position + 1, credit + moves_per_task
        credit -= 1
        if position > cursor_position:
            advance_checkpoint(
                state, cursor, current[cursor_position:end], position - cursor_position
            )
            cursor_position = position

        tolerance, stop = -temperature * math.log(1 - move.acceptance), end
        is_candidate = move_index == 0 or apply_move(state, trial[position:end], move)
        value = excess = price = 0.0
        later = current_later
        while is_candidate:  # to the window's end, then if necessary to the plan's end
            copy_progress(cursor, state, current[position:stop])
            replay_plan(state, trial[position:stop], window.local_shares)
            value, excess = sum_costs(state, window.app_indices[:1], penalties)
            if stop > end:
                later = sum_costs(state, window.app_indices[1:], penalties)
                break
            price = _compute_load_price(state, window)
            if replay_end == end or price == current_price:
                break
            is_candidate = value + excess + price <= current_estimate + tolerance
            if is_candidate:
                stop = replay_end

        total = value + (1 - weight) * price + weight * later[0]
        score = total + excess + weight * later[1]
        if is_candidate and score <= current_score + tolerance:
            copy_records(trial[position:stop], current[position:])
            current_estimate, current_score = value + excess + price, score
            current_price, current_later = price, later
            if total < min_value:
                copy_records(current[first:replay_end], plans[BEST][first:])
                min_value = total
        else:
            copy_records(current[position:stop], trial[position:])
    return min_value


@compiled
def advance_checkpoint(
    state: SimulatorState, checkpoint: SimulatorState, plan: np.ndarray, count: int
) -> None:
    """Move `checkpoint` past the first `count` decisions of `plan`, an application's remainder."""
    copy_progress(checkpoint, state, plan)
    for decision in plan[:count]:
        commit_task(state, decision.task, decision.placement, decision.share)
    copy_progress(state, checkpoint, plan)


@compiled
def replay_plan(state: SimulatorState, plan: np.ndarray, local_shares: np.ndarray) -> None:
    """Commit the decisions, and write back their resolved placements, shares and start times."""
    last_server = LOCAL + 1
    for decision in plan:
        if decision.placement != LOCAL or not is_valid_placement(
            state, decision.task, decision.placement
        ):
            decision.placement = _select_server(state, decision, last_server)
            last_server = max(LOCAL + 1, decision.placement)
        share = decision.share
        if decision.placement == LOCAL and len(local_shares):
            share = local_shares[0]
            for other in local_shares:
                share = (
                    other if abs(other - decision.share) < abs(share - decision.share) else share
                )
        commit_task(state, decision.task, decision.placement, share)
        task = state.tasks[decision.task]
        decision.share, decision.start_s = task.share, task.start_s


@compiled
def _select_server(state: SimulatorState, decision: Record, default: int) -> int:
    """Keep the planned server unless a change makes the task wait; otherwise take the best one.

    An unchanged plan thus replays exactly, and a changed one does not queue behind fixed servers.
    Returns LOCAL if no server is valid.
    """
    server_count, episode = state.servers.shape[1], state.episodes[0]
    first = decision.placement if decision.placement > LOCAL else default
    choice, min_score = LOCAL, math.inf
    for unwrapped in range(first, first + server_count):
        placement = unwrapped - server_count if unwrapped > server_count else unwrapped
        if not is_valid_placement(state, decision.task, placement):
            continue
        outcome = preview_task(state, decision.task, placement, decision.share)
        if placement == decision.placement and (
            decision.start_s in (FIXED_SERVER, outcome.start_s)
            or outcome.start_s == outcome.ready_s
        ):
            return placement
        score = compute_outcome_cost(episode, outcome)
        if choice == LOCAL or score < min_score:
            choice, min_score = placement, score
    return choice


@compiled
def sum_costs(
    state: SimulatorState, app_indices: np.ndarray, penalties: np.ndarray
) -> tuple[float, float]:
    """Return the applications' cost with their penalties, and the sum of their slope terms."""
    episode, value, excess = state.episodes[0], 0.0, 0.0
    for index in app_indices:
        app, penalty = state.apps[index], penalties[index]
        delay_s = app.finish_s - app.release_s
        value += episode.delay_weight * delay_s + episode.energy_weight * app.energy_j
        value += episode.price_weight * app.monetary_cost + penalty.airtime * app.violations
        if delay_s > app.deadline_s:
            value += penalty.deadline
            excess += penalty.deadline_slope * (delay_s - app.deadline_s)
        if app.energy_j > app.energy_budget_j:
            value += penalty.budget
            excess += penalty.budget_slope * (app.energy_j - app.energy_budget_j)
    return value, excess


@compiled
def _compute_load_price(state: SimulatorState, window: Window) -> float:
    """The price of the load on the servers and on the shared links."""
    total, server_count = 0.0, state.servers.shape[1]
    for index, server in enumerate(state.servers[0]):
        price = _integrate_price(state.load_profiles[0, index], server.segment_count, window)
        # The factor tells apart two loads that differ only by a swap of servers.
        total += price * (1 + 1e-6 * index)
    for index, links in enumerate(state.shared_links[0]):
        # A backhaul link is priced like a server, and the cell's two directions like all of them.
        weight = server_count / 2 if index == CELL else 1.0
        for link in links:
            segments = state.device_segments[link.first_segment :]
            total += weight * _integrate_price(segments, link.segment_count, window)
    return total


@compiled
def _integrate_price(segments: np.ndarray, segment_count: int, window: Window) -> float:
    """Integrate the price over one resource's load. Gaps too short to be used count as load."""
    prices, total, previous_price = window.cumulative_prices, 0.0, 0.0
    bins_per_s = 1 / window.bin_s
    for segment in range(1, segment_count):
        end_s, load = segments[segment].from_s, segments[segment - 1].load
        position = max(0.0, end_s - window.origin_s) * bins_per_s
        low = int(min(position, len(prices) - 2))
        price = prices[low] + (position - low) * (prices[low + 1] - prices[low])
        if load < 1:
            gap = (end_s - segments[segment - 1].from_s) / window.usable_gap_s
            load += (1 - load) / (1 + gap * gap)
        total += load * (price - previous_price)
        previous_price = price
    return total
