"""Draws a plan: each device's processor and links, and each server's shares and backhaul."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from envs.common.labels import format_quantity, truncate_name
from envs.model.application import LOCAL
from envs.plotting.images import render_figure, save_figure

type Record = Mapping[str, Any]
type Colour = tuple[float, float, float]
type Allocation = tuple[Record, Colour, str]  # a task, transfer or reservation, with its label

# Sizes are in inches, which are also the units of the vertical axis.
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 15.0, 2.3, 0.3, 0.85, 0.6
CPU_LANE, LINK_LANE, SERVER_LANE, GAP = 0.24, 0.15, 0.8, 0.14
BACKHAUL_LANE, CELL_LANE = 0.26, 0.5
CHARACTER_WIDTH, CHARACTER_HEIGHT = 0.058, 0.11
DPI, MAX_HEIGHT_PIXELS = 100, 16_000
# Grey is kept for reserved time.
PALETTE = [to_rgb(colormaps["tab20"](index)) for index in (0, 2, 4, 6, 8, 10, 12, 16, 18)]
PALETTE += [to_rgb(colour) for colour in ("#1b3a6b", "#0b6e5f", "#8e1b5b")]
RESERVED_COLOUR, VIOLATION_COLOUR, SECONDARY_TEXT_COLOUR = to_rgb("#d1d5db"), "#c81e1e", "#4b5563"
BUSY_UNTIL_KEYS = {
    "CPU": "cpu_busy_until_s",
    "up": "uplink_busy_until_s",
    "down": "downlink_busy_until_s",
}


class Bar(NamedTuple):
    start_s: float
    finish_s: float
    top: float
    height: float
    colour: Colour
    label: str


def build_gantt_figure(plan: Record) -> Figure:
    """The figure's size depends only on the site, not on the schedule."""
    devices, servers = plan["devices"], _list_servers(plan)
    device_height = CPU_LANE + 2 * LINK_LANE + GAP
    has_backhaul = any("backhaul_transfers" in device for device in devices)
    server_height = SERVER_LANE + GAP + has_backhaul * 2 * BACKHAUL_LANE
    cell_top = len(devices) * device_height + len(servers) * server_height
    height = cell_top + ("subchannels" in plan) * (2 * CELL_LANE + GAP)
    figure_height = height + TOP + BOTTOM
    figure = Figure(figsize=(WIDTH, figure_height), dpi=min(DPI, MAX_HEIGHT_PIXELS / figure_height))
    axes = figure.add_axes(
        (LEFT / WIDTH, BOTTOM / figure_height, 1 - (LEFT + RIGHT) / WIDTH, height / figure_height)
    )
    axes.set(xlim=_compute_time_range(devices), ylim=(height, 0), yticks=[], xlabel="time (s)")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.grid(axis="x", color="#e5e7eb", lw=0.6)
    axes.set_axisbelow(True)

    bars = []
    for index, device in enumerate(devices):
        bars += _draw_device_lanes(axes, device, _get_device_colour(index), index * device_height)
    for index, server in enumerate(servers):
        top = len(devices) * device_height + index * server_height
        bars += _draw_server_lane(axes, server, devices, top)
        if has_backhaul:
            bars += _draw_backhaul_lanes(axes, server, devices, top + SERVER_LANE)
    if "subchannels" in plan:
        bars += _draw_cell_lanes(axes, plan["subchannels"], devices, cell_top)
    _draw_bars(axes, bars)
    _draw_heading(figure, plan)
    return figure


def render_gantt(plan: Record) -> np.ndarray:
    """An RGB array of shape [height, width, 3] and type uint8."""
    return render_figure(build_gantt_figure(plan))


def draw_gantt(plan: Record, path: str | Path) -> None:
    """Writes a .png, .svg or .pdf file."""
    save_figure(build_gantt_figure(plan), path)


def _list_servers(plan: Record) -> list[Record]:
    """The servers that `plan` lists, and any other that a task is placed on."""
    servers = {server["name"]: server for server in plan.get("servers", ())}
    for device in plan["devices"]:
        for task in device["tasks"]:
            if task["on"] != LOCAL:
                servers.setdefault(task["on"], {"name": task["on"]})
    return list(servers.values())


def _compute_time_range(devices: Sequence[Record]) -> tuple[float, float]:
    start = min((device.get("release_s", 0.0) for device in devices), default=0.0)
    spans = [span for device in devices for span in (*device["tasks"], *device["transfers"])]
    length = max((span["finish_s"] for span in spans), default=start) - start
    return start, start + (1.02 * length if length > 0 else 1.0)


