"""Builds the modules of a built-in algorithm: MLPs, the default CNN, or `agent.network`.

Every network has the signature of `Mlp.forward`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from clients.imports import import_object
from clients.policies.base import NetworkSpec
from clients.policies.cnn import Cnn
from clients.policies.graphs import NODE_FEATURE_NAMES, GraphBatch
from clients.policies.layouts import NetworkLayout, describe_networks, initialize_mlp
from clients.policies.loading import load_gat
from clients.policies.mlp import Mlp
from clients.policies.numpy_policy import ArrayFunction, GraphEncoder
from clients.settings import AgentSettings
from envs.common.errors import InputError

EXTRACTOR_OUTPUT_SIZE = 256
NETWORK_ROLES = ("dqn", "policy", "actor", "critics", "value")
ROLES = (*NETWORK_ROLES, "all", "extractor", "encoder")


class Ensemble(nn.ModuleList):
    """Instances of a user's module, each from [..., inputs] to [..., outputs]."""

    def __init__(self, module_class: type[nn.Module], layout: NetworkLayout) -> None:
        input_size, self.output_size = layout.sizes[0], layout.sizes[-1]
        size = layout.site_embedding_size
        super().__init__(
            module_class(input_size + size, self.output_size) for _ in range(layout.ensemble_size)
        )
        self.site_embedding = nn.Parameter(torch.zeros(size)) if size else None

    def forward(self, inputs: Tensor, first_member_only: bool = False) -> Tensor:
        if self.site_embedding is not None:
            inputs = torch.cat([inputs, self.site_embedding.expand(*inputs.shape[:-1], -1)], dim=-1)
        members = [self[0]] if first_member_only else self
        outputs = [
            call_module(member, (*inputs.shape[:-1], self.output_size), inputs)
            for member in members
        ]
        return torch.stack(outputs).flatten(2)


class ExtractorNetwork(nn.Module):
    """A feature extractor, then an MLP. Actions among the inputs go straight to the MLP."""

    def __init__(self, spec: NetworkSpec, extractor_class: type[nn.Module], head: Mlp) -> None:
        super().__init__()
        self.spec, shape = spec, spec.image_shape
        self.is_channels_last = bool(shape) and shape[2] < shape[0]
        input_shape = (shape[2], *shape[:2]) if self.is_channels_last else shape
        self.extractor = extractor_class(
            input_shape or (spec.feature_count,), EXTRACTOR_OUTPUT_SIZE
        )
        self.head = head

    def forward(self, inputs: Tensor, first_member_only: bool = False) -> Tensor:
        rows, spec = inputs.flatten(end_dim=-2), self.spec
        values, actions = rows[:, : spec.feature_count], rows[:, spec.feature_count :]
        if spec.image_shape:
            values = values.unflatten(1, spec.image_shape) / 255
            values = values.permute(0, 3, 1, 2) if self.is_channels_last else values
        features = call_module(self.extractor, (len(rows), EXTRACTOR_OUTPUT_SIZE), values)
        joined = torch.cat([features, actions], dim=1).unflatten(0, inputs.shape[:-1])
        return self.head(joined, first_member_only)


def call_module(module: nn.Module, expected_shape: tuple[int, ...], *inputs: Tensor) -> Tensor:
    outputs = module(*inputs)
    actual = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
    if actual != expected_shape:
        raise InputError(
            f"agent.network: {type(module).__name__} returned {actual} for an input of shape "
            f"{tuple(inputs[0].shape)}; expected a tensor of shape {expected_shape}"
        )
    return outputs


def load_network_class(agent: AgentSettings) -> tuple[type[nn.Module] | None, str | None]:
    """Return the class that `agent.network` names, and its role."""
    if agent.network is None:
        return None, None
    module_class = import_object(agent.network, "agent.network")
    if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
        raise InputError(f"agent.network: {agent.network} must subclass torch.nn.Module")
    role = getattr(module_class, "role", "all")
    if role not in ROLES:
        raise InputError(
            f"agent.network: {agent.network} has role {role!r}; expected one of {', '.join(ROLES)}"
        )
    return module_class, role


