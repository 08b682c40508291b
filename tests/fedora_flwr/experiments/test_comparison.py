"""`compare`, `report` and `reproduce fedora`. Only the last test starts Flower."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from in_process import run_trainer
from tiny_runs import TINY, prepare_tiny_run
from wandb_files import read_offline_runs

from fedora_flwr import InputError, RunFailed
from fedora_flwr.cli.report import report
from fedora_flwr.cli.reproduce import reproduce
from fedora_flwr.config.loading import load_config
from fedora_flwr.experiments import tables
from fedora_flwr.experiments.budget import find_budget_differences
from fedora_flwr.experiments.charts import Chart, plot_charts
from fedora_flwr.experiments.comparison import compare
from fedora_flwr.experiments.design import parse_vary_option
from fedora_flwr.experiments.report import (
    build_curve_chart,
    build_sweep_charts,
    build_traffic_chart,
    write_report,
)
from fedora_flwr.experiments.results import compute_results, find_first_win
from fedora_flwr.experiments.runs import Run, group_by_variant, load_runs
from fedora_flwr.experiments.statistics import estimate_mean, estimate_paired_difference
from fedora_flwr.experiments.studies.fedora import build_gat_figure
from fedora_flwr.inference.evaluation import evaluate
from fedora_flwr.installation import ROOT
from fedora_flwr.reporting.metrics import TUNED_BASELINES
from fedora_flwr.runs.directory import RunDirectory

CUSTOM_ALGORITHM = """
import torch, fedora_flwr

class Cloning(fedora_flwr.Algorithm):
    kind, federated = "ddpg", ["actor"]

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.actor = torch.nn.Linear(spec.feature_count, spec.continuous_count)
        self.optimizer = torch.optim.SGD(self.actor.parameters(), 0.01)

    def select_actions(self, observations, action_masks, explore):
        return None, self.actor(observations).tanh()

    def update(self, batch):
        loss = (self.actor(batch.observations) - batch.continuous_actions).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
