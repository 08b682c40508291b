"""python benchmarks/deployment.py: what a deployed round costs at the default preset.

Runs nginx, the SuperLink and three sites on loopback. nginx must be installed.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.policy_file import read_policy
from fedora_flwr.runtime.processes import find_free_port

COMMAND = Path(sys.executable).with_name("fedora-flwr")
SITES = ["a", "b", "c"]  # the fewest for secure aggregation
ROUNDS = 6
# These shorten the start and the end of a run, and change no round.
SHORT = ["evaluation.episodes=6", "evaluation.tuning_episodes=2", "wandb.mode=disabled"]
VARIANTS = {"plain": [], "secure aggregation": ["privacy.secure_aggregation=true"]}


@contextmanager
def start_command(log: Path, *arguments: object) -> Iterator[psutil.Popen]:
    with log.open("wb") as output:
        process = psutil.Popen([COMMAND, *map(str, arguments)], stdout=output, stderr=output)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
        process.wait()


def measure_memory_bytes(root: psutil.Process) -> np.ndarray:
    """Summed over its processes: the resident set, and the part of it that no file backs."""
    total = np.zeros(2)
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss, memory.rss - memory.shared
    return total


def train_deployed(directory: Path) -> tuple[dict[str, RunDirectory], np.ndarray]:
    """A run of each variant, and the first site's peak memory."""
    bundles, peak = directory / "bundles", np.zeros(2)
    runs = {name: RunDirectory(directory / name) for name in VARIANTS}
    init = [
        "deploy",
        "init",
        "localhost",
        *SITES,
        "--port",
        str(find_free_port()),
        "--out",
        bundles,
    ]
    subprocess.run([COMMAND, *init], check=True, stdout=subprocess.DEVNULL)
    with ExitStack() as stack:

        def start(name: str, *arguments: object) -> psutil.Popen:
            return stack.enter_context(start_command(directory / f"{name}.log", *arguments))

        server = start("server", "deploy", "server", bundles / "server")
        while "Ready" not in (text := (directory / "server.log").read_text()):
            if server.poll() is not None:
                raise SystemExit(text)
            time.sleep(0.2)
        sites = [start(name, "deploy", "site", bundles / "sites" / name) for name in SITES]
        for name, settings in VARIANTS.items():
            target = ["--federation", bundles / "server", "--out", runs[name].path]
            training = start("train", "train", f"rounds={ROUNDS}", *SHORT, *settings, *target)
            while training.poll() is None:
                peak = np.maximum(peak, measure_memory_bytes(sites[0]))
                time.sleep(0.2)
            if training.returncode:
                raise SystemExit((directory / "train.log").read_text())
    return runs, peak


def measure_work_s(run: RunDirectory, directory: Path) -> float:
    """A site's round in a process that is already warm."""
    import torch

    from clients.site import Site
    from strategies.protocol import Request, RequestArrays

    torch.set_num_threads(1)
    site = Site(run.read_config().build_site_configs()[:1], directory)
    arrays, times = RequestArrays(read_policy(run.path).model), []
    for round_ in range(1, ROUNDS + 1):
        start_time = time.perf_counter()
        request = Request(kind="round", run_id="x", sites=[], round=round_, train=True)
        site.handle_request(request, arrays)
        times.append(time.perf_counter() - start_time)
    return statistics.median(times[1:])


def run(runs: Path | None = None) -> None:
    """Keeps nothing in `runs`, where the other benchmarks store theirs."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directories, peak = train_deployed(Path(temporary_directory))
        histories = {name: directory.read_history() for name, directory in directories.items()}
        work_s = measure_work_s(directories["plain"], Path(temporary_directory) / "state")
    for name, history in histories.items():
        round_s = statistics.median(b["elapsed_s"] - a["elapsed_s"] for a, b in pairwise(history))
        down, up = (history[-1][key] / len(SITES) / 1e6 for key in ("bytes_down", "bytes_up"))
        print(f"| Time per deployed round, {len(SITES)} sites, {name} | {round_s:.2f} s |")
        print(f"| Overhead per round, {name} | {round_s - work_s:.2f} s |")
        print(f"| Payload per site and round, {name} | {down:.2f} MB down, {up:.2f} MB up |")
    resident_gb, anonymous_gb = peak / 1e9
    print(f"| A site's peak memory | {resident_gb:.2f} GB, {anonymous_gb:.2f} GB of it anonymous |")


if __name__ == "__main__":
    run()
