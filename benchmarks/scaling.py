"""Time and memory per unit of work, with ten times the sites, the devices or the tasks."""

from pathlib import Path

from benchmarks.common import print_row, train_once

SHORT = ["rounds=4", "training.variety=0", "evaluation.every=100", "wandb.mode=disabled"]
SHORT += [
    "evaluation.episodes=6",
    "evaluation.validation_episodes=6",
    "evaluation.tuning_episodes=2",
]
# Updates and replay grow with the work, so that each decision is learned from as often.
LARGER = ["training.updates=900", "training.replay=120000"]
CASES = {
    "default": [],
    "60 sites": ["sites=60"],
    "100 devices": ["site.devices=100", *LARGER],
    "300 tasks": ["workload.tasks=[50,300]", *LARGER],
}


def run(runs: Path) -> None:
    base = None
    for name, settings in CASES.items():
        directory, measured = train_once(
            runs / f"scaling-{name.replace(' ', '-')}", *SHORT, *settings
        )
        first, *later = directory.read_history()  # the first round pays for the start
        decisions = sum(site["train"]["steps"] for line in later for site in line["sites"].values())
        seconds = (later[-1]["elapsed_s"] - first["elapsed_s"]) / decisions
        base = base or seconds
        print_row(
            name,
            f"{decisions / len(later):,.0f} decisions a round, {seconds * 1e6:.0f} µs each "
            f"({seconds / base:.2f} x); {measured['gb']:.1f} GB in all",
        )
