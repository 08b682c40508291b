"""A run's report.html: one file, with no scripts and nothing to fetch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from clients.storage.files import write_atomically
from envs.common.labels import truncate_name
from fedora_flwr.reporting.curves import compute_curve_limits, describe_policy
from fedora_flwr.reporting.html import Section, create_figure, render_page
from fedora_flwr.reporting.metrics import (
    INITIAL_POLICY,
    Rows,
    build_table_rows,
    find_best_tuned_baseline,
    find_reference_baseline,
    format_metric,
    format_ratio,
    get_objective_name,
    has_objective,
    list_table_metrics,
    rank_policies,
)
from fedora_flwr.reporting.progress import HistoryEntry, describe_privacy
from fedora_flwr.runs.directory import RunDirectory
from strategies.protocol import Metrics

type History = Sequence[HistoryEntry]

COUNTERS = ("episodes", "steps")  # training metrics that are not plotted
DIAGNOSTICS_PER_ROW, MAX_DIAGNOSTICS = 3, 24


def write_run_report(directory: RunDirectory, summary: Mapping[str, Any], history: History) -> None:
    label = summary["method"]
    baselines = {describe_policy(name): each for name, each in summary["opponents"].items()}
    results = {label: summary["test"], **baselines}
    sections = [
        Section("Result", _describe_result(summary), table=build_table_rows(results)),
        build_learning_curve_section(label, history, summary["validation_opponents"]),
    ]
    if any(entry["train"] for entry in history):
        sections.append(build_diagnostics_section(history))
    if summary["bytes"] and any(map(has_objective, history)):
        sections.insert(2, build_communication_section(history))
    if "share_local" in summary["test"]:
        text = "The share of tasks per placement."
        sections.append(Section("Where tasks run", text, figure=plot_placements(results)))
    if summary["sites"]:
        text = "On each site's unseen episodes."
        sections.append(Section("By site", text, build_site_rows(summary)))
    if text := describe_privacy(summary):
        sections.insert(1, Section("Privacy", text))
    if len(promotion_rows := build_promotion_rows(summary)) > 1:
        text = (
            "Each site compared the new policy with its current one, by "
            f"{get_objective_name(summary['test'])} on its own validation episodes."
        )
        sections.append(Section("Promotion", text, promotion_rows))
    sections.append(Section("Settings", "", code=directory.config_file.read_text(encoding="utf-8")))
    site_count = len(summary["sites"]) or directory.read_config().sites
    subtitle = (
        f"{site_count} sites, {summary['rounds']} rounds, seed {summary['seed']}, "
        f"{summary['elapsed_s']:.0f} s, {summary['bytes'] / 1e6:.1f} MB exchanged"
    )
    write_atomically(directory.report_file, render_page(label, subtitle, sections).encode())


def build_learning_curve_section(
    label: str, history: History, baselines: Mapping[str, Metrics]
) -> Section:
    """A baseline that is off scale is named in the text instead of being drawn."""
    validated = [entry for entry in history if has_objective(entry)]
    if not validated:
        return Section("Learning curve", "No round was validated.")
    metric = get_objective_name(validated[0])
    values = [entry[metric] for entry in validated]
    reference = find_reference_baseline(baselines)
    limits = compute_curve_limits(
        [values], baselines[reference][metric] if reference else None, metric
    )

    figure = create_figure()
    axes = figure.subplots()
    rounds = [entry["round"] for entry in validated]
    axes.plot(rounds, values, "o-", ms=3, color="black", label=truncate_name(label, 36))
    axes.set(xlabel="round", ylabel=metric, ylim=limits)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    low, high = axes.get_ylim()
    off_scale = []
    for index, name in enumerate(rank_policies(baselines)):
        if low <= (level := baselines[name][metric]) <= high:
            axes.axhline(level, color=f"C{index}", ls="--", lw=1.2, label=describe_policy(name))
        else:
            off_scale.append(f"{describe_policy(name)} {format_metric(baselines[name], metric)}")
    figure.legend(loc="outside right upper", frameon=False)

    text = "The model after each round and the baselines, on the validation episodes."
    if max(values) > high:
        text += f" The first rounds are off scale, at up to {max(values):.4f}."
    if off_scale:
        text += f" Baselines off scale: {'; '.join(off_scale)}."
    return Section("Learning curve", text, figure=figure)


def build_communication_section(history: History) -> Section:
    validated = [index for index, entry in enumerate(history) if has_objective(entry)]
    metric = get_objective_name(history[validated[0]])
    values = [history[index][metric] for index in validated]
    figure, totals_mb = create_figure(), []
    axes = figure.subplots()
    for key, label in (("bytes_up", "upload"), ("bytes_down", "download")):
        cumulative_mb = np.cumsum([entry[key] for entry in history]) / 1e6
        axes.plot(cumulative_mb[validated], values, "o-", ms=3, label=label)
        totals_mb.append(cumulative_mb[-1])
    axes.set(xlabel="MB sent", ylabel=metric, ylim=compute_curve_limits([values], None, metric))
    axes.set_xlim(left=0)
    figure.legend(loc="outside right upper", frameon=False)
    text = (
        "The validation score against the bytes sent until then. The sites uploaded "
        f"{totals_mb[0]:.2f} MB and downloaded {totals_mb[1]:.2f} MB in the training rounds."
    )
    return Section("Communication", text, figure=figure)


def build_diagnostics_section(history: History) -> Section:
    """A panel for each training metric, a user's own included."""
    reported = dict.fromkeys(name for entry in history for name in entry["train"])
    names = [name for name in reported if name not in COUNTERS]
    text = "Training metrics by round: the mean over the sites, and the range from site to site."
    if len(names) > MAX_DIAGNOSTICS:
        text += f" These are the first {MAX_DIAGNOSTICS}; history.jsonl has all {len(names)}."
    figure = plot_diagnostics(history, names[:MAX_DIAGNOSTICS]) if names else None
    return Section("Training diagnostics", text, figure=figure)


