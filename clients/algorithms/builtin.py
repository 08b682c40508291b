"""What the built-in algorithms share: networks by role, a NumPy policy, and the graph encoder."""

import copy
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clients.algorithms.base import Algorithm
from clients.algorithms.optimizer import FlatAdam, compute_gradients, flatten_tensors, share_storage
from clients.policies.base import NetworkSpec, Policy
from clients.policies.graphs import select_graphs
from clients.policies.layouts import describe_vectors
from clients.policies.networks import (
    build_networks,
    embed_graphs,
    export_encoder,
    export_network,
)
from clients.policies.numpy_policy import ACTING_NETWORKS, GraphEncoder, NumpyPolicy
from clients.seeding import RngStream, create_rng
from clients.settings import LearningSettings
from clients.storage.buffers import Rollout
from strategies.protocol import get_network_name


class BuiltinAlgorithm(Algorithm):
    """Its networks are attributes named after their roles, and all are federated."""

    def __init__(self, spec: NetworkSpec, config: LearningSettings) -> None:
        super().__init__(spec, config)
        rng = create_rng(RngStream.INITIALISE, config.seed)
        self.networks = build_networks(spec, config.agent, rng)
        for name, network in self.networks.items():
            self.add_module(name, network)
        vectors = describe_vectors(spec, config.agent)
        for name, size in vectors.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(size)))
        self._builtin_names = (*self.networks, *vectors)
        self.federated = (*self._builtin_names, *self.federated)
        self.optimizers: dict[str, FlatAdam] = {}

    def create_optimizers(self) -> None:
        self.optimizers = {
            name: FlatAdam(self.select_parameters(name)) for name in self._builtin_names
        }

    def select_parameters(self, *networks: str) -> dict[str, Tensor]:
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if get_network_name(name) in networks and parameter.requires_grad
        }

    def build_policy(self) -> Policy:
        networks = {
            name: export_network(network)
            for name, network in self.networks.items()
            if name in ACTING_NETWORKS
        }
        encoder = self.export_encoder() if self.spec.embedding_size else self.frozen_encoder
        return NumpyPolicy(self.spec, networks, encoder, self.normalizer.normalize)

    def select_actions(
        self, observations: Tensor, action_masks: Tensor, explore: bool
    ) -> tuple[Tensor, Tensor]:
        rows = observations.view(len(observations), -1, self.spec.feature_count).numpy(force=True)
        sampler = self.build_sampler() if explore else None
        actions = self.build_policy().select_actions(rows, action_masks.numpy(force=True), sampler)
        return torch.from_numpy(actions.discrete), torch.from_numpy(actions.continuous)

    def export_encoder(self) -> GraphEncoder:
        return export_encoder(self.networks["encoder"], self.config.agent)

    def embed_applications(
        self, rollout: Rollout, graph_indices: np.ndarray
    ) -> tuple[np.ndarray, Tensor]:
        """Return the transitions of some whole graphs, and their differentiable embeddings."""
        node_indices = rollout.node_indices[rollout.observation_indices]
        graphs, transition_indices, nodes = select_graphs(
            rollout.graphs, graph_indices, node_indices
        )
        embeddings = embed_graphs(self.networks["encoder"], self.spec.embedding_size, graphs)
        return transition_indices, embeddings.index_select(0, self.to_tensor(nodes))

    def to_tensor(self, array: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(array, dtype=dtype, device=self.device)


class TargetNetwork:
    """A slowly following copy of a network. It starts each round as the global model."""

    def __init__(self, network: nn.Module, optimizer: FlatAdam) -> None:
        self._source, self._source_buffers = optimizer.values, list(network.buffers())
        self.network = copy.deepcopy(network).eval()
        parameters = [tensor for tensor in self.network.parameters() if tensor.requires_grad]
        self._values, self._buffers = flatten_tensors(parameters), list(self.network.buffers())
        share_storage(parameters, self._values)
        self.network.requires_grad_(False)

    def polyak_update(self, tau: float) -> None:
        """Eq. 23, 33 and 34."""
        self._values.lerp_(self._source, tau)
        for buffer, source in zip(self._buffers, self._source_buffers, strict=True):
            buffer.copy_(source)


class OffPolicyAlgorithm(BuiltinAlgorithm):
    """Adds target networks, and trains the graph encoder from the replay buffer.

    The buffer's observations hold cached embeddings, so an ordinary update runs no encoder.
    """

    target_names: tuple[str, ...] = ()

    def on_round_start(self) -> None:
        self.targets = {
            name: TargetNetwork(network, self.optimizers[name])
            for name, network in self.networks.items()
            if name in self.target_names
        }
        self._update_count = 0

    @abstractmethod
    def compute_encoder_loss(self, batch: Any, embeddings: Tensor) -> Tensor:
        """The temporal-difference losses, with `embeddings` in place of the cached ones."""

    def scale_learning_rate(self, learning_rate: float) -> float:
        return learning_rate * (1 + (self.config.training.final_rate_factor - 1) * self.progress)

    def learn_from_replay(self, transitions: Rollout, size: int, gradient_steps: int) -> None:
        if not self.spec.embedding_size:
            return super().learn_from_replay(transitions, size, gradient_steps)
        training = self.config.training
        block_size = training.embedding_interval or max(1, gradient_steps)
        encoder_interval = min(training.encoder_interval, gradient_steps)  # at least one step
        for start in range(0, gradient_steps, block_size):
            if self.is_out_of_time:
                break
            if training.embedding_interval:
                transitions = self._refresh_embeddings(transitions)
            count = min(block_size, gradient_steps - start)
            for batch in self.sample_batches(transitions, size, count):
                self.record(self.update(batch))
                self._update_count += 1
                if self._update_count % encoder_interval == 0:
                    self._update_encoder(transitions)

    def _refresh_embeddings(self, transitions: Rollout) -> Rollout:
        embeddings = self.export_encoder()(transitions.graphs)[transitions.node_indices]
        observations = transitions.observations.copy()
        observations[:, :, -self.spec.embedding_size :] = embeddings[:, None]
        return transitions._replace(observations=observations)

    def _update_encoder(self, transitions: Rollout) -> None:
        """One step on whole applications that have about `training.batch` tasks together."""
        training, node_counts = self.config.training, transitions.graphs.node_counts
        graph_count = max(1, round(training.batch / node_counts.mean()))
        graph_indices = self.rng.integers(len(node_counts), size=graph_count)
        indices, embeddings = self.embed_applications(transitions, graph_indices)
        loss = self.compute_encoder_loss(self.build_batch(transitions, indices), embeddings)
        compute_gradients(loss, [self.optimizers["encoder"]])
        self.optimizers["encoder"].step(self.scale_learning_rate(training.encoder_rate))
