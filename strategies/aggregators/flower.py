"""One of Flower's Message-API strategies as an Aggregator.

The clients have already trained, and their updates are validated. The round is then replayed for
the strategy with those updates, sorted by client, since Flower sums in order of arrival.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from flwr.serverapp.exception import AggregationError

from strategies.aggregators.base import Aggregator, AggregatorState, Update, update_global_model
from strategies.errors import FederationError
from strategies.protocol import Arrays, add_prefix, strip_prefix
from strategies.transport import serialization

# What each class carries from round to round. A subclass or a wrapper may carry anything.
STATE_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    **dict.fromkeys([flower.FedAvg, flower.FedProx, flower.QFedAvg, flower.FedMedian], ()),
    **dict.fromkeys([flower.FedTrimmedAvg, flower.Krum, flower.MultiKrum, flower.Bulyan], ()),
    **dict.fromkeys([flower.FedAdam, flower.FedYogi, flower.FedAdagrad], ("m_t", "v_t")),
    flower.FedAvgM: ("momentum_vector",),
}
LIST_ATTRIBUTES = ("momentum_vector",)  # in the order of the model's arrays; the others are dicts
SUPPORTED_CONFIG_KEYS = {"server-round", "proximal-mu"}
MAX_POLL_COUNT = 5


class FlowerAggregator(Aggregator):
    def __init__(self, build_strategy: Callable[[], flower.Strategy], seed: int) -> None:
        self.build_strategy, self.seed = build_strategy, seed
        self.strategy = build_strategy()
        self.is_resumable = type(self.strategy) in STATE_ATTRIBUTES
        self.state_attributes = STATE_ATTRIBUTES.get(type(self.strategy), ())
        self.proximal_mu = getattr(_unwrap_strategy(self.strategy), "proximal_mu", None)

    def aggregate_updates(
        self, state: AggregatorState, updates: Sequence[Update]
    ) -> AggregatorState:
        # Rebuilt from the state in every round, so that a resumed run cannot differ.
        strategy = self.build_strategy() if self.is_resumable else self.strategy
        model = dict(sorted(state.model.shared.items()))
        for attribute in self.state_attributes:
            if stored := strip_prefix(f"{attribute}/", state.server_state):
                value = [stored[name] for name in model] if attribute in LIST_ATTRIBUTES else stored
                setattr(strategy, attribute, value)
        server_round = int(state.server_state.get("round", 0)) + 1
        with _seed_global_generators(self.seed, server_round):
            shared = replay_round(strategy, server_round, model, updates)
        server_state = {"round": np.array(server_round)}
        for attribute in self.state_attributes:
            if held := getattr(strategy, attribute):
                is_list = attribute in LIST_ATTRIBUTES
                arrays = dict(zip(model, held, strict=True)) if is_list else held
                server_state |= add_prefix(f"{attribute}/", arrays)
        return replace(update_global_model(state, shared, updates), server_state=server_state)


class _FixedGrid:
    """The part of a Grid that a strategy needs to sample nodes. No other node will connect."""

    def __init__(self, node_ids: list[int]) -> None:
        self.node_ids, self.poll_count = node_ids, 0

    def get_node_ids(self) -> list[int]:
        self.poll_count += 1
        if self.poll_count > MAX_POLL_COUNT:
            raise FederationError(f"the strategy waits for more than {len(self.node_ids)} site(s)")
        return self.node_ids


def replay_round(
    strategy: flower.Strategy, server_round: int, model: Arrays, updates: Sequence[Update]
) -> Arrays:
    inner, by_node = _unwrap_strategy(strategy), {update.site + 1: update for update in updates}
    inner.min_train_nodes = inner.min_available_nodes = 1  # `federation.quorum` has decided that
    grid = cast(Grid, _FixedGrid(sorted(by_node)))
    requests = strategy.configure_train(
        server_round, serialization.to_array_record(model), ConfigRecord(), grid
    )
    replies = []
    for request in sorted(requests, key=lambda message: message.metadata.dst_node_id):
        keys = {key for record in request.content.config_records.values() for key in record}
        if unknown := sorted(keys - SUPPORTED_CONFIG_KEYS):
            raise FederationError(f"the strategy sends {unknown[0]!r}, which sites do not support")
        update = by_node[request.metadata.dst_node_id]
        weight = {getattr(inner, "weighted_by_key", "num-examples"): update.weight}
        arrays = serialization.to_array_record({name: update.weights[name] for name in model})
        content = RecordDict(
            {
                getattr(inner, "arrayrecord_key", "arrays"): arrays,
                "metrics": MetricRecord({**update.metrics, **weight}),
            }
        )
        replies.append(Message(content, reply_to=request))
    try:
        result, _ = strategy.aggregate_train(server_round, replies)
    except AggregationError as error:
        raise FederationError(f"{type(strategy).__name__}: {error}") from None
    if result is None:
        raise FederationError(f"{type(strategy).__name__} made no model of {len(replies)} updates")
    return serialization.from_array_record(result)


def _unwrap_strategy(strategy: Any) -> Any:
    """Flower's wrappers hold what they wrap as `strategy`."""
    return _unwrap_strategy(strategy.strategy) if hasattr(strategy, "strategy") else strategy


@contextmanager
def _seed_global_generators(seed: int, server_round: int) -> Iterator[None]:
    """Flower samples nodes and noise from the global generators."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    (round_seed,) = np.random.SeedSequence([seed, server_round]).generate_state(1)
    random.seed(int(round_seed))
    np.random.seed(round_seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
