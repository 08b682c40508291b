"""The model that a run starts from: drawn from the seed, or an earlier policy."""

from functools import cache
from typing import Any

from clients.algorithms.registry import build_algorithm, resolve_builtin_agent
from clients.policies.base import NetworkSpec
from clients.policies.layouts import initialize_parameters
from clients.policies.loading import FROZEN_ENCODER_PREFIX, TRAINED_ENCODER_PREFIX, has_only_mlps
from clients.policies.normalization import initialize_buffers
from clients.seeding import RngStream, create_rng
from clients.settings import GatSettings
from envs.common.errors import InputError, add_error_context
from fedora_flwr.config.schema import Config
from fedora_flwr.runs.policy_file import StoredPolicy, check_network_spec, read_policy
from strategies.protocol import Arrays, Parameters, add_prefix


def load_initial_parameters(config: Config) -> Parameters:
    return _read_initial_policy(config).get_parameters()


def _read_initial_policy(config: Config) -> StoredPolicy:
    """The policy `init`, which must be the same agent on the same kind of environment."""
    assert config.init is not None
    policy, agent = read_policy(config.init), resolve_builtin_agent(config).agent
    if policy.config.env.id != config.env.id:
        raise InputError(f"init: {config.init} was trained on another environment")
    for key, value in policy.config.agent:
        adds_embedding = key == "site_embedding" and not value and not agent.network
        if value != getattr(agent, key) and not adds_embedding:
            raise InputError(f"init: {config.init} has agent.{key}={value}; give the same here")
    return policy


def pretrain_encoder(config: Config) -> tuple[Arrays, dict[str, Any]]:
    """Return the pre-trained GAT, if the run needs one, and the record of its pre-training."""
    if config.init or config.env.id or not config.agent.gat.embedding:
        return {}, {}
    if config.agent.network:
        from clients.policies.networks import load_network_class

        if load_network_class(config.agent)[1] == "encoder":
            return {}, {}
    return _pretrain_gat(config.agent.gat, config.seed)


def build_initial_model(config: Config, network_spec: NetworkSpec) -> Parameters:
    if config.init:
        policy = _read_initial_policy(config)
        with add_error_context(f"init: {config.init} does not fit these sites"):
            check_network_spec(policy.network_spec, network_spec, config)
        if policy.config.agent.site_embedding == config.agent.site_embedding:
            return policy.get_parameters()
        # A new embedding is zero, so the policy acts as it did.
        return draw_parameters(config, network_spec).merge_arrays(policy.get_parameters())
    model = draw_parameters(config, network_spec)
    gat, _ = pretrain_encoder(config)
    if network_spec.embedding_size:
        return Parameters(model.shared | add_prefix(TRAINED_ENCODER_PREFIX, gat), model.buffers)
    return Parameters(model.shared, model.buffers, add_prefix(FROZEN_ENCODER_PREFIX, gat))


def draw_parameters(config: Config, network_spec: NetworkSpec) -> Parameters:
    """Random weights from the seed. MLPs are drawn without torch."""
    if not has_only_mlps(network_spec, config.agent):
        return build_algorithm(network_spec, config).get_parameters()
    rng = create_rng(RngStream.INITIALISE, config.seed)
    shared = initialize_parameters(network_spec, config.agent, rng)
    return Parameters(shared, initialize_buffers(network_spec, config.agent))


@cache
def _pretrain_gat(settings: GatSettings, seed: int) -> tuple[Arrays, dict[str, Any]]:
    import torch

    from clients.policies.gat import pretrain_gat

    torch.set_num_threads(1)  # the order of a sum, and so the weights, depend on the threads
    return pretrain_gat(settings, create_rng(RngStream.PRETRAIN, seed))
