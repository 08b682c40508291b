"""Transitions, the returns along their chains, and the replay buffer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clients.policies.base import Actions
from clients.policies.graphs import NO_GRAPHS, GraphBatch, concatenate_graph_batches
from envs.model.graphs import compute_offsets

END = -1  # as the index of a next observation or transition: there is none


class Rollout(NamedTuple):
    """Each observation is stored once, and transitions refer to it by index.

    The next-observation indices link the transitions into chains. A chain terminates at END. It is
    truncated at an observation that no transition starts from, whose value is then bootstrapped.
    """

    observations: np.ndarray  # [observations, rows, features]
    action_masks: np.ndarray  # [observations, heads, choices]
    observation_indices: np.ndarray  # [transitions]
    next_observation_indices: np.ndarray  # [transitions]
    discrete_actions: np.ndarray  # [transitions, heads]
    continuous_actions: np.ndarray  # [transitions, continuous actions]
    continuous_masks: np.ndarray  # [transitions]: False where the continuous actions had no effect
    log_probs: np.ndarray  # [transitions]: of the actions that had an effect
    rewards: np.ndarray  # [transitions]
    discounts: np.ndarray  # [transitions]: the weight of the next observation's value; 0 at END
    node_indices: np.ndarray = np.zeros(0, np.int64)  # [observations]: its task in `graphs`
    graphs: GraphBatch = NO_GRAPHS  # only for a graph encoder that is trained

    @property
    def transition_count(self) -> int:
        return len(self.observation_indices)

    @property
    def next_transition_indices(self) -> np.ndarray:
        transition_indices = np.full(len(self.observations) + 1, END)  # END selects the last entry
        transition_indices[self.observation_indices] = np.arange(self.transition_count)
        return transition_indices[self.next_observation_indices]


def build_rollout(
    observations: np.ndarray,
    action_masks: np.ndarray,
    actions: Actions,
    rewards: np.ndarray,
    next_observation_indices: np.ndarray,
    discounts: np.ndarray | float,
    observation_indices: np.ndarray | None = None,
    continuous_masks: np.ndarray | None = None,
) -> Rollout:
    """By default each observation has one transition, and every continuous action an effect."""
    count = len(rewards)
    continuous_masks = np.ones(count, np.bool_) if continuous_masks is None else continuous_masks
    return Rollout(
        observations,
        action_masks,
        np.arange(count) if observation_indices is None else observation_indices,
        next_observation_indices,
        actions.discrete,
        actions.continuous,
        continuous_masks,
        actions.log_probs[:, 0] + continuous_masks * actions.log_probs[:, 1],
        rewards.astype(np.float64),
        np.where(next_observation_indices == END, 0.0, discounts),
    )


def compute_n_step_returns(rollout: Rollout, step_count: int) -> Rollout:
    """Extend each transition over `step_count` steps of its chain, or to the chain's end."""
    successors = rollout.next_transition_indices
    rewards, discounts = rollout.rewards.copy(), rollout.discounts.copy()
    last = np.arange(rollout.transition_count)
    for _ in range(step_count - 1):
        ongoing = np.flatnonzero(successors[last] != END)
        last[ongoing] = successors[last[ongoing]]
        rewards[ongoing] += discounts[ongoing] * rollout.rewards[last[ongoing]]
        discounts[ongoing] *= rollout.discounts[last[ongoing]]
    return rollout._replace(
        next_observation_indices=rollout.next_observation_indices[last],
        rewards=rewards.astype(np.float32),
        discounts=discounts.astype(np.float32),
    )


def accumulate_chains(terms: np.ndarray, factors: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Solve x[i] = terms[i] + factors[i] * x[links[i]], with x[END] = 0, by pointer doubling."""
    totals, factors, links = np.append(terms, 0.0), np.append(factors, 0.0), np.append(links, END)
    while links.max() != END:
        totals += factors * totals[links]
        factors, links = factors * factors[links], links[links]
    return totals[:-1]


def compute_gae(rollout: Rollout, values: np.ndarray, gae_lambda: float) -> np.ndarray:
    """Generalised advantage estimation (Schulman et al., 2016, Eq. 16); a value per observation."""
    next_values = rollout.discounts * values[rollout.next_observation_indices]
    td_errors = rollout.rewards + next_values - values[rollout.observation_indices]
    factors = gae_lambda * rollout.discounts
    return accumulate_chains(td_errors, factors, rollout.next_transition_indices)


def compute_running_returns(rollout: Rollout) -> np.ndarray:
    """The discounted sum of each chain's rewards so far, whose variance scales the rewards."""
    predecessors = np.full(rollout.transition_count + 1, END)
    predecessors[rollout.next_transition_indices] = np.arange(rollout.transition_count)
    links = predecessors[:-1]
    return accumulate_chains(rollout.rewards, rollout.discounts[links], links)


def concatenate_rollouts(parts: Sequence[Rollout]) -> Rollout:
    if len(parts) == 1:
        return parts[0]
    row_count = max(part.observations.shape[1] for part in parts)
    parts = [_pad_rows(part, row_count) for part in parts]
    graphs, node_offsets = concatenate_graph_batches([part.graphs for part in parts])
    columns = zip(*(part[:-1] for part in parts), strict=True)
    joined = Rollout._make([*map(np.concatenate, columns), graphs])
    offsets = np.repeat(
        compute_offsets(np.array([len(part.observations) for part in parts])),
        [part.transition_count for part in parts],
    )
    joined.observation_indices[:] += offsets
    joined.next_observation_indices[:] += offsets * (joined.next_observation_indices != END)
    joined.node_indices[:] += np.repeat(node_offsets, [len(part.node_indices) for part in parts])
    return joined


def _pad_rows(part: Rollout, row_count: int) -> Rollout:
    """Add masked rows, so that observations with fewer placements fit beside the others."""
    missing = row_count - part.observations.shape[1]
    if not missing:
        return part
    choices_per_row = part.action_masks.shape[2] // part.observations.shape[1]
    return part._replace(
        observations=np.pad(part.observations, ((0, 0), (0, missing), (0, 0))),
        action_masks=np.pad(part.action_masks, ((0, 0), (0, 0), (0, missing * choices_per_row))),
    )


class ReplayBuffer:
    """Holds whole rollouts: the fewest of the newest that have `capacity` transitions."""

    def __init__(self, capacity: int, stored: Mapping[int, Rollout]) -> None:
        """`stored` has the transitions of earlier rounds, by round."""
        self.capacity, self._stored = capacity, dict(stored)
        self._added: list[Rollout] = []

    def __len__(self) -> int:
        parts = [*self._stored.values(), *self._added]
        return min(self.capacity, sum(part.transition_count for part in parts))

    def add_rollout(self, rollout: Rollout) -> None:
        self._added.append(rollout)

    def get_transitions(self) -> Rollout:
        """Only the last `len(self)` transitions of the result are in the buffer."""
        return concatenate_rollouts(self._select_newest([*self._stored.values(), *self._added]))

    def export_rounds(self, round_index: int) -> dict[int, Rollout]:
        """The transitions to store, by round. Those that were added belong to `round_index`."""
        if not self._added:
            return self._stored
        parts = self._stored | {round_index: concatenate_rollouts(self._added)}
        return dict(list(parts.items())[-len(self._select_newest(list(parts.values()))) :])

    def _select_newest(self, parts: list[Rollout]) -> list[Rollout]:
        counts = np.cumsum([part.transition_count for part in reversed(parts)])
        return parts[-1 - int(np.searchsorted(counts, self.capacity)) :]