"""


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def read_composite(directory):
    return RunDirectory(directory).read_summary()["test"]["composite"]


def test_estimate_paired_difference_removes_seed_variance():
    reference = {seed: float(seed) for seed in range(5)}
    values = {seed: cost + 0.25 for seed, cost in reference.items()} | {9: 100.0}
    assert estimate_paired_difference(values, reference) == (0.25, 0.25, 0.25)
    assert estimate_mean([3.0]) == (3.0, None, None)
    assert estimate_mean(range(100)) == pytest.approx(
        (49.5, 43.8, 55.2), abs=0.4
    )  # 1.96 s / sqrt(n)


def test_parse_vary_option_keeps_commas_in_brackets():
    _, values = parse_vary_option("workload.tasks=[3,5], [6,9]")
    assert [layer["workload"]["tasks"] for layer in values.values()] == [[3, 5], [6, 9]]


def test_compare_resume_trains_only_new_methods_and_seeds(tmp_path, flower_starts, no_plotting):
    directory, lines = tmp_path / "out", []
    compare(["fedora"], TINY, seed_count=1, output_directory=directory)
    compare(["local"], seed_count=2, output_directory=directory, resume=True, log=lines.append)
    compare([], output_directory=directory, resume=True)
    assert flower_starts == [["fedora/seed-0"], ["local/seed-0", "fedora/seed-1", "local/seed-1"]]
    assert any(re.fullmatch(r"1 of 3 runs done, about \S+ left", line) for line in lines)
    assert len({run.config.wandb.group for run in load_runs([directory])}) == 1

    rows = {row["policy"]: row for row in read_csv(directory / "results.csv")}
    differences = [
        read_composite(directory / f"local/seed-{n}")
        - read_composite(directory / f"fedora/seed-{n}")
        for n in (0, 1)
    ]
    assert [float(rows["local"][f"difference{end}"]) for end in ("_low", "", "_high")] == (
        pytest.approx([min(differences), sum(differences) / 2, max(differences)])
    )
    assert {"greedy-tuned", "are"} < rows.keys()

    with pytest.raises(InputError, match="resume it"):
        compare(["fedora"], TINY, output_directory=directory)
    with pytest.raises(InputError, match="cannot resume with rounds=4"):
        compare(["fedavg"], ["rounds=4"], output_directory=directory, resume=True)
    assert not (directory / "fedavg").exists()


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ([], {}, "at least one method"),
        (["fedora", "fedorb"], {}, "neither a file"),
        (["fedora", "./fedora.yaml"], {}, "two methods are called"),
        (["fedora", "easy.yaml"], {}, "different episodes: site.devices"),
        (["fedora"], {"seed_count": 0}, "at least 1"),
        (["fedora"], {"vary": ["rounds=1,"]}, "KEY=a,b,c"),
        (["fedora"], {"vary": ["rounds=1,none"]}, "rounds"),
        (["fedora"], {"vary": ["seed=1,2"]}, "--seeds"),
    ],
)
def test_compare_writes_nothing_on_invalid_input(
    tmp_path, flower_starts, methods, options, message
):
    (tmp_path / "fedora.yaml").write_text("base: fedavg")
    (tmp_path / "easy.yaml").write_text("site: {devices: 1}")
    with pytest.raises(InputError, match=message):
        compare(methods, preset="smoke", output_directory=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_compare_reports_other_runs_when_one_fails(tmp_path, flower_starts, no_plotting):
    (tmp_path / "bad.py").write_text("def rule(model, updates, state): return 1 / 0")
    (tmp_path / "bad.yaml").write_text("strategy: {rule: 'bad:rule'}")
    with pytest.raises(RunFailed, match=r"bad/seed-0: .*division by zero"):
        compare(["bad.yaml", "fedora"], TINY, seed_count=1, output_directory=tmp_path / "out")
    assert [row["method"] for row in read_csv(tmp_path / "out" / "runs.csv")] == ["fedora"]


def test_build_sweep_charts_plots_metrics_by_arrival_rate(tmp_path, flower_starts, no_plotting):
    key = "workload.arrival_rate_hz"
    directory = compare(["fedora"], TINY, seed_count=1, vary=[f"{key}=10,0.5"])
    results = {
        variant: compute_results(runs)
        for variant, runs in group_by_variant(load_runs([directory])).items()
    }
    charts = {chart.name: chart for chart in build_sweep_charts(results)}
    for metric in ("delay_s", "delay_p95_s", "energy_j", "completion_rate"):
        assert [(x, point.mean) for x, point in charts[metric].series["fedora"].items()] == [
            (
                rate,
                RunDirectory(directory / f"{key}={rate}/fedora/seed-0").read_summary()["test"][
                    metric
                ],
            )
            for rate in (0.5, 10)
        ]


def test_report_has_bytes_chart_and_latex_metric_columns(tmp_path, flower_starts, no_plotting):
    directory = compare(["fedora", "local", "centralized"], [*TINY, "rounds=2"], seed_count=1)
    runs, run = load_runs([directory]), RunDirectory(directory / "fedora/seed-0")
    chart = build_traffic_chart(runs, build_curve_chart(runs, compute_results(runs)))
    first, second = run.read_history()
    assert {
        name: [(x, y.mean) for x, y in each.items()] for name, each in chart.series.items()
    } == {
        "fedora": [
            (first["bytes_up"] / 1e6, first["composite"]),
            ((first["bytes_up"] + second["bytes_up"]) / 1e6, second["composite"]),
        ]
    }
    latex = (directory / "table.tex").read_text()
    assert r"{delay\_s} & {energy\_j} & {completion\_rate}" in latex
    assert "{{{delay_s:.3f}}} & {{{energy_j:.3f}}}".format(**run.read_summary()["test"]) in latex


@pytest.mark.parametrize("limits", [(0.08, 1.9), (0.1, 500)])
def test_plot_charts_labels_logarithmic_axis_with_plain_numbers(limits):
    series = {"fedora": dict.fromkeys(limits, estimate_mean([1.0]))}
    (axes,) = plot_charts(Chart("bytes", "x", "y", series, log_x=True)).axes
    labels = {label.get_text() for label in axes.get_xticklabels(which="both")} - {""}
    assert {0.1, 1} < set(map(float, labels))


@pytest.mark.parametrize("kind", ["lines", "bars"])
def test_plot_charts_accepts_a_series_without_points(kind):
    (axes,) = plot_charts(Chart("empty", "x", "y", {"fedora": {}}, kind)).axes
    assert axes.get_ylabel() == "y"


def test_report_omits_what_private_runs_do_not_disclose(tmp_path, flower_starts, no_plotting):
    (tmp_path / "masked.yaml").write_text("privacy: {secure_aggregation: true}")
    (tmp_path / "noisy.yaml").write_text(
        "base: masked.yaml\nprivacy: {clipping_norm: 1, noise_multiplier: 0.1}"
    )
    settings = [*TINY, "rounds=1", "sites=3"]
    directory = compare(["noisy.yaml", "masked.yaml", "fedora"], settings, seed_count=1)
    rows = {row["policy"]: row for row in read_csv(directory / "results.csv")}
    assert rows["fedora"]["worst_site"] and rows["ale"]["worst_site"]
    for name in ("masked", "noisy"):
        assert rows[name]["worst_site"] == rows[name]["training_steps"] == ""
        assert float(rows[name]["composite"]) == read_composite(directory / name / "seed-0")
    assert "different budgets" not in (directory / "report.html").read_text()

    report([directory / "noisy"], output_directory=tmp_path / "alone")
    assert "Learning curves" not in (tmp_path / "alone" / "report.html").read_text()


def test_report_merges_comparable_runs_and_refuses_others(tmp_path, flower_starts, no_plotting):
    runs = {"a": "seed=0", "b": "seed=1", "c": "rounds=2", "other": "evaluation.seed=1"}
    a, b, c, other = (
        run_trainer(prepare_tiny_run(directory, setting)).path
        for directory, setting in runs.items()
    )
    report([a, b, c, shutil.copytree(a, tmp_path / "copy")], output_directory=tmp_path / "merged")
    seeds = {row["policy"]: row["seeds"] for row in read_csv(tmp_path / "merged" / "results.csv")}
    assert (seeds["fedora (rounds=3)"], seeds["fedora (rounds=2)"]) == ("2", "1")
    assert "different budgets: rounds" in (tmp_path / "merged" / "report.html").read_text()

    with pytest.raises(InputError, match=r"different episodes: evaluation\.seed"):
        report([a, other])
    with pytest.raises(InputError, match="neither empty"):
        report([a], output_directory=b)
    with pytest.raises(InputError, match="no finished run"):
        report([a, tmp_path / "nowhere"])
    shutil.copy(other / "summary.json", b)  # as if a workload file had changed under its name
    with pytest.raises(InputError, match="`ale` scores differently"):
        report([a, b])
    (a / "history.jsonl").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        report([a])


def test_compute_results_ranks_higher_return_first(tmp_path, flower_starts):
    (run,) = load_runs([run_trainer(prepare_tiny_run("run")).path])

    def build_scored_run(method, seed, value):
        baselines = {"random": {"return": 10.0}}
        summary = run.summary | {
            "test": {"return": value, "episodes": 4},
            **dict.fromkeys(["opponents", "validation_opponents"], baselines),
            "sites": {
                name: {"test": {"return": value + offset}, "opponents": baselines}
                for name, offset in (("good", 1), ("poor", -1))
            },
        }
        history = [
            {"round": index, "bytes_down": 5, "bytes_up": 2, "sites": {}, **scores}
            for index, scores in enumerate([{"return": 9}, {}, {"return": value}], start=1)
        ]
        config = run.config.model_copy(update={"seed": seed})
        return replace(run, label=method, config=config, summary=summary, history=history)

    values = {"fedora": (20, 30), "mine": (22, 31), "mixed": (8, 35)}
    runs = [
        build_scored_run(name, *each) for name, seeds in values.items() for each in enumerate(seeds)
    ]
    results = compute_results(runs)
    rows = results.rows
    assert [
        (row.policy, tables.get_verdict(row.difference, "return"), row.seeds_that_beat)
        for row in rows
    ] == [
        ("mine", "better", 2),
        ("fedora", "", 2),
        ("mixed", "tie", 1),
        ("random", "worse", 0),
    ]
    assert results.find_worst_site(rows[0]) == "poor"
    assert find_first_win(runs[0], {"return": 10.0}) == (3, 21)
    assert "26.5 [22, 31]" in write_report(runs, tmp_path / "out")


def test_compare_uses_return_in_gymnasium_environment(tmp_path, flower_starts, no_plotting):
    settings = [*TINY, "env.id=CartPole-v1", "rounds=1"]
    directory = compare(["fedora", "local"], settings, seed_count=1, vary=["strategy.mu=0,1"])
    rows = {(row["strategy.mu"], row["policy"]): row for row in read_csv(directory / "results.csv")}
    stored = RunDirectory(directory / "strategy.mu=1/local/seed-0").read_summary()
    assert float(rows["1", "local"]["return"]) == stored["test"]["return"]
    assert rows["0", "fedora"]["benchmark"] == "random"


def test_compare_ranks_builtin_and_custom_algorithms_on_same_episodes(
    tmp_path, flower_starts, no_plotting
):
    settings = [*TINY, "env.id=Pendulum-v1", "rounds=1", "sites=1", "training.steps=32"]
    (tmp_path / "idea.py").write_text(CUSTOM_ALGORITHM)
    (tmp_path / "mine.yaml").write_text("agent: {kind: 'idea:Cloning'}")
    directory = compare(["fedora", "fedppo", "fedsac", "mine.yaml"], settings, seed_count=1)
    rows = [row for row in read_csv(directory / "results.csv") if row["seeds"] == "1"]
    assert {(row["policy"], row["training_steps"]) for row in rows} == {
        (method, "32.0") for method in ("fedora", "fedppo", "fedsac", "mine (Cloning)")
    }
    assert "different budgets" not in (directory / "report.html").read_text()


def test_report_escapes_names_in_html_csv_and_latex(tmp_path, flower_starts):
    name = r"=A1&<b>$\x_{%"
    (tmp_path / f"{name}.yaml").write_text("base: fedavg")
    site = 'per_site=[{name: "@SUM(1)<script>"}]'
    directory = compare([f"./{name}.yaml"], [*TINY, site], seed_count=1)
    report([directory], figure_format="pdf")

    page = (directory / "report.html").read_text()
    assert "<b>" not in page and "<script" not in page and "&lt;script&gt;" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    row = next(row for row in read_csv(directory / "results.csv") if row["seeds"] == "1")
    assert row["policy"] == f"'{name}" and row["worst_site"].startswith("'@SUM")
    assert read_csv(directory / "figures" / "curves.csv")[0]["series"] == f"'{name}"
    escaped = r"{=A1\&\textless{}b\textgreater{}\$\textbackslash{}x\_\{\%} &"
    assert escaped in (directory / "table.tex").read_text()
    assert (
        b"/MediaBox [ 0 0 252 " in (directory / "figures" / "curves.pdf").read_bytes()
    )  # 3.5 inches


def test_reproduce_reuses_finished_runs_and_starts_flower_once(
    tmp_path, flower_starts, no_plotting, monkeypatch
):
    for name, value in {
        "METHODS": ("fedora", "fl-dqn"),
        "USER_COUNTS": (4,),
        "TASK_COUNTS": (4,),
    }.items():
        monkeypatch.setattr(f"fedora_flwr.experiments.studies.fedora.{name}", value)
    monkeypatch.setattr("fedora_flwr.experiments.studies.fedora.FAMILIES", ("star",))
    directory, settings = tmp_path / "study", [*TINY, "rounds=1", "agent.gat.embedding=2"]
    compare(
        ["fedora"], settings, seed_count=1, preset="smoke", output_directory=directory / "equal"
    )
    with pytest.raises(InputError, match="resume it"):
        reproduce("fedora", settings, preset="smoke", output_directory=directory)
    reproduce("fedora", settings, preset="smoke", output_directory=directory, resume=True)
    reproduce("fedora", output_directory=directory, resume=True)
    assert flower_starts == [["fedora/seed-0"], ["fl-dqn/seed-0", "fedora/seed-0", "fl-dqn/seed-0"]]

    run, figures = RunDirectory(directory / "equal/fedora/seed-0"), directory / "figures"
    assert {path.stem for path in figures.glob("*.csv")} == {
        *(f"fig4{panel}-{sites}" for panel in "abc" for sites in ("equal", "unequal")),
        *(f"fig{number}{panel}" for number in "5678" for panel in "abc"),
    }
    reward = read_csv(figures / "fig4a-equal.csv")[0]["training reward"]
    assert float(reward) == run.read_history()[0]["train"]["reward"]
    (expected,) = evaluate(run.path, overrides=["site.devices=2"])
    assert float(read_csv(figures / "fig7a.csv")[0]["energy (J)"]) == expected["energy_j"]


def test_compare_resumes_version_1_comparison_with_its_stored_settings(
    tmp_path, flower_starts, no_plotting
):
    directory, stored = tmp_path / "comparison", ROOT / "tests" / "stored"
    shutil.copytree(stored / "run-v1", directory / "fedora/seed-0")
    shutil.copytree(stored / "stopped-v1", directory / "fedora/seed-1")
    config_file = directory / "fedora/seed-1/config.yaml"
    config_file.write_text(config_file.read_text().replace("\nseed: 0", "\nseed: 1"))
    (directory / "comparison.json").write_text(
        '{"methods": ["fedora"], "seeds": 2, "vary": {}, "preset": null, "config": null, '
        '"overrides": {"wandb": {"group": "old"}}}'
    )
    report([directory])
    assert {row["benchmark"] for row in read_csv(directory / "results.csv")} == {"greedy-tuned"}

    compare([], ["rounds=2"], seed_count=3, output_directory=directory, resume=True)
    assert flower_starts == [["fedora/seed-1", "fedora/seed-2"]]
    rows = {row["policy"]: row for row in read_csv(directory / "results.csv")}
    assert rows["fedora"]["seeds"] == "3"
    best = min((rows[name] for name in TUNED_BASELINES), key=lambda row: float(row["composite"]))
    assert rows["fedora"]["benchmark"] == best["policy"]
    assert float(rows["fedora"]["composite_ratio"]) == pytest.approx(
        float(rows["fedora"]["composite"]) / float(best["composite"])
    )


def test_compare_resume_imports_foreign_modules_only_with_trust_code(
    tmp_path, flower_starts, no_plotting
):
    (tmp_path / "idea.py").write_text("def metrics(weights, model): return {'mark': 1}")
    directory = compare(["fedora"], [*TINY, "rounds=1", "hooks=idea"], seed_count=1)
    run = RunDirectory(directory / "fedora/seed-0")
    run.summary_file.unlink()
    marker = tmp_path / "imported"
    with (run.modules / "idea.py").open("a") as module:
        module.write(f"\nopen({str(marker)!r}, 'w').close()")

    with pytest.raises(InputError, match="--trust-code"):
        compare([], output_directory=directory, resume=True)
    assert not marker.exists() and len(flower_starts) == 1
    compare([], output_directory=directory, resume=True, trust_code=True)
    assert run.is_finished


@pytest.mark.parametrize(
    ("kind", "updates", "episodes", "steps", "expected"),
    [
        ("dqn", 4, 10, 900, []),  # a better policy has longer episodes
        ("ppo", 9, 70, 105, []),  # its budget is in steps, and it ignores `training.updates`
        ("dqn", 9, 10, 100, ["training.updates"]),
        ("mine:Algorithm", 4, 20, 200, ["from 100 to 200 environment steps"]),
    ],
)
def test_find_budget_differences_compares_experience_across_algorithms(
    kind, updates, episodes, steps, expected
):
    def build_run(kind, updates, episodes, steps):
        config = load_config(overrides={"sites": 1, "training.updates": updates})
        config = config.model_copy(update={"agent": config.agent.model_copy(update={"kind": kind})})
        history = [{"sites": {"a": {"train": {"episodes": episodes, "steps": steps}}}}]
        return Run(ROOT, kind, (), config, {}, history)

    runs = [build_run("hybrid", 4, 10, 100), build_run(kind, updates, episodes, steps)]
    assert find_budget_differences(runs) == expected


def test_build_gat_figure_has_no_charts_without_pretraining_record():
    runs = [Run(ROOT, "fedora", (), load_config(), summary, []) for summary in ({}, {"gat": {}})]
    assert build_gat_figure(runs).charts == ()


def test_compare_on_flower_isolates_modules_of_one_name(tmp_path):
    for mark in (1, 2):
        (tmp_path / f"m{mark}").mkdir()
        (tmp_path / f"m{mark}/idea.py").write_text(f"def metrics(y, x): return {{'mark': {mark}}}")
        (tmp_path / f"m{mark}/idea{mark}.yaml").write_text(
            "hooks: idea\nstrategy: {rule: 'flwr.serverapp.strategy:FedAdam'}"
        )
    command = [
        sys.executable,
        "-P",
        "-c",
        "from fedora_flwr.cli.main import main; main()",
        "compare",
    ]
    command += ["m1/idea1.yaml", "m2/idea2.yaml", "--seeds", "1", "--out", "out"]
    completed = subprocess.run(
        [*command, *TINY, "sites=1", "wandb.mode=offline"],
        cwd=tmp_path,
        env=os.environ | {"WANDB_DATA_DIR": str(tmp_path / "wandb-data")},
        capture_output=True,
        text=True,
    )
    assert completed.returncode == 0, completed.stderr
    assert "minus idea1" in completed.stdout
    assert len(json.loads((tmp_path / "out/summary.json").read_text())["runs"]) == 2
    logged = [read_offline_runs(tmp_path / f"out/idea{mark}/seed-0")[0] for mark in (1, 2)]
    assert [each.rounds[0]["train/mark"] for each in logged] == [1, 2]
    assert logged[0].rounds[0].keys() == logged[1].rounds[0].keys()
    assert logged[0].run.run_group == logged[1].run.run_group != ""
