"""A result per policy, from the runs of one variant.

A private run may lack the sites' own results, its training counts and its validation scores.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from fedora_flwr.experiments.runs import Run, group_by_label
from fedora_flwr.experiments.statistics import (
    Estimate,
    estimate_metrics,
    estimate_paired_difference,
)
from fedora_flwr.reporting.metrics import (
    INITIAL_POLICY,
    find_reference_baseline,
    get_objective,
    get_objective_name,
    has_objective,
)
from strategies.protocol import Metrics


@dataclass(frozen=True)
class PolicyResult:
    policy: str
    seeds: list[int]  # empty for a baseline
    metrics: dict[str, Estimate]
    site_scores: dict[str, float]  # the objective metric, as a mean over seeds
    difference: Estimate | None  # from the reference method
    training_steps: float | None = None  # environment steps, as a mean over seeds
    seeds_that_beat: int = 0  # the best baseline, on the validation episodes
    rounds_to_beat: float | None = None  # the median over those seeds
    bytes_to_beat: float | None = None


@dataclass(frozen=True)
class Results:
    metric: str  # composite or return
    reference_method: str
    best_baseline: str
    best_baseline_test: Metrics
    best_baseline_validation: Metrics  # empty if no run was validated
    rows: list[PolicyResult]  # best first

    def compute_ratio(self, row: PolicyResult) -> float | None:
        """`composite` as a multiple of the best baseline's. Returns have no meaningful ratio."""
        denominator = self.best_baseline_test.get("composite")
        return row.metrics["composite"].mean / denominator if denominator else None

    def find_worst_site(self, row: PolicyResult) -> str | None:
        scores = row.site_scores
        return max(scores, key=lambda s: get_objective({self.metric: scores[s]}), default=None)


def compute_results(runs: Sequence[Run]) -> Results:
    summary, best_baseline = _select_baseline_summary(runs)
    metric, groups = get_objective_name(summary["test"]), group_by_label(runs)
    reference_method = next(iter(groups))
    reference = _get_seed_scores(groups[reference_method], metric)
    validation = summary["validation_opponents"].get(best_baseline, {})

    rows = []
    for label, group in groups.items():
        site_scores = {
            name: fmean(list(run.summary["sites"].values())[index]["test"][metric] for run in group)
            for index, name in enumerate(summary["sites"])
            if all(run.summary["sites"] for run in group)
        }
        wins = [win for run in group if (win := find_first_win(run, validation))]
        difference = estimate_paired_difference(_get_seed_scores(group, metric), reference)
        rows.append(
            PolicyResult(
                label,
                [run.config.seed for run in group],
                estimate_metrics([run.summary["test"] for run in group]),
                site_scores,
                None if label == reference_method else difference,
                fmean(run.count_training("steps") for run in group) or None,
                len(wins),
                median(round_index for round_index, _ in wins) if wins else None,
                median(byte_count for _, byte_count in wins) if wins else None,
            )
        )
    for name, metrics in summary["opponents"].items():
        if name != INITIAL_POLICY:
            sites = {key: site["opponents"][name][metric] for key, site in summary["sites"].items()}
            scores = dict.fromkeys(reference, metrics[metric])
            difference = estimate_paired_difference(scores, reference)
            rows.append(PolicyResult(name, [], estimate_metrics([metrics]), sites, difference))
    rows.sort(key=lambda row: get_objective({metric: row.metrics[metric].mean}))
    test = summary["opponents"][best_baseline]
    return Results(metric, reference_method, best_baseline, test, validation, rows)


def find_first_win(run: Run, baseline: Metrics) -> tuple[int, int] | None:
    """The first validated round that beats `baseline`, and the bytes exchanged up to it."""
    byte_count = 0
    for entry in run.history:
        byte_count += entry["bytes_down"] + entry["bytes_up"]
        if has_objective(entry) and get_objective(entry) < get_objective(baseline):
            return entry["round"], byte_count
    return None


def _select_baseline_summary(runs: Sequence[Run]) -> tuple[Mapping[str, Any], str]:
    """The summary with the strongest best baseline, and that baseline's name.

    The summaries differ only if a run is from a version that had fewer baselines, or is
    private. The most complete one is preferred.
    """
    candidates = []
    for run in runs:
        best = find_reference_baseline(baselines := run.summary["opponents"])
        assert best is not None  # every environment has `random`, or heuristics
        omissions = [not run.summary[key] for key in ("validation_opponents", "sites")]
        rank = round(get_objective(baselines[best]), 4), -len(baselines), omissions
        candidates.append((rank, run.summary, best))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _get_seed_scores(runs: Sequence[Run], metric: str) -> dict[int, float]:
    return {run.config.seed: run.summary["test"][metric] for run in runs}
