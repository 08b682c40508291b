"""The Unix socket between a site's ClientApp and its resident process: one request a connection."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from flwr.app import RecordDict

from strategies.protocol import Failure
from strategies.transport.framing import decode_content, encode_content
from strategies.transport.serialization import pack_failure

CONNECT_TIMEOUT_S = 60.0  # a restarted process listens within seconds, before it imports torch
CONNECT_INTERVAL_S = 0.1
CRASH_REASON = "its site process ended without a reply"


def create_listener(state_directory: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _open_socket_path(state_directory) as path:
        path.unlink(missing_ok=True)
        listener.bind(str(path))
    listener.listen()
    return listener


def serve_requests(listener: socket.socket, answer: Callable[[RecordDict], RecordDict]) -> NoReturn:
    while True:
        # The node may be restarted while it waits for a reply.
        with suppress(ConnectionError, EOFError), Connection(listener.accept()[0].detach()) as peer:
            peer.send_bytes(encode_content(answer(decode_content(peer.recv_bytes()))))


def forward_request(state_directory: Path, content: RecordDict) -> RecordDict:
    """The resident process's reply, or a failure as soon as that process ends."""
    try:
        with _connect_to_listener(state_directory) as peer:
            peer.send_bytes(encode_content(content))
            return decode_content(peer.recv_bytes())
    except ConnectionError, EOFError, FileNotFoundError:
        return pack_failure(Failure(reason=CRASH_REASON))


def _connect_to_listener(state_directory: Path) -> Connection:
    deadline = time.monotonic() + CONNECT_TIMEOUT_S
    while True:
        with socket.socket(socket.AF_UNIX) as client, _open_socket_path(state_directory) as path:
            try:
                client.connect(str(path))
                return Connection(client.detach())
            except ConnectionRefusedError, FileNotFoundError:
                if time.monotonic() >= deadline:
                    raise
        time.sleep(CONNECT_INTERVAL_S)


@contextmanager
def _open_socket_path(state_directory: Path) -> Iterator[Path]:
    """In a directory of mode 0700, named by its descriptor: a socket's path has 107 bytes."""
    directory = state_directory / "socket"
    directory.mkdir(mode=0o700, exist_ok=True)
    directory.chmod(0o700)  # a copy of the bundle may have changed the mode
    descriptor = os.open(directory, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}/site")
    finally:
        os.close(descriptor)
