"""The per-placement view: one task at a time, in all the episodes of a state at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envs.offloading.observations.base import BASE_FEATURES, fill_base_features
from envs.offloading.observations.features import Feature
from envs.offloading.observations.links import LINK_FEATURES, fill_link_features
from envs.offloading.observations.lookahead import (
    LOOKAHEAD_FEATURE_COUNT,
    fill_lookahead_features,
    prepare_lookahead,
)
from envs.offloading.observations.queue import compute_queues
from envs.offloading.observations.sequential import SEQUENTIAL_FEATURES, fill_sequential_features
from envs.offloading.simulator.dynamics import commit_tasks, reset_episodes
from envs.offloading.simulator.ordering import Order
from envs.offloading.simulator.state import LOCAL, NONE, SimulatorState

# (rows [n, rows, features], masks [n, rows]) -> (row indices [n], shares [n])
type DecisionFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class View(NamedTuple):
    """How a policy observes. A row holds `features`, then the embedding, then the lookahead's."""

    order: Order = "round_robin"
    has_lookahead: bool = False  # only in round-robin order
    candidate_count: int = 1  # the edge servers with a row; in round-robin order, all have one
    has_link_features: bool = False  # not in round-robin order

    @property
    def is_sequential(self) -> bool:
        return self.order != "round_robin"

    @property
    def features(self) -> tuple[Feature, ...]:
        if not self.is_sequential:
            return BASE_FEATURES
        return SEQUENTIAL_FEATURES + (LINK_FEATURES if self.has_link_features else ())


def run_decisions(
    state: SimulatorState,
    embeddings: np.ndarray,
    decide: DecisionFunction,
    view: View = View(),  # noqa: B008
) -> np.ndarray:
    """Schedule every episode of a state that is in `view.order`.

    Returns the decision indices in the order in which `decide` saw them.
    """
    reset_episodes(state)
    first, end = state.episodes["first_decision"], state.episodes["end_decision"]
    positions = np.arange(len(state.tasks)) - np.repeat(first, end - first)
    order = np.argsort(positions, kind="stable")
    steps = np.split(order, np.bincount(positions).cumsum()[:-1])
    run_steps = _run_sequential_steps if view.is_sequential else _run_round_robin_steps
    run_steps(state, steps, embeddings, decide, view)
    return order


def _run_round_robin_steps(
    state: SimulatorState,
    steps: list[np.ndarray],
    embeddings: np.ndarray,
    decide: DecisionFunction,
    view: View,
) -> None:
    width = len(view.features) + embeddings.shape[1] + view.has_lookahead * LOOKAHEAD_FEATURE_COUNT
    all_masks = np.empty((len(state.episodes), state.allowed.shape[1]), np.bool_)
    all_rows = np.empty((*all_masks.shape, width), np.float32)
    statistics = prepare_lookahead(state) if view.has_lookahead else None
    for indices in steps:
        rows, masks = all_rows[: len(indices)], all_masks[: len(indices)]
        fill_base_features(state, indices, embeddings, rows, masks)
        if statistics:
            fill_lookahead_features(state, statistics, indices, rows, masks)
        commit_tasks(state, indices, *decide(rows, masks))


def _run_sequential_steps(
    state: SimulatorState,
    steps: list[np.ndarray],
    embeddings: np.ndarray,
    decide: DecisionFunction,
    view: View,
) -> None:
    """On a server's timeline the share is 1: sharing ends no task sooner than queueing does."""
    feature_count, episode_indices = len(view.features), np.arange(len(state.episodes))
    row_count = 1 + view.candidate_count + int(state.episodes[0]["has_cloud"])
    all_placements = np.empty((len(state.episodes), row_count), np.int64)
    all_rows = np.empty((*all_placements.shape, feature_count + embeddings.shape[1]), np.float32)
    statistics, queues = prepare_lookahead(state), compute_queues(state)
    for indices in steps:
        rows, placements = all_rows[: len(indices)], all_placements[: len(indices)]
        fill_sequential_features(state, statistics, queues, indices, rows, placements)
        if view.has_link_features:
            link_columns = rows[:, :, len(SEQUENTIAL_FEATURES) :]
            fill_link_features(state, queues, indices, link_columns, placements)
        if embeddings.size:
            rows[:, :, feature_count:] = embeddings[indices, None]
        row_indices, shares = decide(rows, placements != NONE)
        chosen = placements[episode_indices[: len(indices)], row_indices]
        commit_tasks(state, indices, chosen, np.where(chosen == LOCAL, shares, 1.0))
