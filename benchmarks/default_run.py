"""The default run on three seeds: its policy, its time and its memory."""

from pathlib import Path

from benchmarks.common import format_scores, print_row, score_run, train_once


def run(runs: Path) -> None:
    scores = []
    for seed in range(3):
        directory, measured = train_once(runs / f"default-{seed}", f"seed={seed}")
        scores.append(score_run(directory))
        resources = f"{measured['wall_s']:.0f} s and {measured['gb']:.1f} GB in all"
        print_row(f"seed {seed}", f"{format_scores(scores[-1:])}; {resources}")
    print_row("mean", format_scores(scores))
