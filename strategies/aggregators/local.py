"""The reference without federation: every round is local, so no update reaches the server."""

from collections.abc import Sequence

from strategies.aggregators.base import Aggregator, AggregatorState, Update
from strategies.protocol import RequestArrays


class Local(Aggregator):
    is_local = True

    def get_client_parameters(
        self, state: AggregatorState, clients: Sequence[int]
    ) -> dict[int, RequestArrays]:
        """The initial model, or the client's own if a version 1 checkpoint holds that."""
        return {
            client: RequestArrays(state.model.replace_arrays(state.client_states.get(client, {})))
            for client in clients
        }

    def aggregate_updates(
        self, state: AggregatorState, updates: Sequence[Update]
    ) -> AggregatorState:
        return state
