"""Checks that keep a malformed reply out of the global model. Each returns an error, or None."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from strategies.protocol import Arrays, Metrics, Reply, ReplyArrays, RequestArrays, get_network_name

MAX_PARAMETER = 1e4  # trained weights stay below 100; a diverged network soon passes this
MAX_GRADIENT = 1e8  # a raw gradient has the scale of the environment's returns


class UpdateLimits(NamedTuple):
    """The most that an honest client can report in a round. None where there is no bound."""

    max_transitions: int | None
    max_steps: int | None


def find_arrays_error(sent: RequestArrays, arrays: ReplyArrays) -> str | None:
    """`sent` has the arrays of the request. Buffers may have any finite value."""
    for expected, actual, max_value in (
        (sent.model.shared, arrays.model.shared, MAX_PARAMETER),
        (sent.model.buffers, arrays.model.buffers, math.inf),
        (sent.corrections, arrays.gradients, MAX_GRADIENT),
    ):
        if error := _find_array_error(expected, actual, max_value):
            return error
    return None


def find_update_error(
    sent: RequestArrays, arrays: ReplyArrays, reply: Reply, limits: UpdateLimits
) -> str | None:
    if error := find_arrays_error(sent, arrays):
        return error
    if not _is_within(reply.transitions, 1, limits.max_transitions):
        return f"it claims {reply.transitions} transitions (limit: {limits.max_transitions})"
    for network in sorted({get_network_name(name) for name in sent.model.shared}):
        if network not in reply.steps:
            return f"it reports no step count for {network}"
        if not _is_within(reply.steps[network], 0, limits.max_steps):
            return (
                f"it claims {reply.steps[network]} steps of {network} (limit: {limits.max_steps})"
            )
    return _find_metrics_error(reply.training)


def find_score_error(
    reply: Reply, expected_count: int, required_metrics: Collection[str]
) -> str | None:
    if len(reply.scores) != expected_count:
        return f"it scored {len(reply.scores)} sites, not {expected_count}"
    baselines = [metrics for site in reply.baselines for metrics in site.values()]
    promotion = reply.promotion.validation.values() if reply.promotion else ()
    for metrics in (*reply.scores, *baselines, *promotion):
        if error := _find_metrics_error(metrics):
            return error
        if missing := [name for name in required_metrics if name not in metrics]:
            return f"a score has no {missing[0]}"
    return None


def _is_within(value: int, minimum: int, maximum: int | None) -> bool:
    return minimum <= value <= (2**53 if maximum is None else maximum)  # exact as a float


def _find_array_error(expected: Arrays, actual: Arrays, max_value: float) -> str | None:
    if actual.keys() != expected.keys():
        return f"its arrays differ from the model's: {sorted(actual.keys() ^ expected.keys())[:3]}"
    for name, reference in expected.items():
        array = actual[name]
        if (array.dtype, array.shape) != (reference.dtype, reference.shape):
            return f"{name} is {array.dtype} {array.shape}, not {reference.dtype} {reference.shape}"
        if not np.isfinite(array).all():
            return f"{name} is not finite"
        # A user's network may start from values that are above the limit.
        magnitude = float(np.abs(array).max(initial=0))
        if magnitude > max_value and magnitude > 2 * float(np.abs(reference).max()):
            return f"{name} holds a value beyond {max_value:g}"
    return None


def _find_metrics_error(metrics: Metrics) -> str | None:
    if not_finite := [name for name, value in metrics.items() if not math.isfinite(value)]:
        return f"its metric {not_finite[0]!r:.60} is not finite"
    if metrics.get("episodes", 0) <= 0:
        return "its metrics are of no episodes"
    return None
