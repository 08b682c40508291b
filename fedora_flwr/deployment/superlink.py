"""Runs Flower's SuperLink, with the changes for which it has no option.

Usage: python -m fedora_flwr.deployment.superlink ARGUMENT...
"""

from importlib import import_module
from typing import Any

from flwr.superlink.cli import flower_superlink

from fedora_flwr.deployment import FLEET_ROUTES
from fedora_flwr.deployment.peer_guard import install_guard

DATABASE_BUSY_TIMEOUT_MS = 60_000


def run_superlink() -> None:
    # With Flower's 5 s, a busy server answers 500, which loses a reply or ends the SuperExec.
    sql_mixin: Any = import_module("flwr.supercore.sql_mixin")
    pragmas = dict(sql_mixin.SQLITE_PRAGMAS) | {"busy_timeout": str(DATABASE_BUSY_TIMEOUT_MS)}
    sql_mixin.SQLITE_PRAGMAS = tuple(pragmas.items())
    # nginx's workers may run as another user. These routes require a site's signature.
    install_guard(FLEET_ROUTES)
    flower_superlink()


if __name__ == "__main__":
    run_superlink()
