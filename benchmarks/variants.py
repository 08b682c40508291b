"""The default run with one change each, on three seeds."""

from pathlib import Path

from benchmarks.common import format_scores, print_row, score_run, train_seeds

VARIANTS = {
    "ppo": ["fedppo"],
    "no-gat": ["fedora", "agent.gat.embedding=0"],
    "20-devices": ["fedppo", "--preset", "fine-tuning", "site.devices=20"],
}


def run(runs: Path) -> None:
    for name, arguments in VARIANTS.items():
        scores = [score_run(directory) for directory in train_seeds(runs / name, *arguments)]
        print_row(" ".join(arguments), format_scores(scores))
