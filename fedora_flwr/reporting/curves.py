"""Which part of a learning curve to show, and the full names of the baselines drawn with it."""

from collections.abc import Iterable, Sequence

BASELINE_DESCRIPTIONS = {
    "ale": "all local execution",
    "aee": "all edge execution",
    "are": "all random execution",
}
WARM_UP_FRACTION = 0.25


def describe_policy(name: str) -> str:
    """`name`, with the paper's abbreviation spelled out."""
    return f"{name} ({BASELINE_DESCRIPTIONS[name]})" if name in BASELINE_DESCRIPTIONS else name


def compute_curve_limits(
    curves: Iterable[Sequence[float]], best_baseline: float | None, metric: str
) -> tuple[float, float] | None:
    """Limits of the y axis that neither an untrained model nor a weak baseline can stretch.

    For `composite`, policies differ by a few per cent, so the first WARM_UP_FRACTION of each curve
    may be off scale. For `return`, the best baseline may be `random`, so it only raises the top.
    """
    curves = list(curves)
    levels = [] if best_baseline is None else [best_baseline]
    values = [value for curve in curves for value in curve]
    if metric == "composite":
        settled = [
            value for curve in curves for value in curve[int(WARM_UP_FRACTION * len(curve)) :]
        ]
        low, high = min(values + levels), max(settled + levels)
        span = max(high - low, 0.05 * low)
        margins = (0.1 * span, 0.5 * span)
    else:
        low, high = min(values), max(values + levels)
        margins = (0.08 * (high - low), 0.08 * (high - low))
    return (low - margins[0], high + margins[1]) if all(margins) else None
