"""The heuristic baselines. Each schedules every episode of a simulator state."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.metrics import compute_composite
from envs.offloading.simulator.dynamics import (
    NONE_INDEX,
    UP_INDEX,
    Outcome,
    commit_task,
    is_valid_placement,
    preview_task,
    reset_episodes,
)
from envs.offloading.simulator.load import count_edge_servers
from envs.offloading.simulator.network import get_recent_bps
from envs.offloading.simulator.ordering import Order, set_order
from envs.offloading.simulator.state import LOCAL, NONE, UP, SimulatorState

type LinkPrices = tuple[float, ...]  # one per term of `_compute_link_terms`
type SchedulerFunction = Callable[[SimulatorState], None]

HEURISTICS = ("ale", "aee", "are", "greedy", "greedy-tuned", "sjf", "sjf-tuned", "heft")
SPEEDS = (0.25, 0.5, 0.75, 1.0, 1.4, 2.0)
PRICES = (-0.5, 0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)
GENERATION_COUNT, ELITE_COUNT = 9, 6  # of the cross-entropy search that follows the grid
SAMPLES_PER_COEFFICIENT = 5  # in a generation


@dataclass(frozen=True)
class Greedy:
    """Takes the placement with the least cost plus w_d * (price * edge server time + link prices).

    With w applications waiting per server, `speed` and each price grow by their slope times w.
    """

    speed: float = 1.0  # the local frequency, as a multiple of the closed-form best
    price: float = 0.0
    speed_slope: float = 0.0
    price_slope: float = 0.0
    order: Order = "round_robin"
    counts_energy: bool = True  # False: only the finish time counts
    link_prices: LinkPrices = (0.0, 0.0, 0.0)
    link_price_slopes: LinkPrices = (0.0, 0.0, 0.0)

    def __call__(self, state: SimulatorState) -> None:
        set_order(state, self.order)
        self.schedule_in_current_order(state)

    def schedule_in_current_order(self, state: SimulatorState) -> None:
        coefficients = (self.speed, self.price, self.speed_slope, self.price_slope)
        _schedule_greedily(
            state, *coefficients, self.counts_energy, self.link_prices, self.link_price_slopes
        )


def tune_greedy(state: SimulatorState, order: Order = "round_robin") -> Greedy:
    """Minimise `composite` on these episodes: a grid search, then the cross-entropy method.

    Missed deadlines make `composite` a step function, on which a descent stops too early.
    """
    set_order(state, order)
    batch_size = len(state.apps) / (state.apps["arrival_batch"][-1] + 1)
    server_count = count_edge_servers(state, 0)
    mean_waiting = 0.0 if order == "round_robin" else (batch_size - 1) / 2 / server_count
    episode, has_series = state.episodes[0], state.has_rate_series
    has_link_term = (episode["subchannel_share"] or has_series, episode["has_backhaul"], has_series)
    link_terms = np.flatnonzero(has_link_term)
    coefficient_count = 2 + len(link_terms)
    dimension = coefficient_count * (2 if mean_waiting else 1)

    def build_rule(point: np.ndarray) -> Greedy:
        """`point`: speed and prices at `mean_waiting`, then how much of each the slope adds."""
        at_mean, added = point.reshape(2, -1)
        coefficients = np.zeros((2, 2 + len(has_link_term)))
        coefficients[:, [0, 1, *(2 + link_terms)]] = at_mean - added, added / (mean_waiting or 1)
        bases, slopes = coefficients.tolist()
        link_prices, link_price_slopes = tuple(bases[2:]), tuple(slopes[2:])
        return Greedy(
            bases[0], bases[1], slopes[0], slopes[1], order, True, link_prices, link_price_slopes
        )

    def evaluate_point(point: np.ndarray) -> float:
        build_rule(point).schedule_in_current_order(state)
        return compute_composite(state)

    points: list[np.ndarray] = []
    composites: list[float] = []
    mean, rng = np.zeros(2 * coefficient_count), np.random.default_rng(0)
    # One grid of speeds and prices for each price, with the other prices at their best so far.
    for price_index in range(1, coefficient_count):
        grid = np.tile(mean, (len(SPEEDS) * len(PRICES), 1))
        grid[:, [0, price_index]] = list(product(SPEEDS, PRICES))
        points += list(grid)
        composites += map(evaluate_point, grid)
        mean = points[np.argmin(composites)]
    deviation = np.tile([0.2 * mean[0], *np.maximum(1.0, 0.6 * mean[1:coefficient_count])], 2)
    deviation[dimension:] = 0
    generation_count = GENERATION_COUNT if mean_waiting else GENERATION_COUNT // 2
    for _ in range(generation_count + 2 * len(link_terms)):
        noise_shape = SAMPLES_PER_COEFFICIENT * dimension // 2, len(mean)
        noise = deviation * rng.standard_normal(noise_shape)
        samples = [*(mean + noise), *(mean - noise)]
        points += samples
        composites += map(evaluate_point, samples)
        elite = np.array(points)[np.argsort(composites, kind="stable")[:ELITE_COUNT]]
        deviation = 0.5 * deviation + 0.45 * np.sqrt(np.square(elite - mean).mean(axis=0))
        mean = elite.mean(axis=0)
    return build_rule(points[np.argmin(composites)])


_tuned_rules: dict[tuple[bytes, Order], Greedy] = {}


def _tune_greedy_cached(state: SimulatorState, order: Order) -> Greedy:
    """Validation, test and every run of a comparison tune on the same episodes."""
    if len(state.episodes) == 1:  # a scenario, which a live scheduler never sees again
        return tune_greedy(state, order)
    uninitialized = (id(state.load_profiles), id(state.device_segments))
    content = b"".join(array.tobytes() for array in state if id(array) not in uninitialized)
    key = hashlib.sha256(content).digest(), order
    if key not in _tuned_rules:
        _tuned_rules[key] = tune_greedy(state, order)
    return _tuned_rules[key]


def build_heuristic(
    name: str, rng: np.random.Generator, sample_tuning_episodes: Callable[[], SimulatorState]
) -> SchedulerFunction:
    order: Order = "shortest_first" if name.startswith("sjf") else "round_robin"
    if name in ("greedy-tuned", "sjf-tuned"):
        return _tune_greedy_cached(sample_tuning_episodes(), order)
    if name in ("greedy", "sjf"):
        return Greedy(order=order)
    if name == "heft":
        return Greedy(speed=math.inf, counts_energy=False)
    local_bonus = {"ale": 1.0, "aee": -1.0, "are": 0.0, "random": 0.0}[name]

    def schedule_randomly(state: SimulatorState) -> None:
        set_order(state, order)
        scores = rng.random(state.allowed.shape)
        scores[:, LOCAL] += local_bonus
        min_share = 1.0 if local_bonus else state.episodes[0]["min_share"]
        _schedule_by_scores(state, scores, rng.uniform(min_share, 1.0, len(scores)))

    return schedule_randomly


@compiled
def compute_best_local_hz(delay_weight: float, energy_weight: float, kappa: float) -> float:
    """The frequency that minimises w_d * Eq. 4 + w_e * Eq. 9."""
    return (delay_weight / (2 * energy_weight * kappa)) ** (1 / 3)


@compiled
def _schedule_greedily(
    state: SimulatorState,
    speed: float,
    price: float,
    speed_slope: float,
    price_slope: float,
    counts_energy: bool,
    link_prices: LinkPrices,
    link_price_slopes: LinkPrices,
) -> None:
    reset_episodes(state)
    waiting_count, batch_end, app_index = 0, 0, NONE
    w_d = w_e = w_p = waiting = local_share = server_price = 0.0
    for decision_index, task in enumerate(state.tasks):
        app = state.apps[task.app]
        if decision_index == batch_end:
            batch_end = app.batch_end_decision
            for later in state.tasks[decision_index:batch_end]:
                waiting_count += later.step == 0
        waiting_count -= task.step == 0
        if task.app != app_index:
            app_index, waiting = task.app, waiting_count / count_edge_servers(state, app.episode)
            episode, device = state.episodes[app.episode], state.devices[app.episode, app.device]
            w_d, w_e, w_p = episode.delay_weight, episode.energy_weight, episode.price_weight
            if not counts_energy:
                w_d, w_e, w_p = 1.0, 0.0, 0.0
            best_share = min(1.0, compute_best_local_hz(w_d, w_e, device.kappa) / device.cpu_hz)
            local_share = (speed + speed_slope * waiting) * best_share
            local_share = min(1.0, max(episode.min_share, local_share))
            server_price = price + price_slope * waiting

        choice, min_score = NONE_INDEX, math.inf
        for placement in range(state.allowed.shape[1]):
            if not is_valid_placement(state, decision_index, placement):
                continue
            share = local_share if placement == LOCAL else 1.0
            outcome = preview_task(state, decision_index, placement, share)
            score = w_d * outcome.done_s + w_e * outcome.energy_j
            if placement != LOCAL and not state.servers[app.episode, placement - 1].is_cloud:
                score += w_d * server_price * (outcome.finish_s - outcome.start_s)
            if state.episodes[app.episode].has_network:
                score += w_p * outcome.monetary_cost
                terms_s = _compute_link_terms(state, decision_index, placement, outcome)
                for term, term_s in enumerate(terms_s):
                    score += w_d * (link_prices[term] + link_price_slopes[term] * waiting) * term_s
            if choice == NONE or score < min_score:
                choice, min_score = placement, score
        commit_task(state, decision_index, choice, local_share if choice == LOCAL else 1.0)


@compiled
def _compute_link_terms(
    state: SimulatorState, decision_index: int, placement: int, outcome: Outcome
) -> tuple[float, float, float]:
    """Radio time, backhaul time, and radio time times how far the rate is above its recent mean."""
    radio_s, excess = outcome.upload_s + outcome.download_s, 0.0
    if placement != LOCAL and state.links.shape[1]:
        rate = state.rates[decision_index, placement - 1, UP]
        recent = get_recent_bps(state, decision_index, placement - 1, UP_INDEX)
        excess = (rate - recent) / max(rate, recent)
    return radio_s, outcome.backhaul_s, radio_s * excess


@compiled
def _schedule_by_scores(state: SimulatorState, scores: np.ndarray, shares: np.ndarray) -> None:
    """Take the valid placement with the highest of `scores` [decisions, placements]."""
    reset_episodes(state)
    for index in range(len(state.tasks)):
        choice = NONE_INDEX
        for placement in range(state.allowed.shape[1]):
            if is_valid_placement(state, index, placement) and (
                choice == NONE or scores[index, placement] > scores[index, choice]
            ):
                choice = placement
        commit_task(state, index, choice, shares[index])
