"""Radio links whose rate is a periodic, piecewise-constant function of time."""

import math
from typing import NamedTuple

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.simulator.state import Record

RECENT_WINDOW_S = 2.0  # before an application's release; `recent_bps` is the mean rate in it


class RateSeries(NamedTuple):
    links: np.ndarray  # [applications, servers, direction] of LINK
    samples: np.ndarray  # of RATE_SAMPLE, sliced by each link


@compiled
def compute_transfer_end_s(samples: np.ndarray, link: Record, start_s: float, bits: float) -> float:
    """The least t at which the integral of the rate from `start_s` to t reaches `bits`.

    The link must have a sample whose rate is above 0.
    """
    index, phase_s = _locate_sample(samples, link, start_s)
    time_s, period_bits = start_s, math.nan  # NaN until the period starts again
    while time_s < math.inf:
        sample = samples[index]
        span_s = sample.until_s - phase_s
        if sample.bps > 0 and sample.bps * span_s >= bits:
            return time_s + bits / sample.bps
        bits, time_s = bits - sample.bps * span_s, time_s + span_s
        index, phase_s, period_bits = index + 1, sample.until_s, period_bits + sample.bps * span_s
        if index == link.end_sample:
            if period_bits > 0:
                skipped_count = max(0.0, np.ceil(bits / period_bits) - 2)
                bits, time_s = bits - skipped_count * period_bits, time_s + skipped_count * phase_s
            index, phase_s, period_bits = link.first_sample, 0.0, 0.0
    return math.inf


@compiled
def observe_links(
    samples: np.ndarray,
    links: np.ndarray,
    releases_s: np.ndarray,
    present_bps: np.ndarray,
    last_working_bps: np.ndarray,
) -> None:
    """Fill each link's `recent_bps`, its rate at `releases_s`, and its last rate above 0.

    All arrays but `samples` are flat, with one entry per link. No later sample is read.
    """
    for position, link in enumerate(links):
        index, phase_s = _locate_sample(samples, link, releases_s[position])
        present_bps[position] = working_bps = samples[index].bps
        remaining_s, bits = RECENT_WINDOW_S, 0.0
        for _ in range(link.end_sample - link.first_sample):
            if remaining_s <= 0 and working_bps > 0:
                break
            is_first = index == link.first_sample
            span_s = min(remaining_s, phase_s - (0.0 if is_first else samples[index - 1].until_s))
            bits, remaining_s = bits + span_s * samples[index].bps, remaining_s - span_s
            index = link.end_sample - 1 if is_first else index - 1
            phase_s, working_bps = samples[index].until_s, working_bps or samples[index].bps
        window_s = RECENT_WINDOW_S - remaining_s
        link.recent_bps = bits / window_s if window_s > 0 else present_bps[position]
        last_working_bps[position] = working_bps


@compiled
def _locate_sample(samples: np.ndarray, link: Record, time_s: float) -> tuple[int, float]:
    """The index of the sample that holds at `time_s`, and the time within the period."""
    low, high = link.first_sample, link.end_sample - 1
    phase_s = time_s + link.offset_s
    if phase_s >= samples[high].until_s:
        phase_s %= samples[high].until_s
    while low < high:
        middle = (low + high) // 2
        if samples[middle].until_s <= phase_s:
            low = middle + 1
        else:
            high = middle
    return low, phase_s
