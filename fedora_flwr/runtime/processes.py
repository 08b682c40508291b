"""Starts Flower's programs offline, and under a supervisor that ends them with the command."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fedora_flwr.quiet import build_offline_environment

type Process = subprocess.Popen[bytes]
START_TIMEOUT_S = 120.0


def build_flower_environment(home: Path) -> dict[str, str]:
    return build_offline_environment(home) | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


@contextmanager
def run_supervised(
    command: Sequence[str],
    directory: Path,
    environment: dict[str, str],
    output: IO[bytes] | None = None,
    grace_s: float = 0,
    remove_directory: bool = False,
) -> Iterator[Process]:
    """Runs `command` in `directory`. The yielded supervisor exits when the command does."""
    script = Path(__file__).with_name("supervisor.py")
    temporary_directory = str(directory) if remove_directory else ""
    supervisor = subprocess.Popen(
        [sys.executable, "-P", script, temporary_directory, str(grace_s), *command],
        cwd=directory,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    try:
        yield supervisor
    finally:
        supervisor.communicate()


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until_listening(port: int, process: Process) -> bool:
    """False if the process has ended, or does not open `port` on loopback in START_TIMEOUT_S."""
    deadline = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
        time.sleep(0.05)
    return False
