"""Federated reinforcement learning for task-graph offloading. docs/python.md describes the API.

Importing this package registers its Gymnasium environments. All else is imported on first use.
"""

from importlib import import_module
from typing import Any

import gymnasium

from fedora_flwr.installation import refuse_shadowed_packages

refuse_shadowed_packages()
import_module("clients")  # installs the hook that torch-geometric needs

gymnasium.register(
    "FedoraOffloading-v0",
    entry_point="envs.offloading.env:OffloadingEnv",
    vector_entry_point="envs.offloading.env:OffloadingVectorEnv",
)
gymnasium.register(
    "FedoraPowerControl-v0",
    entry_point="envs.power.env:PowerEnv",
    vector_entry_point="envs.power.env:PowerVectorEnv",
)

_EXPORTS = {
    "Agent": "clients.algorithms.agent",
    "Algorithm": "clients.algorithms.base",
    "Application": "envs.model.application",
    "Decision": "envs.offloading.baselines.custom",
    "FlatSpaces": "clients.problems.flat_spaces",
    "InputError": "envs.common.errors",
    "Minibatch": "clients.algorithms.dqn_td3",
    "Policy": "fedora_flwr.inference.policy",
    "RunFailed": "fedora_flwr.errors",
    "Scheduler": "fedora_flwr.inference.online",
    "TransitionBatch": "clients.algorithms.batches",
    "Update": "strategies.aggregators.base",
    "draw_gantt": "envs.plotting.gantt",
    "evaluate": "fedora_flwr.inference.evaluation",
    "from_networkx": "envs.readers",
    "load_policy": "fedora_flwr.inference.policy",
    "make_parallel_env": "envs.offloading.env",
    "read_application": "envs.readers",
    "to_networkx": "envs.readers",
    "train": "fedora_flwr.runtime.launcher",
    "write_application": "envs.readers",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
