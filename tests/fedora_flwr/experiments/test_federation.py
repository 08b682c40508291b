"""`reproduce federation`."""

import csv
from statistics import fmean

import pytest

from fedora_flwr import InputError
from fedora_flwr.cli.reproduce import reproduce
from fedora_flwr.config.loading import load_config
from fedora_flwr.experiments.runs import Run
from fedora_flwr.experiments.studies import federation
from fedora_flwr.experiments.studies.federation import Experience, Task
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.directory import RunDirectory

TINY = [
    *("rounds=2", "sites=2", "training.steps=32", "ppo.epochs=1", "agent.layers=[4]"),
    *("env.kwargs.max_episode_steps=30", "evaluation.episodes=2"),
    *("evaluation.validation_episodes=2", "wandb.mode=disabled"),
]


def build_run(method, seed, test_return=0.0, returns=()):
    sites = {name: {"train": {"episodes": 3, "steps": 50}} for name in "ab"}
    history = [{"sites": sites} | ({} if each is None else {"return": each}) for each in returns]
    config = load_config("cartpole", None, {"sites": 2, "seed": seed})
    return Run(ROOT, method, (), config, {"test": {"return": test_return}}, history)


def test_count_experience_to_target_stops_at_first_validated_round_that_reaches_it():
    run = build_run("fedavg", 0, returns=[5, None, 10, 2, 30])
    assert federation.count_experience_to_target(run, 10) == (9, 150)
    assert federation.count_experience_to_target(run, 31) is None


def test_estimate_experience_gives_no_mean_if_a_seed_misses_the_target():
    seeds = [Experience(2, 10), Experience(4, 30)]
    assert federation.estimate_experience(seeds, "steps") == (20, 10, 30)
    assert federation.estimate_experience([*seeds, None], "steps") is None


def test_build_result_rows_pairs_personalized_returns_by_seed():
    returns = dict(zip(federation.METHODS, [(10, 90), (24, 94), (20, 96), (0, 2)], strict=True))
    runs = [build_run(name, *each) for name in returns for each in enumerate(returns[name])]
    _, row = federation.build_result_rows({"cartpole": runs})
    assert row[2:] == ["50", "59", "58", "1", "+8 [+6, +10] better", "-1 [-4, +2] tie"]


def test_reproduce_federation_resumes_and_skips_missing_modules(
    tmp_path, flower_starts, no_plotting, monkeypatch, capsys
):
    tasks = {"cartpole": Task(1), "hopper": Task(module="not_installed")}
    monkeypatch.setattr(federation, "TASKS", tasks)
    monkeypatch.setattr(federation, "SITE_COUNTS", (1, 2))
    directory = tmp_path / "study"
    reproduce("federation", TINY, seed_count=1, output_directory=directory)
    assert "Skipped: hopper requires the module not_installed" in capsys.readouterr().err
    reproduce("federation", seed_count=2, output_directory=directory, resume=True)
    reproduce("federation", output_directory=directory, resume=True)
    methods = [*federation.METHODS, "fedavg"]  # the last with one site
    assert flower_starts == [[f"{method}/seed-{seed}" for method in methods] for seed in (0, 1)]

    alone = fmean(
        RunDirectory(path).read_summary()["test"]["return"]
        for path in directory.glob("cartpole/local/seed-*")
    )
    assert f"& {{{alone:.0f}}} &" in (directory / "table.tex").read_text()
    with (directory / "figures" / "episodes-cartpole.csv").open() as file:
        assert [row["sites"] for row in csv.DictReader(file)] == ["1", "2"]

    tasks["cartpole"] = Task(10**6)  # no run reaches this target
    federation.write_figures(directory, print)
    assert "0 of 2" in (directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        ("paper", [], "takes smoke or one of cartpole"),
        ("cartpole", ["env.id=Acrobot-v1"], "requires CartPole-v1"),
        ("cartpole", ["env.heterogeneity=2"], "env.heterogeneity"),
        ("hopper", [], "requires the module not_installed"),
    ],
)
def test_reproduce_federation_writes_nothing_on_invalid_input(
    preset, overrides, message, tmp_path, monkeypatch
):
    monkeypatch.setitem(federation.TASKS, "hopper", Task(module="not_installed"))
    with pytest.raises(InputError, match=message):
        reproduce("federation", overrides, preset=preset, output_directory=tmp_path / "out")
    assert not (tmp_path / "out").exists()
