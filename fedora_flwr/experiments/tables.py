"""The results of a comparison as rows of text, and as records of numbers."""

from collections.abc import Sequence
from typing import Any

from envs.common.labels import escape_control_characters, format_quantity
from fedora_flwr.experiments.results import PolicyResult, Results
from fedora_flwr.experiments.statistics import Estimate
from fedora_flwr.reporting.metrics import METRIC_FORMATS, Rows

type Record = dict[str, Any]

FORMATS = METRIC_FORMATS | {"delay_p95_s": "{:.3f}"}


def build_result_rows(results: Results, columns: Sequence[str] = ("completion_rate",)) -> Rows:
    """`columns` are the metrics to show beside the objective, where the problem has them."""
    metric, template = results.metric, FORMATS[results.metric]
    has_ratio = results.compute_ratio(results.rows[0]) is not None
    header = ["policy", "seeds", f"{metric} [95%]"]
    header += [f"x {results.best_baseline}"] if has_ratio else []
    columns = [name for name in columns if all(name in row.metrics for row in results.rows)]
    rows = [[*header, *columns, f"minus {results.reference_method} [95%]", "verdict"]]
    for row in results.rows:
        cells = [row.policy, str(len(row.seeds) or "-")]
        cells.append(format_estimate(row.metrics[metric], template))
        if has_ratio:
            cells.append(f"{results.compute_ratio(row):.3f}")
        cells += [_format_mean(row, name) for name in columns]
        cells.append(format_estimate(row.difference, template.replace(":", ":+")))
        rows.append([*cells, get_verdict(row.difference, metric) or "-"])
    return rows


def build_effort_rows(results: Results) -> Rows:
    rows = [["policy", "worst site", f"its {results.metric}", "steps"]]
    rows[0] += [f"beats {results.best_baseline}", "by round", "after"]
    for row in results.rows:
        worst_site = results.find_worst_site(row)
        rows.append(
            [
                row.policy,
                escape_control_characters(worst_site or "-"),
                _format_site_score(row, worst_site, results.metric),
                "-" if row.training_steps is None else f"{row.training_steps:,.0f}",
                f"{row.seeds_that_beat} of {len(row.seeds)}" if row.seeds else "-",
                "-" if row.rounds_to_beat is None else f"{row.rounds_to_beat:g}",
                "-" if row.bytes_to_beat is None else format_quantity(row.bytes_to_beat, "B"),
            ]
        )
    return rows


def build_metric_rows(results: Results) -> Rows:
    names = [name for name in FORMATS if all(name in row.metrics for row in results.rows)]
    return [["policy", *names]] + [
        [row.policy, *(_format_mean(row, name) for name in names)] for row in results.rows
    ]


def build_site_rows(results: Results) -> Rows:
    sites = dict.fromkeys(site for row in results.rows for site in row.site_scores)
    return [["policy", *sites]] + [
        [row.policy, *(_format_site_score(row, site, results.metric) for site in sites)]
        for row in results.rows
    ]


def get_verdict(difference: Estimate | None, metric: str) -> str:
    """For a difference from the reference method. An interval that contains zero is a tie."""
    if not difference or difference.low is None or difference.high is None:
        return ""
    if difference.low <= 0 <= difference.high:
        return "tie"
    return "better" if (difference.mean > 0) == (metric == "return") else "worse"


def build_result_records(results: Results) -> list[Record]:
    """For CSV and JSON, at full precision."""
    records = []
    for row in results.rows:
        record: Record = {"policy": row.policy, "seeds": len(row.seeds)}
        estimates = {name: row.metrics[name] for name in FORMATS if name in row.metrics}
        for name, estimate in (estimates | {"difference": row.difference}).items():
            keys = name, f"{name}_low", f"{name}_high"
            record |= dict(zip(keys, estimate or (None, None, None), strict=True))
        worst_site = results.find_worst_site(row)
        record |= {
            "reference": results.reference_method,
            "verdict": get_verdict(row.difference, results.metric),
            "worst_site": worst_site,
            f"worst_site_{results.metric}": row.site_scores.get(worst_site or ""),
            "benchmark": results.best_baseline,
            "composite_ratio": results.compute_ratio(row),
            "training_steps": row.training_steps,
            "seeds_that_beat": row.seeds_that_beat if row.seeds else None,
            "rounds_to_beat": row.rounds_to_beat,
            "bytes_to_beat": row.bytes_to_beat,
        }
        records.append(record)
    return records


def format_estimate(estimate: Estimate | None, template: str) -> str:
    if estimate is None:
        return "-"
    if estimate.low is None:
        return template.format(estimate.mean)
    return f"{template} [{template}, {template}]".format(*estimate)


def _format_site_score(row: PolicyResult, site: str | None, metric: str) -> str:
    return FORMATS[metric].format(row.site_scores[site]) if site in row.site_scores else "-"


def _format_mean(row: PolicyResult, metric: str) -> str:
    return FORMATS[metric].format(row.metrics[metric].mean)
