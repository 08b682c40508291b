"""SCAFFOLD (Karimireddy et al. 2020): control variates that correct client drift."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from strategies.aggregators.base import AggregatorState, Update, compute_weighted_sum
from strategies.aggregators.fedavg import FedAvg
from strategies.protocol import Arrays, RequestArrays


def compute_server_variate(client_variates: Sequence[Arrays]) -> Arrays:
    """c: the mean of the c_i."""
    factors = [1 / len(client_variates)] * len(client_variates)
    return {
        name: compute_weighted_sum(factors, [variate[name] for variate in client_variates])
        for name in client_variates[0]
    }


class Scaffold(FedAvg):
    """The server holds every c_i, so a lost or repeated reply cannot make c inconsistent."""

    requires_individual_updates = True

    def get_client_parameters(
        self, state: AggregatorState, clients: Sequence[int]
    ) -> dict[int, RequestArrays]:
        """The model and c - c_i. A client that has never replied has c_i = 0."""
        zeros = {name: np.zeros_like(array) for name, array in state.model.shared.items()}
        variates = {client: zeros | state.client_states.get(client, {}) for client in clients}
        mean = compute_server_variate(list(variates.values()))
        return {
            client: RequestArrays(
                state.model,
                corrections={
                    name: (mean[name] - variate[name]).astype(np.float32) for name in zeros
                },
            )
            for client, variate in variates.items()
        }

    def aggregate_updates(
        self, state: AggregatorState, updates: Sequence[Update]
    ) -> AggregatorState:
        """Average, and store each client's c_i+: its mean raw gradient of the round."""
        variates = state.client_states | {update.site: update.gradients for update in updates}
        return replace(super().aggregate_updates(state, updates), client_states=variates)
