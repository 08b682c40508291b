"""Measured link rates, or SNR, in place of the random channel."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from envs.common.errors import InputError, add_error_context
from envs.readers.finding import find_files
from envs.readers.tables import Table, TableQuery, read_table
from envs.readers.throughput_logs import Recording, read_iperf3, read_mahimahi
from envs.readers.trace_settings import TraceSettings
from envs.readers.trace_timing import Timing, compute_timing

BITS_PER_SECOND = {
    "bit/s": 1.0,
    "kbit/s": 1e3,
    "Mbit/s": 1e6,
    "Gbit/s": 1e9,
    "B/s": 8.0,
    "kB/s": 8e3,
    "MB/s": 8e6,
}
MAX_SNR_DB = 200  # loggers write numbers such as 2147483647 when they have no reading
MISSING_NOTES = {"skip": "are left out", "outage": "are outages", "hold": "keep the last value"}
LOG_READERS = {"mahimahi": read_mahimahi, "iperf3": read_iperf3}


@dataclass(frozen=True)
class Trace:
    """Every sample stands for the same time, so the simulator draws them uniformly."""

    rates_bps: np.ndarray  # [samples, 2]: uplink, downlink; 0 is an outage
    notes: tuple[str, ...]
    timelines: tuple[Recording, ...]  # uplink, downlink: the samples in time order, as measured

    @property
    def outage_fraction(self) -> float:
        return float((self.rates_bps == 0).any(axis=1).mean())


def load_trace(settings: TraceSettings, bandwidth_hz: float) -> Trace:
    if settings.format == "table":
        trace = _load_tables(settings, bandwidth_hz)
    else:
        trace = _load_throughput_logs(settings)
    summary = (
        f"The trace has {len(trace.rates_bps):,} samples, "
        f"{trace.outage_fraction:.1%} of them with an outage."
    )
    return replace(trace, notes=(summary, *trace.notes))


def _load_throughput_logs(settings: TraceSettings) -> Trace:
    recordings: list[Recording] = []
    for path in find_files(settings.files):
        with add_error_context(path):
            recordings += LOG_READERS[settings.format](path)
    links = [
        [each for each in recordings if each.direction in (direction, None)] or recordings
        for direction in ("uplink", "downlink")
    ]
    timelines = tuple(
        Recording(
            None,
            np.concatenate([each.rates_bps for each in link]),
            np.concatenate([each.durations_s for each in link]),
        )
        for link in links
    )
    sample_count = max(len(each.rates_bps) for each in timelines)
    columns = [
        _resample_evenly(each.rates_bps, each.durations_s, sample_count) for each in timelines
    ]
    has_one_direction = len({each.direction for each in recordings}) == 1
    notes = ("The one direction that was measured serves for both.",) if has_one_direction else ()
    return Trace(np.column_stack(columns), notes, timelines)


def _load_tables(settings: TraceSettings, bandwidth_hz: float) -> Trace:
    parts = []
    for path in find_files(settings.files):
        with add_error_context(path):
            parts.append(_read_table_file(path, settings, bandwidth_hz))
    file_rates, timings, missing_counts = zip(*parts, strict=True)
    rates = np.concatenate(file_rates)
    durations = np.concatenate([timing.durations for timing in timings])
    usable = ~np.isnan(rates).any(axis=1)
    if not durations[usable].any():
        columns = " and ".join(repr(name) for name in dict.fromkeys(settings.link_columns))
        matching = f" and matches {settings.where}" if settings.where else ""
        raise InputError(f"{', '.join(settings.files)}: no sample has {columns}{matching}")

    notes = []
    if settings.unit == "snr_db":
        notes.append(f"SNR becomes a rate by Shannon's formula over {bandwidth_hz / 1e6:g} MHz.")
    if settings.uplink is None or settings.downlink is None:
        notes.append(f"Column {settings.link_columns[0]!r} serves for both directions.")
    if count := sum(missing_counts):
        notes.append(f"Samples with a missing value ({count:,}) {MISSING_NOTES[settings.missing]}.")
    if count := sum(timing.break_count for timing in timings):
        notes.append(
            f"A gap far beyond the usual interval ({count:,}) is a break between recordings "
            "(max_gap): the sample before it lasts the usual interval."
        )
    if count := sum(timing.step_back_count for timing in timings):
        notes.append(
            f"Where the clock steps back ({count:,}), the sample before lasts the usual interval."
        )
    rates, durations = rates[usable], durations[usable]
    timelines = tuple(Recording(None, each, durations * settings.time_unit_s) for each in rates.T)
    return Trace(_resample_evenly(rates, durations, len(rates)), tuple(notes), timelines)


def _read_table_file(
    path: Path, settings: TraceSettings, bandwidth_hz: float
) -> tuple[np.ndarray, Timing, int]:
    """For the rows that `where` selects: rates [rows, 2], timing, and how many miss a value."""
    links = settings.link_columns
    query = TableQuery(
        settings.column_names, links, settings.where, settings.header, settings.decimal
    )
    table = read_table(path, query)
    if not table.total_row_count:
        raise InputError("it has no samples")
    mark: str = settings.decimal
    if mark == "auto":
        mark = table.detect_decimal_mark(
            links + ([] if settings.time_format else settings.timing_columns)
        )
    rates = np.column_stack(
        [_read_rates(table, name, mark, settings, bandwidth_hz) for name in links]
    )
    missing = np.isnan(rates)
    if settings.missing == "outage":
        rates[missing] = 0.0
    elif settings.missing == "hold":
        last_present = np.maximum.accumulate(np.where(missing, 0, np.arange(len(rates))[:, None]))
        rates = np.take_along_axis(rates, last_present, axis=0)
    return rates, compute_timing(table, settings, mark), int(missing.any(axis=1).sum())


def _read_rates(
    table: Table, name: str, mark: str, settings: TraceSettings, bandwidth_hz: float
) -> np.ndarray:
    """A column in bit/s, with NaN where the value is missing."""
    values = table.parse_numbers(name, mark)
    if settings.missing == "error":
        table.reject_cells(name, np.isnan(values), "is a missing value, and `missing` is 'error'")
    if settings.unit == "snr_db":
        table.reject_cells(name, np.abs(values) > MAX_SNR_DB, "is not an SNR in dB")
        return bandwidth_hz * np.log2(1 + 10 ** (values / 10))
    table.reject_cells(name, values < 0, "is a negative rate")
    table.reject_cells(name, values > 1e18, "is too large for a rate")
    return values * BITS_PER_SECOND[str(settings.unit)]


def _resample_evenly(rates: np.ndarray, durations: np.ndarray, count: int) -> np.ndarray:
    """`count` samples at equal steps of time, so that a uniform draw is weighted by duration."""
    ends = np.cumsum(durations / durations.max())
    times = (np.arange(count) + 0.5) * ends[-1] / count
    return rates[np.searchsorted(ends, times)]
