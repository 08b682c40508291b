"""Uncertainty over seeds. The sites of one federation are not independent runs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from strategies.protocol import Metrics

RESAMPLE_COUNT = 4000


class Estimate(NamedTuple):
    """A mean and its 95% confidence interval. A single value has no interval."""

    mean: float
    low: float | None = None
    high: float | None = None


def estimate_mean(values: Sequence[float]) -> Estimate:
    """The percentile bootstrap, with a fixed seed so that a report is reproducible."""
    if len(values) == 1:
        return Estimate(float(values[0]))
    means = np.random.default_rng(0).choice(values, (RESAMPLE_COUNT, len(values))).mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5])
    return Estimate(float(np.mean(values)), float(low), float(high))


def estimate_metrics(seeds: Sequence[Metrics]) -> dict[str, Estimate]:
    """An estimate of each metric that every seed reports."""
    names = [name for name in seeds[0] if all(name in metrics for metrics in seeds)]
    return {name: estimate_mean([metrics[name] for metrics in seeds]) for name in names}


def estimate_paired_difference(
    values: Mapping[int, float], reference: Mapping[int, float]
) -> Estimate | None:
    """`values` minus `reference`, over their common seeds: a seed fixes the training episodes."""
    seeds = sorted(values.keys() & reference.keys())
    return estimate_mean([values[seed] - reference[seed] for seed in seeds]) if seeds else None
