"""A comparison's files: report.html, summary.json, CSVs and, on request, figures for a paper."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, batched
from pathlib import Path
from typing import Any

from clients.storage.files import write_atomically
from fedora_flwr.experiments import tables
from fedora_flwr.experiments.budget import find_budget_differences
from fedora_flwr.experiments.charts import Chart, Points, plot_charts, save_charts
from fedora_flwr.experiments.export import format_csv, format_latex
from fedora_flwr.experiments.results import Results, compute_results
from fedora_flwr.experiments.runs import (
    Run,
    Variant,
    format_variant,
    group_by_label,
    group_by_variant,
    parse_number,
)
from fedora_flwr.experiments.statistics import Estimate, estimate_mean
from fedora_flwr.reporting.curves import BASELINE_DESCRIPTIONS, compute_curve_limits
from fedora_flwr.reporting.html import Section, render_page
from fedora_flwr.reporting.metrics import format_table
from fedora_flwr.runs.directory import RUN_FORMAT

AXIS_LABELS = {
    "composite": "composite cost",
    "cost": "cost",
    "return": "return",
    "delay_s": "mean delay (s)",
    "delay_p95_s": "95th-percentile delay (s)",
    "energy_j": "energy (J)",
    "completion_rate": "completion rate",
}
LATEX_COLUMNS = ("delay_s", "energy_j", "completion_rate")
UNFEDERATED_RULES = ("local", "centralized")
MIN_RELIABLE_SEEDS = 5


def write_report(
    runs: Sequence[Run], output_directory: Path, figure_format: str | None = None
) -> str:
    """Returns the tables as text for a terminal. `figure_format` is pdf or svg."""
    groups = group_by_variant(runs)
    variant_results = {variant: compute_results(group) for variant, group in groups.items()}
    charts = build_sweep_charts(variant_results) if len(groups) > 1 else []
    sections = [
        Section(f"By value: {', '.join(c.y_label for c in pair)}", "", figure=plot_charts(*pair))
        for pair in batched(charts, 2, strict=False)
    ]
    paragraphs, latex_tables = [], []
    for index, (variant, group) in enumerate(groups.items(), start=1):
        results, title = variant_results[variant], format_variant(variant)
        suffix = f"-{index}" if len(groups) > 1 else ""
        curves = build_curve_chart(group, results, suffix)
        final = build_final_chart(results, suffix)
        traffic = build_traffic_chart(group, curves, suffix)
        charts += [chart for chart in (curves, final, traffic) if chart.series]
        sections += [
            section._replace(title=f"{section.title}, {title}" if title else section.title)
            for section in _build_sections(group, results, curves, final, traffic)
        ]
        rows = tables.build_result_rows(results)
        paragraphs += [title, format_table(rows), format_table(tables.build_effort_rows(results))]
        if variant and results.metric == "composite":
            paragraphs.append(format_table(tables.build_metric_rows(results)))
        paragraphs += list_caveats(group)
        latex_tables.append(format_latex(tables.build_result_rows(results, LATEX_COLUMNS), title))

    result_records = [
        dict(variant) | record
        for variant, results in variant_results.items()
        for record in tables.build_result_records(results)
    ]
    run_records = [_build_run_record(run) for run in runs]
    summary = {"format": RUN_FORMAT, "results": result_records, "runs": run_records}
    subtitle = f"{len(runs)} runs. {describe_runs(runs)}"
    files = {
        "results.csv": format_csv(result_records),
        "runs.csv": format_csv(run_records),
        "table.tex": "\n".join(latex_tables),
        "summary.json": json.dumps(summary, indent=1),
        "report.html": render_page("Comparison", subtitle, sections),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(output_directory / name, content.encode())
    if figure_format:
        save_charts(charts, output_directory / "figures", [figure_format])
    return "\n\n".join(filter(None, paragraphs))


def describe_runs(runs: Sequence[Run]) -> str:
    """The problem, the agent and the budget, which every result is reported with."""

    def join_distinct(values: Iterable[object]) -> str:
        return " or ".join(map(str, dict.fromkeys(values)))

    configs = [run.config for run in runs]
    parts = [
        join_distinct(c.env.id or f"Offloading with {c.site.timing} timing" for c in configs),
        f"{join_distinct(c.sites for c in configs)} sites",
        f"{join_distinct(c.rounds for c in configs)} rounds",
    ]
    if not configs[0].env.id:
        parts.append(f"agent.view {join_distinct(c.agent.view for c in configs)}")
        parts.append(f"reward {join_distinct(c.reward for c in configs)}")
    return f"{'; '.join(parts)}."


def list_caveats(runs: Sequence[Run]) -> list[str]:
    caveats, seed_count = [], min(map(len, group_by_label(runs).values()))
    if seed_count == 1:
        caveats.append("One seed gives no interval and no verdict.")
    elif seed_count < MIN_RELIABLE_SEEDS:
        caveats.append(
            f"With {seed_count} seeds the intervals are too narrow, so a verdict is unreliable."
        )
    if differences := find_budget_differences(runs):
        caveats.append(f"The methods had different budgets: {'; '.join(differences)}.")
    if len({run.summary.get("code") for run in runs}) > 1:
        caveats.append("The runs were made by different versions of the code.")
    return caveats


def estimate_curve(
    runs: Sequence[Run], get_metric: Callable[[Mapping[str, Any]], float | None]
) -> Points:
    """By round, over the seeds of one method. `get_metric` reads a history entry."""
    values = defaultdict(list)
    for entry in (entry for run in runs for entry in run.history):
        if (value := get_metric(entry)) is not None:
            values[entry["round"]].append(value)
    return {round_index: estimate_mean(values[round_index]) for round_index in sorted(values)}


def build_curve_chart(runs: Sequence[Run], results: Results, suffix: str = "") -> Chart:
    metric, level = results.metric, results.best_baseline_validation.get(results.metric)
    series = {
        label: points
        for label, group in group_by_label(runs).items()
        if (points := estimate_curve(group, lambda entry: entry.get(metric)))
    }
    means = [[point.mean for point in points.values()] for points in series.values()]
    return Chart(
        f"curves{suffix}",
        "round",
        f"validation {metric}",
        series,
        levels={} if level is None else {results.best_baseline: level},
        y_limits=compute_curve_limits(means, level, metric)
        if means and metric == "composite"
        else None,
    )


def build_traffic_chart(runs: Sequence[Run], curves: Chart, suffix: str = "") -> Chart:
    """`curves` against the bytes uploaded so far. A method that federates nothing is left out."""
    series = {}
    for label, group in group_by_label(runs).items():
        uploads = estimate_curve(group, lambda entry: entry["bytes_up"])
        totals = dict(zip(uploads, accumulate(each.mean for each in uploads.values()), strict=True))
        if label in curves.series and group[0].config.strategy.rule not in UNFEDERATED_RULES:
            points = curves.series[label].items()
            series[label] = {totals[round_index] / 1e6: point for round_index, point in points}
    return curves._replace(
        name=f"bytes{suffix}", x_label="uploaded (MB)", series=series, log_x=True
    )


def build_final_chart(results: Results, suffix: str = "") -> Chart:
    metric = results.metric
    series = {row.policy: {"test": row.metrics[metric]} for row in results.rows if row.seeds}
    levels = {results.best_baseline: results.best_baseline_test[metric]}
    return Chart(f"final{suffix}", "episodes", f"test {metric}", series, "intervals", levels)


def build_sweep_charts(variant_results: Mapping[Variant, Results]) -> list[Chart]:
    """Each metric against the varied value."""
    x_label = ", ".join(key for key, _ in next(iter(variant_results)))
    texts = {variant: ", ".join(text for _, text in variant) for variant in variant_results}
    is_numeric = all(math.isfinite(parse_number(text)) for text in texts.values())
    charts = []
    for metric, y_label in AXIS_LABELS.items():
        series: dict[str, dict[Any, Estimate]] = defaultdict(dict)
        for variant, results in variant_results.items():
            x = float(texts[variant]) if is_numeric else texts[variant]
            for row in sorted(results.rows, key=lambda row: (not row.seeds, row.policy)):
                # The paper's weak baselines would set the scale; they are in the tables.
                if metric in row.metrics and row.policy not in BASELINE_DESCRIPTIONS:
                    series[row.policy][x] = row.metrics[metric]
        if series:
            charts.append(
                Chart(metric, x_label, y_label, series, "lines" if is_numeric else "bars")
            )
    return charts


def describe_baselines(results: Results) -> str:
    """The meaning of the ratio column and of the abbreviations, for the offloading model."""
    if results.metric != "composite":
        return ""
    names = ", ".join(f"{name} is {text}" for name, text in BASELINE_DESCRIPTIONS.items())
    return f"The ratio is against {results.best_baseline}, the best tuned baseline here; {names}."


def _build_sections(
    runs: Sequence[Run], results: Results, curves: Chart, final: Chart, traffic: Chart
) -> list[Section]:
    episode_count = runs[0].summary["test"]["episodes"]
    sections = [
        Section(
            "Result",
            f"On the same {episode_count:.0f} unseen episodes. Intervals are 95% bootstrap "
            f"intervals over seeds. Differences from {results.reference_method} are paired by "
            "seed, and one whose interval contains zero is a tie. "
            + " ".join([describe_baselines(results), *list_caveats(runs)]),
            tables.build_result_rows(results),
            plot_charts(final),
        ),
        Section(
            "Learning curves",
            "The mean over seeds on the validation episodes, with its interval. The first rounds "
            "may be off scale.",
            figure=plot_charts(curves),
        ),
        Section(
            "Worst site, and effort",
            "The environment steps that each run trained on; how many seeds beat "
            f"{results.best_baseline} on the validation episodes; and the median round and bytes "
            "at which those first did. For centralized, the bytes are only the simulation's own "
            "traffic.",
            tables.build_effort_rows(results),
        ),
        Section(f"{results.metric.capitalize()} by site", "", tables.build_site_rows(results)),
    ]
    if not curves.series:
        del sections[1]
    if traffic.series:
        text = "The learning curves against the bytes that all sites have uploaded so far."
        sections.insert(2, Section("Communication", text, figure=plot_charts(traffic)))
    if results.metric == "composite":
        sections.append(Section("All metrics", "", tables.build_metric_rows(results)))
    return sections


def _build_run_record(run: Run) -> tables.Record:
    summary = run.summary
    return {
        **dict(run.variant),
        "method": run.label,
        "seed": run.config.seed,
        **{name: summary["test"][name] for name in tables.FORMATS if name in summary["test"]},
        **{name: summary[name] for name in ("best_round", "bytes", "elapsed_s")},
        "directory": str(run.path),
    }