def _draw_device_lanes(axes: Axes, device: Record, colour: Colour, top: float) -> list[Bar]:
    lanes = {
        "CPU": (top, CPU_LANE),
        "up": (top + CPU_LANE, LINK_LANE),
        "down": (top + CPU_LANE + LINK_LANE, LINK_LANE),
    }
    bottom = top + CPU_LANE + 2 * LINK_LANE
    axes.axhspan(top, bottom, color=colour, alpha=0.06, lw=0)
    for name, (lane_top, height) in lanes.items():
        _draw_lane_label(axes, lane_top + height / 2, name)
    _draw_device_label(axes, device, colour, top)

    release_s = device.get("release_s", 0.0)
    if release_s > axes.get_xlim()[0]:
        axes.plot([release_s] * 2, [top, bottom], color="black", lw=1.2, ls=":", zorder=4)
    if (deadline_s := device.get("deadline_s")) is not None:
        axes.plot(
            [release_s + deadline_s] * 2, [top, bottom], color=VIOLATION_COLOUR, lw=1.8, zorder=4
        )

    bars = [
        Bar(task["start_s"], task["finish_s"], *lanes["CPU"], colour, task["name"])
        for task in device["tasks"]
        if task["on"] == LOCAL
    ]
    for lane_name, key in BUSY_UNTIL_KEYS.items():
        if device.get(key):
            bars.append(Bar(0.0, device[key], *lanes[lane_name], RESERVED_COLOUR, "reserved"))
    for transfer in device["transfers"]:
        lane = lanes[transfer["direction"]]
        times = transfer["start_s"], transfer["finish_s"]
        bars.append(Bar(*times, *lane, _lighten_colour(colour), transfer["data"]))
    return bars


def _draw_device_label(axes: Axes, device: Record, colour: Colour, top: float) -> None:
    indent = LEFT - 0.15
    _draw_margin_text(axes, indent, top + 0.1, "■", color=colour, size=10)
    _draw_margin_text(
        axes, indent - 0.18, top + 0.1, truncate_name(device["name"], 19), size=9, weight="bold"
    )
    metrics = f"{device['delay_s']:.3g} s, {device['energy_j']:.3g} J"
    _draw_margin_text(axes, indent - 0.18, top + 0.28, metrics, size=8, color=SECONDARY_TEXT_COLOUR)
    if violated := [
        limit for limit in ("deadline", "budget") if not device.get(f"meets_{limit}", True)
    ]:
        _draw_margin_text(
            axes,
            indent - 0.18,
            top + 0.44,
            f"misses {', '.join(violated)}",
            size=8,
            color=VIOLATION_COLOUR,
        )


def _draw_server_lane(
    axes: Axes, server: Record, devices: Sequence[Record], top: float
) -> list[Bar]:
    axes.axhspan(top, top + SERVER_LANE, color="black", alpha=0.04, lw=0)
    indent, middle = LEFT - 0.33, top + SERVER_LANE / 2
    _draw_margin_text(
        axes, indent, middle - 0.09, truncate_name(server["name"], 19), size=9, weight="bold"
    )
    if "cpu_hz" in server:
        _draw_margin_text(
            axes,
            indent,
            middle + 0.09,
            format_quantity(server["cpu_hz"], "Hz")
            + (f", {server['price_per_s']:.3g} per s" if "price_per_s" in server else ""),
            size=8,
            color=SECONDARY_TEXT_COLOUR,
        )

    allocations = [
        (allocation, RESERVED_COLOUR, "reserved") for allocation in server.get("reserved", ())
    ]
    allocations += [
        (task, _get_device_colour(index), task["name"])
        for index, device in enumerate(devices)
        for task in device["tasks"]
        if task["on"] == server["name"]
    ]
    bars, max_load = _stack_bars(allocations, top, SERVER_LANE, 1.0)
    _draw_lane_label(axes, top + 0.05, f"{max_load:.0%}")
    _draw_lane_label(axes, top + SERVER_LANE - 0.05, "0")
    return bars


