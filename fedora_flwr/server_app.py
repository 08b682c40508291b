"""The Flower ServerApp: one run from the run config, or a job's list of runs."""

import shlex
import time
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.error import FlowerError

from envs.common.errors import InputError
from fedora_flwr.config.plugins import use_modules
from fedora_flwr.deployment.authentication import build_transport
from fedora_flwr.deployment.bundles import ServerBundle
from fedora_flwr.deployment.run_settings import resolve_deployed_run
from fedora_flwr.errors import describe_error
from fedora_flwr.installation import compute_code_hash
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.preparation import RunArguments, prepare_directory, resolve_run
from fedora_flwr.runtime.job import Job, Log, Outcome, log_to_stdout
from fedora_flwr.server.trainer import Trainer
from strategies.errors import FederationError
from strategies.transport.base import Transport
from strategies.transport.simulation import SimulationTransport

EXPECTED_ERRORS = (InputError, FederationError, FlowerError)
app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    if job_directory := context.run_config.get("job"):
        run_job(build_transport(grid, _get_server_bundle()), Job(Path(str(job_directory))))
        return
    try:
        run_from_config(grid, context)
    except Exception as error:
        log_to_stdout(f"failed: {describe_error(error, EXPECTED_ERRORS)}")
        raise
    log_to_stdout("done")


def run_simulated_job(grid: Grid, job_directory: Path) -> None:
    run_job(SimulationTransport(grid, compute_code_hash()), Job(job_directory))


def run_job(transport: Transport, job: Job) -> None:
    """One failed run does not stop the others."""
    request, outcome = job.read_request(), Outcome()
    start_time = request.start_time
    for position, path in enumerate(request.directories, start=1):
        if len(request.directories) > 1:
            job.write_log(f"\nRun {position} of {len(request.directories)}: {path}")
        try:
            _train_directory(transport, RunDirectory(path), job.write_log, start_time)
        except Exception as error:
            outcome.errors[path] = describe_error(error, EXPECTED_ERRORS)
            outcome.status = max(outcome.status, 2 if isinstance(error, InputError) else 1)
        start_time = time.time()
    job.write_outcome(outcome)


def run_from_config(grid: Grid, context: Context) -> None:
    """For `flwr run`."""
    start_time, arguments = time.time(), _parse_run_config(context)
    transport: Transport
    if is_simulated := grid.run.primary_task_type == "flwr-simulation":
        transport = SimulationTransport(grid, compute_code_hash())
        node_count = transport.count_nodes()
        config = resolve_run(arguments, default_sites=node_count)
        if config.sites != node_count:
            raise InputError(
                f"sites={config.sites}, but there are {node_count} SuperNodes. Add: "
                f'--federation-config "num-supernodes={config.sites} client-resources-num-cpus=1"'
            )
    else:
        transport = build_transport(grid, _get_server_bundle())
        config = resolve_deployed_run(_get_server_bundle().read().sites, arguments)
    directory = prepare_directory(
        config, arguments.output_directory, arguments.resume, is_simulated
    )
    log_to_stdout(f"{config.sites} sites, run directory {directory.path}")
    _train_directory(transport, directory, log_to_stdout, start_time)


def _parse_run_config(context: Context) -> RunArguments:
    values = context.run_config
    for key, value in values.items():
        if not isinstance(value, bool if key == "resume" else str):
            expected = "true or false" if key == "resume" else "a string"
            raise InputError(f"{key}: expected {expected}")
    overrides = shlex.split(str(values["overrides"]))
    overrides += [f"method={values['method']}"] if values["method"] else []
    preset, config, output_directory = (str(values[key]) for key in ("preset", "config", "out"))
    return RunArguments(preset, config, overrides, output_directory, bool(values["resume"]))


def _get_server_bundle() -> ServerBundle:
    """`fedora-flwr deploy server` runs the SuperLink in its bundle's state directory."""
    return ServerBundle(Path.cwd().parent)


def _train_directory(
    transport: Transport, directory: RunDirectory, log: Log, start_time: float
) -> None:
    with directory.hold_lock(), use_modules(directory.modules):
        if directory.has_work_left:
            Trainer(transport, directory, log, start_time).run()
        else:
            log("This run has already finished.")
