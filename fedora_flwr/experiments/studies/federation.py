"""Whether federation pays on the control presets: alone, averaged, personalised and pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from clients.storage.files import write_atomically
from envs.common.errors import InputError
from fedora_flwr.config.catalog import CONF
from fedora_flwr.config.loading import load_config
from fedora_flwr.experiments import tables
from fedora_flwr.experiments.charts import Chart, plot_charts
from fedora_flwr.experiments.comparison import raise_run_errors, train_comparisons
from fedora_flwr.experiments.export import format_latex
from fedora_flwr.experiments.report import build_curve_chart, describe_runs, list_caveats
from fedora_flwr.experiments.results import compute_results
from fedora_flwr.experiments.runs import Run, group_by_label, load_runs
from fedora_flwr.experiments.statistics import Estimate, estimate_mean, estimate_paired_difference
from fedora_flwr.experiments.studies import StudyRequest, write_study_report
from fedora_flwr.experiments.study_design import (
    ComparisonSpec,
    StoredArguments,
    merge_stored_arguments,
    prepare_comparisons,
)
from fedora_flwr.reporting.html import Section
from fedora_flwr.reporting.metrics import Rows, format_table
from fedora_flwr.runtime.job import Log

ALONE, AVERAGED, PERSONALIZED, POOLED = "local", "fedavg", "fedora-personalized", "centralized"
METHODS = {ALONE: "alone", AVERAGED: "averaged", PERSONALIZED: "personalised", POOLED: "pooled"}
PAIRED_METHODS = (ALONE, AVERAGED, PERSONALIZED)
SITE_COUNTS = (1, 2, 4, 8)
SCALING_SUFFIX = "-sites"  # of the comparison that varies the number of sites
DEFAULT_SEED_COUNT = 3


class Task(NamedTuple):
    target_return: float | None = None  # None: the preset's budget is too small for a target
    module: str = "gymnasium"  # that must be installed


TASKS = {
    "cartpole": Task(195),
    "acrobot": Task(-200),
    "pendulum": Task(-500),
    "lunarlander": Task(module="Box2D"),
    "hopper": Task(module="mujoco"),
    "halfcheetah": Task(module="mujoco"),
}


class Experience(NamedTuple):
    """Per site."""

    episodes: float
    steps: float


def run_study(request: StudyRequest) -> None:
    arguments = merge_stored_arguments(request, DEFAULT_SEED_COUNT)
    specs = _list_comparisons(arguments, request.log)
    outcome = train_comparisons(prepare_comparisons(request, arguments, specs), request.log)
    raise_run_errors(outcome)
    write_figures(request.output_directory, request.log)


def _list_comparisons(arguments: StoredArguments, log: Log) -> dict[str, ComparisonSpec]:
    presets, budget_file = list(TASKS), None
    if arguments.preset == "smoke":
        presets, budget_file = presets[:1], CONF / "presets" / "smoke.yaml"
    elif arguments.preset in TASKS:
        presets = [arguments.preset]
    elif arguments.preset:
        raise InputError(
            f"--preset: this study takes smoke or one of {', '.join(TASKS)} "
            f"(got {arguments.preset})"
        )
    specs = {}
    for preset in presets:
        task, config = TASKS[preset], load_config(preset, budget_file, arguments.overrides)
        if config.env.id != (expected := load_config(preset).env.id):
            raise InputError(f"env.id: the preset {preset} requires {expected}")
        if not find_spec(task.module):
            message = f"{preset} requires the module {task.module}; see docs/control.md"
            if arguments.preset:
                raise InputError(message)
            log(f"Skipped: {message}")
            continue
        specs[preset] = ComparisonSpec(list(METHODS), preset, budget_file)
        if task.target_return is not None:
            counts = ",".join(str(count) for count in SITE_COUNTS if count != config.sites)
            vary = [f"sites={counts}"]
            specs[preset + SCALING_SUFFIX] = ComparisonSpec([AVERAGED], preset, budget_file, vary)
    return specs


def write_figures(output_directory: Path, log: Log) -> None:
    """From every preset in `output_directory` that has the three methods that are paired."""
    comparisons = {}
    for preset in TASKS:
        directory = output_directory / preset
        if all(any(directory.glob(f"{method}/seed-*/summary.json")) for method in PAIRED_METHODS):
            runs = [run for run in load_runs([directory]) if run.config.method in METHODS]
            comparisons[preset] = [replace(run, label=run.config.method) for run in runs]
    rows = build_result_rows(comparisons)
    notes = [
        f"{preset}: {' '.join([describe_runs(runs), *list_caveats(runs)])}"
        for preset, runs in comparisons.items()
    ]
    curves = [
        build_curve_chart(runs, compute_results(runs), f"-{preset}")._replace(title=preset)
        for preset, runs in comparisons.items()
    ]
    sections = [
        Section(
            "Result",
            "The mean return on unseen episodes, each site in its own dynamics. The last two "
            "columns are the personalised return minus the other, paired by seed; an interval "
            f"that contains zero is a tie. The methods are {', '.join(METHODS)}, in this order.",
            rows,
        ),
        Section("Settings", " ".join([*notes, "More is in PRESET/report.html."])),
    ]
    for group in batched(curves, 3, strict=False):
        title = f"Learning curves: {', '.join(chart.title for chart in group)}"
        sections.append(Section(title, "", figure=plot_charts(*group)))
    scaling_sections, scaling_charts = _build_scaling_sections(output_directory, comparisons)
    log(f"\n{format_table(rows)}")
    write_atomically(output_directory / "table.tex", format_latex(rows).encode())
    write_study_report(
        output_directory,
        "Federation on control tasks",
        "Sites whose dynamics differ.",
        [*sections, *scaling_sections],
        [*curves, *scaling_charts],
        log,
    )


def build_result_rows(comparisons: Mapping[str, Sequence[Run]]) -> Rows:
    references = (ALONE, AVERAGED)
    rows = [["preset", "steps per site", *METHODS.values()]]
    rows[0] += [f"personalised minus {METHODS[method]} [95%]" for method in references]
    for preset, runs in comparisons.items():
        returns = {
            method: {run.config.seed: run.summary["test"]["return"] for run in group}
            for method, group in group_by_label(runs).items()
        }
        steps = fmean(run.count_training("steps") / run.config.sites for run in runs)
        rows.append([preset, f"{steps:,.0f}"])
        means = {method: f"{fmean(seeds.values()):.0f}" for method, seeds in returns.items()}
        rows[-1] += [means.get(method, "-") for method in METHODS]
        for method in references:
            difference = estimate_paired_difference(returns[PERSONALIZED], returns[method])
            verdict = tables.get_verdict(difference, "return")
            rows[-1].append(f"{tables.format_estimate(difference, '{:+.0f}')} {verdict}".strip())
    return rows


def count_experience_to_target(run: Run, target_return: float) -> Experience | None:
    """Up to the first validated round whose return reaches the target. None if there is none."""
    for round_count, entry in enumerate(run.history, start=1):
        if "return" in entry and entry["return"] >= target_return:
            prefix = replace(run, history=run.history[:round_count])
            totals = map(prefix.count_training, Experience._fields)
            return Experience(*(total / run.config.sites for total in totals))
    return None


def build_scaling_points(
    runs: Sequence[Run], target_return: float
) -> dict[int, list[Experience | None]]:
    """By number of sites, an entry per seed."""
    points: dict[int, list[Experience | None]] = {}
    for run in sorted(runs, key=lambda run: run.config.sites):
        experience = count_experience_to_target(run, target_return)
        points.setdefault(run.config.sites, []).append(experience)
    return points


def estimate_experience(seeds: Sequence[Experience | None], counter: str) -> Estimate | None:
    """None unless every seed reached the target: a mean of the others would be too low."""
    return estimate_mean([getattr(seed, counter) for seed in seeds]) if all(seeds) else None


def _build_scaling_sections(
    output_directory: Path, comparisons: Mapping[str, Sequence[Run]]
) -> tuple[list[Section], list[Chart]]:
    sections, all_charts = [], []
    for preset, runs in comparisons.items():
        directory = output_directory / f"{preset}{SCALING_SUFFIX}"
        target = TASKS[preset].target_return
        if target is None or not any(directory.rglob("seed-*/summary.json")):
            continue
        averaged = [
            run for run in (*runs, *load_runs([directory])) if run.config.method == AVERAGED
        ]
        points = build_scaling_points(averaged, target)
        rows = [["sites", "seeds that reach it"]]
        rows += [
            [str(n), f"{sum(map(bool, seeds))} of {len(seeds)}"] for n, seeds in points.items()
        ]
        charts = []
        for counter in Experience._fields:
            estimates = {n: estimate_experience(seeds, counter) for n, seeds in points.items()}
            label = f"{counter} per site to a return of {target:g}"
            rows[0].append(f"{counter} per site [95%]")
            for row, estimate in zip(rows[1:], estimates.values(), strict=True):
                row.append(tables.format_estimate(estimate, "{:,.0f}"))
            if reached := {n: estimate for n, estimate in estimates.items() if estimate}:
                series = {AVERAGED: reached}
                charts.append(Chart(f"{counter}-{preset}", "sites", label, series, title=preset))
        text = (
            f"The experience until the averaged model first has a validation return of {target:g}. "
            "One site has Gymnasium's own dynamics. A point is drawn only if every seed reaches it."
        )
        title = f"Episodes to the target: {preset}"
        sections.append(Section(title, text, rows, plot_charts(*charts) if charts else None))
        all_charts += charts
    return sections, all_charts
