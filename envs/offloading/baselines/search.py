"""Anytime search over the order, placements and shares of one episode.

It starts from the best of the given plan and the heuristics' plans, and improves it in sweeps.
A sweep anneals one application after another (annealing.py).
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from envs.offloading.baselines.annealing import (
    BEST,
    CURRENT,
    PENALTY,
    Window,
    advance_checkpoint,
    anneal_window,
    replay_plan,
    sum_costs,
)
from envs.offloading.baselines.heuristics import Greedy, tune_greedy
from envs.offloading.baselines.moves import DECISION, UNIFORMS
from envs.offloading.metrics import compute_costs
from envs.offloading.simulator.dynamics import replay_episodes, reset_episodes
from envs.offloading.simulator.ordering import (
    compute_deadline_positions,
    invert_permutation,
    sequence_applications,
)
from envs.offloading.simulator.state import SimulatorState

type Clock = Callable[[], float]

# In order of priority. `heft` is first: it is the fastest plan, so it meets most deadlines.
START_RULES = (
    Greedy(speed=math.inf, counts_energy=False, order="deadline"),
    Greedy(speed=0.5, speed_slope=0.11, order="deadline"),
    Greedy(speed=math.inf, counts_energy=False),
    Greedy(order="deadline"),
    Greedy(),
)
# These come first in a shared cell, where rules without a price on radio time congest it.
CELL_START_RULES = (
    Greedy(speed=1.0, link_price_slopes=(1.0, 0.0, 0.0), order="deadline"),
    Greedy(speed=1.4, link_prices=(8.0, 0.0, 0.0), order="deadline"),
)
TUNING_COST = 150  # the time of `tune_greedy` over that of one start rule, roughly
# Fractions of the time: the most for start plans, the most for repairs, the last for refinement.
START_FRACTION, REPAIR_FRACTION, REFINEMENT_FRACTION = 0.05, 0.5, 0.2
SWEEP_S_PER_WORK = 4e-6  # the longest sweep, per unit of `_compute_work`
DECISIONS_PER_CALL = 1500  # replayed between two readings of the clock
# Temperatures, in units of a task's mean cost, at the start of an application's annealing.
FIRST_TEMPERATURE, TEMPERATURE, REFINEMENT_TEMPERATURE = 0.07, 0.2, 0.03
COOLING_FACTOR = 0.1  # the final temperature over the initial one
FIRST_REPLAY_WEIGHT = 0.5
REORDER_PROBABILITY = 0.6
# The price of server time: PRICE_FACTOR of the delay that it would add to each later application
# until PRICE_HORIZON times that application's present delay.
PRICE_FACTOR, PRICE_HORIZON, PRICE_BIN_COUNT = 0.7, 1.3, 64
LIMIT_SLOPE = 10.0  # per second or joule beyond a limit, in units of w_d + w_e


class Solution(NamedTuple):
    value: float  # the total cost, with a penalty for each missed limit
    plan: np.ndarray  # of DECISION, one application after another
    apps: np.ndarray  # `state.apps` after the plan's replay


def improve_plan(
    state: SimulatorState,
    seconds: float,
    rng: np.random.Generator,
    local_shares: np.ndarray | None = None,
    clock: Clock = time.perf_counter,
) -> None:
    """Search for `seconds` of `clock`, and leave the best plan in `state`, in its task order.

    The result has no higher composite than the plan that `state` holds, and meets every limit that
    this plan meets. `local_shares`, if given, are the only shares that a local task may take.
    """
    shares = np.zeros(0) if local_shares is None else local_shares
    if not anneal_window.signatures:  # type: ignore[attr-defined]
        # Loading or compiling the functions would otherwise use up the first call's time.
        _Search(state, 0.0, np.random.default_rng(0), shares, clock).find_solution()
    search = _Search(state, seconds, rng, shares, clock)
    solution = search.find_solution()
    if solution.value < search.initial_value:
        _apply_plan(state, solution.plan)


def extract_decisions(state: SimulatorState) -> np.ndarray:
    """Return the plan that `state` holds, as an array of DECISION."""
    plan = np.empty(len(state.tasks), DECISION)
    plan["task"] = np.arange(len(plan))
    for field in ("placement", "share", "start_s"):
        plan[field] = state.tasks[field]
    return plan


def sample_moves(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `count` records of UNIFORMS."""
    return rng.random(count * UNIFORMS.itemsize // 8).view(UNIFORMS)


class _Search:
    def __init__(
        self,
        state: SimulatorState,
        seconds: float,
        rng: np.random.Generator,
        local_shares: np.ndarray,
        clock: Clock,
    ) -> None:
        self.start_time, self.seconds, self.clock = clock(), seconds, clock
        self.initial, self.rng, self.local_shares = state, rng, local_shares
        self.state, self.checkpoint, self.cursor = state.copy(), state.copy(), state.copy()
        self.app_indices = np.arange(len(state.apps))
        self.task_apps = state.tasks["app"].copy()
        self.task_indices = invert_permutation(state.tasks["source"])
        self.task_cost = compute_costs(state).sum() / len(state.tasks)
        self.penalties = _build_penalties(state)
        self.initial_value = sum_costs(state, self.app_indices, self.penalties)[0]
        self.priorities = np.ones(len(state.apps))  # raise the price of delaying a late application

    def find_solution(self) -> Solution:
        best = min(self._generate_starts(), key=lambda solution: solution.value)
        refinement_time = self._get_time(1 - REFINEMENT_FRACTION)
        sweep_count = 0
        while sweep_count == 0 or self.clock() < refinement_time:
            solution = self._explore(best, sweep_count == 0, refinement_time)
            best, sweep_count = solution if solution.value < best.value else best, sweep_count + 1
        while self.clock() < (end_time := self._get_time(1.0)):
            solution = self._sweep(best, 0, end_time, self.penalties, 1.0, REFINEMENT_TEMPERATURE)
            best = solution if solution.value < best.value else best
        return best

    def _get_time(self, fraction: float) -> float:
        return self.start_time + fraction * self.seconds

    def _generate_starts(self) -> Iterator[Solution]:
        """The given plan, then the heuristics' plans for as long as START_FRACTION allows."""
        tasks, end_time = self.initial.tasks, self._get_time(START_FRACTION)
        is_interleaved = int(np.count_nonzero(np.diff(tasks["app"]))) >= len(self.app_indices)
        yield self._convert_plan(self.initial, is_interleaved)
        scratch = self.initial.copy()
        for rule in (
            CELL_START_RULES if scratch.episodes[0]["subchannel_share"] else ()
        ) + START_RULES:
            rule_time = self.clock()
            rule(scratch)
            yield self._convert_plan(scratch, rule.order == "round_robin")
            if (now := self.clock()) > end_time:
                return
        if now + TUNING_COST * (now - rule_time) < end_time:
            tune_greedy(scratch, "deadline")(scratch)
            yield self._convert_plan(scratch, False)

    def _convert_plan(self, source: SimulatorState, is_interleaved: bool) -> Solution:
        """Replay the plan of `source`. An interleaved plan takes the deadline-aware order."""
        plan = extract_decisions(source)
        plan["task"] = self.task_indices[source.tasks["source"]]
        if is_interleaved:
            plan = self._sort_applications(plan, compute_deadline_positions(source))
        return self._evaluate_plan(plan)

    def _evaluate_plan(self, plan: np.ndarray) -> Solution:
        reset_episodes(self.state)
        replay_plan(self.state, plan, self.local_shares)
        value = sum_costs(self.state, self.app_indices, self.penalties)[0]
        return Solution(value, plan, self.state.apps.copy())

    def _sort_applications(self, plan: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return plan[np.argsort(keys[self.task_apps[plan["task"]]], kind="stable")]

    def _get_sequence(self, plan: np.ndarray) -> np.ndarray:
        """Return the application indices in the plan's order."""
        apps = self.task_apps[plan["task"]]
        return apps[np.append(True, apps[1:] != apps[:-1])]

    def _explore(self, best: Solution, is_first: bool, end_time: float) -> Solution:
        """Sweep a suffix of the applications again, possibly after moving one of them forwards.

        The suffix shrinks with time, since a change invalidates the tuning of all that follows it.
        """
        sequence, app_count = self._get_sequence(best.plan), len(self.app_indices)
        is_repair = is_first or self.clock() < self._get_time(REPAIR_FRACTION)
        is_repair &= bool(_find_missed_limits(best.apps).any())
        late_positions = np.flatnonzero(_find_missed_limits(best.apps)[0, sequence])
        first = source = target = 0
        if is_repair and len(late_positions) and not is_first:
            source = int(self.rng.choice(late_positions))
            target = int(self.rng.integers(source + 1))
        elif not (is_first or is_repair):
            progress = min(1.0, (self.clock() - self.start_time) / (end_time - self.start_time))
            first = int(0.85 * app_count * progress * self.rng.uniform(0.5, 1))
            if self.rng.random() < REORDER_PROBABILITY:
                target = min(app_count - 1, first + int(self.rng.integers(3)))
                source = min(app_count - 1, target + int(self.rng.integers(1, 4)))
        if source != target:
            keys = invert_permutation(sequence).astype(float)
            keys[sequence[source]] = target - 0.5
            best = self._evaluate_plan(self._sort_applications(best.plan, keys))

        penalties = self.penalties.copy()
        if is_repair:
            penalties["deadline_slope"] = penalties["budget_slope"] = _get_slope(self.state)
        weight = FIRST_REPLAY_WEIGHT if is_first or self.priorities.max() > 1 else 0.0
        temperature = FIRST_TEMPERATURE if is_first else TEMPERATURE
        solution = self._sweep(best, first, end_time, penalties, weight, temperature)
        is_late = _find_missed_limits(solution.apps)[0] & (penalties["deadline_slope"] > 0)
        self.priorities = np.clip(self.priorities * np.where(is_late, 1.5, 0.9), 1.0, 8.0)
        return solution

    def _sweep(
        self,
        solution: Solution,
        first: int,
        end_time: float,
        penalties: np.ndarray,
        replay_weight: float,
        temperature: float,
    ) -> Solution:
        """Anneal the applications from position `first` on, and finish by `end_time`."""
        plans, sequence = np.tile(solution.plan, (3, 1)), self._get_sequence(solution.plan)
        counts = solution.apps["task_count"][sequence]
        offsets, work = [0, *counts.cumsum().tolist()], _compute_work(counts[first:]).cumsum()
        prices, origin_s, bin_s = self._compute_prices(solution.apps[sequence], sequence)
        server_hz = self.state.servers["cpu_hz"].mean()
        usable_gap_s = max(1e-9, solution.apps["cycles"].sum() / offsets[-1] / server_hz)
        reset_episodes(self.checkpoint)
        replay_plan(self.checkpoint, plans[BEST, : offsets[first]], self.local_shares)
        now = self.clock()
        end_times = now + work * min(SWEEP_S_PER_WORK, (end_time - now) / work[-1])
        for position, window_end_time in enumerate(end_times.tolist(), first):
            low, high = offsets[position : position + 2]
            window = Window(
                low,
                high,
                sequence[position:],
                prices[position + 1],
                origin_s,
                bin_s,
                usable_gap_s,
                replay_weight,
                self.local_shares,
            )
            self._anneal(plans, window, penalties, temperature, window_end_time)
            if self.clock() >= end_time:
                break
            advance_checkpoint(self.state, self.checkpoint, plans[BEST, low:high], high - low)
            plans[CURRENT] = plans[BEST]
        return self._evaluate_plan(plans[BEST])

    def _anneal(
        self,
        plans: np.ndarray,
        window: Window,
        penalties: np.ndarray,
        temperature: float,
        end_time: float,
    ) -> None:
        """Cool geometrically until `end_time`, and leave the best plan in `plans[BEST]`."""
        later_count = (plans.shape[1] - window.end) * (window.replay_weight > 0)
        move_count = 2 + DECISIONS_PER_CALL // (window.end - window.first + later_count // 8 + 4)
        states = self.state, self.checkpoint, self.cursor
        start_time, progress, min_value = self.clock(), 0.0, math.inf
        while progress < 1:
            moves = sample_moves(self.rng, move_count)
            scaled = temperature * self.task_cost * COOLING_FACTOR**progress
            min_value = anneal_window(*states, plans, window, penalties, moves, scaled, min_value)
            progress = (self.clock() - start_time + 1e-9) / max(1e-9, end_time - start_time)

    def _compute_prices(
        self, apps: np.ndarray, sequence: np.ndarray
    ) -> tuple[np.ndarray, float, float]:
        """Return cumulative prices [position, bin] for delaying `apps[position:]`, and the bins."""
        spans_s = PRICE_HORIZON * (apps["finish_s"] - apps["release_s"])
        origin_s = float(apps["release_s"].min())
        bin_s = max(1e-9, ((apps["release_s"] + spans_s).max() - origin_s) / PRICE_BIN_COUNT)
        times_s = bin_s * np.arange(PRICE_BIN_COUNT + 1)
        waits_s = (origin_s + times_s - apps["release_s"][:, None]).clip(0, spans_s[:, None])
        factor = PRICE_FACTOR * self.state.episodes[0]["delay_weight"] / self.state.servers.shape[1]
        prices = np.tile(1e-6 * times_s, (len(apps) + 1, 1))
        prices[:-1] += factor * (self.priorities[sequence, None] * waits_s)[::-1].cumsum(0)[::-1]
        return prices, origin_s, float(bin_s)


def _compute_work(task_counts: np.ndarray) -> np.ndarray:
    """An application needs moves in proportion to its tasks, and each replays part of them."""
    return task_counts * (task_counts + 10.0)


def _find_missed_limits(apps: np.ndarray) -> np.ndarray:
    """Return [deadline or budget, application]."""
    is_late = apps["finish_s"] - apps["release_s"] > apps["deadline_s"]
    return np.array([is_late, apps["energy_j"] > apps["energy_budget_j"]])


def _get_slope(state: SimulatorState) -> float:
    return LIMIT_SLOPE * (state.episodes[0]["delay_weight"] + state.episodes[0]["energy_weight"])


def _build_penalties(state: SimulatorState) -> np.ndarray:
    """A missed limit costs 1, as in the composite, unless the plan in `state` meets it.

    Then it costs more than that whole plan, so no plan that misses it can be better.
    """
    (is_late, is_over_budget), violations = (
        _find_missed_limits(state.apps),
        state.apps["violations"],
    )
    prohibitive = 1 + (compute_costs(state) + violations + is_late + is_over_budget).sum()
    penalties = np.zeros(len(state.apps), PENALTY)
    penalties["airtime"] = np.where(violations > 0, 1.0, prohibitive)
    for name, is_missed in (("deadline", is_late), ("budget", is_over_budget)):
        penalties[name] = np.where(is_missed, 1.0, prohibitive)
        penalties[f"{name}_slope"] = np.where(is_missed, 0.0, _get_slope(state))
    return penalties


def _apply_plan(state: SimulatorState, plan: np.ndarray) -> None:
    """Rearrange `state` into the plan's order, and replay it."""
    tasks, positions = state.tasks, invert_permutation(plan["task"])
    tasks["placement"], tasks["share"] = plan["placement"][positions], plan["share"][positions]
    first_positions = np.full(len(state.apps), len(plan))
    np.minimum.at(first_positions, tasks["app"], positions)
    tasks["step"] = positions - first_positions[tasks["app"]]
    sequence_applications(state, first_positions)
    replay_episodes(state, np.arange(1), False)
