"""From `agent.kind` to an algorithm, its policy and its phases. Imports torch on demand."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from clients.imports import import_object
from clients.policies.base import NetworkSpec, Policy
from clients.policies.loading import has_only_mlps, load_mlp_policy
from clients.seeding import RngStream, create_rng, seed_global_generators
from clients.settings import DQN_TD3_KINDS, AgentSettings, LearningSettings, SiteConfig
from envs.common.errors import InputError
from strategies.protocol import Parameters

if TYPE_CHECKING:
    from clients.algorithms.base import Algorithm

BUILTIN_ALGORITHMS = {
    **dict.fromkeys(DQN_TD3_KINDS, "clients.algorithms.dqn_td3:DqnTd3"),
    "ppo": "clients.algorithms.ppo:Ppo",
    "sac": "clients.algorithms.sac:Sac",
}
# `hybrid` has discrete and continuous actions, `dqn` only discrete and `ddpg` only continuous ones.
ACTION_KINDS = {"hybrid": "hybrid", "dqn": "dqn", "ddpg": "ddpg", "ppo": "hybrid", "sac": "ddpg"}


def load_algorithm_class(agent: AgentSettings) -> type[Algorithm]:
    from clients.algorithms.base import Algorithm

    path = agent.kind if agent.is_custom else BUILTIN_ALGORITHMS[_check_builtin_kind(agent)]
    algorithm_class = import_object(path, "agent.kind")
    if not (isinstance(algorithm_class, type) and issubclass(algorithm_class, Algorithm)):
        raise InputError(
            f"agent.kind: {path} must subclass fedora_flwr.Agent or fedora_flwr.Algorithm"
        )
    if missing := sorted(algorithm_class.__abstractmethods__):
        raise InputError(f"agent.kind: {path} must define {' and '.join(missing)}")
    if algorithm_class.kind not in DQN_TD3_KINDS:
        raise InputError(
            f"agent.kind: {path} has kind {algorithm_class.kind!r}; "
            f"expected one of {', '.join(DQN_TD3_KINDS)}"
        )
    return algorithm_class


def _check_builtin_kind(agent: AgentSettings) -> str:
    if agent.kind not in BUILTIN_ALGORITHMS:
        raise InputError(
            f"agent.kind: {agent.kind!r} is neither module:Class nor one of "
            f"{', '.join(BUILTIN_ALGORITHMS)}"
        )
    return agent.kind


def get_action_kind(agent: AgentSettings) -> str:
    """Which kinds of action the algorithm takes: `hybrid`, `dqn` or `ddpg`."""
    if agent.is_custom:
        return load_algorithm_class(agent).kind
    return ACTION_KINDS[_check_builtin_kind(agent)]


def resolve_builtin_agent[Settings: LearningSettings](settings: Settings) -> Settings:
    """Replace a subclass of `Agent` by the built-in agent that acts as it does."""
    agent = settings.agent
    if not agent.is_custom:
        return settings
    from clients.algorithms.agent import Agent

    if not issubclass(load_algorithm_class(agent), Agent):
        return settings
    return settings.model_copy(update={"agent": build_equivalent_agent(agent)})


def build_equivalent_agent(agent: AgentSettings) -> AgentSettings:
    """The settings of a built-in agent that has the same observations and actions."""
    if not agent.is_custom:
        return agent
    gat = agent.gat.model_copy(update={"frozen": True})
    return agent.model_copy(update={"kind": get_action_kind(agent), "gat": gat})


def build_algorithm(
    spec: NetworkSpec, config: LearningSettings, round_index: int = 0, device: str = "cpu"
) -> Algorithm:
    """Construct the algorithm of the phase that `round_index` is in, with weights from the seed."""
    import torch

    from clients.algorithms.builtin import BuiltinAlgorithm
    from clients.algorithms.fine_tuning import FineTuning

    is_fine_tuning = round_index > config.learning_rounds
    algorithm_class = FineTuning if is_fine_tuning else load_algorithm_class(config.agent)
    if config.agent.network and not issubclass(algorithm_class, BuiltinAlgorithm):
        raise InputError(f"agent.network: {config.agent.kind} creates its own networks")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    elif device != "cpu" and not torch.cuda.is_available():
        raise InputError(f"device={device}, but this site has no CUDA device")
    with seed_global_generators(create_rng(RngStream.TORCH, config.seed)):
        algorithm = algorithm_class(spec, config)
    algorithm.prepare_training(torch.device(device))
    return algorithm


def build_policy(spec: NetworkSpec, config: LearningSettings, model: Parameters) -> Policy:
    config = resolve_builtin_agent(config)
    if has_only_mlps(spec, config.agent):
        return load_mlp_policy(spec, config.agent, model)
    algorithm = build_algorithm(spec, config)
    algorithm.set_parameters(model)
    return algorithm.build_policy()


def get_update_limits(sites: Sequence[SiteConfig]) -> tuple[int, int | None]:
    """The most transitions, and optimiser steps if known, that one learner reports for a round."""
    config, capacity = sites[0], sum(site.training.replay for site in sites)
    if (
        config.training.updates == "per_step"
        or config.agent.is_custom
        or config.agent.kind == "ppo"
    ):
        return capacity, None
    updates = sum(int(site.training.updates) for site in sites)
    return capacity, max(config.refinement.steps, updates)