def plot_diagnostics(history: History, names: Sequence[str]) -> Figure:
    row_count = math.ceil(len(names) / DIAGNOSTICS_PER_ROW)
    height = 1.9 * row_count + 0.2
    # Fixed margins: a constrained layout would draw every panel twice.
    figure = Figure(figsize=(8.5, height))
    margins = {"left": 0.07, "right": 0.99, "top": 1 - 0.3 / height, "bottom": 0.45 / height}
    grid = figure.add_gridspec(row_count, DIAGNOSTICS_PER_ROW, wspace=0.3, hspace=0.5, **margins)
    for index, name in enumerate(names):
        entries = [entry for entry in history if name in entry["train"]]
        rounds = [entry["round"] for entry in entries]
        site_values = [
            [
                site["train"][name]
                for site in entry["sites"].values()
                if name in site.get("train", {})
            ]
            for entry in entries
        ]
        lows, highs = ([select(each) for each in site_values] for select in (min, max))
        axes = figure.add_subplot(grid[index])
        axes.fill_between(rounds, lows, highs, color="C0", alpha=0.2, lw=0)
        means = [entry["train"][name] for entry in entries]
        axes.plot(rounds, means, color="C0", lw=1.2, marker="." if len(rounds) < 10 else "")
        axes.set_title(truncate_name(name, 28), fontsize=10, y=1, loc="right")
        axes.set_xlabel("round" if index + DIAGNOSTICS_PER_ROW >= len(names) else "", fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_formatter("{x:.4g}")
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_placements(results: Mapping[str, Metrics]) -> Figure:
    policies = rank_policies(results)[::-1]  # bars are stacked from the bottom
    figure = create_figure()
    axes, left = figure.subplots(), np.zeros(len(policies))
    for key in (key for key in results[policies[0]] if key.startswith("share_")):
        shares = np.array([100 * results[policy][key] for policy in policies])
        placement = key.removeprefix("share_").replace("_", " ")
        axes.barh(range(len(policies)), shares, left=left, label=placement)
        left = left + shares
    axes.set_yticks(range(len(policies)), [truncate_name(policy, 36) for policy in policies])
    axes.set(xlabel="% of tasks", xlim=(0, 100))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def build_site_rows(summary: Mapping[str, Any]) -> Rows:
    """Each site's ratio is against the tuned baseline that is best at that site."""
    names = list_table_metrics([summary["test"]])
    has_ratio = find_best_tuned_baseline(summary["opponents"]) is not None
    rows = [["site", *names, *(["x best", "best"] if has_ratio else [])]]
    for site_name, site in summary["sites"].items():
        rows.append([site_name, *(format_metric(site["test"], name) for name in names)])
        if has_ratio:
            best = find_best_tuned_baseline(site["opponents"])
            rows[-1] += (
                [format_ratio(site["test"], site["opponents"][best]), best] if best else ["-"] * 2
            )
    return rows


def build_promotion_rows(summary: Mapping[str, Any]) -> Rows:
    """A row per deployed site that has decided whether to serve the new policy."""
    metric = get_objective_name(summary["test"])
    rows = [["site", "new", "current", "promoted", "reason"]]
    for name, site in summary["sites"].items():
        if promotion := site.get("promotion"):
            validation = [promotion["validation"].get(key) or {} for key in ("new", "current")]
            scores = [format_metric(each, metric) if metric in each else "-" for each in validation]
            rows.append(
                [name, *scores, "yes" if promotion["promoted"] else "no", promotion["reason"]]
            )
    return rows


def _describe_result(summary: Mapping[str, Any]) -> str:
    text = (
        f"On {summary['test']['episodes']:.0f} episodes that were not used to train, to tune "
        "or to select the checkpoint. "
    )
    if rounds := [site["best_round"] for site in summary["sites"].values() if "best_round" in site]:
        span = " to ".join(map(str, sorted({min(rounds), max(rounds)})))
        text += (
            "Each site has its own policy: the one that did best on its validation episodes, "
            f"from round {span}."
        )
    elif "epsilon" in summary.get("privacy", {}):
        text += "The server's policy is that of the last round: validation scores are withheld."
    else:
        text += (
            f"The policy is that of round {summary['best_round']}, "
            "which did best on the validation episodes."
        )
    if best := find_best_tuned_baseline(summary["opponents"]):
        text += (
            " Policies are ranked by composite: cost plus violated limits per application. "
            f"The last column divides it by that of {best}, the best tuned baseline here."
        )
    if INITIAL_POLICY in summary["opponents"]:
        text += f" The row {INITIAL_POLICY} is the model that the run started from."
    return text
