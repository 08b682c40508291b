"""SuperNodes on other machines. They may fail at any time, and only signed replies count."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_utils import pull_objects

from strategies.protocol import Failure
from strategies.transport import serialization
from strategies.transport.base import TIMEOUT_REASON, Transport, build_failure_reply
from strategies.transport.framing import join_frames, split_into_frames
from strategies.transport.signing import (
    ServerCredentials,
    SignatureError,
    sign_request,
    verify_reply,
)

type SiteKeys = Mapping[str, EllipticCurvePublicKey]  # by name, of the sites that are not revoked

MIN_POLL_INTERVAL_S, POLL_BACKOFF = 0.1, 0.1
PROBE_DELAY_S = 30.0
# The last poll blocks if the reply is large or incomplete. An online node's is probably complete.
OFFLINE_POLL_TIMEOUT_S, ONLINE_POLL_TIMEOUT_S = 5.0, 60.0
MAX_REASON_LENGTH = 500


def compute_poll_interval(waited_s: float, max_interval_s: float) -> float:
    """Polling adds at most a tenth to a wait, and a long wait costs the SuperLink few queries."""
    return min(max(POLL_BACKOFF * waited_s, MIN_POLL_INTERVAL_S), max_interval_s)


class _ReplyPoller:
    """Polls for the signed reply to one message.

    Flower's pull blocks for minutes on a reply whose upload broke off, and raises on a malformed
    one. Either would lose the other replies of the same call, so each message has a thread.
    """

    def __init__(self, request: Message, verify: Callable[[RecordDict], RecordDict]) -> None:
        self.request, self.verify = request, verify
        self.content: RecordDict | None = None
        self.rejection: str | None = None  # why the last reply that arrived was discarded
        self.last_poll_time = -math.inf  # the start of the last poll that has returned
        self.stop_event = threading.Event()

    def poll_grid(self, grid: Grid, max_interval_s: float) -> None:
        first_poll_time = time.monotonic()
        while True:
            start_time = time.monotonic()
            try:
                for reply in grid.pull_messages([self.request.metadata.message_id]):
                    self._accept_reply(reply)
            except Exception:
                self.rejection = "its reply could not be read"
            self.last_poll_time = start_time
            interval_s = compute_poll_interval(start_time - first_poll_time, max_interval_s)
            if self.content is not None or self.stop_event.wait(interval_s):
                return

    def _accept_reply(self, reply: Message) -> None:
        if reply.has_error():
            self.rejection = (
                "it answers with an unsigned error, so it may run another version or lack its "
                "key; that site's log says more"
            )
            return
        try:
            self.content = self.verify(join_frames(reply.content))
        except SignatureError:
            self.rejection = "its reply has no valid signature"


@dataclass
class _PendingRequest:
    client: int
    poller: _ReplyPoller
    probe: _ReplyPoller | None = None
    failure_reason: str | None = None  # set once no further reply is expected
    failure_time: float = math.inf
    deadline: float = math.inf  # of the last poll

    def mark_failed(self, reason: str, poll_timeout_s: float) -> None:
        self.failure_reason, self.failure_time = reason, time.monotonic()
        self.deadline = self.failure_time + poll_timeout_s


class DeploymentTransport(Transport):
    """A node is the site under whose name the operator registered its key.

    Flower sends no error for a dead node or a lost message. A dead node leaves the grid's
    list. A SuperNode handles its messages in order, so if it answers a later probe, it has lost
    the request.
    """

    default_round_timeout_s = 300.0
    poll_interval_s = 1.0  # at most; a call per site, and each costs the SuperLink a database query

    def __init__(
        self, grid: Grid, credentials: ServerCredentials, read_site_keys: Callable[[], SiteKeys]
    ) -> None:
        super().__init__(grid)
        self.credentials, self.read_site_keys = credentials, read_site_keys
        self._site_keys = read_site_keys()
        self._sequence_numbers = itertools.count(1)
        # The grid waits 1 s for a reply that is still being uploaded, and has no setting for that.
        cast(dict, pull_objects.__kwdefaults__)["initial_backoff"] = MIN_POLL_INTERVAL_S

    @property
    def enrolled_clients(self) -> list[int]:
        return [client for client, name in enumerate(self.client_names) if name in self._site_keys]

    def list_connected_sites(self) -> dict[str, int]:
        """The node id of each enrolled site that is online, whether or not it is in the run."""
        self._site_keys = self.read_site_keys()
        nodes = sorted(self.grid.get_nodes(), key=lambda node: node.name)
        return {node.name: node.node_id for node in nodes if node.name in self._site_keys}

    def start_requests(self, requests: list[Message]) -> Callable[[], list[Message]]:
        clients = {node_id: client for client, node_id in self._node_ids.items()}
        by_client = {clients[request.metadata.dst_node_id]: request for request in requests}
        pending = [_PendingRequest(*item) for item in self._push_messages(by_client).items()]
        return partial(self._collect_replies, pending, time.monotonic())

    def check_failure(self, client: int, failure: Failure) -> None:
        """Only the quorum decides: one site must not be able to end a run."""

    def _find_nodes(self) -> dict[int, int]:
        sites = self.list_connected_sites()
        return {index: sites[name] for index, name in enumerate(self.client_names) if name in sites}

    def _push_messages(self, messages: Mapping[int, Message]) -> dict[int, _ReplyPoller]:
        pollers = {}
        for client, message in messages.items():
            key, run_id = self._site_keys[self.client_names[client]], self.grid.run.run_id
            sequence_number = next(self._sequence_numbers)
            digest = sign_request(message.content, self.credentials, key, run_id, sequence_number)
            verify = partial(verify_reply, site_key=key, request_digest=digest)
            message.content = split_into_frames(message.content)
            pollers[client] = _ReplyPoller(message, verify)
        accepted_ids = set(filter(None, self.grid.push_messages(list(messages.values()))))
        for poller in pollers.values():
            if poller.request.metadata.message_id in accepted_ids:
                arguments = (self.grid, self.poll_interval_s)
                threading.Thread(target=poller.poll_grid, args=arguments, daemon=True).start()
            else:
                poller.rejection = "the SuperLink did not accept its request"
                poller.stop_event.set()
        return pollers

    def _collect_replies(self, requests: list[_PendingRequest], start_time: float) -> list[Message]:
        online_node_ids, listing_time = set(self._node_ids.values()), start_time
        try:
            while time.monotonic() < start_time + self.round_timeout_s:
                if not (pending := [each for each in requests if not _is_settled(each)]):
                    break
                if time.monotonic() > listing_time + self.poll_interval_s:
                    online_node_ids, listing_time = set(self.grid.get_node_ids()), time.monotonic()
                for request in pending:
                    self._check_liveness(request, online_node_ids, start_time)
                time.sleep(self.poll_interval_s / 100)
        finally:
            for request in requests:
                for poller in filter(None, (request.poller, request.probe)):
                    poller.stop_event.set()
        self._site_keys = self.read_site_keys()
        return [self._build_reply(request) for request in requests]

    def _check_liveness(
        self, request: _PendingRequest, online_node_ids: set[int], start_time: float
    ) -> None:
        poller, probe = request.poller, request.probe
        if request.failure_reason or poller.content is not None:
            return
        if self._node_ids[request.client] not in online_node_ids:
            request.mark_failed("it went offline", OFFLINE_POLL_TIMEOUT_S)
        elif probe is None:
            if poller.rejection or time.monotonic() > start_time + PROBE_DELAY_S:
                query = self.build_message(request.client, MessageType.QUERY, RecordDict())
                request.probe = self._push_messages({request.client: query})[request.client]
        elif probe.content is not None or (probe.rejection and poller.rejection):
            reason = poller.rejection or "its request or its reply was lost"
            request.mark_failed(reason, ONLINE_POLL_TIMEOUT_S)

    def _build_reply(self, request: _PendingRequest) -> Message:
        """Addressed from the request, since a reply's own metadata is not signed."""
        poller = request.poller
        if self.client_names[request.client] not in self._site_keys:
            return build_failure_reply(poller.request, Failure(reason="it was revoked"))
        if poller.content is None:
            reason = request.failure_reason or poller.rejection or TIMEOUT_REASON
            return build_failure_reply(poller.request, Failure(reason=reason))
        reply = Message(poller.content, reply_to=poller.request)
        failure = serialization.unpack_reply(reply) if "failure" in reply.content else None
        if isinstance(failure, Failure):  # the server prints its reason
            reason = "".join(filter(str.isprintable, failure.reason[:MAX_REASON_LENGTH]))
            return build_failure_reply(
                poller.request, failure.model_copy(update={"reason": reason})
            )
        return reply


def _is_settled(request: _PendingRequest) -> bool:
    """A failed request gets one more poll, for a reply that arrived just before the failure."""
    poller = request.poller
    return (
        poller.last_poll_time > request.failure_time
        or time.monotonic() > request.deadline
        or poller.content is not None
        or poller.stop_event.is_set()
    )
