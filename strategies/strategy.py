"""The Flower strategy: client sampling, the quorum, validation and aggregation."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from strategies.aggregators.base import Aggregator, AggregatorState, Update
from strategies.errors import BadSiteInput, FederationError
from strategies.personalization import Personalization
from strategies.protocol import (
    Compressor,
    Failure,
    Parameters,
    Reply,
    ReplyArrays,
    Request,
    RequestArrays,
    compress_arrays,
    decompress_arrays,
)
from strategies.transport import serialization
from strategies.transport.base import Transport
from strategies.validation import UpdateLimits, find_score_error, find_update_error

type RequestFields = Mapping[str, object]


@dataclass(frozen=True)
class ClientInfo:
    """What the server knows about one client."""

    request: Request  # the fields that are the same in every round
    priority: float
    limits: UpdateLimits
    required_metrics: tuple[str, ...]  # of every score


@dataclass
class Exchange:
    """One set of requests and its outcome, by client."""

    requests: dict[int, Request] = field(default_factory=dict)
    request_arrays: Mapping[int, RequestArrays] = field(default_factory=dict)
    replies: dict[int, Reply] = field(default_factory=dict)
    reply_arrays: dict[int, ReplyArrays] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    bytes_down: int = 0
    bytes_up: int = 0

    @property
    def trained_clients(self) -> list[int]:
        return [client for client in self.replies if self.requests[client].train]


@dataclass
class SiteStrategy(Strategy):
    """Clients validate the model that they receive, so one message a round is enough.

    `config` of `configure_train` has `validate`. Messages go through `transport`, not the grid.
    """

    aggregator: Aggregator
    state: AggregatorState
    clients: list[ClientInfo]  # it grows when a site is added to a deployed run
    transport: Transport
    seed: int
    mu: float
    weighting: str  # replay, equal or priority
    participation: float
    quorum: float
    log: Callable[[str], None]
    personalization: Personalization = field(default_factory=Personalization)
    upload_compressor: Compressor | None = None
    download_compressor: Compressor | None = None
    trained_rounds: dict[int, int] = field(default_factory=dict)  # the last, by client
    clients_with_baselines: set[int] = field(default_factory=set)
    tested_clients: Collection[int] = ()  # those that have the final policy
    exchange: Exchange = field(default_factory=Exchange)  # the latest
    # The patterns of the arrays that a client is known to hold, and so need not be sent again.
    _held_patterns: dict[int, list[str]] = field(default_factory=dict)
    _logged_failures: dict[int, Failure] = field(default_factory=dict)

    def summary(self) -> None:
        self.log(f"{len(self.clients)} clients, weighted by {self.weighting}, mu = {self.mu}")

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        connected = self.wait_for_quorum()
        ranking = np.random.default_rng([self.seed, server_round]).permutation(len(self.clients))
        candidates = [client for client in map(int, ranking) if client in connected]
        sampled = set(candidates[: self._count_clients(self.participation)])
        is_local = self.personalization.is_local_round(server_round)
        mu = 0.0 if is_local else self.aggregator.proximal_mu
        fields = {
            client: {
                "kind": "round",
                "round": server_round,
                "trained_round": self.trained_rounds.get(client, 0),
                "train": client in sampled,
                "validate_model": bool(config["validate"]),
                "evaluate_baselines": client not in self.clients_with_baselines,
                "mu": self.mu if mu is None else mu,
                "personal_parameters": self.personalization.get_patterns(server_round),
            }
            for client in connected
            if client in sampled or config["validate"]
        }
        downloads = self._distribute_model(arrays, server_round)
        if not (is_local or config["validate"]):  # a score must be that of the exact model
            downloads = self._compress_downloads(downloads)
        messages = self._build_messages(MessageType.TRAIN, fields, downloads)
        for client in set(self.transport.enrolled_clients) - set(connected):
            self.drop_client(client, Failure(reason="it is not connected"))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, None]:
        self.receive_replies(replies)
        trained = self.exchange.trained_clients
        self._require_replies(len(trained), self._count_required_updates(), f"round {server_round}")
        patterns = self.personalization.get_patterns(server_round)
        if not self.personalization.is_local_round(server_round):
            self._aggregate_updates(trained, patterns)
        self._held_patterns |= dict.fromkeys(trained, patterns)
        self.trained_rounds |= dict.fromkeys(trained, server_round)
        return serialization.to_array_record(self.state.model.shared), None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        fields = {"kind": "round", "round": server_round + 1, "validate_model": True}
        clients = self.wait_for_quorum()
        return self.build_requests(clients, fields, self._distribute_model(arrays, server_round))

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        self.receive_replies(replies)
        self.require_quorum(len(self.exchange.replies), "the evaluation")
        return MetricRecord({"sites": len(self.exchange.replies)})

    def wait_for_quorum(self) -> list[int]:
        """The connected clients, once there are enough."""
        return self.transport.require_clients(lambda: self._count_clients(self.quorum))

    def require_quorum(self, reply_count: int, stage: str) -> None:
        self._require_replies(reply_count, self._count_clients(self.quorum), stage)

    def build_requests(
        self, clients: Iterable[int], fields: RequestFields, arrays: Mapping[int, RequestArrays]
    ) -> list[Message]:
        """The same request, without training, for each of `clients`."""
        return self._build_messages(MessageType.EVALUATE, dict.fromkeys(clients, fields), arrays)

    def send_requests(self, messages: list[Message]) -> list[Message]:
        """The replies to the latest requests."""
        return self.transport.send_requests(messages)

    def receive_replies(self, messages: Iterable[Message]) -> None:
        """In the order of the clients, since a sum in order of arrival would not be repeatable."""
        exchange = self.exchange
        by_client = {self.transport.get_client(message): message for message in messages}
        for client in sorted(exchange.requests):
            result = serialization.unpack_reply(by_client[client])
            if isinstance(result, Failure):
                self.drop_client(client, result)
                continue
            exchange.bytes_up += serialization.count_bytes(by_client[client])
            exchange.replies[client], exchange.reply_arrays[client] = result
            if error := self._find_reply_error(client):
                self.drop_client(client, Failure(reason=error))
                continue
            self._logged_failures.pop(client, None)
            if exchange.replies[client].baselines:
                self.clients_with_baselines.add(client)

    def drop_client(self, client: int, failure: Failure) -> None:
        """Leave `client` out of the latest exchange."""
        self.transport.check_failure(client, failure)
        self.exchange.replies.pop(client, None)
        self.exchange.failures[client] = failure
        self._held_patterns.pop(client, None)

    def _aggregate_updates(self, clients: list[int], personal_patterns: list[str]) -> None:
        """The aggregator sees no personal array. The global model keeps their initial values."""
        exchange, whole = self.exchange, self.state.model
        _, model = whole.split_arrays(personal_patterns)
        weights = np.array([self._get_weight(client) for client in clients])
        updates = []
        for client, weight in zip(clients, weights / weights.sum(), strict=True):
            reply, arrays = exchange.replies[client], exchange.reply_arrays[client]
            shared = {name: arrays.model.shared[name] for name in model.shared}
            extras = (reply.steps, reply.training, arrays.gradients, arrays.model.buffers)
            updates.append(Update(client, shared, float(weight), *extras))
        state = self.aggregator.aggregate_updates(replace(self.state, model=model), updates)
        self.state = replace(state, model=whole.merge_arrays(state.model))

    def _distribute_model(self, arrays: ArrayRecord, server_round: int) -> dict[int, RequestArrays]:
        model = self.state.model.replace_arrays(serialization.from_array_record(arrays))
        self.state = replace(self.state, model=model)
        _, federated = model.split_arrays(self.personalization.get_patterns(server_round))
        clients = self.transport.enrolled_clients
        return {
            client: RequestArrays(
                each.model.split_arrays(self._held_patterns.get(client, ()))[1],
                corrections={
                    name: array
                    for name, array in each.corrections.items()
                    if name in federated.shared
                },
            )
            for client, each in self.aggregator.get_client_parameters(self.state, clients).items()
        }

    def _compress_downloads(self, downloads: dict[int, RequestArrays]) -> dict[int, RequestArrays]:
        """An update is relative to what a client received, so this error does not accumulate."""
        if not self.download_compressor:
            return downloads
        patterns = self.personalization.patterns
        shared = self.state.model.split_arrays(patterns)[1].shared
        payload = compress_arrays(self.download_compressor, shared)
        return {
            client: replace(
                each,
                model=replace(each.model, shared=each.model.split_arrays(patterns)[0].shared),
                compressed=payload,
            )
            for client, each in downloads.items()
        }

    def _build_messages(
        self,
        message_type: str,
        fields: Mapping[int, RequestFields],
        arrays: Mapping[int, RequestArrays],
    ) -> list[Message]:
        self.exchange = exchange = Exchange(self._build_client_requests(fields), arrays)
        messages = []
        for client, request in exchange.requests.items():
            content = serialization.pack_payload(request, arrays[client].to_groups())
            messages.append(self.transport.build_message(client, message_type, content))
        exchange.bytes_down = sum(map(serialization.count_bytes, messages))
        return messages

    def _build_client_requests(self, fields: Mapping[int, RequestFields]) -> dict[int, Request]:
        return {
            client: self.clients[client].request.model_copy(update=update)
            for client, update in fields.items()
        }

    def _find_reply_error(self, client: int) -> str | None:
        exchange, info = self.exchange, self.clients[client]
        request, reply = exchange.requests[client], exchange.replies[client]
        site_count = len(request.sites)
        score_count = site_count if request.validate_model or request.kind == "finish" else 0
        if error := find_score_error(reply, score_count, info.required_metrics):
            return error
        if request.kind != "round" and sum(map(bool, reply.baselines)) != site_count:
            return "it did not score the baselines"
        if not request.train:
            return None
        _, model = self.state.model.split_arrays(request.personal_parameters)
        if error := self._decompress_update(client, model):
            return error
        expected = RequestArrays(model, corrections=exchange.request_arrays[client].corrections)
        return find_update_error(expected, exchange.reply_arrays[client], reply, info.limits)

    def _decompress_update(self, client: int, model: Parameters) -> str | None:
        """Replace the client's payload by y_i = x + its update. Returns an error, or None."""
        if not (self.upload_compressor and model.shared):
            return None
        arrays = self.exchange.reply_arrays[client]
        try:
            update = decompress_arrays(self.upload_compressor, arrays.compressed, model.shared)
        except Exception:  # a user's compressor may raise anything on a malformed payload
            return "its update cannot be decompressed"
        shared = {name: array + update[name] for name, array in model.shared.items()}
        self.exchange.reply_arrays[client] = ReplyArrays(
            replace(arrays.model, shared=shared), arrays.gradients
        )
        return None

    def _count_clients(self, fraction: float) -> int:
        """That fraction of the enrolled clients. A revoked site is not one of them."""
        return round_up_count(fraction * len(self.transport.enrolled_clients))

    def _count_required_updates(self) -> int:
        return round_up_count(self.quorum * self._count_clients(self.participation))

    def _require_replies(self, reply_count: int, required_count: int, stage: str) -> None:
        """Report each distinct failure of the latest exchange once: as the error, or a warning."""
        clients_by_failure = defaultdict(list)
        for client, failure in sorted(self.exchange.failures.items()):
            clients_by_failure[failure].append(client)
        failures = sorted(clients_by_failure, key=lambda failure: not failure.is_bad_input)
        cause = failures.pop(0) if failures and reply_count < required_count else None
        for failure in failures:
            self._log_failure(failure, clients_by_failure[failure])
        if reply_count < required_count:
            message = f"{stage} needs {required_count} site(s), but has {reply_count} valid replies"
            if cause is None:
                raise FederationError(message)
            message += f". {self._join_names(clients_by_failure[cause])}: {cause.reason}"
            raise BadSiteInput(message) if cause.is_bad_input else FederationError(message)

    def _log_failure(self, failure: Failure, clients: list[int]) -> None:
        if new := [client for client in clients if self._logged_failures.get(client) != failure]:
            verb = "is" if len(new) == 1 else "are"
            self.log(f"warning: {self._join_names(new)} {verb} left out: {failure.reason}")
            self._logged_failures |= dict.fromkeys(new, failure)

    def _join_names(self, clients: Iterable[int]) -> str:
        return ", ".join(self.transport.client_names[client] for client in clients)

    def _get_weight(self, client: int) -> float:
        if self.weighting == "replay":
            return self.exchange.replies[client].transitions
        return self.clients[client].priority if self.weighting == "priority" else 1.0


def round_up_count(count: float) -> int:
    """At least 1. The tolerance keeps 0.28 * 25 from becoming 8."""
    return max(1, math.ceil(count - 1e-9))
