"""The summaries that `fedora-flwr inspect` prints of an application or a trace."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envs.common.errors import InputError
from envs.common.labels import escape_control_characters, format_quantity
from envs.model.application import Application
from envs.model.layers import compute_critical_path_cycles, compute_layers
from envs.model.settings import ChannelSettings
from envs.readers.loaded import LoadedApplication
from envs.readers.trace import load_trace

DIRECTIONS = ("uplink", "downlink")


def summarize_application(path: Path, loaded: LoadedApplication) -> dict[str, Any]:
    """Work and data are after units and scaling."""
    return {
        "file": str(path),
        "format": loaded.format,
        "name": loaded.application.name,
        "tasks": loaded.tasks,
        "dependencies": loaded.dependencies,
        **_compute_statistics(loaded.application),
        "notes": list(loaded.notes),
    }


def _compute_statistics(application: Application) -> dict[str, Any]:
    layers = compute_layers(application)
    items = application.items
    return {
        "depth": len(layers),
        "width": max(map(len, layers)),
        "entries": len(layers[0]),
        "exits": len(application.tasks) - len({source for source, _ in application.dependencies}),
        "work_cycles": application.total_cycles,
        "longest_path_cycles": compute_critical_path_cycles(application),
        "items": len(items),
        "data_bytes": math.fsum(item.size_bytes for item in items),
        "input_bytes": math.fsum(item.size_bytes for item in items if item.producer is None),
        "result_bytes": math.fsum(item.size_bytes for item in items if item.result),
    }


def format_application_summary(summary: Mapping[str, Any]) -> str:
    rows = [
        ("format", summary["format"]),
        (
            "tasks",
            f"{summary['tasks']:,} (entries {summary['entries']:,}, exits {summary['exits']:,})",
        ),
        ("dependencies", f"{summary['dependencies']:,}"),
        ("depth", f"{summary['depth']:,} (widest level {summary['width']:,})"),
        (
            "work",
            f"{format_quantity(summary['work_cycles'], 'cycles')} "
            f"(longest path {format_quantity(summary['longest_path_cycles'], 'cycles')})",
        ),
        (
            "data",
            f"{format_quantity(summary['data_bytes'], 'B')} (items {summary['items']:,}, inputs "
            f"{format_quantity(summary['input_bytes'], 'B')}, "
            f"results {format_quantity(summary['result_bytes'], 'B')})",
        ),
    ]
    if summary["format"] == "alibaba":
        rows.insert(1, ("job", summary["name"]))
    return _format_rows(summary, rows)


def summarize_trace(channel: ChannelSettings, patterns: Sequence[str]) -> dict[str, Any]:
    """The pooled samples that the simulator draws from. `patterns` override `trace.files`."""
    if channel.trace is None:
        raise InputError("channel.trace is not set")
    settings = channel.trace.model_copy(update={"files": list(patterns or channel.trace.files)})
    trace = load_trace(settings, channel.bandwidth_hz)
    statistics = {
        f"{name}_{direction}_bps": float(value)
        for direction, rates in zip(DIRECTIONS, trace.rates_bps.T, strict=True)
        for name, value in (("mean", rates.mean()), ("min", rates.min()), ("max", rates.max()))
    }
    return {
        "file": ", ".join(settings.files),
        "format": settings.format,
        "samples": len(trace.rates_bps),
        **statistics,
        "outage_fraction": trace.outage_fraction,
        "notes": list(trace.notes),
    }


def format_trace_summary(summary: Mapping[str, Any]) -> str:
    rows = [("format", summary["format"]), ("samples", f"{summary['samples']:,}")]
    for direction in DIRECTIONS:
        mean, lowest, highest = (
            format_quantity(summary[f"{name}_{direction}_bps"], "bit/s")
            for name in ("mean", "min", "max")
        )
        rows.append((direction, f"mean {mean} ({lowest} to {highest})"))
    return _format_rows(summary, rows)


def _format_rows(summary: Mapping[str, Any], rows: list[tuple[str, str]]) -> str:
    notes = [("" if index else "notes", note) for index, note in enumerate(summary["notes"])]
    lines = [summary["file"], *(f"  {label:<14}{text}" for label, text in rows + notes)]
    return "\n".join(escape_control_characters(line) for line in lines)