def _draw_backhaul_lanes(
    axes: Axes, server: Record, devices: Sequence[Record], top: float
) -> list[Bar]:
    """A bar lasts from the departure of its data to the arrival, so bars overlap by the latency."""
    description = (
        [format_quantity(server["backhaul_bps"], "bit/s")] if "backhaul_bps" in server else []
    )
    description.append(f"{1000 * server.get('backhaul_latency_s', 0):.3g} ms")
    style = {"size": 8, "color": SECONDARY_TEXT_COLOUR}
    _draw_margin_text(axes, LEFT - 0.33, top + BACKHAUL_LANE, ", ".join(description), **style)
    bars = []
    for lane_top, label, end in ((top, "in", "target"), (top + BACKHAUL_LANE, "out", "source")):
        transfers = _list_transfers(devices, "backhaul_transfers", end, server["name"])
        bars += _draw_link_lane(axes, label, transfers, lane_top, BACKHAUL_LANE, 1)
    return bars


def _draw_cell_lanes(
    axes: Axes, subchannels: int, devices: Sequence[Record], top: float
) -> list[Bar]:
    _draw_margin_text(axes, LEFT - 0.33, top + CELL_LANE - 0.09, "cell", size=9, weight="bold")
    style = {"size": 8, "color": SECONDARY_TEXT_COLOUR}
    _draw_margin_text(
        axes, LEFT - 0.33, top + CELL_LANE + 0.09, f"subchannels: {subchannels}", **style
    )
    bars = []
    for lane_top, direction in ((top, "up"), (top + CELL_LANE, "down")):
        transfers = _list_transfers(devices, "transfers", "direction", direction)
        bars += _draw_link_lane(axes, direction, transfers, lane_top, CELL_LANE, subchannels)
    return bars


def _list_transfers(devices: Sequence[Record], kind: str, key: str, value: str) -> list[Allocation]:
    return [
        (transfer, _lighten_colour(_get_device_colour(index)), transfer["data"])
        for index, device in enumerate(devices)
        for transfer in device.get(kind, ())
        if transfer[key] == value
    ]


def _draw_link_lane(
    axes: Axes, label: str, transfers: list[Allocation], top: float, height: float, capacity: int
) -> list[Bar]:
    axes.axhline(top, color="#9ca3af", lw=0.4, zorder=3)
    _draw_lane_label(axes, top + height / 2, label)
    return _stack_bars(transfers, top, height, capacity)[0]


def _draw_lane_label(axes: Axes, height: float, label: str) -> None:
    _draw_margin_text(axes, 0.06, height, label, ha="right", size=7, color=SECONDARY_TEXT_COLOUR)


def _stack_bars(
    allocations: list[Allocation], top: float, height: float, capacity: float
) -> tuple[list[Bar], float]:
    """The bars of a lane, and the load at its top: `capacity`, or the peak if that is higher."""
    spans = [
        (allocation["start_s"], allocation["finish_s"], allocation.get("share", 1.0))
        for allocation, _, _ in allocations
    ]
    stacks = list(zip(allocations, spans, stack_spans(spans), strict=True))
    loads = [segment[2] + span[2] for _, span, segments in stacks for segment in segments]
    max_load = max([capacity, *loads])
    bars, scale = [], height / max_load
    for (_, colour, name), (_, _, share), segments in stacks:
        longest = max(segments, key=lambda segment: segment[1] - segment[0])
        for segment in segments:
            start_s, finish_s, offset = segment
            bar_top = top + height - scale * (offset + share)
            label = name if segment is longest else ""
            bars.append(Bar(start_s, finish_s, bar_top, scale * share, colour, label))
    return bars, max_load


def stack_spans(
    spans: Sequence[tuple[float, float, float]],
) -> list[list[tuple[float, float, float]]]:
    """For each (start, finish, share), its segments as (start, finish, vertical offset).

    Shares that fit a server need not fit as whole rectangles, so a task's offset drops when
    one below it ends. The height of the stack is then the server's load.
    """
    indices_by_start = defaultdict(list)
    for index, (start, _, _) in enumerate(spans):
        indices_by_start[start].append(index)
    segments: list[list[tuple[float, float, float]]] = [[] for _ in spans]
    running: list[int] = []
    for start_s, finish_s in pairwise(sorted({time for span in spans for time in span[:2]})):
        # Of tasks that start together the longest gets the lowest offset, which stays constant.
        running += sorted(indices_by_start[start_s], key=lambda index: -spans[index][1])
        running = [index for index in running if spans[index][1] > start_s]
        offset = 0.0
        for index in running:
            span_segments = segments[index]
            if span_segments and span_segments[-1][2] == offset:
                span_segments[-1] = (span_segments[-1][0], finish_s, offset)
            else:
                span_segments.append((start_s, finish_s, offset))
            offset += spans[index][2]
    return [
        span_segments or [(span[0], span[1], 0.0)]
        for span_segments, span in zip(segments, spans, strict=True)
    ]


