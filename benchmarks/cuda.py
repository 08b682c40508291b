"""One site's round of the `paper` preset: on a CPU core, on CUDA, and on CUDA with graphs."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.common import print_row
from clients.site import Site
from fedora_flwr.config.loading import load_config
from fedora_flwr.server.initialization import build_initial_model
from strategies.protocol import Request, RequestArrays


def run(runs: Path) -> None:
    if torch.cuda.is_available():
        print_row("GPU", torch.cuda.get_device_name())
        print_row("CUDA graphs", measure_round("device=cuda", "training.cuda_graph=true"))
        print_row("CUDA, eager", measure_round("device=cuda"))
    print_row("one CPU core", measure_round("device=cpu"))


def measure_round(*settings: str) -> str:
    """Wall time of the first round, with its simulation and its files, after a short warm-up."""
    for work in (["training.episodes=2", "training.cycles=2"], []):
        config = load_config("paper", None, [*settings, "agent.gat.epochs=0", *work])
        with TemporaryDirectory() as directory:
            site = Site(config.build_site_configs()[:1], Path(directory))
            arrays = RequestArrays(build_initial_model(config, site.problem.spec))
            request = Request(
                kind="round", run_id="", sites=[], round=1, train=True, mu=config.strategy.mu
            )
            start_time = time.perf_counter()
            _, reply = site.handle_request(request, arrays)
            elapsed_s = time.perf_counter() - start_time
    return f"{elapsed_s:.1f} s for {reply.steps['dqn']:,} updates"
