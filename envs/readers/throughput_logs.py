"""Mahimahi packet traces and iperf3 JSON, which fix their own columns and units."""

import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from envs.common.errors import InputError, add_error_context
from envs.common.fields import NonNegativeFloat
from envs.readers.documents import parse_json_sequence, read_text
from envs.readers.limits import MAX_TRACE_SECONDS, check_count
from envs.readers.records import ForeignRecord, validate_record

MAHIMAHI_PACKET_BITS = 1500 * 8
MAHIMAHI_DIRECTIONS: dict[str, Direction] = {".up": "uplink", ".down": "downlink"}
NOT_A_TIMESTAMP = re.compile(r"^(?![ \t]*+([0-9]{1,15}[ \t]*+)?(#.*)?$).+", re.MULTILINE)

type Direction = Literal["uplink", "downlink"]


class Recording(NamedTuple):
    direction: Direction | None  # None if the file does not say
    rates_bps: np.ndarray
    durations_s: np.ndarray


class _Sum(ForeignRecord):
    bits_per_second: Annotated[NonNegativeFloat, Field(le=1e18)]
    seconds: Annotated[NonNegativeFloat, Field(le=MAX_TRACE_SECONDS)] = 1.0
    omitted: bool = False  # the warm-up that `--omit` excludes


class _Interval(ForeignRecord):
    sum: _Sum
    sum_bidir_reverse: _Sum | None = None


def read_mahimahi(path: Path) -> list[Recording]:
    """Each line is the millisecond of a chance to deliver one packet. A sample is about 1 s."""
    text = read_text(path)
    if invalid := NOT_A_TIMESTAMP.search(text):
        line = text.count("\n", 0, invalid.start()) + 1
        raise InputError(f"line {line}: {invalid[0]!r:.40} is not a whole number of milliseconds")
    if not re.search(r"^[ \t]*[0-9]", text, re.MULTILINE):
        raise InputError("it has no samples")
    times_ms = np.loadtxt(io.StringIO(text), np.int64, ndmin=1)
    steps_ms = np.diff(times_ms)
    if (steps_ms < 0).any():
        index = int((steps_ms < 0).argmax()) + 1
        raise InputError(
            f"timestamp {index + 1} ({times_ms[index]}) is earlier than the one before it"
        )
    # The trace starts one usual step before its first packet: an offset is not an outage.
    lead_ms = np.median(steps_ms[steps_ms > 0]) if steps_ms.any() else np.inf
    start_ms = max(times_ms[0] - lead_ms, 0) if times_ms[0] else -1
    span_s = (times_ms[-1] - start_ms) / 1000
    check_count(int(span_s), MAX_TRACE_SECONDS, "seconds")
    edges_ms = np.linspace(start_ms, times_ms[-1], max(1, round(span_s)) + 1)
    packet_counts = np.diff(np.searchsorted(times_ms, edges_ms, side="right"))
    durations_s = np.diff(edges_ms) / 1000
    rates_bps = packet_counts * MAHIMAHI_PACKET_BITS / durations_s
    return [Recording(MAHIMAHI_DIRECTIONS.get(path.suffix.lower()), rates_bps, durations_s)]


def read_iperf3(path: Path) -> list[Recording]:
    """One or more tests, from `--json` or `--json-stream`. The client is the device."""
    sums: dict[Direction, list[_Sum]] = {"uplink": [], "downlink": []}
    is_reverse, position, error = False, 0, None
    for event, data in _iterate_iperf3_events(read_text(path)):
        if event == "start":
            settings = data.get("test_start") if isinstance(data, Mapping) else None
            is_reverse = isinstance(settings, Mapping) and bool(settings.get("reverse"))
        elif event == "error":
            error = data
        elif event == "interval":
            position += 1
            with add_error_context(f"interval {position}"):
                interval = validate_record(_Interval, data)
            sums["downlink" if is_reverse else "uplink"].append(interval.sum)
            sums["downlink"] += filter(None, [interval.sum_bidir_reverse])
    recordings = []
    for direction, values in sums.items():
        rows = [(each.bits_per_second, each.seconds) for each in values if not each.omitted]
        if any(seconds for _, seconds in rows):
            recordings.append(Recording(direction, *np.transpose(rows)))
    if not recordings:
        reason = (
            f"iperf3 reported {error!r:.200}" if error else "is it the output of iperf3 --json?"
        )
        raise InputError(f"it has no intervals; {reason}")
    return recordings


def _iterate_iperf3_events(text: str) -> Iterator[tuple[Any, Any]]:
    for line, document in parse_json_sequence(text):
        if not isinstance(document, Mapping):
            raise InputError(f"line {line}: expected keys and values (got {document!r:.40})")
        if "event" in document:
            yield document["event"], document.get("data")
            continue
        intervals = document.get("intervals", [])
        if not isinstance(intervals, list):
            raise InputError(f"intervals: expected a list (got {intervals!r:.40})")
        yield "start", document.get("start")
        yield from (("interval", interval) for interval in intervals)
        yield "error", document.get("error")
