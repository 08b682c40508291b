"""Loads finished runs from their directories, and checks that they are comparable."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envs.common.errors import InputError
from envs.common.labels import escape_control_characters
from fedora_flwr.config.schema import Config
from fedora_flwr.experiments.design import DESIGN_FILE, Design
from fedora_flwr.experiments.settings import (
    PATH_SETTINGS,
    find_differing_keys,
    get_episode_settings,
    get_method_settings,
)
from fedora_flwr.reporting.metrics import get_objective
from fedora_flwr.runs.directory import RunDirectory

type Variant = tuple[tuple[str, str], ...]  # each varied key, with its value as text

REFERENCE_METHOD = "fedora"
# These have no parameters, so their metrics change only with the episodes.
UNTUNED_BASELINES = ("ale", "aee", "random")
SUMMARY_KEYS = {"method", "test", "opponents", "validation_opponents", "sites", "bytes"}


@dataclass(frozen=True)
class Run:
    path: Path
    label: str
    variant: Variant
    config: Config
    summary: dict[str, Any]
    history: list[dict[str, Any]]

    def count_training(self, counter: str) -> float:
        """The total of `episodes` or `steps` over all rounds and sites."""
        sites = (site for entry in self.history for site in entry["sites"].values())
        return sum(site.get("train", {}).get(counter, 0) for site in sites)


def load_runs(directories: Sequence[Path]) -> list[Run]:
    """Every finished run in or under `directories`. Copies of one run count once."""
    finished = [
        run_directory
        for directory in directories
        for run_directory in _find_finished_runs(directory.expanduser().resolve())
    ]
    designs = [
        Design.read_file(parent)
        for parent in dict.fromkeys(parent for each in finished for parent in each.path.parents)
        if (parent / DESIGN_FILE).is_file()
    ]
    varied_keys = list(dict.fromkeys(key for design in designs for key in design.vary))
    runs = []
    for group in group_by_variant([_read_run(each, varied_keys) for each in finished]).values():
        for run in group[1:]:
            _require_same_episodes(group[0], run)
        for same_label in group_by_label(group).values():
            runs += _disambiguate_labels(same_label)
    return list({(run.variant, run.label, run.config.seed): run for run in runs}.values())


def group_by_variant(runs: Sequence[Run]) -> dict[Variant, list[Run]]:
    groups = defaultdict(list)
    for run in sorted(runs, key=lambda run: [(parse_number(v), v) for _, v in run.variant]):
        groups[run.variant].append(run)
    return dict(groups)


def group_by_label(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """REFERENCE_METHOD comes first, and the others by label."""
    groups = defaultdict(list)
    for run in sorted(
        runs, key=lambda run: (run.config.method != REFERENCE_METHOD, run.label, run.config.seed)
    ):
        groups[run.label].append(run)
    return dict(groups)


def format_variant(variant: Variant) -> str:
    return " ".join(f"{key}={text}" for key, text in variant)


def parse_number(text: str) -> float:
    """Infinity if `text` is not a number."""
    try:
        return float(text)
    except ValueError:
        return math.inf


def _find_finished_runs(directory: Path) -> list[RunDirectory]:
    candidates = [RunDirectory(path.parent) for path in sorted(directory.rglob("config.yaml"))]
    finished = [candidate for candidate in candidates if candidate.is_finished]
    if not finished:
        raise InputError(f"{directory}: no finished run in or under this directory")
    return finished


def _read_run(directory: RunDirectory, varied_keys: Sequence[str]) -> Run:
    config, summary = directory.read_config(), directory.read_summary()
    try:
        history = directory.read_history()
    except FileNotFoundError, ValueError:
        history = []
    if len(history) != config.rounds or not summary.keys() >= SUMMARY_KEYS:
        raise InputError(f"{directory.path}: its history.jsonl or summary.json is damaged")
    variant = tuple((key, _format_setting(config, key)) for key in varied_keys)
    # Not summary["method"]: seeds trained by different versions must get the same label.
    label = escape_control_characters(config.label)
    return Run(directory.path, label, variant, config, summary, history)


def _format_setting(config: Config, key: str) -> str:
    value: Any = config.model_dump(mode="json")
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if isinstance(value, list) and len(value) == 1:  # one value for all devices or servers
        (value,) = value
    if isinstance(value, float):
        return f"{value:.12g}"
    return escape_control_characters(value if isinstance(value, str) else json.dumps(value))


def _require_same_episodes(first: Run, other: Run) -> None:
    """Input files may move, or change under one path, so baseline metrics stand in for paths."""
    keys = find_differing_keys([get_episode_settings(run.config) for run in (first, other)])
    reasons = [f"{key} differs" for key in keys if not key.startswith(PATH_SETTINGS)]
    expected, actual = first.summary["opponents"], other.summary["opponents"]
    reasons += [
        f"`{name}` scores differently, so the input files or the simulator differ"
        for name in UNTUNED_BASELINES
        if name in expected and name in actual
        if not math.isclose(
            get_objective(expected[name]), get_objective(actual[name]), rel_tol=1e-6
        )
    ]
    if reasons:
        raise InputError(
            f"{first.path} and {other.path} were evaluated on different episodes: {reasons[0]}"
        )


def _disambiguate_labels(runs: Sequence[Run]) -> list[Run]:
    """Runs with one label but different settings or modules are not seeds of one method."""
    settings = [get_method_settings(run.config) | {"modules": _hash_modules(run)} for run in runs]
    keys = [key for key in find_differing_keys(settings) if key not in PATH_SETTINGS]
    if not keys:
        return list(runs)
    suffixes = [" ".join(f"{key}={each.get(key)}" for key in keys) for each in settings]
    return [
        replace(run, label=escape_control_characters(f"{run.label} ({suffix})"))
        for run, suffix in zip(runs, suffixes, strict=True)
    ]


def _hash_modules(run: Run) -> str:
    files = sorted(RunDirectory(run.path).modules.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:6]
