"""FDQN, its baselines, and the study of its paper."""

import pytest
from in_process import run_trainer, train

import fedora_flwr
from fedora_flwr.config.loading import load_config
from fedora_flwr.experiments.studies import StudyRequest, fdqn
from fedora_flwr.runtime import launcher
from fedora_flwr.runtime.job import Outcome

FEW_EPISODES = ["evaluation.episodes=200", "evaluation.validation_episodes=100"]


def test_load_config_gives_both_methods_the_paper_budget():
    federated, central = (
        load_config(overrides=[f"method={name}"]) for name in ("fdqn", "central-dqn")
    )
    assert (federated.sites, federated.rounds * federated.training.episodes) == (4, 10_000)
    assert federated.training == central.training
    assert (federated.strategy.rule, central.strategy.rule) == ("average", "centralized")


def test_fdqn_beats_every_fixed_level_on_weak_channels(tmp_path):
    small = ["sites=2", "rounds=6", "training.episodes=200", "env.kwargs.queue_length=1"]
    coarse = "env.kwargs.resource_steps=1"  # for a quick optimum
    directory = train(tmp_path, "method=fdqn", *small, coarse, *FEW_EPISODES, preset="weak-channel")
    summary = directory.read_summary()
    baselines = {name: metrics["return"] for name, metrics in summary["opponents"].items()}
    assert baselines.pop("optimum") > baselines.pop("one-step")
    assert len(baselines) == 11
    assert summary["test"]["return"] > max(baselines.values())


def test_evaluate_accepts_power_baselines_by_name():
    settings = ["method=fdqn", *FEW_EPISODES]
    names = ["one-step", "level-1", "level-2", "random", "always-local"]
    returns = [result["return"] for result in fedora_flwr.evaluate(*names, overrides=settings)]
    assert returns[0] == returns[1] > returns[2] > returns[3] > returns[4]
    with pytest.raises(fedora_flwr.InputError, match=r"optimum: not a run directory.*one-step"):
        fedora_flwr.evaluate("optimum", overrides=settings)


def test_curve_measures_match_hand_computed_values():
    values = [-9, -1, -2, -1.04, -1, -1, -1, -1, -1, -1]
    assert fdqn.compute_final_level([-5] * 18 + [-1, -2]) == -1.5
    assert fdqn.compute_convergence_time(values) == 20
    assert fdqn.compute_convergence_time([-9, -1.06, -1.04, -1]) == 75
    assert fdqn.compute_fluctuation(values) == pytest.approx((8 + 1 + 0.96 + 0.04) / 9)


def test_build_claim_row_requires_an_interval_above_zero():
    federated, lower, mixed = {0: 2.0, 1: 3.0}, {0: 1.0, 1: 2.5}, {0: 1.0, 1: 3.1}
    assert fdqn.build_claim_row("", federated, lower, 1)[-1] == "reproduced"
    assert fdqn.build_claim_row("", federated, lower, -1)[-1] == "not reproduced"
    assert fdqn.build_claim_row("", federated, mixed, 1)[-1] == "not reproduced"


def test_run_study_writes_both_figures(tmp_path, monkeypatch):
    def simulate(directories, *_, **__):
        for directory in directories:
            run_trainer(directory)
        return Outcome()

    monkeypatch.setattr(launcher, "simulate_runs", simulate)
    lines = []
    fdqn.run_study(StudyRequest(tmp_path, "smoke", ["wandb.mode=disabled"], 1, log=lines.append))
    assert "Fluctuates less (validation)" in lines[-2]
    assert "Fig. 4" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures" / "fig3.pdf").exists()
    rows = (tmp_path / "figures" / "fig4.csv").read_text().splitlines()[1:]
    assert [row.split(",")[:2] for row in rows] == [
        [method, episodes] for method in ("fdqn", "central-dqn") for episodes in ("4", "8", "12")
    ]
