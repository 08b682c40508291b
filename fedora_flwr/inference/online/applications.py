"""Turns the `app` of a request into an `Application`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envs.common.errors import InputError, add_error_context
from envs.model.application import Application
from envs.readers import parse_application, read_application
from envs.readers.units import UnitSettings

MAX_APP_FILE_BYTES = 16_000_000
MAX_CACHED_LENGTH, CACHE_SIZE = 32_000, 128


class ApplicationLoader:
    """Caches inline applications: sites repeat them, and parsing is a third of a request."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, UnitSettings], Application] = {}

    def load_application(
        self, app: Application | Mapping[str, Any] | str | Path, units: UnitSettings
    ) -> Application:
        if isinstance(app, Application):
            return app
        if isinstance(app, str | Path):
            return _read_application_file(app, units)
        key = repr(app), units
        with add_error_context("app"):
            application = self._cache.pop(key, None) or parse_application(app, units)
        if type(app) is dict and len(key[0]) <= MAX_CACHED_LENGTH:
            self._cache[key] = application
            if len(self._cache) > CACHE_SIZE:
                del self._cache[next(iter(self._cache))]  # the least recently used
        return application


def _read_application_file(path: str | Path, units: UnitSettings) -> Application:
    # Reading a FIFO or a device blocks, as does reading some files of size 0 in /proc.
    if not (os.path.isfile(path) and 0 < Path(path).stat().st_size <= MAX_APP_FILE_BYTES):  # noqa: PTH113
        raise InputError(
            f"app: {str(path)!r:.200} is not a regular file of 1 to {MAX_APP_FILE_BYTES:,} bytes"
        )
    try:
        return read_application(path, units).application
    except InputError as error:
        # The reader's message may quote the file, which the requester may have no right to read.
        raise InputError(
            f"app: {str(path)!r:.200} is not a valid application; `fedora-flwr inspect` says why"
        ) from error
