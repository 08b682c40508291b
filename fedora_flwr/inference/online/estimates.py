"""Estimates of real cycles, sizes and delays from reported ones. Pure functions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

MIN_STEP_SIZE = 0.05  # a running mean forgets with a time constant of 20 measurements
MAX_OUTLIER_FACTOR = 4.0
MIN_COUNT_FOR_CLIPPING = 3
MAX_PROPORTIONAL_RATIO = 10.0


class Estimate(NamedTuple):
    """Running means for one task's cycles or one data item's bytes."""

    declared: float = 0.0
    measured: float = 0.0
    sample_count: int = 0


def update_estimate(estimate: Estimate, declared: float, measured: float) -> Estimate:
    """Outliers are clipped, so that one stalled run does not get all later ones rejected."""
    if estimate.sample_count >= MIN_COUNT_FOR_CLIPPING:
        limit = MAX_OUTLIER_FACTOR * max(predict_amount(estimate, declared), declared, 1.0)
        measured = min(measured, limit)
    step_size = max(1 / (estimate.sample_count + 1), MIN_STEP_SIZE)
    return Estimate(
        estimate.declared + step_size * (declared - estimate.declared),
        estimate.measured + step_size * (measured - estimate.measured),
        estimate.sample_count + 1,
    )


def predict_amount(estimate: Estimate, declared: float) -> float:
    """`declared` times the measured ratio, so that inputs of different sizes share an estimate.

    A declaration far below the measurements is a placeholder, and gets an offset instead.
    """
    if estimate.measured < MAX_PROPORTIONAL_RATIO * estimate.declared:
        return declared * (estimate.measured / estimate.declared)
    return declared + estimate.measured - estimate.declared


def compute_margin(delay_ratios: Sequence[float], confidence: float) -> float:
    """The factor on a planned delay that the real delay stays within, at `confidence`.

    Split conformal prediction (Lei et al., 2018, Algorithm 2): the ceil((n + 1) * confidence)-th
    smallest of n ratios of real to planned delay, or the largest while n is too small.
    """
    if not delay_ratios:
        return 1.0
    rank = min(math.ceil((len(delay_ratios) + 1) * confidence), len(delay_ratios))
    return max(1.0, sorted(delay_ratios)[rank - 1])