def build_networks(
    spec: NetworkSpec, agent: AgentSettings, rng: np.random.Generator
) -> dict[str, nn.Module]:
    """Return the networks by name, with `encoder` if the graph encoder is trained."""
    custom_class, role = load_network_class(agent)
    layouts = describe_networks(spec, agent)
    if role in NETWORK_ROLES and role not in layouts:
        raise InputError(
            f"agent.network: {agent.network} has role {role!r}, but agent.kind={agent.kind} "
            f"has only {', '.join(layouts)} here"
        )
    if role == "encoder" and not spec.embedding_size:
        raise InputError(
            f"agent.network: the graph encoder {agent.network} needs the offloading model, "
            "a built-in agent.kind, agent.view=shared, agent.gat.frozen=false "
            "and agent.gat.embedding > 0"
        )
    default_extractor = Cnn if spec.image_shape and agent.cnn else None
    extractor_class = custom_class if role == "extractor" else default_extractor
    networks: dict[str, nn.Module] = {}
    for name, layout in layouts.items():
        scales = [agent.critic_action_scale] * spec.continuous_count * (name == "critics")
        if custom_class and role in (name, "all"):
            networks[name] = Ensemble(custom_class, layout)
        elif extractor_class:
            input_size = layout.sizes[0] - spec.feature_count + EXTRACTOR_OUTPUT_SIZE
            arrays = initialize_mlp(layout._replace(sizes=[input_size, *layout.sizes[1:]]), rng)
            head = Mlp(arrays, agent.activation, scales)
            networks[name] = ExtractorNetwork(spec, extractor_class, head)
        else:
            networks[name] = Mlp(initialize_mlp(layout, rng), agent.activation, scales)
    if custom_class and role == "encoder":
        networks["encoder"] = custom_class(len(NODE_FEATURE_NAMES), spec.embedding_size)
    elif spec.embedding_size:
        from clients.policies.gat import Gat  # torch-geometric is slow to import

        networks["encoder"] = Gat(agent.gat)
    return networks


def embed_graphs(encoder: nn.Module, size: int, graphs: GraphBatch) -> Tensor:
    """Return [nodes, size]."""
    arrays = graphs.node_features, graphs.edge_index, graphs.graph_indices
    inputs = (torch.as_tensor(array, device=get_device(encoder)) for array in arrays)
    return call_module(encoder, (len(graphs.node_features), size), *inputs)


def export_encoder(encoder: nn.Module, agent: AgentSettings) -> GraphEncoder:
    """Return the encoder as a function of NumPy arrays. Only the built-in GAT's leaves torch."""
    if load_network_class(agent)[1] == "encoder":
        return partial(_run_encoder, encoder, agent.gat.embedding)
    return load_gat(
        agent, {name: each.numpy(force=True) for name, each in encoder.named_parameters()}
    )


def _run_encoder(encoder: nn.Module, size: int, graphs: GraphBatch) -> np.ndarray:
    with evaluation_mode(encoder):
        return embed_graphs(encoder, size, graphs).numpy(force=True)


def export_network(network: nn.Module) -> ArrayFunction:
    """Return the first member as a function of NumPy arrays. Only an MLP's leaves torch."""
    return network.export_numpy() if isinstance(network, Mlp) else partial(_run_network, network)


def _run_network(network: nn.Module, inputs: np.ndarray) -> np.ndarray:
    with evaluation_mode(network):
        return network(torch.as_tensor(inputs, device=get_device(network)))[0].numpy(force=True)


def get_device(module: nn.Module) -> torch.device:
    return next(module.parameters(), torch.zeros(0)).device


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """No gradients, dropout or update of batch statistics. Restores each submodule's mode."""
    in_training = [submodule for submodule in module.modules() if submodule.training]
    for submodule in in_training:
        submodule.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for submodule in in_training:
            submodule.training = True
