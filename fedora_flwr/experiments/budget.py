"""Whether the methods of a comparison had equal training budgets."""

from collections.abc import Sequence
from statistics import fmean

from clients.settings import DQN_TD3_KINDS
from fedora_flwr.experiments.runs import Run, group_by_label
from fedora_flwr.experiments.settings import find_differing_keys

EXPERIENCE_TOLERANCE = 0.1  # relative to the smallest total


def find_budget_differences(runs: Sequence[Run]) -> list[str]:
    """Experience is counted from the history, so it compares across algorithms.

    A budget is set either in episodes or in steps, and the other count depends on the policy.
    So experience differs only if both counts do.
    """
    differences = find_differing_keys([{"rounds": run.config.rounds} for run in runs])
    differences += find_differing_keys(
        [
            {
                "training.updates": [
                    site.training.updates for site in run.config.build_site_configs()
                ]
            }
            for run in runs
            if run.config.agent.kind in DQN_TD3_KINDS  # other algorithms may ignore the setting
        ]
    )
    counted = [run for run in runs if run.count_training("steps")]  # a private run has no counts
    groups = group_by_label(counted or runs).values()
    episodes, steps = (
        sorted(fmean(run.count_training(counter) for run in group) for group in groups)
        for counter in ("episodes", "steps")
    )
    if all(totals[-1] > (1 + EXPERIENCE_TOLERANCE) * totals[0] for totals in (episodes, steps)):
        differences.append(f"from {steps[0]:,.0f} to {steps[-1]:,.0f} environment steps")
    return differences
