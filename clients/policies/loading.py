"""Policies from stored arrays. NumPy only."""

from clients.policies.base import NetworkSpec
from clients.policies.layouts import describe_networks
from clients.policies.normalization import build_observation_normalizer
from clients.policies.numpy_policy import ACTING_NETWORKS, GraphEncoder, NumpyMlp, NumpyPolicy
from clients.settings import AgentSettings
from envs.common.errors import InputError
from strategies.protocol import Arrays, Parameters, strip_prefix

FROZEN_ENCODER_PREFIX, TRAINED_ENCODER_PREFIX = "gat.", "encoder."


def has_only_mlps(spec: NetworkSpec, agent: AgentSettings) -> bool:
    """Whether the algorithm is built in, and its networks, the GAT aside, are MLPs."""
    return not (agent.is_custom or agent.network or (agent.cnn and spec.image_shape))


def load_frozen_encoder(agent: AgentSettings, frozen: Arrays) -> GraphEncoder | None:
    return load_gat(agent, strip_prefix(FROZEN_ENCODER_PREFIX, frozen)) if frozen else None


def load_mlp_policy(spec: NetworkSpec, agent: AgentSettings, model: Parameters) -> NumpyPolicy:
    networks = {}
    for name, layout in describe_networks(spec, agent).items():
        arrays = strip_prefix(f"{name}.", model.shared)
        if (input_count := arrays["0.weight"].shape[1]) != layout.sizes[0]:
            raise InputError(
                f"the policy reads {input_count} features, but its settings give "
                f"{layout.sizes[0]}; train it again"
            )
        if name in ACTING_NETWORKS:
            networks[name] = NumpyMlp(arrays, agent.activation)
    if spec.embedding_size:
        encoder: GraphEncoder | None = load_gat(
            agent, strip_prefix(TRAINED_ENCODER_PREFIX, model.shared)
        )
    else:
        encoder = load_frozen_encoder(agent, model.frozen)
    return NumpyPolicy(spec, networks, encoder, build_observation_normalizer(spec, model.buffers))


def load_gat(agent: AgentSettings, arrays: Arrays) -> GraphEncoder:
    from clients.policies.numpy_gat import NumpyGat  # Numba is slow to import

    return NumpyGat(agent.gat, arrays)
