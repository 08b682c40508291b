"""The bearer token and the request rate limit."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from envs.common.errors import InputError

MIN_TOKEN_LENGTH = 16


def load_token(path: Path) -> bytes:
    """The token in `path`. A missing file is created, with mode 600 and a random token."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        suppress(FileExistsError),
        open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        file.write(f"{secrets.token_urlsafe(32)}\n")
    token = path.read_bytes().strip()
    if len(token) < MIN_TOKEN_LENGTH or len(token.split()) > 1:
        raise InputError(
            f"{path}: a token has at least {MIN_TOKEN_LENGTH} characters and no whitespace"
        )
    return token


def is_authorized(authorization: str, token: bytes) -> bool:
    """`authorization` is the header's value."""
    scheme, _, credentials = authorization.partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(credentials.encode(), token)


class TokenBucket:
    """Allows `rate_hz` requests per second, and a burst of one second's worth."""

    def __init__(self, rate_hz: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate_hz, self._clock = rate_hz, clock
        self._capacity = self._level = max(1.0, rate_hz)
        self._updated_s = clock()

    def try_acquire(self) -> bool:
        now_s = self._clock()
        self._level = min(self._capacity, self._level + (now_s - self._updated_s) * self._rate_hz)
        self._updated_s = now_s
        if self._level < 1:
            return False
        self._level -= 1
        return True
