"""Draws an application's task graph, from top to bottom."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path as Curve

from envs.common.labels import format_quantity, truncate_name
from envs.model.application import Application, Task
from envs.model.layers import compute_layers, list_predecessors
from envs.plotting.images import save_figure

# A larger graph is drawn as dots: its names would be too small to read.
MAX_LABELLED_TASKS = 150
MAX_LABELLED_DEPENDENCIES = 400
MAX_LABELLED_INCHES = 40
MAX_EDGE_LABELS = 40
MAX_NAME_LENGTH = 22
FONT_POINTS = 8
CHARACTER_INCHES = 0.072
LINE_INCHES = 0.14
MARGIN_INCHES = 0.25
TITLE_INCHES = 0.6
DPI = 110
EDGE_COLOUR = "#6b7280"
COLOUR_MAP = colormaps["Blues"]
# Graphviz gets sizes and no text, so it needs no fonts.
LABEL_PLACEHOLDER = '<<table border="0"><tr><td width="28" height="6"></td></tr></table>>'


def draw_application(application: Application, path: str | Path) -> None:
    """Writes a .png, .svg or .pdf file."""
    save_figure(build_application_figure(application), path)


def build_application_figure(application: Application) -> Figure:
    is_small = (
        len(application.tasks) <= MAX_LABELLED_TASKS
        and len(application.dependencies) <= MAX_LABELLED_DEPENDENCIES
    )
    figure = (_build_labelled_figure(application) if is_small else None) or _build_scatter_figure(
        application
    )
    task_count = len(application.tasks)
    total_bytes = sum(item.size_bytes for item in application.items)
    figure.text(
        0.5,
        1 - 0.1 / figure.get_figheight(),
        f"{truncate_name(application.name, 50)}\n{task_count:,} task{'s' * (task_count > 1)}, "
        f"{format_quantity(application.total_cycles, 'cycles')}, "
        f"{format_quantity(total_bytes, 'B')}; darker is more work",
        ha="center",
        va="top",
        fontsize=10,
        parse_math=False,
    )
    return figure


def _build_labelled_figure(application: Application) -> Figure | None:
    """Graphviz computes the layout. None if it exceeds `MAX_LABELLED_INCHES`."""
    import pygraphviz

    labels = _format_task_labels(application)
    task_indices = {task.name: index for index, task in enumerate(application.tasks)}
    edge_bytes = _compute_edge_bytes(application)
    if len(edge_bytes) > MAX_EDGE_LABELS:
        edge_bytes = {}
    graph = pygraphviz.AGraph(directed=True, nodesep=0.2, ranksep=0.35)
    graph.node_attr.update(label="", shape="box", fixedsize=True)
    for index, lines in enumerate(labels):
        width, height = max(map(len, lines)) * CHARACTER_INCHES, len(lines) * LINE_INCHES
        graph.add_node(index, width=width + 0.16, height=height + 0.1)
    for source, target in application.dependencies:
        label = LABEL_PLACEHOLDER if (source, target) in edge_bytes else ""
        graph.add_edge(task_indices[source], task_indices[target], label=label, dir="none")
    graph.layout("dot")
    width, height = _parse_points(graph.graph_attr["bb"])[0, 2:]
    if max(width, height) > MAX_LABELLED_INCHES:
        return None

    figure_width, figure_height = max(width + 2 * MARGIN_INCHES, 5.5), height + MARGIN_INCHES
    figure = Figure(figsize=(figure_width, figure_height + TITLE_INCHES), dpi=DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.set_xlim((width - figure_width) / 2, (width + figure_width) / 2)
    axes.set_ylim(-MARGIN_INCHES, height + TITLE_INCHES)
    for source, target in application.dependencies:
        edge = graph.get_edge(task_indices[source], task_indices[target])
        _draw_edge(axes, _parse_points(edge.attr["pos"]))
        if (source, target) in edge_bytes:
            x, y = _parse_points(edge.attr["lp"])[0]
            axes.text(
                x,
                y,
                format_quantity(edge_bytes[source, target], "B"),
                ha="center",
                va="center",
                fontsize=7,
            )
    for index, shade in enumerate(0.05 + 0.4 * _compute_relative_cycles(application)):
        node = graph.get_node(index)
        size_inches = np.array([float(node.attr["width"]), float(node.attr["height"])])
        _draw_box(axes, _parse_points(node.attr["pos"])[0], size_inches, labels[index], shade)
    return figure


def _draw_edge(axes: Axes, spline: np.ndarray) -> None:
    curve = Curve(spline, [Curve.MOVETO] + [Curve.CURVE4] * (len(spline) - 1))
    axes.add_artist(
        FancyArrowPatch(path=curve, arrowstyle="-|>", mutation_scale=9, color=EDGE_COLOUR, lw=0.8)
    )


def _draw_box(
    axes: Axes, centre: np.ndarray, size: np.ndarray, lines: list[str], shade: float
) -> None:
    left, bottom = centre - size / 2
    style = "round,pad=0,rounding_size=0.05"
    box = FancyBboxPatch((left, bottom), size[0], size[1], style, lw=0.8)
    box.set(facecolor=COLOUR_MAP(shade), edgecolor=EDGE_COLOUR)
    axes.add_artist(box)
    x, y = centre
    text = "\n".join(lines)
    axes.text(x, y, text, ha="center", va="center", fontsize=FONT_POINTS, parse_math=False)


def _build_scatter_figure(application: Application) -> Figure:
    """A row of dots per level, each dot near the mean of its predecessors."""
    predecessors = list_predecessors(application)
    levels = compute_layers(application)
    max_level_size = max(map(len, levels))
    position: dict[str, tuple[float, float]] = {}
    for depth, level in enumerate(levels):
        level.sort(
            key=lambda name: (
                sum(position[p][0] for p in predecessors[name]) / (len(predecessors[name]) or 1)
            )
        )
        for rank, name in enumerate(level):
            position[name] = ((rank + 0.5) / len(level), depth + 1)

    height = min(max(4.0, 0.3 * len(levels)), 14.0)
    figure = Figure(figsize=(12, height + TITLE_INCHES), dpi=DPI)
    axes = figure.add_axes((0.06, 0.02, 0.92, 0.96 * height / (height + TITLE_INCHES)))
    segments = [(position[source], position[target]) for source, target in application.dependencies]
    opacity = float(np.clip(600 / max(len(segments), 1), 0.05, 0.7))
    axes.add_collection(LineCollection(segments, colors=EDGE_COLOUR, lw=0.5, alpha=opacity))
    x, y = np.array([position[task.name] for task in application.tasks]).T
    spacing_points = 72 * min(11 / max_level_size, height / len(levels))
    colours = COLOUR_MAP(0.3 + 0.7 * _compute_relative_cycles(application))
    axes.scatter(x, y, s=np.clip(0.8 * spacing_points, 2, 10) ** 2, c=colours, lw=0, zorder=2)
    axes.set(xlim=(0, 1), ylim=(len(levels) + 0.5, 0.5), xticks=[], ylabel="level")
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


def _format_task_labels(application: Application) -> list[list[str]]:
    input_bytes: dict[str, float] = {}
    result_bytes: dict[str, float] = {}
    for item in application.items:
        if item.producer is None:
            for consumer in item.consumers:
                input_bytes[consumer] = input_bytes.get(consumer, 0.0) + item.size_bytes
        elif item.result:
            result_bytes[item.producer] = result_bytes.get(item.producer, 0.0) + item.size_bytes

    def format_lines(task: Task) -> list[str]:
        name = task.name
        # Of a long PIPELINE.STAGE.TASK, keep the last component.
        if len(name) > MAX_NAME_LENGTH and "." in name[:-1]:
            name = "…" + name[name.rindex(".", 0, -1) + 1 :]
        lines = [truncate_name(name, MAX_NAME_LENGTH), format_quantity(task.cycles, "cycles")]
        if task.name in input_bytes:
            lines.append(f"input {format_quantity(input_bytes[task.name], 'B')}")
        if task.name in result_bytes:
            lines.append(f"result {format_quantity(result_bytes[task.name], 'B')}")
        if task.allowed_on is not None:
            lines.append(truncate_name(f"on {', '.join(task.allowed_on)}", MAX_NAME_LENGTH))
        return lines

    return [format_lines(task) for task in application.tasks]


def _compute_edge_bytes(application: Application) -> dict[tuple[str, str], float]:
    edge_bytes: dict[tuple[str, str], float] = {}
    for item in application.items:
        if item.producer is not None:
            for consumer in item.consumers:
                edge = (item.producer, consumer)
                edge_bytes[edge] = edge_bytes.get(edge, 0.0) + item.size_bytes
    return edge_bytes


def _compute_relative_cycles(application: Application) -> np.ndarray:
    cycles = np.array([task.cycles for task in application.tasks], dtype=float)
    return cycles / (cycles.max() or 1.0)


def _parse_points(points: str) -> np.ndarray:
    """Graphviz's `x,y x,y ...`, in points, as rows in inches."""
    return np.array([point.split(",") for point in points.split()], dtype=float) / 72
