import asyncio
import os
import socket

import pytest

from fedora_flwr.deployment.peer_guard import PeerGuard, get_peer_uid


@pytest.fixture
def connection():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        yield client


def test_get_peer_uid_reports_the_owner_only_while_the_socket_is_open(connection):
    client, server = connection.getsockname(), connection.getpeername()
    assert get_peer_uid(client, server) == os.geteuid()
    assert get_peer_uid(server, ("127.0.0.1", 1)) is None  # the kernel finds the listener
    connection.close()
    assert get_peer_uid(client, server) is None


@pytest.mark.parametrize(
    ("uid_offset", "path", "expected"),
    [(0, "/control", 200), (1, "/control", 403), (1, "/ok", 200)],
)
def test_peer_guard_refuses_other_users_except_on_public_paths(
    connection, uid_offset, path, expected
):
    messages = []

    async def send(message):
        messages.append(message)

    async def app(scope, receive, send):
        await send({"status": 200})

    addresses = {"client": connection.getsockname(), "server": connection.getpeername()}
    guard = PeerGuard(app, os.geteuid() + uid_offset, ["/ok"])
    asyncio.run(guard({"type": "http", "path": path, **addresses}, None, send))
    assert messages[0]["status"] == expected
