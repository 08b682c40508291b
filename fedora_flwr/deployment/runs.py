"""`fedora-flwr train --federation`: a run on the server's SuperLink, monitored from its machine."""

import shlex
import shutil
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import httpx

from clients.storage.files import write_atomically
from fedora_flwr.deployment.bundles import ServerBundle, hold_lock
from fedora_flwr.deployment.control import CONTROL_ERRORS, ControlClient, connect_to_superlink
from fedora_flwr.deployment.run_settings import resolve_deployed_run
from fedora_flwr.errors import RunFailed
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.preparation import RunArguments, prepare_directory
from fedora_flwr.runtime.job import Job, JobRequest, Log

STATUS_POLL_INTERVAL_S = 3.0


def train_deployed(
    federation: str | Path, arguments: RunArguments, trust_code: bool, log: Log, start_time: float
) -> Path:
    bundle = ServerBundle(federation)
    settings = resolve_deployed_run(bundle.read().sites, arguments)
    with hold_lock(bundle.sites_lock):
        pass  # a server that is starting holds this until it is ready
    busy = "this federation is training already; its sites do one run at a time"
    with hold_lock(bundle.state / "train.lock", busy), connect_to_superlink(bundle) as control:
        control.stop_runs()  # a command that was killed has left its run behind
        directory = prepare_directory(
            settings,
            arguments.output_directory,
            arguments.resume,
            simulated=False,
            trust_code=trust_code,
        )
        log(f"{settings.sites} sites, run directory {directory.path}")
        log("Each site takes its hardware, links and applications from its own site.yaml.")
        if directory.has_work_left:
            _run_job(control, _create_job(bundle), directory, log, start_time)
        else:
            log("This run has already finished.")
    return directory.path


def _create_job(bundle: ServerBundle) -> Job:
    """In a new directory, since a run that was just stopped may still write to its own."""
    shutil.rmtree(bundle.state / "jobs", ignore_errors=True)
    directory = bundle.state / "jobs" / uuid4().hex
    directory.mkdir(parents=True)
    return Job(directory)


def _run_job(
    control: ControlClient, job: Job, directory: RunDirectory, log: Log, start_time: float
) -> None:
    job.write_request(JobRequest(directories=[str(directory.path)], start_time=start_time))
    run_id, last_poll_time = control.start_run(job), time.monotonic()

    def has_ended() -> bool:
        nonlocal last_poll_time
        if time.monotonic() < last_poll_time + STATUS_POLL_INTERVAL_S:
            return False
        last_poll_time = time.monotonic()
        # On a full disk neither Flower nor the ServerApp can record that the run has failed.
        write_atomically(job.directory / "disk-space-probe", bytes(4096))
        try:
            return run_id not in control.list_unfinished_runs()
        except httpx.ConnectError:
            return True
        except CONTROL_ERRORS:  # an overloaded server does not end the run
            return False

    try:
        outcome = job.wait_for_outcome(has_ended, log)
    except BaseException:
        with suppress(*CONTROL_ERRORS):
            control.stop_runs()
        raise
    if outcome is None:
        raise RunFailed(
            "the server stopped before the run had finished. Once it is running, continue with: "
            f"--out {shlex.quote(str(directory.path))} --resume"
        )
    outcome.raise_first_error()
