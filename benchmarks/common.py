"""What the benchmarks share: trained runs, random scenarios and timing."""

import hashlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import fedora_flwr
from envs.model.application import Application, Item, Task
from envs.model.scenario import Device, Scenario, Server
from envs.model.settings import ChannelSettings, WorkloadSettings
from envs.offloading.workloads.channels import compute_shannon_rate
from envs.offloading.workloads.generator import generate_graphs, sample_families
from fedora_flwr.reporting.metrics import TUNED_BASELINES, find_best_tuned_baseline
from fedora_flwr.runs.directory import RunDirectory
from strategies.protocol import Metrics

COMMAND = str(Path(sys.executable).with_name("fedora-flwr"))


def print_row(measure: str, result: str) -> None:
    print(f"| {measure} | {result} |", flush=True)


def train_once(output_directory: Path, *settings: str) -> tuple[RunDirectory, dict[str, float]]:
    """Train by the command line, unless that has been done; with its wall time and peak memory.

    Memory is the proportional set size of all its processes, which counts shared pages once.
    """
    record = output_directory.with_name(f"{output_directory.name}.measured.json")
    if not record.exists():
        start_time, peak = time.perf_counter(), 0
        command = [
            COMMAND,
            "train",
            "--out",
            str(output_directory),
            "--resume",
            "seed=0",
            *settings,
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            launcher = psutil.Process(process.pid)
            while process.poll() is None:
                peak = max(
                    peak, sum(map(_measure_memory, [launcher, *launcher.children(recursive=True)]))
                )
                with suppress(subprocess.TimeoutExpired):
                    process.wait(4)
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed")
        record.write_text(
            json.dumps({"wall_s": time.perf_counter() - start_time, "gb": peak / 1e9})
        )
    return RunDirectory(output_directory), json.loads(record.read_text())


def _measure_memory(process: psutil.Process) -> int:
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0


def train_seeds(output_directory: Path, *arguments: str, seed_count: int = 3) -> list[RunDirectory]:
    """Train one method with `compare`, which starts Flower once and skips finished runs."""
    finished = sorted(output_directory.glob("*/seed-*/summary.json"))
    if len(finished) < seed_count:
        options = ["--out", str(output_directory), "--resume", "--seeds", str(seed_count)]
        command = [COMMAND, "compare", *options, *arguments, "wandb.mode=disabled"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return [RunDirectory(path) for path in sorted(output_directory.glob("*/seed-*"))]


class Score(NamedTuple):
    ratio: float  # `composite` over that of the better tuned baseline
    completion_rate: float
    baseline_completion_rate: float


def compare_with_best(metrics: Metrics, baselines: Mapping[str, Metrics]) -> Score:
    best = baselines[find_best_tuned_baseline(baselines)]
    ratio = metrics["composite"] / best["composite"]
    return Score(ratio, metrics["completion_rate"], best["completion_rate"])


def score_run(directory: RunDirectory) -> Score:
    summary = directory.read_summary()
    return compare_with_best(summary["test"], summary["opponents"])


def score_policy(runs: Path, policy: str | Path, settings: Sequence[str]) -> Score:
    """Evaluate on the default preset with `settings`. The baselines' results are kept in `runs`."""
    options = {"preset": "default", "overrides": settings}
    path = runs / "baselines" / f"{hashlib.sha256(repr(settings).encode()).hexdigest()[:16]}.json"
    if not path.exists():
        results = fedora_flwr.evaluate(*TUNED_BASELINES, **options)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(dict(zip(TUNED_BASELINES, results, strict=True))))
    (metrics,) = fedora_flwr.evaluate(policy, **options)
    return compare_with_best(metrics, json.loads(path.read_text()))


def format_scores(scores: Sequence[Score]) -> str:
    mean = Score(*np.mean(scores, axis=0))
    ratios = [score.ratio for score in scores]
    spread = f" ({min(ratios):.3f} to {max(ratios):.3f})" if len(scores) > 1 else ""
    rates = f"{mean.completion_rate:.1%} against {mean.baseline_completion_rate:.1%}"
    return f"{mean.ratio:.3f} x{spread}; completion {rates}"


def measure_median_s(action: Callable[[], object], repeats: int) -> float:
    action()
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        action()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def generate_application(
    rng: np.random.Generator, family: int, tasks: tuple[int, int]
) -> Application:
    graph = generate_graphs(rng, np.array([family]), WorkloadSettings(tasks=tasks))
    names = [f"t{index}" for index in range(len(graph.cycles))]
    before: dict[str, list[str]] = {name: [] for name in names}
    after: dict[str, list[str]] = {name: [] for name in names}
    for earlier, later in graph.edges.tolist():
        before[names[later]].append(names[earlier])
        after[names[earlier]].append(names[later])
    return Application(
        "random",
        tuple(
            Task(n, c, tuple(before[n])) for n, c in zip(names, graph.cycles.tolist(), strict=True)
        ),
        tuple(
            Item(name, size, name, tuple(after[name]), not after[name])
            for name, size in zip(names, graph.item_bytes.tolist(), strict=True)
        ),
    )


def generate_scenario(
    seed: int, devices: int = 10, servers: int = 3, tasks: tuple[int, int] = (5, 30)
) -> Scenario:
    """A default site's episode, with one drawn rate per link."""
    rng, channel = np.random.default_rng(seed), ChannelSettings()

    def sample_rates(power_w: float) -> tuple[float, ...]:
        gains_db = rng.uniform(*channel.gain_db, servers)
        return tuple(compute_shannon_rate(np.array(power_w), gains_db, channel).tolist())

    return Scenario(
        f"seed {seed}",
        tuple(Server(f"edge-{index}", 2.4e9) for index in range(servers)),
        tuple(
            Device(
                f"device-{index}",
                generate_application(rng, family, tasks),
                sample_rates(0.2),
                sample_rates(1),
            )
            for index, family in enumerate(sample_families(rng, devices, seed % 6, 0.7))
        ),
    )


def train_default_policy(runs: Path) -> Path:
    return train_once(runs / "default-0")[0].path
