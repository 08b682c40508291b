"""FedAvg. FedProx differs from it only in the clients' loss."""

from collections.abc import Sequence

from strategies.aggregators.base import (
    Aggregator,
    AggregatorState,
    Update,
    compute_weighted_mean,
    update_global_model,
)


class FedAvg(Aggregator):
    requires_individual_updates = False

    def aggregate_updates(
        self, state: AggregatorState, updates: Sequence[Update]
    ) -> AggregatorState:
        """Eq. 38: x+ = sum p_i y_i."""
        shared = compute_weighted_mean(updates, [update.weights for update in updates])
        return update_global_model(state, shared, updates)


class Centralized(FedAvg):
    """The reference without privacy: the average of one client, which trains on all the data."""

    is_pooled = True
