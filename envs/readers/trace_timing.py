"""How long each sample of a trace lasts."""

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from envs.readers.cells import is_number
from envs.readers.tables import Table
from envs.readers.trace_settings import TraceSettings

MAX_GAP_FACTOR = 10  # times the usual interval, unless `max_gap` is set


class Timing(NamedTuple):
    durations: np.ndarray
    break_count: int = 0  # gaps between recordings
    step_back_count: int = 0


def compute_timing(table: Table, settings: TraceSettings, mark: str) -> Timing:
    if settings.duration:
        durations = table.parse_numbers(settings.duration, mark)
        table.reject_cells(settings.duration, ~(durations >= 0), "is not a duration")
        return Timing(durations)
    if not (settings.time and table.locations):
        return Timing(np.ones(len(table.locations)))
    times = parse_times(table, settings.time, settings.time_format, mark)
    # Consecutive samples with one timestamp share the time until the next timestamp.
    group_starts = np.flatnonzero(np.diff(times, prepend=np.inf))
    steps, group_sizes = np.diff(times[group_starts]), np.diff(group_starts, append=len(times))
    forward_steps, backward = np.sort(steps[steps > 0]), steps < 0
    # The lower median, so that one interval and one break suffice to tell which is which.
    usual_step = forward_steps[(len(forward_steps) - 1) // 2] if len(forward_steps) else 0
    is_gap = np.abs(steps) > (settings.max_gap or MAX_GAP_FACTOR * usual_step)
    invalid = np.zeros(len(times), np.bool_)
    invalid[group_starts[1:]] = backward & (is_gap | (backward.sum() > len(forward_steps)))
    table.reject_cells(
        settings.time,
        invalid,
        "is earlier than the sample before it; sort the rows, select one recording with `where`, "
        "or raise `max_gap`",
    )
    # Rows that `where` excludes take their own time, unless they interleave with the selected ones.
    interrupted = np.diff(table.row_indices)[group_starts[1:] - 1] > 1
    regular = ~(is_gap | backward | (interrupted & (2 * interrupted.sum() <= len(steps))))
    typical_step = np.median(steps[regular]) if regular.any() else usual_step or 1.0
    steps = np.append(np.where(regular, steps, typical_step), typical_step)
    return Timing(
        np.repeat(steps / group_sizes, group_sizes), int(is_gap.sum()), int(backward.sum())
    )


def parse_times(table: Table, name: str, time_format: str | None, mark: str) -> np.ndarray:
    cells = table.columns[name]
    if time_format is None and any(is_number(cell) for cell in cells):
        times = table.parse_numbers(name, mark)
        table.reject_cells(name, ~(np.abs(times) < 1e30), "is not a time")
        return times
    times = np.array([_parse_timestamp(cell, time_format) for cell in cells])
    message = f"is not a time in {time_format or 'ISO 8601'}; set `time_format`"
    table.reject_cells(name, np.isnan(times), message)
    return times


def _parse_timestamp(cell: str, time_format: str | None) -> float:
    try:
        parsed = (
            datetime.strptime(cell, time_format) if time_format else datetime.fromisoformat(cell)
        )
    except ValueError:
        return np.nan
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
