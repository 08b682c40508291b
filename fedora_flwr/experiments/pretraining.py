"""Trains the policy `pretrained`. Usage: python -m fedora_flwr.experiments.pretraining RUN"""

import sys
from pathlib import Path

from fedora_flwr.config.catalog import CONF, PRETRAINED
from fedora_flwr.config.loading import dump_config, load_config
from fedora_flwr.runs.policy_file import read_policy, write_policy
from fedora_flwr.runtime.launcher import train


def export_policy(run_directory: Path, path: Path) -> None:
    """Store the run's weights with the default site, which `plan` and `evaluate` then assume."""
    policy = read_policy(run_directory)
    agent = dump_config(policy.config)["agent"]
    config = load_config(overrides={"method": "fedppo", "agent": agent})
    write_policy(path, policy._replace(config=config))


if __name__ == "__main__":
    run_directory = train(
        ["method=centralized"], preset="pretraining", out=sys.argv[1], resume=True
    )
    export_policy(run_directory, CONF / f"{PRETRAINED}.safetensors")
