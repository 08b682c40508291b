"""Nodes of Flower's simulation engine. They are trusted, and all are expected to be present."""

import math
import time
from collections.abc import Callable
from functools import partial

from flwr.app import Message, MessageType, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from strategies.errors import BadSiteInput, FederationError
from strategies.protocol import Failure, Identity, describe_code_mismatch
from strategies.transport import serialization
from strategies.transport.base import TIMEOUT_REASON, Transport, build_failure_reply


class SimulationTransport(Transport):
    """Each node is asked which client it is."""

    default_round_timeout_s = math.inf
    poll_interval_s = 0.01  # Flower's own 0.1 s would be a tenth of a round

    def __init__(self, grid: Grid, code_hash: str) -> None:
        super().__init__(grid)
        self.code_hash = code_hash
        self._identities: dict[int, Identity] = {}  # by node id

    def count_nodes(self) -> int:
        """Nodes are still registering when a run starts, so ask one how many there will be."""
        self.wait_for_clients(lambda: 0 if self._identities else 1, self.join_timeout_s)
        if not self._identities:
            raise FederationError(f"no simulated site started in {self.join_timeout_s:g} s")
        return next(iter(self._identities.values())).simulated_sites

    def require_clients(self, get_min_count: Callable[[], int]) -> list[int]:
        return super().require_clients(lambda: len(self.client_names))

    def start_requests(self, requests: list[Message]) -> Callable[[], list[Message]]:
        message_ids = set(filter(None, self.grid.push_messages(requests)))
        return partial(self._poll_replies, requests, message_ids, self.round_timeout_s)

    def check_failure(self, client: int, failure: Failure) -> None:
        """Bad input would fail again in every round."""
        if failure.is_bad_input:
            raise BadSiteInput(f"{self.client_names[client]}: {failure.reason}")

    def _poll_replies(
        self, requests: list[Message], message_ids: set[str], timeout_s: float
    ) -> list[Message]:
        replies: dict[str, Message] = {}
        deadline = time.monotonic() + timeout_s
        while (pending := message_ids - replies.keys()) and time.monotonic() < deadline:
            time.sleep(self.poll_interval_s)
            for reply in self.grid.pull_messages(pending):
                replies[reply.metadata.reply_to_message_id] = reply
        return [
            _convert_error(request, replies.get(request.metadata.message_id))
            for request in requests
        ]

    def _find_nodes(self) -> dict[int, int]:
        if unknown_nodes := sorted(set(self.grid.get_node_ids()) - self._identities.keys()):
            self._identify_nodes(unknown_nodes)
        return {
            identity.site: node_id
            for node_id, identity in self._identities.items()
            if identity.site < len(self.client_names)
        }

    def _identify_nodes(self, node_ids: list[int]) -> None:
        queries = [Message(RecordDict(), node_id, MessageType.QUERY) for node_id in node_ids]
        message_ids = set(filter(None, self.grid.push_messages(queries)))
        for reply in self._poll_replies(queries, message_ids, self.join_timeout_s):
            if failure := serialization.unpack_failure(reply):
                raise FederationError(f"a site cannot start: {failure.reason}")
            identity = Identity.model_validate_json(serialization.unpack_payload(reply)[0])
            if identity.code != self.code_hash:
                raise BadSiteInput(
                    f"site-{identity.site}: {describe_code_mismatch(identity.code, self.code_hash)}"
                    "; under `flwr run`, stop the local SuperLink started from another directory"
                )
            self._identities[reply.metadata.src_node_id] = identity


def _convert_error(request: Message, reply: Message | None) -> Message:
    """A reply with content. Raises for an error that would recur in every round."""
    if reply is None:
        return build_failure_reply(request, Failure(reason=TIMEOUT_REASON))
    if not reply.has_error():
        return reply
    lines = (reply.error.reason or "").strip().splitlines() or ["no reason given"]
    if reply.error.code == ErrorCode.UNKNOWN:
        # Flower keeps the dead worker in its pool, where it would fail every later round.
        raise FederationError(f"a Ray worker died ({lines[0]:.200}); resume the run")
    if reply.error.code == ErrorCode.LOAD_CLIENT_APP_EXCEPTION:
        raise FederationError(f"a Ray worker cannot import fedora-flwr: {lines[-1]}")
    return build_failure_reply(request, Failure(reason=lines[-1]))
