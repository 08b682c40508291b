"""What federation gains, and what compression and a faulty site cost. See docs/federation.md."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import print_row, score_policy, score_run
from clients.compression import COMPRESSORS
from fedora_flwr.config.loading import load_config
from fedora_flwr.experiments.statistics import estimate_mean
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.preparation import prepare_directory
from fedora_flwr.runtime.launcher import simulate_runs

type Runs = Sequence[RunDirectory]  # by seed

BUDGET = ("rounds=24", "evaluation.every=3", "agent.gat.embedding=0", "wandb.mode=disabled")
IDENTICAL_SITES = ("workload.own_family_share=0.1667",)  # each draws all six families equally
# These runs are scored afterwards, on one set of episodes, and select no checkpoint.
ONE_EPISODE_PER_ROUND = (
    *("agent.kind=ppo", "training.episodes=1", *IDENTICAL_SITES),
    "evaluation={every: 1000, episodes: 1, validation_episodes: 1, tuning_episodes: 1}",
)
EPISODE_LADDERS = {
    "federated": (("ppo.epochs=12",), (8, 16)),
    "alone": (("sites=1", "strategy.mu=0"), (16, 32, 64)),
    "alone-12-epochs": (("sites=1", "strategy.mu=0", "ppo.epochs=12"), (32, 64)),
}
NEW_SITE = (
    *("sites=1", "rounds=20", "training.episodes=1", "evaluation.every=2", "workload.family=mixed"),
    "site={devices: 14, servers: 4, server_cpu_hz: 1.5e+9, device_cpu_hz: 7.0e+8, deadline_s: 2.5}",
    "channel.bandwidth_hz=1.0e+6",
)
HALF_RATES = ("training={dqn_rate: 0.005, critic_rate: 0.005}",)
LOW_RATES = ("training={dqn_rate: 0.002, critic_rate: 0.002, actor_rate: 0.0006}",)
FEW_UPDATES = ("rounds=4", "training.episodes=5", "evaluation.every=1")  # as the default recipe has


class Case(NamedTuple):
    preset: str
    settings: Sequence[str]
    seed_count: int = 5
    init: str | None = None  # the case whose global model of the same seed it starts from


def flip_last_site(scale: int) -> str:
    return f"per_site=[{'{}, ' * 5}{{fault: {{kind: sign_flip, scale: {scale}}}}}]"


CASES = {
    "local": Case("heterogeneous", ["method=local"]),
    "local-half-rates": Case("heterogeneous", ["method=local", *HALF_RATES]),
    "fedora": Case("heterogeneous", []),
    "fedora-personalized": Case("heterogeneous", ["method=fedora-personalized"]),
    "new-site-scratch": Case("default", NEW_SITE),
    "new-site-global": Case("default", NEW_SITE, init="fedora-personalized"),
    "new-site-scratch-few-updates": Case("default", [*NEW_SITE, *FEW_UPDATES]),
    "new-site-global-few-updates": Case(
        "default", [*NEW_SITE, *FEW_UPDATES], init="fedora-personalized"
    ),
    "new-site-global-low-rates": Case(
        "default", [*NEW_SITE, *LOW_RATES], init="fedora-personalized"
    ),
    "clean": Case("default", []),
    "topk": Case("default", ["strategy.compression=topk"]),
    "flip-trimmed-mean": Case("default", [flip_last_site(1), "strategy.rule=trimmed-mean"]),
    "int8": Case("default", ["strategy.compression=int8"], seed_count=1),
    **{
        f"flip-10-{rule}": Case("default", [flip_last_site(10), f"strategy.rule={rule}"], 1)
        for rule in ("average", "trimmed-mean")
    },
    **{
        f"{name}-{count}": Case("default", [*ONE_EPISODE_PER_ROUND, *settings, f"rounds={count}"])
        for name, (settings, episode_counts) in EPISODE_LADDERS.items()
        for count in episode_counts
    },
}


def train_cases(output_directory: Path, cases: Mapping[str, Case]) -> dict[str, Runs]:
    """Train the runs that have not finished, all in one Flower run."""
    runs: dict[str, list[RunDirectory]] = {name: [] for name in cases}
    for name, case in cases.items():
        for seed in range(case.seed_count):
            init = [f"init={output_directory / case.init / f'seed-{seed}'}"] if case.init else []
            config = load_config(
                case.preset, None, [*BUDGET, *case.settings, *init, f"seed={seed}"]
            )
            directory = RunDirectory(output_directory / name / f"seed-{seed}")
            if not directory.is_finished:
                prepare_directory(config, directory.path, resume=True)
            runs[name].append(directory)
    if pending := [each for case in runs.values() for each in case if not each.is_finished]:
        configs = [each.read_config() for each in pending]
        site_count = max(config.sites for config in configs)
        outcome = simulate_runs(
            pending, site_count, configs[0].simulation, lambda _: None, time.time()
        )
        if outcome.errors:
            raise RuntimeError(f"runs failed: {outcome.errors}")
    return dict(runs)


def format_estimate(values: Sequence[float]) -> str:
    mean, low, high = estimate_mean(values)
    return f"{mean:.3f}" + (f" [{low:.3f}, {high:.3f}]" if low and high else "")


def compute_paired_ratios(
    runs: Runs, reference: Runs, get_value: Callable[[dict[str, Any]], float]
) -> list[float]:
    """By seed. `get_value` takes a run's summary."""
    return [
        get_value(run.read_summary()) / get_value(other.read_summary())
        for run, other in zip(runs, reference, strict=False)
    ]


