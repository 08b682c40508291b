"""Tables of positions over time, for `channel.mobility`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from envs.common.errors import InputError, add_error_context
from envs.common.fields import Settings
from envs.readers.finding import find_files
from envs.readers.records import Name
from envs.readers.tables import TableQuery, read_table
from envs.readers.trace_timing import parse_times

MAX_COORDINATE_M = 1e8


class PositionColumns(Settings):
    device: Name | None = "device"  # None: each file is one track
    time: Name = "time_s"
    time_format: str | None = None  # for strptime; None reads seconds or ISO 8601
    x: Name = "x_m"
    y: Name = "y_m"


class Track(NamedTuple):
    times_s: np.ndarray  # strictly ascending, from 0
    positions_m: np.ndarray  # [samples, 2]


def load_tracks(files: Sequence[str], columns: PositionColumns, decimal: str) -> list[Track]:
    """A track for each device of each file, by file and device name. Rows may be in any order."""
    tracks = []
    for path in find_files(files):
        with add_error_context(path):
            tracks += _read_tracks(path, columns, decimal)
    return tracks


def _read_tracks(path: Path, columns: PositionColumns, decimal: str) -> list[Track]:
    numeric_names = [columns.time, columns.x, columns.y]
    names = numeric_names + ([columns.device] if columns.device else [])
    table = read_table(path, TableQuery(names, numeric_names, {}, True, decimal))
    if not table.locations:
        raise InputError("it has no positions")
    mark = table.detect_decimal_mark(numeric_names) if decimal == "auto" else decimal
    times_s = parse_times(table, columns.time, columns.time_format, mark)
    coordinates = []
    for name in (columns.x, columns.y):
        coordinates.append(table.parse_numbers(name, mark))
        is_invalid = ~(np.abs(coordinates[-1]) <= MAX_COORDINATE_M)
        table.reject_cells(name, is_invalid, "is not a coordinate in metres")
    positions_m = np.column_stack(coordinates)
    track_indices = np.zeros(len(times_s), np.int64)
    if columns.device:
        devices = np.array(table.columns[columns.device], object)
        table.reject_cells(columns.device, devices == "", "is not a device name")
        track_indices = np.unique(devices, return_inverse=True)[1]

    order = np.lexsort((times_s, track_indices))
    is_new_track = np.diff(track_indices[order], prepend=-1) != 0
    is_repeated = ~is_new_track & (np.diff(times_s[order], prepend=np.nan) == 0)
    has_moved = np.diff(positions_m[order], axis=0, prepend=np.nan).any(axis=1)
    is_conflict = np.zeros(len(order), np.bool_)
    is_conflict[order] = is_repeated & has_moved
    table.reject_cells(columns.time, is_conflict, "is repeated for a device, at another position")
    rows_by_track = np.split(order[~is_repeated], np.flatnonzero(is_new_track[~is_repeated])[1:])
    return [Track(times_s[rows] - times_s[rows[0]], positions_m[rows]) for rows in rows_by_track]
