"""Evaluates stored policies and baselines on episodes other than those they were trained for."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from clients.storage.files import write_atomically
from fedora_flwr.config.loading import apply_overrides
from fedora_flwr.config.schema import Config
from fedora_flwr.experiments.runs import Run, group_by_label
from fedora_flwr.experiments.settings import get_episode_settings
from fedora_flwr.experiments.statistics import Estimate, estimate_metrics
from fedora_flwr.inference.evaluation import evaluate_baseline, score_policy
from fedora_flwr.installation import compute_code_hash
from fedora_flwr.reporting.metrics import aggregate_metrics
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.policy_file import read_policy
from strategies.protocol import Metrics

type PolicyEstimates = dict[str, dict[str, Estimate]]  # by policy, then by metric


def evaluate_transfer(
    runs: Sequence[Run],
    baselines: Sequence[str],
    overrides: Mapping[str, Any],
    cache_directory: Path,
    trust_code: bool,
) -> PolicyEstimates:
    """Estimates over seeds. Each policy or baseline is evaluated once per episode set and code."""
    # A user's reward and algorithm are for training only, and each policy brings its own agent.
    builtin = {"reward": "credit", "agent.kind": "hybrid", "agent.network": None}
    config = apply_overrides(runs[0].config, {**overrides, **builtin})
    episode_settings, code_hash = get_episode_settings(config), compute_code_hash()
    context = json.dumps([code_hash, episode_settings]).encode()
    is_training_case = episode_settings == get_episode_settings(runs[0].config)
    summary = runs[0].summary
    stored = summary["opponents"] if is_training_case and summary.get("code") == code_hash else {}

    def get_cached_metrics(identity: bytes, evaluate_sites: Callable[[], list[Metrics]]) -> Metrics:
        path = cache_directory / f"{hashlib.sha256(identity + context).hexdigest()[:20]}.json"
        if not path.exists():
            cache_directory.mkdir(exist_ok=True)
            write_atomically(path, json.dumps(aggregate_metrics(evaluate_sites())).encode())
        return json.loads(path.read_text())

    seeds = {
        label: [
            get_cached_metrics(
                RunDirectory(run.path).policy_file.read_bytes(),
                partial(_evaluate_run, run, config, trust_code),
            )
            for run in group
        ]
        for label, group in group_by_label(runs).items()
    }
    for name in baselines:
        evaluate_sites = partial(evaluate_baseline, name, config)
        seeds[name] = [stored.get(name) or get_cached_metrics(name.encode(), evaluate_sites)]
    return {name: estimate_metrics(metrics) for name, metrics in seeds.items()}


def _evaluate_run(run: Run, config: Config, trust_code: bool) -> list[Metrics]:
    return score_policy(read_policy(run.path), config, trust_code=trust_code)
