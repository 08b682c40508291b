"""The sections of a run's report.html."""

import shutil

import pytest

from fedora_flwr.installation import ROOT
from fedora_flwr.reporting.run_report import (
    build_diagnostics_section,
    build_learning_curve_section,
    build_promotion_rows,
    write_run_report,
)
from fedora_flwr.runs.directory import RunDirectory


@pytest.mark.parametrize(
    ("metric", "values", "baselines", "expected_drawn"),
    [
        ("composite", [0.9, 0.32, 0.29, 0.28], {"greedy-tuned": 0.3, "ale": 5.0}, ["greedy-tuned"]),
        ("return", [-300, -200, -160, -150], {"ale": -1200}, []),
    ],
)
def test_learning_curve_lists_weak_baselines_instead_of_scaling_to_them(
    metric, values, baselines, expected_drawn
):
    history = [{"round": index, metric: value} for index, value in enumerate(values, start=1)]
    baselines = {name: {metric: value} for name, value in baselines.items()}
    section = build_learning_curve_section("mine", history, baselines)
    (axes,) = section.figure.axes
    low, high = axes.get_ylim()
    assert [line.get_label() for line in axes.lines] == ["mine", *expected_drawn]
    assert abs(values[-1] - values[1]) > 0.25 * (high - low)
    assert "off scale: ale (all local execution)" in section.text


def test_diagnostics_section_plots_each_metric_in_the_rounds_that_report_it():
    def build_entry(round_index, **metrics):
        train = metrics | {"episodes": 1, "steps": 9}
        sites = {"trained": {"train": train}, "validated only": {"return": 1.0}}
        return {"round": round_index, "train": train, "sites": sites}

    history = [build_entry(1, dqn_loss=4), build_entry(2, dqn_loss=3), build_entry(3, entropy=0.5)]
    panels = build_diagnostics_section(history).figure.axes
    assert {axes.get_title("right"): axes.lines[0].get_xydata().tolist() for axes in panels} == {
        "dqn_loss": [[1, 4], [2, 3]],
        "entropy": [[3, 0.5]],
    }


def test_build_promotion_rows_shows_new_and_current_scores():
    def build_site(promoted, **scores):
        validation = {name: {"composite": score} for name, score in scores.items()}
        return {"promotion": {"promoted": promoted, "reason": "why", "validation": validation}}

    sites = {"a": build_site(False, new=0.4, current=0.3), "b": build_site(True, new=0.2), "c": {}}
    assert build_promotion_rows({"test": {"composite": 0.3}, "sites": sites})[1:] == [
        ["a", "0.4000", "0.3000", "no", "why"],
        ["b", "0.2000", "-", "yes", "why"],
    ]


def test_write_run_report_accepts_version_1_run_without_sjf(tmp_path):
    directory = RunDirectory(shutil.copytree(ROOT / "tests/stored/run-v1", tmp_path / "run"))
    write_run_report(directory, directory.read_summary(), directory.read_history())
    page = directory.report_file.read_text()
    assert "<th>x greedy-tuned</th>" in page and "<td>aee (all edge execution)</td>" in page
