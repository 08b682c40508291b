"""Trains the unfinished runs of comparisons inside one Flower run, and reports on them."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from envs.common.errors import InputError, add_error_context
from fedora_flwr.config.loading import load_resume_config
from fedora_flwr.config.schema import Config
from fedora_flwr.errors import RunFailed
from fedora_flwr.experiments.design import DESIGN_FILE, Design, Trial
from fedora_flwr.experiments.report import write_report
from fedora_flwr.experiments.runs import load_runs
from fedora_flwr.experiments.settings import find_differing_keys, get_episode_settings
from fedora_flwr.reporting.progress import format_duration
from fedora_flwr.runs.directory import RunDirectory, create_run_directory
from fedora_flwr.runs.preparation import check_resume, check_run, prepare_directory
from fedora_flwr.runtime import launcher
from fedora_flwr.runtime.job import Log, Outcome, log_to_stderr


class Comparison(NamedTuple):
    directory: Path
    runs: list[RunDirectory]


def compare(
    methods: Sequence[str],
    overrides: Sequence[str] = (),
    *,
    seed_count: int | None = None,
    vary: Sequence[str] = (),
    preset: str | None = None,
    config: Path | None = None,
    output_directory: Path | None = None,
    resume: bool = False,
    trust_code: bool = False,
    log: Log = log_to_stderr,
) -> Path:
    """Returns the comparison's directory. Progress goes to `log`, and the tables to stdout."""
    if resume and not output_directory:
        raise InputError("to resume, name the comparison's directory with --out")
    directory = output_directory.expanduser().resolve() if output_directory else None
    design = read_stored_design(directory, resume)
    design = design.merge_arguments(methods, seed_count, vary, preset, config, overrides)
    trials = resolve_trials(design, directory, bool(preset or config or overrides), trust_code)
    comparison = prepare_comparison(design, trials, directory)
    raise_run_errors(train_comparisons([comparison], log))
    return comparison.directory


def read_stored_design(directory: Path | None, resume: bool) -> Design:
    """An empty design if `directory` is new."""
    if directory and (directory / DESIGN_FILE).exists():
        if not resume:
            raise InputError(
                f"{directory} holds a comparison; resume it, or choose another directory"
            )
        return Design.read_file(directory)
    if (
        directory
        and directory.exists()
        and (not directory.is_dir() or any(directory.glob("[!.]*")))
    ):
        raise InputError(f"{directory} is not an empty directory; choose another")
    return Design()


def resolve_trials(
    design: Design, directory: Path | None, has_new_settings: bool, trust_code: bool
) -> list[Trial]:
    """The trials, each with the settings that it will run with. Validates, and writes nothing."""
    trials = []
    for trial in design.list_trials():
        with add_error_context(trial.path):
            run, config = RunDirectory(directory / trial.path) if directory else None, trial.config
            if run and (stored := _find_stored_config(run)):
                config = stored.model_copy(update={"seed": config.seed})
                if has_new_settings:
                    config = load_resume_config(
                        config, design.preset, design.config, trial.overrides
                    )
            if not (run and run.config_file.exists()):
                check_run(config)
            elif not run.is_finished:
                check_resume(config, run, trust_code)
        trials.append(trial._replace(config=config))
    _require_same_episodes(trials)
    return trials


def prepare_comparison(
    design: Design, trials: Sequence[Trial], directory: Path | None
) -> Comparison:
    """Write the design, and a run directory for each unfinished trial."""
    directory = directory or create_run_directory("compare").resolve()
    directory.mkdir(parents=True, exist_ok=True)
    group = trials[0].config.wandb.group or f"{directory.name}-{uuid4().hex[:6]}"
    design.overrides.setdefault("wandb", {}).setdefault("group", group)
    design.write_file(directory)
    runs = [RunDirectory(directory / trial.path) for trial in trials]
    for trial, run in zip(trials, runs, strict=True):
        if not run.is_finished:
            prepare_directory(_set_wandb_group(trial.config, group), run.path, resume=True)
    return Comparison(directory, runs)


def train_comparisons(comparisons: Sequence[Comparison], log: Log) -> Outcome:
    """Flower starts at most once. Each comparison with a finished run gets its report."""
    pending = []
    for directory, runs in comparisons:
        unfinished = [run for run in runs if not run.is_finished]
        log(f"{len(runs)} runs in {directory}, {len(unfinished)} of them still to train")
        pending += unfinished
    outcome = _train_runs(pending, log) if pending else Outcome()
    for directory, runs in comparisons:
        if any(run.is_finished for run in runs):
            print(write_report(load_runs([directory]), directory), flush=True)
            log(f"\nReport: {directory / 'report.html'}")
    return outcome


def raise_run_errors(outcome: Outcome) -> None:
    if outcome.errors:
        lines = [f"{path}: {message}" for path, message in outcome.errors.items()]
        hint = (
            "The other runs are kept, and --resume retries these. "
            "To restart a run with code that you have changed, remove its directory first."
        )
        raise (InputError if outcome.status == 2 else RunFailed)("\n".join([*lines, hint]))


def _find_stored_config(run: RunDirectory) -> Config | None:
    """That of `run`, else of another seed of it: an added seed must not get newer defaults."""
    candidates = [run, *map(RunDirectory, sorted(run.path.parent.glob("seed-*")))]
    return next((each.read_config() for each in candidates if each.config_file.exists()), None)


def _require_same_episodes(trials: Sequence[Trial]) -> None:
    first_of_variant: dict[Path, Trial] = {}
    for trial in trials:
        first = first_of_variant.setdefault(trial.path.parent.parent, trial)
        if keys := find_differing_keys([get_episode_settings(t.config) for t in (first, trial)]):
            raise InputError(
                f"{first.path} and {trial.path} would be evaluated on different episodes: "
                f"{keys[0]} differs. Set it on the command line, for all methods"
            )


def _set_wandb_group(config: Config, default_group: str) -> Config:
    wandb = config.wandb.model_copy(update={"group": config.wandb.group or default_group})
    return config.model_copy(update={"wandb": wandb})


def _train_runs(runs: Sequence[RunDirectory], log: Log) -> Outcome:
    configs = [run.read_config() for run in runs]
    start_time, reported_count = time.time(), 0

    def log_with_progress(line: str) -> None:
        nonlocal reported_count
        log(line)
        finished_count = sum(run.is_finished for run in runs)
        if "Report:" in line and reported_count < finished_count < len(runs):
            remaining_s = (time.time() - start_time) * (len(runs) / finished_count - 1)
            remaining = format_duration(remaining_s)
            log(f"{finished_count} of {len(runs)} runs done, about {remaining} left")
            reported_count = finished_count

    node_count = max(config.sites for config in configs)
    try:
        return launcher.simulate_runs(
            runs, node_count, configs[0].simulation, log_with_progress, start_time
        )
    except RunFailed as error:  # Flower itself failed; the finished runs still get a report
        failed = next((run for run in runs if not run.is_finished), runs[-1])
        return Outcome(status=1, errors={str(failed.path): str(error)})
