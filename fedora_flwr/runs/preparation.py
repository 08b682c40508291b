"""From a command's arguments to a run directory that is ready to train. Bad input stops here."""

from pathlib import Path
from typing import NamedTuple

from clients.algorithms.registry import build_algorithm
from clients.imports import import_object
from clients.problems.base import make_problem
from envs.common.errors import InputError
from fedora_flwr.config.aggregators import build_aggregator, build_compressors
from fedora_flwr.config.loading import Overrides, load_config, load_resume_config
from fedora_flwr.config.plugins import (
    copy_modules,
    record_trusted_modules,
    require_trusted_modules,
    use_local_modules,
    use_modules,
)
from fedora_flwr.config.privacy import build_privacy
from fedora_flwr.config.schema import Config
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runtime.job import log_to_stderr
from fedora_flwr.server.initialization import load_initial_parameters


class RunArguments(NamedTuple):
    preset: str | None
    config: str | Path | None
    overrides: Overrides
    output_directory: str | Path | None
    resume: bool


def find_resumed_directory(
    output_directory: str | Path | None, resume: bool
) -> RunDirectory | None:
    """None also for a run that was killed before it had written its configuration."""
    directory = RunDirectory(output_directory) if resume and output_directory else None
    return directory if directory and directory.config_file.exists() else None


def resolve_run(arguments: RunArguments, default_sites: int | None = None) -> Config:
    """A run that has written nothing resumes by starting, if the arguments describe it."""
    preset, config, overrides, output_directory, resume = arguments
    if resume:
        if not output_directory:
            raise InputError("to resume, name the run's directory with --out")
        directory = RunDirectory(output_directory)
        if directory.config_file.exists() or not (preset or config or overrides):
            return load_resume_config(directory.read_config(), preset, config, overrides)
    return load_config(preset, config, overrides, default_sites)


def prepare_directory(
    config: Config,
    output_directory: str | Path | None,
    resume: bool,
    simulated: bool = True,
    trust_code: bool = False,
) -> RunDirectory:
    if directory := find_resumed_directory(output_directory, resume):
        if directory.has_work_left:
            check_resume(config, directory, trust_code)
        with directory.hold_lock():
            directory.write_config(config)
            copy_modules(config, directory.modules, directory.path)
    else:
        check_run(config, simulated)
        directory = RunDirectory.create(output_directory, config)
        copy_modules(config, directory.modules)
        record_trusted_modules(directory.modules)
    is_slow = config.training.updates == "per_step" and config.env.id is None
    if is_slow and simulated and not directory.is_finished:
        _announce_duration(config, directory)
    return directory


def check_run(config: Config, simulated: bool = True) -> None:
    """Load all that the settings name, without writing anything."""
    with use_local_modules(config):
        build_privacy(config, build_aggregator(config))
        build_compressors(config)
        if config.init:
            load_initial_parameters(config)
        for site in (
            config.build_site_configs()[: max(1, len(config.per_site))] if simulated else ()
        ):
            problem = make_problem([site])
            if site.agent.is_custom or site.agent.network:
                build_algorithm(problem.spec, site)
        if config.hooks and simulated:
            hooks = import_object(config.hooks, "hooks")
            if not any(callable(getattr(hooks, name, None)) for name in ("loss", "metrics")):
                raise InputError(f"hooks: {config.hooks} has no function `loss` or `metrics`")


def check_resume(config: Config, directory: RunDirectory, trust_code: bool = False) -> None:
    """Refuse untrusted modules, and an interrupted run whose aggregator cannot be restored."""
    if not trust_code:
        require_trusted_modules(directory.modules, config)
    record_trusted_modules(directory.modules)  # this user is about to train it
    if _count_finished_rounds(directory) and not directory.is_finished:
        with use_modules(directory.modules):
            if not build_aggregator(config).is_resumable:
                raise InputError(
                    f"cannot resume: the state of {config.strategy.rule} cannot be saved. "
                    f"Start again in a new directory, or remove {directory.path}"
                )


def _count_finished_rounds(directory: RunDirectory) -> int:
    checkpoint = directory.read_checkpoint()
    return checkpoint.round if checkpoint else 0


def _announce_duration(config: Config, directory: RunDirectory) -> None:
    """Such a run's first round takes minutes, and so would its first line of progress."""
    from fedora_flwr.runs.duration import estimate_duration  # torch is slow to import

    round_count = config.rounds - _count_finished_rounds(directory)
    with use_modules(directory.modules):
        estimate = estimate_duration(config, build_aggregator(config).is_pooled, round_count)
    log_to_stderr(f"{config.label}, seed {config.seed}. {estimate}")
