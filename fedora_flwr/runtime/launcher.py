"""Runs a simulation for one command, in processes that are private, offline and end with it."""

import json
import os
import secrets
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from envs.common.errors import InputError
from fedora_flwr.config.loading import Overrides
from fedora_flwr.config.plugins import resolve_callables
from fedora_flwr.config.schema import SimulationSettings
from fedora_flwr.errors import RunFailed
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.preparation import RunArguments, prepare_directory, resolve_run
from fedora_flwr.runtime.job import Job, JobRequest, Log, Outcome, log_to_stderr
from fedora_flwr.runtime.processes import Process, build_flower_environment, run_supervised

CONNECT_TIMEOUT_S = 10.0
LOG_TAIL_LINE_COUNT = 15


def train(
    overrides: Overrides = (),
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    trust_code: bool = False,
    federation: str | Path | None = None,
    log: Log = log_to_stderr,
    began: float | None = None,
) -> Path:
    """Train a federation, and return its run directory.

    It is simulated, unless `federation` is the bundle of a server that runs on this machine.
    `trust_code` lets `resume` import the modules of a run directory from another user.
    """
    start_time = began or time.time()
    arguments = RunArguments(preset, config, resolve_callables(overrides), out, resume)
    if federation:
        from fedora_flwr.deployment.runs import train_deployed  # Flower is slow to import

        return train_deployed(federation, arguments, trust_code, log, start_time)
    settings = resolve_run(arguments)
    directory = prepare_directory(settings, out, resume, trust_code=trust_code)
    log(f"{settings.sites} sites, run directory {directory.path}")
    if directory.is_finished:
        log("This run has already finished.")
    else:
        outcome = simulate_runs([directory], settings.sites, settings.simulation, log, start_time)
        outcome.raise_first_error()
    return directory.path


def simulate_runs(
    directories: Sequence[RunDirectory],
    node_count: int,
    simulation: SimulationSettings,
    log: Log,
    start_time: float,
) -> Outcome:
    """Train prepared run directories in sequence, on `node_count` simulated SuperNodes."""
    if simulation.ray_address:
        _require_listening(simulation.ray_address)
    with ExitStack() as stack:
        workspace = _Workspace(stack, simulation)
        if simulation.ray_address or simulation.gpus_per_site:
            _check_cluster(workspace, simulation, directories[0])
        job = Job(workspace.directory)
        paths = [str(directory.path) for directory in directories]
        job.write_request(JobRequest(directories=paths, start_time=start_time))
        backend_config = json.dumps(_build_backend_config(simulation, node_count))
        # sys.path[0] is the script's directory, whose modules the run directory has copies of.
        import_paths = [Path(path).resolve() for path in sys.path[1:] if path]
        arguments = (job.directory, node_count, backend_config, *import_paths)
        engine = stack.enter_context(workspace.run_module("engine", *arguments))
        if outcome := job.wait_for_outcome(lambda: engine.poll() is not None, log):
            return outcome
        raise RunFailed(f"Flower stopped before the run had finished:\n{workspace.read_log_tail()}")


class _Workspace:
    """The private directory, environment and log file of a simulation's processes."""

    def __init__(self, stack: ExitStack, simulation: SimulationSettings) -> None:
        # Ray puts sockets here, and a socket's path may have only about 100 characters.
        self.directory = Path(tempfile.mkdtemp(prefix="ff", dir="/tmp"))
        stack.callback(shutil.rmtree, self.directory, ignore_errors=True)
        self.log_file = self.directory / "flower.log"
        self.output = stack.enter_context(self.log_file.open("ab"))
        self.environment = (
            build_flower_environment(self.directory)
            | build_ray_environment(simulation.ray_address)
            | {"RAY_TMPDIR": str(self.directory)}
        )

    def run_module(self, name: str, *arguments: object) -> AbstractContextManager[Process]:
        command = [sys.executable, "-P", "-m", f"{__package__}.{name}", *map(str, arguments)]
        return run_supervised(
            command, self.directory, self.environment, self.output, remove_directory=True
        )

    def read_log_tail(self) -> str:
        lines = self.log_file.read_text(errors="replace").splitlines()
        return "\n".join(lines[-LOG_TAIL_LINE_COUNT:])


def build_ray_environment(ray_address: str | None) -> dict[str, str]:
    """A local Ray gets a random token, since its ports would run code for any local user."""
    if ray_address is None:
        token = secrets.token_hex(32)
        return {"RAY_ADDRESS": "local", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    # The private HOME hides the default location of an existing cluster's token.
    token_file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", "~/.ray/auth_token")).expanduser()
    token_path = {"RAY_AUTH_TOKEN_PATH": str(token_file.resolve())} if token_file.exists() else {}
    return {"RAY_ADDRESS": ray_address} | token_path


def _build_backend_config(simulation: SimulationSettings, node_count: int) -> dict[str, object]:
    cpus_per_site = simulation.cpus_per_site
    # Ray starts a worker per core, and each imports torch: start no more than there are sites.
    cpu_count = max(cpus_per_site, min(os.process_cpu_count() or 1, node_count * cpus_per_site))
    return {
        "client_resources": {"num_cpus": cpus_per_site, "num_gpus": simulation.gpus_per_site},
        "init_args": {} if simulation.ray_address else {"num_cpus": cpu_count},
    }


def _require_listening(ray_address: str) -> None:
    """Ray itself would retry for many minutes."""
    host, _, port = ray_address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise InputError(f"simulation.ray_address: expected HOST:PORT (got {ray_address!r})")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray cluster answers at {ray_address} ({error})") from None


def _check_cluster(
    workspace: _Workspace, simulation: SimulationSettings, directory: RunDirectory
) -> None:
    error_file = workspace.directory / "errors.txt"
    arguments = (simulation.cpus_per_site, simulation.gpus_per_site, directory.path, error_file)
    with workspace.run_module("cluster", *arguments) as check:
        check.wait()
    if not error_file.exists():
        raise RunFailed(
            f"cannot use Ray; is this machine a node of the cluster?\n{workspace.read_log_tail()}"
        )
    if errors := error_file.read_text(encoding="utf-8"):
        raise InputError(errors)
