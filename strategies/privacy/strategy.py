"""The strategy of a run with secure aggregation, differential privacy or both."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from strategies.errors import FederationError
from strategies.privacy import MIN_SITE_COUNT, contribution, secagg
from strategies.protocol import Failure, Parameters, Privacy, Request, RequestArrays
from strategies.strategy import RequestFields, SiteStrategy
from strategies.transport import serialization
from strategies.transport.base import build_failure_reply
from strategies.validation import find_arrays_error, find_score_error


@dataclass
class PrivateStrategy(SiteStrategy):
    """After a secure sum, every client in it appears to have replied with the mean.

    So aggregation, validation and model selection need no case for it.
    """

    privacy: Privacy = field(default_factory=Privacy)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """The baselines are summed once: two sums over different sites reveal the difference."""
        if self.clients_with_baselines or self.privacy.noise_multiplier:
            self.clients_with_baselines = set(range(len(self.clients)))
        return super().configure_train(server_round, arrays, config, grid)

    def wait_for_quorum(self) -> list[int]:
        minimum = MIN_SITE_COUNT if self.privacy.secure_aggregation else 1
        return self.transport.require_clients(
            lambda: max(minimum, self._count_clients(self.quorum))
        )

    def send_requests(self, messages: list[Message]) -> list[Message]:
        request = next(iter(self.exchange.requests.values()))
        if not self._is_summed(request):
            return super().send_requests(messages)
        by_client = dict(zip(self.exchange.requests, messages, strict=True))
        model = Parameters()
        if request.train:
            model = self.state.model.split_arrays(request.personal_parameters)[1]
        quorum_count = self._count_required_updates() if request.train else 0
        secure_sum = secagg.SecureSum(
            {client: message.content for client, message in by_client.items()},
            secagg.compute_threshold(len(messages), quorum_count),
            self._exchange_contents,
            lambda layout: sum(contribution.count_digits(model, layout)),
        )
        self.exchange.bytes_down = 0
        try:
            total = secure_sum.compute_sum()
        except serialization.DECODING_ERRORS as error:
            raise FederationError(
                f"secure aggregation failed: a site sent an invalid key or share ({error!r:.100})"
            ) from error
        replies = {}
        if total is not None:
            clients = secure_sum.contributors
            mean = contribution.decode_sum(total, len(clients), model, secure_sum.public_data)
            content = serialization.pack_payload(mean.reply, mean.model.to_groups("model"))
            replies = {client: Message(content, reply_to=by_client[client]) for client in clients}
        shortfall = Failure(
            reason=f"secure aggregation needs {secure_sum.threshold} sites, but "
            f"{len(messages) - len(secure_sum.failures)} remained"
        )
        return [
            replies.get(client)
            or build_failure_reply(message, secure_sum.failures.get(client, shortfall))
            for client, message in by_client.items()
        ]

    def receive_replies(self, messages: Iterable[Message]) -> None:
        secure_bytes = self.exchange.bytes_up
        super().receive_replies(messages)
        self.exchange.bytes_up = secure_bytes or self.exchange.bytes_up

    def _is_summed(self, request: Request) -> bool:
        return self.privacy.secure_aggregation and (request.train or self._has_scores(request))

    def _has_scores(self, request: Request) -> bool:
        if request.kind == "finish":  # summed once, like the baselines
            return not (self.privacy.secure_aggregation and self.tested_clients)
        return request.validate_model and not self.privacy.noise_multiplier

    def _exchange_contents(
        self, contents: Mapping[int, RecordDict]
    ) -> dict[int, RecordDict | Failure]:
        transport = self.transport
        messages = [
            transport.build_message(c, MessageType.TRAIN, each) for c, each in contents.items()
        ]
        self.exchange.bytes_down += sum(map(serialization.count_bytes, messages))
        replies = transport.send_requests(messages)
        self.exchange.bytes_up += sum(map(serialization.count_bytes, replies))
        return {
            transport.get_client(reply): serialization.unpack_failure(reply) or reply.content
            for reply in replies
        }

    def _build_client_requests(self, fields: Mapping[int, RequestFields]) -> dict[int, Request]:
        """The sites of a sum must do the same work, so only the sampled ones validate."""
        return super()._build_client_requests(
            {
                client: {**update, "privacy": self._get_client_privacy(client)}
                for client, update in fields.items()
                if update.get("train", True)
            }
        )

    def _get_client_privacy(self, client: int) -> Privacy:
        """A weight is at least 1, which bounds the relative error of its quantisation."""
        weight: float | None = 1.0
        if self.weighting == "priority":
            weight = self.clients[client].priority / min(each.priority for each in self.clients)
        elif self.weighting == "replay" and not self.privacy.noise_multiplier:
            weight = None
        return self.privacy.model_copy(update={"weight": weight})

    def _get_weight(self, client: int) -> float:
        if self.privacy.secure_aggregation:
            return 1.0
        return self.exchange.requests[client].privacy.weight or 1.0

    def _find_reply_error(self, client: int) -> str | None:
        """The counts and the training metrics are withheld, so they are not checked."""
        request, reply = self.exchange.requests[client], self.exchange.replies[client]
        score_count = int(self._has_scores(request))
        if error := find_score_error(reply, score_count, self.clients[client].required_metrics):
            return error
        if request.kind == "finish" and sum(map(bool, reply.baselines)) != score_count:
            return "it did not score the baselines"
        if not request.train:
            return None
        expected = RequestArrays(self.state.model.split_arrays(request.personal_parameters)[1])
        return find_arrays_error(expected, self.exchange.reply_arrays[client])
