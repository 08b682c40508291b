"""Aggregates metrics over sites, ranks policies by them, and formats the ranking as a table."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from strategies.protocol import Metrics
from strategies.protocol import get_objective as get_objective

type Rows = list[list[str]]  # the first row is the header

METRIC_FORMATS = {
    "composite": "{:.4f}",
    "cost": "{:.4f}",
    "delay_s": "{:.3f}",
    "energy_j": "{:.3f}",
    "completion_rate": "{:.1%}",
    "return": "{:.5g}",
}
TUNED_BASELINES = ("greedy-tuned", "sjf-tuned")
INITIAL_POLICY = "initial"  # listed with the baselines in a summary, but not a baseline


def aggregate_metrics(sites: Sequence[Metrics]) -> Metrics:
    """Means weighted by `episodes`, each over the sites that report the metric.

    The exception is `share_*`: a server that a site lacks has a share of 0 there.
    """

    def compute_mean(name: str) -> float:
        reporting = [site for site in sites if name in site or name.startswith("share_")]
        values = [site.get(name, 0.0) for site in reporting]
        return float(np.average(values, weights=[site["episodes"] for site in reporting]))

    names = dict.fromkeys(name for site in sites for name in site)
    total_episodes = sum(site["episodes"] for site in sites)
    return {name: compute_mean(name) for name in names} | {"episodes": total_episodes}


def get_objective_name(metrics: Mapping[str, object]) -> str:
    """The metric that ranks policies: `composite`, or `return` in a Gymnasium environment."""
    return "composite" if "composite" in metrics else "return"


def has_objective(history_entry: Mapping[str, object]) -> bool:
    """Whether the model of this round was validated."""
    return get_objective_name(history_entry) in history_entry


def rank_policies(results: Mapping[str, Metrics]) -> list[str]:
    """Best first."""
    return sorted(results, key=lambda name: get_objective(results[name]))


def find_best_tuned_baseline(results: Mapping[str, Metrics]) -> str | None:
    """The denominator of every ratio: the tuned baseline with the lowest `composite`."""
    tuned = {name: results[name] for name in TUNED_BASELINES if name in results}
    ranking = [name for name in rank_policies(tuned) if tuned[name].get("composite")]
    return ranking[0] if ranking else None


def find_reference_baseline(baselines: Mapping[str, Metrics]) -> str | None:
    """The best tuned baseline or, in an environment that has none, the best baseline."""
    ranking = [name for name in rank_policies(baselines) if name != INITIAL_POLICY]
    return find_best_tuned_baseline(baselines) or next(iter(ranking), None)


def list_table_metrics(results: Collection[Metrics]) -> list[str]:
    return [name for name in METRIC_FORMATS if all(name in metrics for metrics in results)]


def build_table_rows(results: Mapping[str, Metrics]) -> Rows:
    """A row per policy, best first. The ratio's header names its denominator."""
    names, best = list_table_metrics(results.values()), find_best_tuned_baseline(results)
    rows = [["policy", *names, *([f"x {best}"] if best else [])]]
    for policy in rank_policies(results):
        ratio = [format_ratio(results[policy], results[best])] if best else []
        rows.append([policy, *(format_metric(results[policy], name) for name in names), *ratio])
    return rows


def compute_ratio(metrics: Mapping[str, float], baseline: Metrics) -> float:
    return metrics["composite"] / baseline["composite"]


def format_ratio(metrics: Mapping[str, float], baseline: Metrics) -> str:
    return f"{compute_ratio(metrics, baseline):.3f}"


def format_metric(metrics: Metrics, name: str) -> str:
    return METRIC_FORMATS[name].format(metrics[name])


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=False)])
        for row in rows
    )
