"""The console output of a run: a line per round, and the result tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedora_flwr.reporting.metrics import (
    INITIAL_POLICY,
    aggregate_metrics,
    build_table_rows,
    find_best_tuned_baseline,
    format_metric,
    format_ratio,
    format_table,
    get_objective_name,
    has_objective,
)
from strategies.protocol import Metrics

type BaselineMetrics = dict[str, Metrics]  # by baseline name
type HistoryEntry = Mapping[str, Any]  # a line of history.jsonl


def aggregate_baselines(sites: Sequence[BaselineMetrics]) -> BaselineMetrics:
    """The baselines that every site has evaluated, aggregated over the sites."""
    common = [name for name in sites[0] if all(name in site for site in sites)] if sites else []
    return {name: aggregate_metrics([site[name] for site in sites]) for name in common}


def aggregate_round_baselines(
    entry: HistoryEntry, site_baselines: Mapping[str, BaselineMetrics]
) -> BaselineMetrics:
    """The baselines over exactly the sites that validated the model of this round."""
    validated = [name for name, site in entry["sites"].items() if has_objective(site)]
    return aggregate_baselines([site_baselines.get(name, {}) for name in validated])


def format_round_line(
    history: Sequence[HistoryEntry],
    round_count: int,
    remaining_s: float,
    site_baselines: Mapping[str, BaselineMetrics],
) -> str:
    """A model's validation metrics arrive during the next round, so they carry their own label."""
    timing = f"{format_duration(history[-1]['elapsed_s'])}, {format_duration(remaining_s)} left"
    parts = [f"round {len(history):>3}/{round_count}", timing]
    if len(history) > 1 and has_objective(validated := history[-2]):
        score = _format_score(validated, aggregate_round_baselines(validated, site_baselines))
        parts.append(f"after round {validated['round']}: {score}")
    return "  ".join(parts)


def format_result_table(summary: Mapping[str, Any]) -> str:
    rows = build_table_rows({summary["method"]: summary["test"], **summary["opponents"]})
    return f"\nOn {summary['test']['episodes']:.0f} unseen episodes:\n{format_table(rows)}"


def format_site_table(summary: Mapping[str, Any]) -> str:
    """Per deployed site: the new policy, the initial one, and the site's best tuned baseline."""
    metric = get_objective_name(summary["test"])
    columns = ["new", *({INITIAL_POLICY} & summary["opponents"].keys())]
    has_baseline = find_best_tuned_baseline(summary["opponents"]) is not None
    rows = [["site", *columns, *(["best baseline"] if has_baseline else [])]]
    for name, site in summary["sites"].items():
        results = site["opponents"] | {"new": site["test"]}
        rows.append([name, *(format_metric(results[column], metric) for column in columns)])
        if has_baseline:
            best = find_best_tuned_baseline(results)
            rows[-1].append(f"{format_metric(results[best], metric)} ({best})" if best else "-")
    return f"\n{metric.capitalize()} at each site:\n{format_table(rows)}"


def describe_privacy(summary: Mapping[str, Any]) -> str:
    """Empty for a run with neither secure aggregation nor differential privacy."""
    privacy, sentences = summary.get("privacy", {}), []
    if privacy.get("secure_aggregation"):
        sentences.append("Secure aggregation: the server saw only sums over three or more sites.")
    if "epsilon" in privacy:
        sentences.append(
            "Differential privacy: epsilon {epsilon:.4g} at delta {delta:g}, after {releases} "
            "updates per site. It does not cover the test scores.".format_map(privacy)
        )
    return " ".join(sentences)


def format_duration(duration_s: float) -> str:
    """M:SS, or H:MM:SS from one hour."""
    minutes, seconds = divmod(round(duration_s), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def _format_score(entry: HistoryEntry, baselines: BaselineMetrics) -> str:
    if "composite" not in entry:
        return f"return {entry['return']:.2f}"
    best = find_best_tuned_baseline(baselines)
    ratio = f" ({format_ratio(entry, baselines[best])} x {best})" if best else ""
    return f"composite {entry['composite']:.4f}{ratio}, {entry['completion_rate']:.1%} completed"
