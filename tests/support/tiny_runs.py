"""The smallest runs that still train, and a way to stop one part-way."""

import numpy as np
import pytest
from in_process import run_trainer

from fedora_flwr.config.loading import load_config
from fedora_flwr.runs.policy_file import read_policy
from fedora_flwr.runs.preparation import prepare_directory

TINY = [
    *("rounds=3", "sites=2", "site.devices=3", "workload.tasks=[3,5]", "agent.gat.embedding=0"),
    *("training.episodes=2", "training.updates=4", "training.batch=8", "evaluation.every=1"),
    *("evaluation.episodes=4", "evaluation.validation_episodes=2", "evaluation.tuning_episodes=2"),
    "wandb.mode=disabled",
]


class Interrupted(BaseException):
    """Like Ctrl-C, which nothing may catch."""


def prepare_tiny_run(output_directory, *overrides):
    return prepare_directory(
        load_config("smoke", None, [*TINY, *overrides]), output_directory, resume=False
    )


def interrupt_run(directory, after_round):
    def stop(site, message, reply):
        checkpoint = directory.read_checkpoint()
        if checkpoint and checkpoint.round == after_round:
            raise Interrupted
        return reply

    with pytest.raises(Interrupted):
        run_trainer(directory, stop)
    return directory


def resume_run(directory):
    return run_trainer(prepare_directory(directory.read_config(), directory.path, resume=True))


def have_same_result(one, other):
    policies = [read_policy(directory.path) for directory in (one, other)]
    pairs = [[directory.read_checkpoint().model for directory in (one, other)]]
    for site in (None, *policies[0].site_models):
        pairs.append([policy.get_parameters(site).merge_roles() for policy in policies])
    return all(
        np.array_equal(first[name], second[name]) for first, second in pairs for name in first
    )
