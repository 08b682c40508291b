"""A function (model, updates, state) -> (model, state) as an Aggregator."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

from strategies.aggregators.base import Aggregator, AggregatorState, Update, update_global_model
from strategies.protocol import Arrays

type AggregationFunction = Callable[[Arrays, Sequence[Update], Arrays], tuple[Arrays, Arrays]]


class FunctionAggregator(Aggregator):
    def __init__(self, function: AggregationFunction) -> None:
        self.function = function

    def aggregate_updates(
        self, state: AggregatorState, updates: Sequence[Update]
    ) -> AggregatorState:
        """The function gets copies, since the previous model may be the best checkpoint so far."""
        model, server_state = copy.deepcopy((state.model.shared, state.server_state))
        shared, server_state = self.function(model, updates, server_state)
        return replace(update_global_model(state, shared, updates), server_state=server_state)
