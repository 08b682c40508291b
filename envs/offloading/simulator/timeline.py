"""A resource's load over time, as a step function (C4). The last segment is always idle."""

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.simulator.state import Record

CAPACITY = 1 + 1e-12  # so that shares such as ten times 0.1 fit, despite rounding


@compiled
def find_segment(segments: np.ndarray, count: int, time_s: float) -> int:
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        if segments[middle].from_s <= time_s:
            low = middle
        else:
            high = middle
    return low


@compiled
def find_earliest_gap(
    segments: np.ndarray, count: int, ready_s: float, duration_s: float, share: float
) -> float:
    """The first time from `ready_s` on at which `share` is free for the whole duration."""
    start_s = ready_s
    if duration_s == 0 or count <= 1 or ready_s >= segments[count - 1].from_s:
        return start_s
    for segment in range(find_segment(segments, count, ready_s), count - 1):
        if segments[segment].load + share > CAPACITY:
            start_s = segments[segment + 1].from_s
        elif segments[segment + 1].from_s >= start_s + duration_s:
            break
    return start_s


@compiled
def compute_mean_load(segments: np.ndarray, count: int, since_s: float, until_s: float) -> float:
    used_s = 0.0
    for segment in range(find_segment(segments, count, since_s), count - 1):
        if segments[segment].from_s >= until_s:
            break
        span_s = min(until_s, segments[segment + 1].from_s) - max(since_s, segments[segment].from_s)
        used_s += segments[segment].load * span_s
    return used_s / (until_s - since_s) if until_s > since_s else 0.0


@compiled
def reserve_capacity(
    segments: np.ndarray, count: int, start_s: float, finish_s: float, share: float
) -> int:
    """Add a reservation, and return the new number of segments."""
    if finish_s <= start_s:
        return count
    first, count = _split_segment(segments, count, start_s)
    end, count = _split_segment(segments, count, finish_s)
    for segment in range(first, end):
        segments[segment].load += share
    # Back-to-back reservations become one segment, which keeps a busy server quick to search.
    return _merge_segment(segments, _merge_segment(segments, count, end), first)


@compiled
def reset_resource(pool: np.ndarray, resource: Record) -> None:
    resource.segment_count = min(1, resource.end_segment - resource.first_segment)
    if resource.segment_count:
        idle = pool[resource.first_segment]
        idle.from_s, idle.load = 0.0, 0.0


@compiled
def reserve_resource(
    pool: np.ndarray, resource: Record, start_s: float, finish_s: float, share: float
) -> None:
    """A resource without segments has no contention, and records nothing."""
    if resource.segment_count:
        resource.segment_count = reserve_capacity(
            pool[resource.first_segment :], resource.segment_count, start_s, finish_s, share
        )


@compiled
def compute_resource_load(
    pool: np.ndarray, resource: Record, since_s: float, until_s: float
) -> float:
    return compute_mean_load(
        pool[resource.first_segment :], resource.segment_count, since_s, until_s
    )


@compiled
def find_conflict_end(
    pool: np.ndarray, resource: Record, start_s: float, finish_s: float, share: float
) -> float:
    """The end of the interval's first segment in which `share` is not free; else `start_s`."""
    segments, count = pool[resource.first_segment :], resource.segment_count
    for segment in range(find_segment(segments, count, start_s), count - 1):
        if segments[segment].from_s >= finish_s:
            break
        if segments[segment].load + share > CAPACITY:
            return segments[segment + 1].from_s
    return start_s


@compiled
def _split_segment(segments: np.ndarray, count: int, time_s: float) -> tuple[int, int]:
    segment = find_segment(segments, count, time_s)
    if segments[segment].from_s == time_s:
        return segment, count
    for moved in range(count, segment, -1):
        segments[moved] = segments[moved - 1]
    segments[segment + 1].from_s = time_s
    return segment + 1, count + 1


@compiled
def _merge_segment(segments: np.ndarray, count: int, segment: int) -> int:
    if segment == 0 or segments[segment].load != segments[segment - 1].load:
        return count
    for moved in range(segment, count - 1):
        segments[moved] = segments[moved + 1]
    return count - 1
