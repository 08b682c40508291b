"""The Aggregator interface. An aggregator holds no state: a round maps a state to a new state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from strategies.errors import FederationError
from strategies.protocol import Arrays, Metrics, Parameters, RequestArrays


@dataclass(frozen=True)
class Update:
    """One client's result of a round."""

    site: int
    weights: Arrays  # y_i: the shared parameters
    weight: float  # p_i; those of a round sum to 1
    steps: dict[str, int]  # optimiser steps in the round, per network
    metrics: Metrics = field(default_factory=dict)
    gradients: Arrays = field(default_factory=dict)
    buffers: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class AggregatorState:
    """All that aggregation carries from round to round. It is checkpointed."""

    model: Parameters = field(default_factory=Parameters)
    server_state: Arrays = field(default_factory=dict)  # such as a server optimiser's moments
    client_states: dict[int, Arrays] = field(default_factory=dict)  # such as control variates


class Aggregator(ABC):
    requires_individual_updates = True  # False if the weighted sum of the updates is enough
    is_pooled = False  # one client simulates every site
    is_local = False  # every round is local
    is_resumable = True  # False if it carries state outside AggregatorState
    proximal_mu: float | None = None  # replaces `strategy.mu`

    def get_client_parameters(
        self, state: AggregatorState, clients: Sequence[int]
    ) -> dict[int, RequestArrays]:
        """The arrays to send to each of `clients`, which are all that are enrolled."""
        return dict.fromkeys(clients, RequestArrays(state.model))

    @abstractmethod
    def aggregate_updates(
        self, state: AggregatorState, updates: Sequence[Update]
    ) -> AggregatorState:
        """The state after a round. `updates` are validated, and sorted by client."""


def compute_weighted_sum(factors: Sequence[float], arrays: Sequence[np.ndarray]) -> np.ndarray:
    """In float64."""
    total = np.zeros(arrays[0].shape)
    for factor, array in zip(factors, arrays, strict=True):
        total += factor * array.astype(np.float64)
    return total


def compute_weighted_mean(updates: Sequence[Update], values: Sequence[Arrays]) -> Arrays:
    """sum p_i v_i by name, where `values` has the v_i of each update."""
    weights = [update.weight for update in updates]
    return {
        name: compute_weighted_sum(weights, [arrays[name] for arrays in values])
        for name in values[0]
    }


def update_global_model(
    state: AggregatorState, shared: Arrays, updates: Sequence[Update]
) -> AggregatorState:
    """`state` with the parameters `shared`, and with the weighted mean of the updates' buffers."""
    arrays = shared | compute_weighted_mean(updates, [update.buffers for update in updates])
    converted = {}
    for name, previous in (state.model.shared | state.model.buffers).items():
        if name not in arrays or np.shape(arrays[name]) != previous.shape:
            raise FederationError(f"the aggregation gave no {name} of shape {previous.shape}")
        converted[name] = np.asarray(arrays[name], previous.dtype)
        if not np.isfinite(converted[name]).all():
            raise FederationError(f"the aggregation made {name} not finite")
    return replace(state, model=state.model.replace_arrays(converted))
