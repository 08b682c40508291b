"""Restricts the loopback port of a SuperLink to the Unix user who runs it.

Flower's control and runtime routes have no login, and its task tokens are visible to every user
on the command lines of its processes. So each request is authorised by the owner of the client's
socket, which the Linux kernel reports (sock_diag(7)).
"""

import os
import socket
import struct
from collections.abc import Awaitable, Callable, Collection, MutableMapping
from typing import Any

from fedora_flwr.errors import RunFailed

type Address = tuple[str, int]
type AsgiApp = Callable[[MutableMapping[str, Any], Any, Any], Awaitable[None]]

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, TCP_ESTABLISHED = 4, 20, 1, 1
NETLINK_HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence number, port id
DIAG_REQUEST = struct.Struct("=BB2xI")  # family, protocol, states; a socket id follows
# Ports, addresses, any interface, no cookie.
SOCKET_ID, NO_COOKIE = struct.Struct("!HH16s16s4x8s"), b"\xff" * 8
DIAG_REPLY = struct.Struct("=xB62xII")  # state, uid, inode


def get_peer_uid(client: Address, server: Address) -> int | None:
    """The owner of the client's end of a local IPv4 TCP connection. None if it is not open."""
    addresses = (socket.inet_aton(host) for host, _ in (client, server))
    body = DIAG_REQUEST.pack(socket.AF_INET, socket.IPPROTO_TCP, 1 << TCP_ESTABLISHED)
    body += SOCKET_ID.pack(client[1], server[1], *addresses, NO_COOKIE)
    length = NETLINK_HEADER.size + len(body)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as netlink:
        netlink.send(NETLINK_HEADER.pack(length, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0) + body)
        reply = netlink.recv(4096)
    if NETLINK_HEADER.unpack_from(reply)[1] != SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = DIAG_REPLY.unpack_from(reply, NETLINK_HEADER.size)
    # A socket that its process has closed is reported with uid 0, which would pass for root's.
    return uid if state == TCP_ESTABLISHED and inode else None


def require_peer_uids() -> None:
    """Fail at start-up on a system where the guard would refuse every request."""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        try:
            uid = get_peer_uid(client.getsockname(), server.getsockname())
        except AttributeError, OSError:
            uid = None
    if uid != os.geteuid():
        raise RunFailed(
            "this system does not report the owner of a TCP connection, so other users cannot "
            "be refused. Use Linux with sock_diag (CONFIG_INET_DIAG), and allow AF_NETLINK"
        )


class PeerGuard:
    """ASGI middleware that answers 403 to every user but `uid`, except on `public_paths`."""

    def __init__(self, app: AsgiApp, uid: int, public_paths: Collection[str]) -> None:
        self.app, self.uid, self.public_paths = app, uid, public_paths

    async def __call__(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or self._is_authorized(scope):
            await self.app(scope, receive, send)
        else:
            from starlette.responses import PlainTextResponse

            message = "This port serves only the Unix user who started it.\n"
            await PlainTextResponse(message, status_code=403)(scope, receive, send)

    def _is_authorized(self, scope: MutableMapping[str, Any]) -> bool:
        client, server = scope["client"], scope["server"]
        return scope["path"] in self.public_paths or (
            bool(client and server) and get_peer_uid(client, server) == self.uid
        )


def install_guard(public_paths: Collection[str]) -> None:
    """Guard every Uvicorn server of this process. Flower has no option to add middleware."""
    import uvicorn

    load = uvicorn.Config.load

    def load_guarded(config: Any) -> None:
        load(config)
        # Outermost: Uvicorn's own middleware replaces `client` with an X-Forwarded-For header.
        config.loaded_app = PeerGuard(config.loaded_app, os.geteuid(), public_paths)

    uvicorn.Config.load = load_guarded  # type: ignore[method-assign,assignment]