def get_composite(summary: dict[str, Any], site: str | None = None) -> float:
    return (summary["sites"][site] if site else summary)["test"]["composite"]


def report_ratio(runs: Mapping[str, Runs], name: str, reference: str) -> None:
    ratios = compute_paired_ratios(runs[name], runs[reference], get_composite)
    print_row(f"{name} over {reference}, {len(ratios)} seed(s)", format_estimate(ratios))


def report_rule_ratios(runs: Mapping[str, Runs], names: Sequence[str]) -> None:
    for name in names:
        ratios = [score_run(run).ratio for run in runs[name]]
        print_row(f"{name} over the best tuned rule", format_estimate(ratios))


def report_personalization(runs: Mapping[str, Runs]) -> None:
    report_rule_ratios(runs, ["local", "local-half-rates", "fedora", "fedora-personalized"])
    report_ratio(runs, "fedora", "local")
    for reference in ("local", "local-half-rates"):
        report_ratio(runs, "fedora-personalized", reference)
        for site in runs[reference][0].read_summary()["sites"]:
            get_value = partial(get_composite, site=site)
            ratios = compute_paired_ratios(runs["fedora-personalized"], runs[reference], get_value)
            print_row(f"the same at {site}", format_estimate(ratios))


def report_new_site(runs: Mapping[str, Runs]) -> None:
    for suffix in ("", "-few-updates"):
        names = [f"new-site-{start}{suffix}" for start in ("global", "scratch")]
        report_ratio(runs, *names)
        report_rule_ratios(runs, names)
    report_ratio(runs, "new-site-global-low-rates", "new-site-scratch")


def report_episodes_to_target(runs: Mapping[str, Runs], cache_directory: Path) -> None:
    for name, (_, episode_counts) in EPISODE_LADDERS.items():
        for count in episode_counts:
            ratios = [
                score_policy(cache_directory, run.path, IDENTICAL_SITES).ratio
                for run in runs[f"{name}-{count}"]
            ]
            print_row(f"{name}, {count} episodes a site, over the rule", format_estimate(ratios))


def report_compression(runs: Mapping[str, Runs], name: str) -> None:
    report_ratio(runs, name, "clean")
    for key in ("bytes_up", "bytes_down"):
        ratios = compute_paired_ratios(runs["clean"], runs[name], itemgetter(key))
        print_row(f"{key} of clean over {name}", f"{np.mean(ratios):.1f}")


def run(runs_directory: Path) -> None:
    output_directory = runs_directory / "federation"
    runs = train_cases(output_directory, {n: case for n, case in CASES.items() if not case.init})
    runs |= train_cases(output_directory, {n: case for n, case in CASES.items() if case.init})
    report_personalization(runs)
    report_new_site(runs)
    report_episodes_to_target(runs, runs_directory)
    for name in sorted(runs.keys() & COMPRESSORS.keys()):
        report_compression(runs, name)
    for name in runs:
        if name.startswith("flip"):
            report_ratio(runs, name, "clean")
