"""The listening socket and the Uvicorn server."""

import socket
from collections.abc import Callable, Mapping
from pathlib import Path

import uvicorn

from envs.common.errors import InputError
from envs.common.fields import validate_model
from fedora_flwr.inference.http.app import HttpLimits, create_app
from fedora_flwr.inference.http.security import load_token
from fedora_flwr.inference.service import Service

DEFAULT_HOST = "127.0.0.1"
MAX_CONNECTIONS = 1000
SHUTDOWN_TIMEOUT_S = 5


def open_listener(address: str) -> socket.socket:
    """`address` is [HOST:]PORT, with an IPv6 host in brackets. Port 0 picks a free one."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65_535):
        raise InputError(f"--http: expected [HOST:]PORT (got {address!r})")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host.strip("[]") or DEFAULT_HOST, int(port)), family=family)
    # Accepted sockets inherit it. Without it a reply's body waits for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve_http(
    service: Service,
    address: str,
    token_path: Path,
    limits: Mapping[str, float],
    announce: Callable[[str, str], None],
) -> None:
    """Serve until SIGINT or SIGTERM. `announce` is called once connections are accepted."""
    config = uvicorn.Config(
        create_app(service, load_token(token_path), validate_model(HttpLimits, limits)),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
    )
    with open_listener(address) as listener:
        announce(f"Listening: {format_url(listener)}", f"Token: {token_path}")
        uvicorn.Server(config).run([listener])
