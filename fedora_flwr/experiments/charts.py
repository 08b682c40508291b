"""Chart specifications, plotted for a page, or saved at column width with their data as CSV."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from envs.common.labels import truncate_name
from fedora_flwr.experiments.export import format_csv
from fedora_flwr.experiments.statistics import Estimate
from fedora_flwr.reporting.html import create_figure

COLUMN_WIDTH_IN = 3.5
# A method keeps its colour and marker in every chart.
METHODS = ("fedora", "fedavg", "fednova", "scaffold", "fl-dqn", "fl-ddpg", "centralized", "local")
COLORS = ("C3", "C0", "C9", "C2", "C1", "C4", "C5", "C6", "C8", "navy", "teal", "darkgoldenrod")
MARKERS = "osD^vP<>Xph*"
BASELINE_STYLES = {
    "greedy-tuned": ("saddlebrown", "--"),
    "sjf-tuned": ("black", "-"),
    "sjf": ("0.35", (0, (1, 3))),
    "greedy": ("0.35", (0, (5, 1, 1, 1, 1, 1))),
    "heft": ("0.75", "-"),
    "ale": ("0.25", ":"),
    "aee": ("0.5", "-."),
    "are": ("0.7", "--"),
    "random": ("black", "--"),
}
type Points = Mapping[Any, Estimate]  # by x: a number, or the name of a category


class Chart(NamedTuple):
    name: str  # the stem of its files
    x_label: str
    y_label: str
    series: Mapping[str, Points]
    kind: Literal["lines", "bars", "intervals"] = "lines"
    levels: Mapping[str, float] = {}  # horizontal lines, for baselines
    y_limits: tuple[float, float] | None = None
    title: str = ""
    log_x: bool = False


def plot_charts(*charts: Chart) -> Figure:
    """The charts side by side, with one legend."""
    with matplotlib.rc_context({"font.size": 10 if len(charts) == 1 else 8.5}):
        return _plot_panels(
            charts,
            create_figure(9, 3.8 if len(charts) == 1 else 3.3),
            legend_columns=8 if len(charts) > 2 else 6,
        )


def save_charts(charts: Sequence[Chart], directory: Path, formats: Sequence[str]) -> None:
    directory.mkdir(exist_ok=True)
    for chart in charts:
        # Journals refuse Type 3 fonts.
        with matplotlib.rc_context({"font.size": 7.5, "pdf.fonttype": 42}):
            figure = _plot_panels([chart], create_figure(COLUMN_WIDTH_IN, 2.8), legend_columns=3)
            for suffix in formats:
                figure.savefig(directory / f"{chart.name}.{suffix}")
        records = [
            {"series": name, chart.x_label: x, chart.y_label: mean, "low": low, "high": high}
            for name, points in chart.series.items()
            for x, (mean, low, high) in points.items()
        ]
        records += [{"series": name, chart.y_label: y} for name, y in chart.levels.items()]
        (directory / f"{chart.name}.csv").write_text(format_csv(records), encoding="utf-8")


def _plot_panels(charts: Sequence[Chart], figure: Figure, legend_columns: int) -> Figure:
    names = dict.fromkeys(name for chart in charts for name in (*chart.series, *chart.levels))
    styles = _assign_styles(list(names))
    handles: dict[str, Any] = {}
    for chart, axes in zip(charts, figure.subplots(1, len(charts), squeeze=False)[0], strict=True):
        plot = {"lines": _plot_lines, "bars": _plot_bars, "intervals": _plot_intervals}[chart.kind]
        handles |= plot(axes, chart, styles)
        axes.set_title(chart.title, fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
    if handles:
        labels = [truncate_name(name, 36) for name in handles]
        columns = legend_columns if max(map(len, labels)) < 16 else legend_columns // 2
        location: Any = "outside lower center"  # Matplotlib's own annotations lack it
        figure.legend(handles.values(), labels, loc=location, ncols=columns, frameon=False)
    return figure


def _assign_styles(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A label such as `fedora (ppo)` takes its method's style, unless an earlier one has it."""
    slots: dict[str, int] = {}
    for name in sorted(names, key=len):
        method = name.partition(" (")[0]
        if method in METHODS and METHODS.index(method) not in slots.values():
            slots[name] = METHODS.index(method)
    others = [name for name in names if name not in (*slots, *BASELINE_STYLES)]
    free_slots = [slot for slot in range(len(COLORS)) if slot not in slots.values()]
    slots |= zip(others, cycle(free_slots))
    styles: dict[str, dict[str, Any]] = {}
    for name in names:
        if name in BASELINE_STYLES:
            styles[name] = dict(zip(("color", "linestyle"), BASELINE_STYLES[name], strict=True))
        else:
            styles[name] = {"color": COLORS[slots[name]], "marker": MARKERS[slots[name]]}
    return styles


def _plot_lines(axes: Axes, chart: Chart, styles: Mapping[str, Any]) -> dict[str, Any]:
    handles = {}
    for name, points in chart.series.items():
        x, (mean, low, high) = list(points), _split_estimates(points)
        (handles[name],) = axes.plot(
            x, mean, lw=1.2, ms=3, markevery=max(1, len(x) // 8), **styles[name]
        )
        axes.fill_between(x, low, high, color=styles[name]["color"], alpha=0.15, lw=0)
    for name, level in chart.levels.items():
        handles[name] = axes.axhline(level, lw=1, **styles[name])
    if chart.log_x:
        axes.set_xscale("log")
        # The default labels are mathtext, which is off so that users' names stay text.
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=9))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        is_integer = all(x == int(x) for points in chart.series.values() for x in points)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_integer))
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, ylim=chart.y_limits)
    return handles


def _plot_bars(axes: Axes, chart: Chart, styles: Mapping[str, Any]) -> dict[str, Any]:
    categories = list(dict.fromkeys(x for points in chart.series.values() for x in points))
    handles, width = {}, 0.84 / len(chart.series)
    for index, (name, points) in enumerate(chart.series.items()):
        x = np.array([categories.index(each) for each in points]) - 0.42 + (index + 0.5) * width
        mean, low, high = _split_estimates(points)
        handles[name] = axes.bar(x, mean, width, color=styles[name]["color"])
        axes.vlines(x, low, high, color="black", lw=0.7)
    labels = [truncate_name(str(each), 24) for each in categories]
    axes.set_xticks(range(len(categories)), labels, rotation=30, ha="right")
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    return handles


def _plot_intervals(axes: Axes, chart: Chart, styles: Mapping[str, Any]) -> dict[str, Any]:
    """A row per series, each with one point."""
    for row, (name, points) in enumerate(chart.series.items()):
        mean, low, high = _split_estimates(points)
        axes.hlines([row], low, high, color=styles[name]["color"])
        axes.plot(mean, [row], ms=4, **styles[name])
    axes.set_yticks(range(len(chart.series)), [truncate_name(name, 28) for name in chart.series])
    axes.set(xlabel=chart.y_label, ylim=(len(chart.series) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return {name: axes.axvline(level, lw=1, **styles[name]) for name, level in chart.levels.items()}


def _split_estimates(points: Points) -> np.ndarray:
    """Means, lows and highs. A missing interval is NaN, which Matplotlib leaves out."""
    return np.array(list(points.values()), float).reshape(-1, len(Estimate._fields)).T
