"""python -m benchmarks privacy: the test `composite` against epsilon, for 6 and 60 sites.

Each of n sites adds the noise z / sqrt(n) to its own upload. The model then has the distribution
of a secure sum with the multiplier z and `federation.quorum=1`, without the time for its keys. So
a run gives two points: its own epsilon, and the smaller one that secure aggregation would give.
"""

import math
import statistics
import time
from pathlib import Path

from benchmarks.common import print_row
from fedora_flwr.config.loading import load_config
from fedora_flwr.reporting.html import create_figure
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.preparation import prepare_directory
from fedora_flwr.runtime.launcher import simulate_runs
from strategies.privacy.gaussian import compute_epsilon

ROUNDS, CLIPPING_NORM, DELTA = 10, 0.5, 1e-5
SETTINGS = [f"rounds={ROUNDS}", "refinement.after=null", "agent.gat.embedding=0"]
SETTINGS += ["training.episodes=2", "training.updates=15", "training.batch=128"]
SETTINGS += ["evaluation.episodes=120", "evaluation.validation_episodes=60", "evaluation.every=99"]
SETTINGS += ["evaluation.tuning_episodes=2", "strategy.weighting=equal", "wandb.mode=disabled"]
SEED_COUNTS = {6: 3, 60: 1}  # by site count
NOISE_MULTIPLIERS = {6: (None, 0.1, 0.3, 1, 3), 60: (None, 3, 10)}  # z, of the sum

type Scores = dict[float | None, list[float]]  # by noise multiplier: a `composite` per seed


def train_runs(runs: Path, site_count: int) -> dict[float | None, list[RunDirectory]]:
    directories: dict[float | None, list[RunDirectory]] = {}
    for multiplier in NOISE_MULTIPLIERS[site_count]:
        settings = [*SETTINGS, f"sites={site_count}"]
        if multiplier:
            settings += [f"privacy.noise_multiplier={multiplier / math.sqrt(site_count)}"]
            settings += [f"privacy.clipping_norm={CLIPPING_NORM}"]
        for seed in range(SEED_COUNTS[site_count]):
            config = load_config(overrides=[*settings, f"seed={seed}"])
            path = runs / f"privacy-{site_count}-{multiplier}-{seed}"
            directories.setdefault(multiplier, []).append(prepare_directory(config, path, True))
    if pending := [run for group in directories.values() for run in group if run.has_work_left]:
        outcome = simulate_runs(pending, site_count, config.simulation, lambda _: None, time.time())
        outcome.raise_first_error()
    return directories


def compute_epsilons(multiplier: float, site_count: int) -> list[float]:
    """With and without secure aggregation."""
    multipliers = (multiplier, multiplier / math.sqrt(site_count))
    return [compute_epsilon([each] * ROUNDS, DELTA) for each in multipliers]


def plot_scores(scores: dict[int, Scores], baselines: dict[str, float], path: Path) -> None:
    figure = create_figure()
    axes = figure.subplots()
    for index, (site_count, by_multiplier) in enumerate(scores.items()):
        color, means = f"C{index}", {z: statistics.fmean(s) for z, s in by_multiplier.items()}
        axes.axhline(means.pop(None), color=color, lw=1, label=f"{site_count} sites, no noise")
        secure, plain = zip(*(compute_epsilons(z, site_count) for z in means), strict=True)
        for epsilons, style, name in ((secure, "o-", "secure sum"), (plain, "x:", "plain uploads")):
            label = f"{site_count} sites, {name}"
            axes.plot(epsilons, list(means.values()), style, color=color, label=label)
    for (name, composite), style in zip(baselines.items(), ("--", "-."), strict=True):
        axes.axhline(composite, color="gray", ls=style, lw=1, label=name)
    axes.set(xscale="log", xlabel=f"epsilon at delta = {DELTA:g}", ylabel="composite")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def run(runs: Path) -> None:
    scores: dict[int, Scores] = {}
    for site_count in SEED_COUNTS:
        directories = train_runs(runs, site_count)
        scores[site_count] = {
            multiplier: [each.read_summary()["test"]["composite"] for each in group]
            for multiplier, group in directories.items()
        }
        for multiplier, values in scores[site_count].items():
            label = "no noise"
            if multiplier:
                secure, plain = compute_epsilons(multiplier, site_count)
                label = f"z = {multiplier}: epsilon {secure:.3g} secure, {plain:.3g} plain"
            result = f"{statistics.fmean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
            print_row(f"{site_count} sites, {label}", result)
    results = directories[None][0].read_summary()["opponents"]
    baselines = {name: results[name]["composite"] for name in ("ale", "greedy")}
    plot_scores(scores, baselines, runs / "privacy.svg")
    print_row("Figure", str(runs / "privacy.svg"))
