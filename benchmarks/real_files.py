"""Public task graphs, from the directory in FEDORA_DATA (default: ../shared/data)."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import Score, format_scores, print_row, score_policy, train_seeds
from envs.readers import find_files
from fedora_flwr.installation import ROOT

DATA = Path(os.environ.get("FEDORA_DATA", ROOT.parent / "shared" / "data"))
COLLECTIONS = ("dagbench", "daggen", "pegasus_dax", "wfinstances")
REFUSED = {"n20_native.txt", "Epigenomics_997.xml"}
EVALUATION = ["sites=1", "evaluation.episodes=64", "evaluation.tuning_episodes=24"]


def build_settings(files: Sequence[Path]) -> list[str]:
    paths = json.dumps([str(file.resolve()) for file in files])
    return [f"workload.files={paths}", "workload.units.scale=paper", *EVALUATION]


def score_files(runs: Path, policy: str | Path, files: Sequence[Path]) -> list[Score]:
    """All devices run the one file, and the baselines are tuned on it."""
    return [score_policy(runs, policy, build_settings([file])) for file in files]


def run(runs: Path) -> None:
    if not DATA.is_dir():
        print_row("skipped", f"{DATA} does not exist")
        return
    collections = {
        name: [file for file in find_files(DATA / name) if file.name not in REFUSED]
        for name in COLLECTIONS
    }
    for name, files in collections.items():
        scores = score_files(runs, "pretrained", files)
        print_row(f"pretrained, {name}, {len(files)} files", format_scores(scores))
        print_row("the same, on the test half", format_scores(scores[1::2]))
    for name, files in collections.items():
        settings = ["--preset", "fine-tuning", *build_settings(files[::2])]
        directories = train_seeds(runs / name, "fedppo", *settings)
        by_seed = [
            Score(*np.mean(score_files(runs, directory.path, files[1::2]), axis=0))
            for directory in directories
        ]
        seconds = max(directory.read_summary()["elapsed_s"] for directory in directories)
        print_row(f"trained on half of {name}", f"{format_scores(by_seed)}; {seconds:.0f} s")
