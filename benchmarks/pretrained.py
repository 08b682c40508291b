"""`pretrained` on generated workloads, with one setting varied at a time."""

from pathlib import Path

from benchmarks.common import format_scores, print_row, score_policy

VALUES = {
    "site.devices": (2, 5, 20, 40),
    "site.servers": (1, 2, 6),
    "workload.tasks": (5, 30, 100),
    "workload.arrival_rate_hz": (0.1, 0.6, 1.0),
}
# One site that draws the six families equally often, in place of six sites that favour one each.
ONE_SITE = ["sites=1", f"workload.own_family_share={1 / 6}"]


def run(runs: Path) -> None:
    print_row("default federation", format_scores([score_policy(runs, "pretrained", [])]))
    for key, values in VALUES.items():
        for value in values:
            score = score_policy(runs, "pretrained", [*ONE_SITE, f"{key}={value}"])
            print_row(f"{key}={value}", format_scores([score]))
