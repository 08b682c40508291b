"""The Transport interface: which Flower node is which client, and the exchange of messages."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from strategies.errors import FederationError
from strategies.protocol import Failure
from strategies.transport import serialization

TIMEOUT_REASON = "it did not answer in time"


class Transport(ABC):
    """A client is an index into `client_names`. Nodes that are not clients get no request."""

    default_round_timeout_s: float
    poll_interval_s: float

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.client_names: list[str] = []
        self.round_timeout_s, self.join_timeout_s = math.inf, 300.0
        self._node_ids: dict[int, int] = {}  # by connected client

    @property
    def enrolled_clients(self) -> list[int]:
        """The clients that count towards the quorum, whether or not they are connected."""
        return list(range(len(self.client_names)))

    def wait_for_clients(self, get_min_count: Callable[[], int], timeout_s: float) -> list[int]:
        """The connected clients, once there are enough or `timeout_s` has passed.

        The minimum is a function, since a site may be revoked during the wait.
        """
        deadline = time.monotonic() + timeout_s
        while True:
            self._node_ids = self._find_nodes()
            if len(self._node_ids) >= get_min_count() or time.monotonic() >= deadline:
                return sorted(self._node_ids)
            time.sleep(self.poll_interval_s)

    def require_clients(self, get_min_count: Callable[[], int]) -> list[int]:
        connected = self.wait_for_clients(get_min_count, self.join_timeout_s)
        if len(connected) < get_min_count():
            absent = [self.client_names[c] for c in self.enrolled_clients if c not in connected]
            raise FederationError(
                f"only {len(connected)} of the {get_min_count()} site(s) needed were connected "
                f"after {self.join_timeout_s:g} s; missing: {', '.join(absent) or 'all'}"
            )
        return connected

    def build_message(self, client: int, message_type: str, content: RecordDict) -> Message:
        # A message expires with its round, so a slow site does not accumulate a backlog.
        ttl = self.round_timeout_s if math.isfinite(self.round_timeout_s) else None
        return Message(content, self._node_ids[client], message_type, ttl=ttl)

    def get_client(self, reply: Message) -> int:
        source = reply.metadata.src_node_id
        return next(client for client, node_id in self._node_ids.items() if node_id == source)

    def send_requests(self, requests: list[Message]) -> list[Message]:
        return self.start_requests(requests)()

    @abstractmethod
    def start_requests(self, requests: list[Message]) -> Callable[[], list[Message]]:
        """Send `requests`, and return a function that waits for the replies.

        Each request gets exactly one: its client's, or one that holds a `Failure`.
        """

    @abstractmethod
    def check_failure(self, client: int, failure: Failure) -> None:
        """Raise if the run must not continue without `client`, whatever the quorum."""

    @abstractmethod
    def _find_nodes(self) -> dict[int, int]:
        """The node id of each connected client."""


def build_failure_reply(request: Message, failure: Failure) -> Message:
    return Message(serialization.pack_failure(failure), reply_to=request)
