"""Policies trained on the network presets, against the best tuned heuristic."""

from pathlib import Path

from benchmarks.common import format_scores, print_row, score_run, train_seeds

PRESETS = ("cloud", "vehicles", "dense-cell")


def run(runs: Path) -> None:
    for preset in PRESETS:
        directories = train_seeds(runs / f"network-{preset}", "fedora", "--preset", preset)
        print_row(preset, format_scores([score_run(directory) for directory in directories]))