def _draw_bars(axes: Axes, bars: list[Bar]) -> None:
    first_s, last_s = axes.get_xlim()
    inches_per_s = (WIDTH - LEFT - RIGHT) / (last_s - first_s)
    bars = [bar for bar in bars if bar.finish_s >= first_s and bar.start_s <= last_s]
    vertices, edge_colours = [], []
    for bar in bars:
        start, finish = max(bar.start_s, first_s), min(bar.finish_s, last_s)
        bottom = bar.top + bar.height
        width = (finish - start) * inches_per_s
        vertices.append([(start, bar.top), (finish, bar.top), (finish, bottom), (start, bottom)])
        # A white outline separates adjacent bars, but would hide a very narrow one.
        edge_colours.append((1.0, 1.0, 1.0) if width > 0.025 else bar.colour)
        _draw_bar_label(axes, bar, (start + finish) / 2, width)
    colours = [bar.colour for bar in bars]
    boxes = PolyCollection(vertices, facecolors=colours, edgecolors=edge_colours, lw=0.5, zorder=2)
    axes.add_collection(boxes, autolim=False)


def _draw_bar_label(axes: Axes, bar: Bar, centre_s: float, width: float) -> None:
    """Draw the label horizontally or vertically, whichever fits more characters, or omit it."""
    horizontal_capacity = (
        int((width - 0.03) / CHARACTER_WIDTH) if bar.height >= CHARACTER_HEIGHT else 0
    )
    vertical_capacity = (
        int((bar.height - 0.03) / CHARACTER_WIDTH) if width >= CHARACTER_HEIGHT else 0
    )
    is_rotated = horizontal_capacity < len(bar.label) and vertical_capacity > horizontal_capacity
    max_length = vertical_capacity if is_rotated else horizontal_capacity
    if not bar.label or max_length < min(len(bar.label), 5):
        return
    brightness = np.dot(bar.colour, (0.3, 0.59, 0.11))
    axes.text(
        centre_s,
        bar.top + bar.height / 2,
        truncate_name(bar.label, max_length),
        ha="center",
        va="center",
        rotation=90 if is_rotated else 0,
        size=7,
        family="monospace",
        color="black" if brightness > 0.52 else "white",
        parse_math=False,
    )


def _draw_heading(figure: Figure, plan: Record) -> None:
    figure_height = figure.get_figheight()
    metrics = [
        template.format(plan[key])
        for key, template in (
            ("cost", "cost {:.4g}"),
            ("delay_s", "mean delay {:.3g} s"),
            ("energy_j", "mean energy {:.3g} J"),
            ("monetary_cost", "mean monetary cost {:.3g}"),
        )
        if key in plan
    ]
    title = f"{truncate_name(str(plan.get('scenario', 'plan')), 70)}: {', '.join(metrics)}"
    figure.text(LEFT / WIDTH, 1 - 0.3 / figure_height, title, size=12, parse_math=False)
    handles = [
        Patch(color=PALETTE[0], label="task, in its device's colour; on a server, height is share"),
        Patch(color=_lighten_colour(PALETTE[0]), label="transfer"),
        Patch(color=RESERVED_COLOUR, label="reserved"),
        Line2D([], [], color="black", ls=":", label="release"),
        Line2D([], [], color=VIOLATION_COLOUR, label="deadline"),
    ]
    corner = (LEFT / WIDTH, 1 - 0.42 / figure_height)
    figure.legend(
        handles=handles,
        loc="upper left",
        bbox_to_anchor=corner,
        ncols=len(handles),
        fontsize=8,
        frameon=False,
        borderaxespad=0,
    )


def _draw_margin_text(axes: Axes, indent: float, height: float, text: str, **style: Any) -> None:
    """Text that is anchored `indent` inches left of the time axis."""
    x = -indent / (WIDTH - LEFT - RIGHT)
    transform = axes.get_yaxis_transform()
    axes.text(x, height, text, transform=transform, va="center", parse_math=False, **style)


def _get_device_colour(device_index: int) -> Colour:
    return PALETTE[device_index % len(PALETTE)]


def _lighten_colour(colour: Colour) -> Colour:
    red, green, blue = (0.55 + 0.45 * channel for channel in colour)
    return red, green, blue
