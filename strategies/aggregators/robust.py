"""Aggregation that tolerates faulty clients, on Flower's own strategies."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from flwr.serverapp import strategy as flower

from strategies.aggregators.base import Aggregator, AggregatorState, Update, update_global_model
from strategies.aggregators.flower import replay_round

# From the number of updates, and the number of them that may be faulty.
STRATEGY_BUILDERS: dict[str, Callable[[int, int], flower.Strategy]] = {
    "median": lambda count, faulty_count: flower.FedMedian(),
    # Flower cuts int(beta * count) values from each end.
    "trimmed-mean": lambda count, faulty_count: flower.FedTrimmedAvg(
        beta=(faulty_count + 0.25) / count
    ),
    "krum": lambda count, faulty_count: flower.Krum(num_malicious_nodes=faulty_count),
    "multi-krum": lambda count, faulty_count: flower.MultiKrum(
        num_malicious_nodes=faulty_count, num_nodes_to_select=count - faulty_count
    ),
}


class RobustAggregator(Aggregator):
    """Weights are ignored, as a faulty client could claim the largest. Buffers get the median."""

    def __init__(self, name: str, faulty_count: int) -> None:
        self.build_strategy, self.faulty_count = STRATEGY_BUILDERS[name], faulty_count

    def aggregate_updates(
        self, state: AggregatorState, updates: Sequence[Update]
    ) -> AggregatorState:
        """On y_i - x, since Flower's float32 distances between whole models would cancel."""
        model, count = state.model.shared, len(updates)
        deltas = [
            Update(each.site, {name: each.weights[name] - model[name] for name in model}, 1, {})
            for each in updates
        ]
        strategy = self.build_strategy(count, min(self.faulty_count, (count - 1) // 2))
        step = replay_round(strategy, 1, model, deltas)
        buffers = {
            name: np.median([update.buffers[name] for update in updates], axis=0)
            for name in state.model.buffers
        }
        shared = {name: model[name] + step[name] for name in model}
        return update_global_model(state, shared, [replace(updates[0], weight=1, buffers=buffers)])
