"""A site's SuperNode: Flower's Fleet connection, with the installed ClientApp in this process.

Usage: python -m fedora_flwr.deployment.node BUNDLE

`flower-supernode` sleeps 3 s between polls, and for each message starts a process that runs the
app that the server sends. This loop downloads no app and opens no port.
"""

import logging
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL, ErrorCode
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.exit import register_signal_handlers
from flwr.supercore.inflatable import inflatable_object, inflatable_utils
from flwr.supercore.retry import exponential
from flwr.supercore.run import RunNotRunningException
from flwr.supercore.telemetry import EventType
from flwr.supernode.fleet_http_connection import http_request_response

from fedora_flwr import client_app
from fedora_flwr.deployment import BUNDLE_KEY
from fedora_flwr.deployment.authentication import read_node_key
from fedora_flwr.deployment.bundles import SiteBundle, format_address
from fedora_flwr.runtime.job import log_to_stdout as log
from strategies.transport.deployment import MIN_POLL_INTERVAL_S, compute_poll_interval
from strategies.transport.framing import join_frames, split_into_frames

MAX_POLL_INTERVAL_S = 3


class FleetConnection(NamedTuple):
    """The tuple that Flower's `http_request_response` yields."""

    node_id: int
    receive: Callable[[], tuple[Message, ObjectTree] | None]
    send: Callable[[Message, ObjectTree, float], tuple[set[str], str]]
    get_run: Any
    get_fab: Any
    pull_object: Callable[[int, str], bytes]
    push_object: Callable[[int, str, str, bytes], None]
    confirm_message: Callable[[int, str], None]


def run_node(bundle: SiteBundle) -> None:
    """Returns, or exits the process, when the SuperLink refuses this site."""
    site, key = bundle.read(), read_node_key(bundle)
    logging.getLogger("flwr").setLevel(logging.WARNING)
    _shorten_heartbeat_interval()
    register_signal_handlers(EventType.RUN_SUPERNODE_LEAVE)
    address, ca_certificate = format_address(site.host, site.port), bundle.ca_certificate
    with http_request_response(
        address, False, ca_certificate.read_bytes(), (key, key.public_key())
    ) as functions:
        log(f"{site.name} is connected")
        connection, last_message_time = FleetConnection(*functions), time.monotonic()
        while True:
            if received := connection.receive():
                _handle_message(connection, bundle.path, *received)
                last_message_time = time.monotonic()
            idle_s = time.monotonic() - last_message_time
            time.sleep(compute_poll_interval(idle_s, MAX_POLL_INTERVAL_S))


def _shorten_heartbeat_interval() -> None:
    """The SuperLink lists a node as offline after two intervals. Flower's 30 s has no setting."""
    heartbeat = vars(import_module("flwr.supercore.heartbeat"))
    for names in (heartbeat, vars(import_module("flwr.supernode.fleet_http_connection"))):
        names["HEARTBEAT_DEFAULT_INTERVAL"] = HEARTBEAT_MIN_INTERVAL
    # With Flower's backoff of up to 20 s, a node could expire after the server has come back.
    heartbeat["exponential"] = lambda max_delay: exponential(max_delay=MAX_POLL_INTERVAL_S)


def _handle_message(
    connection: FleetConnection, bundle: Path, envelope: Message, tree: ObjectTree
) -> None:
    """A message that cannot be transferred is dropped, which the server's probe detects."""
    run_id = envelope.metadata.run_id
    try:
        message = _pull_message(connection, run_id, tree)
        context = Context(run_id, connection.node_id, {BUNDLE_KEY: str(bundle)}, RecordDict(), {})
        try:
            reply = client_app.app(message, context)
        except Exception as error:
            log(f"error: {type(error).__name__}: {error}")
            code = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
            reply = Message(Error(code, type(error).__name__), reply_to=message)
        _push_reply(connection, run_id, reply)
    except RunNotRunningException:
        log("warning: dropped a message of a run that has stopped")
    except Exception as error:
        log(f"warning: dropped a message: {type(error).__name__}: {error}")


def _pull_message(connection: FleetConnection, run_id: int, tree: ObjectTree) -> Message:
    try:
        message = inflatable_utils.pull_and_inflate_object_from_tree(
            tree,
            partial(connection.pull_object, run_id),
            lambda object_id: None,
            return_type=Message,
            initial_backoff=MIN_POLL_INTERVAL_S,  # if the server is still uploading
        )
    finally:  # the SuperLink offers an unconfirmed message again, before all later ones
        connection.confirm_message(run_id, tree.object_id)
    message.metadata.__dict__["_message_id"] = tree.object_id
    message.content = join_frames(message.content)
    return message


def _push_reply(connection: FleetConnection, run_id: int, reply: Message) -> None:
    if reply.has_content():
        reply.content = split_into_frames(reply.content)
    with inflatable_object.no_object_id_recompute():
        reply.metadata.__dict__["_message_id"] = reply.object_id
        object_ids, session_id = connection.send(reply, inflatable_object.get_object_tree(reply), 0)
        inflatable_utils.push_objects(
            inflatable_object.get_all_nested_objects(reply),
            partial(connection.push_object, run_id, session_id),
            object_ids_to_push=object_ids,
        )


if __name__ == "__main__":
    run_node(SiteBundle(sys.argv[1]))
