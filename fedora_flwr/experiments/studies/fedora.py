"""The FEDORA paper's Figs. 4 to 8, from two comparisons: on equal sites, and on unequal ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from envs.common.errors import InputError
from envs.offloading.workloads.generator import FAMILIES
from fedora_flwr.config.catalog import CONF
from fedora_flwr.config.loading import load_config
from fedora_flwr.experiments import tables
from fedora_flwr.experiments.charts import METHODS, Chart, Points, plot_charts
from fedora_flwr.experiments.comparison import raise_run_errors, train_comparisons
from fedora_flwr.experiments.report import (
    AXIS_LABELS,
    describe_baselines,
    describe_runs,
    estimate_curve,
    list_caveats,
)
from fedora_flwr.experiments.results import compute_results
from fedora_flwr.experiments.runs import Run, group_by_label, load_runs
from fedora_flwr.experiments.statistics import estimate_mean
from fedora_flwr.experiments.studies import StudyRequest, write_study_report
from fedora_flwr.experiments.study_design import (
    ComparisonSpec,
    merge_stored_arguments,
    prepare_comparisons,
)
from fedora_flwr.experiments.transfer import PolicyEstimates, evaluate_transfer
from fedora_flwr.reporting.curves import BASELINE_DESCRIPTIONS
from fedora_flwr.reporting.html import Section
from fedora_flwr.reporting.metrics import (
    TUNED_BASELINES,
    Rows,
    find_best_tuned_baseline,
    format_metric,
    format_ratio,
)

FIG_4_PANELS = {
    "(a) federated RL": ("fedora", "fl-dqn", "fl-ddpg"),
    "(b) federated optimisers": ("fedora", "fedavg", "fednova", "scaffold"),
    "(c) centralized, and alone": ("fedora", "centralized", "local"),
}
# Figs. 6 to 8 have the paper's policies and baselines, and the tuned baselines.
TRANSFER_METHODS = ("fedora", "fl-dqn", "fl-ddpg")
TRANSFER_BASELINES = (*TUNED_BASELINES, *BASELINE_DESCRIPTIONS)
USER_COUNTS, TASK_COUNTS = (12, 24, 36, 48, 60), (5, 10, 15, 20, 25, 30)


class PaperFigure(NamedTuple):
    title: str
    text: str
    charts: Sequence[Chart] = ()
    table: Sequence[Sequence[str]] = ()


def run_study(request: StudyRequest) -> None:
    arguments = merge_stored_arguments(request, default_seed_count=1)
    if env_id := load_config(arguments.preset, None, arguments.overrides).env.id:
        raise InputError(f"env.id: this study requires the offloading model (got {env_id})")
    comparisons = prepare_comparisons(request, arguments, _list_comparisons(arguments.preset))
    outcome = train_comparisons(comparisons, request.log)
    complete = {
        directory.name: load_runs([directory])
        for directory, runs in comparisons
        if all(run.is_finished for run in runs)
    }
    if complete:
        _write_figures(request, complete)
    raise_run_errors(outcome)


def _list_comparisons(preset: str | None) -> dict[str, ComparisonSpec]:
    if preset == "heterogeneous":
        return {"unequal": ComparisonSpec(METHODS, preset)}
    equal = {"equal": ComparisonSpec(METHODS, preset)}
    if preset == "paper":  # its flat networks need sites of one size
        return equal
    budget_file = CONF / "presets" / "smoke.yaml" if preset == "smoke" else None
    return equal | {"unequal": ComparisonSpec(METHODS, "heterogeneous", budget_file)}


def _write_figures(request: StudyRequest, comparisons: Mapping[str, Sequence[Run]]) -> None:
    first_name, first_runs = next(iter(comparisons.items()))
    figures = [
        *(_build_reward_figure(name, runs) for name, runs in comparisons.items()),
        build_gat_figure(first_runs),
        *_build_transfer_figures(request, first_name, first_runs),
    ]
    sections = []
    for name, runs in comparisons.items():
        results = compute_results(runs)
        sentences = [describe_runs(runs), describe_baselines(results), *list_caveats(runs)]
        text = " ".join([*sentences, f"More is in {name}/report.html."])
        sections.append(Section(f"Result on {name} sites", text, tables.build_result_rows(results)))
    sections += [
        Section(title, text, table, plot_charts(*charts) if charts else None)
        for title, text, charts, table in figures
    ]
    charts = [chart for figure in figures for chart in figure.charts]
    subtitle = "The paper's Figs. 4 to 8, measured with this code."
    write_study_report(request.output_directory, "FEDORA", subtitle, sections, charts, request.log)


def _build_reward_figure(comparison_name: str, runs: Sequence[Run]) -> PaperFigure:
    groups = group_by_label(runs)
    curves = {
        label: estimate_curve(group, lambda entry: entry["train"].get("reward"))
        for label, group in groups.items()
    }
    charts = [
        Chart(
            f"fig4{title[1]}-{comparison_name}",
            "round",
            "training reward",
            {label: curves[label] for label in groups if groups[label][0].config.method in methods},
            title=title,
        )
        for title, methods in FIG_4_PANELS.items()
    ]
    episode_count = runs[0].count_training("episodes") / runs[0].config.rounds
    text = (
        "An episode's sum of Eq. 21, with exploration, whichever reward the agent learns from. "
        f"A round is {episode_count:.0f} episodes over all sites."
    )
    return PaperFigure(f"Fig. 4: training reward on {comparison_name} sites", text, charts)


def build_gat_figure(runs: Sequence[Run]) -> PaperFigure:
    title = "Fig. 5: the GAT's pre-training"
    by_seed = {run.config.seed: record for run in runs if (record := run.summary.get("gat"))}
    if not (records := list(by_seed.values())):
        return PaperFigure(title, "Not drawn: these runs did not pre-train a GAT.")

    def estimate_epoch_curves(metric: str) -> dict[str, Points]:
        return {
            split: {
                epochs[0]["epoch"]: estimate_mean([epoch[f"{split}_{metric}"] for epoch in epochs])
                for epochs in zip(*(record["epochs"] for record in records), strict=False)
            }
            for split in ("train", "validation")
        }

    centers = [round((left + right) / 2, 3) for left, right in pairwise(records[0]["error_bins"])]
    errors = {}
    for target in ("cycles", "data size"):
        histograms = [record["test"][target]["error_counts"] for record in records]
        errors[target] = {
            center: estimate_mean([counts[index] / sum(counts) for counts in histograms])
            for index, center in enumerate(centers)
        }
    scores = ", ".join(
        f"{target} {estimate_mean([record['test'][target]['r2'] for record in records]).mean:.3f}"
        for target in records[0]["test"]
    )
    text = f"R squared on unseen graphs: {scores}. The outer bins of (c) hold all larger errors."
    charts = [
        Chart("fig5a", "epoch", "R squared", estimate_epoch_curves("r2"), title="(a) accuracy"),
        Chart(
            "fig5b", "epoch", "mean squared error", estimate_epoch_curves("loss"), title="(b) loss"
        ),
        Chart("fig5c", "error (standard deviations)", "share of tasks", errors, title="(c) errors"),
    ]
    return PaperFigure(title, text, charts)


def _build_transfer_figures(
    request: StudyRequest, comparison_name: str, runs: Sequence[Run]
) -> Iterator[PaperFigure]:
    runs = [run for run in runs if run.config.method in TRANSFER_METHODS]
    config, cache_directory = runs[0].config, request.output_directory / ".scores"

    def build_figure(
        figure_number: int,
        x_label: str,
        cases: Mapping[Any, Mapping[str, Any]],
        kind: Literal["lines", "bars"],
    ) -> PaperFigure:
        request.log(f"Fig. {figure_number}: evaluating the policies by {x_label}")
        estimates = {
            x: evaluate_transfer(
                runs, TRANSFER_BASELINES, case, cache_directory, request.trust_code
            )
            for x, case in cases.items()
        }
        policies = next(iter(estimates.values()))
        charts = [
            Chart(
                f"fig{figure_number}{panel}",
                x_label,
                AXIS_LABELS[metric],
                {policy: {x: estimates[x][policy][metric] for x in cases} for policy in policies},
                kind,
                title=f"({panel})",
            )
            for panel, metric in zip("abc", ("energy_j", "delay_s", "composite"), strict=True)
        ]
        text = (
            f"The policies from the {comparison_name} sites, not trained again, on unseen "
            f"episodes. {' and '.join(TUNED_BASELINES)} are tuned for each case. The table gives "
            "composite as a multiple of the better one's, and the completion rate."
        )
        table = build_ratio_rows(x_label, estimates)
        return PaperFigure(f"Fig. {figure_number}: by {x_label}", text, charts, table)

    generated: dict[str, Any] = {"workload.files": [], "workload.history": None}
    one_family = generated | {"workload.own_family_share": 1}
    if not config.per_site:
        one_family["sites"] = 1  # the sites are now identical, so each baseline is tuned once
    families = {family: one_family | {"workload.family": family} for family in FAMILIES}
    yield build_figure(6, "graph family", families, "bars")
    if config.agent.view == "flat":
        yield PaperFigure(
            "Fig. 7: by users", "Not drawn: a flat policy serves one number of users."
        )
    else:
        device_counts = sorted({max(1, round(count / config.sites)) for count in USER_COUNTS})
        users = {count * config.sites: {"site.devices": count} for count in device_counts}
        yield build_figure(7, "users in all", users, "lines")
    tasks = {count: generated | {"workload.tasks": [count, count]} for count in TASK_COUNTS}
    yield build_figure(8, "tasks per application", tasks, "lines")


def build_ratio_rows(x_label: str, cases: Mapping[Any, PolicyEstimates]) -> Rows:
    """Per case: the best tuned baseline, and each trained policy against it."""
    labels = [name for name in next(iter(cases.values())) if name not in TRANSFER_BASELINES]
    rows = [[x_label, "best", *labels]]
    for x, estimates in cases.items():
        means = {
            policy: {name: estimate.mean for name, estimate in metrics.items()}
            for policy, metrics in estimates.items()
        }
        if best := find_best_tuned_baseline(means):
            completion = {name: format_metric(means[name], "completion_rate") for name in means}
            ratios = [f"{format_ratio(means[n], means[best])} ({completion[n]})" for n in labels]
            rows.append([str(x), f"{best} ({completion[best]})", *ratios])
    return rows
