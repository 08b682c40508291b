"""FedNova (Wang et al. 2020): averages updates that are normalised by their step counts."""

from collections.abc import Sequence

import numpy as np

from strategies.aggregators.base import (
    Aggregator,
    AggregatorState,
    Update,
    compute_weighted_sum,
    update_global_model,
)
from strategies.protocol import Arrays, get_network_name


def compute_normalized_average(model: Arrays, updates: Sequence[Update]) -> Arrays:
    """x+ = x - (sum p_i a_i) * sum p_i (x - y_i) / a_i, where a_i counts that network's steps.

    The count is exact for plain SGD. Under Adam it is a heuristic.
    """
    result = {}
    for name, x in model.items():
        terms = [(update.weight, update.steps[get_network_name(name)]) for update in updates]
        effective_steps = sum(weight * steps for weight, steps in terms)
        factors = [weight / steps if steps else 0.0 for weight, steps in terms]
        deltas = [x.astype(np.float64) - update.weights[name] for update in updates]
        result[name] = x - effective_steps * compute_weighted_sum(factors, deltas)
    return result


class FedNova(Aggregator):
    def aggregate_updates(
        self, state: AggregatorState, updates: Sequence[Update]
    ) -> AggregatorState:
        shared = compute_normalized_average(state.model.shared, updates)
        return update_global_model(state, shared, updates)
