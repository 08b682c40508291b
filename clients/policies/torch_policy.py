"""The policy of a user's own algorithm: its `select_actions`, with checks of what it returns."""

from typing import Any

import numpy as np
import torch

from clients.policies.base import Actions, NetworkSpec, Sampler
from clients.policies.graphs import GraphBatch
from clients.policies.networks import evaluation_mode
from clients.policies.numpy_policy import ArrayFunction, GraphEncoder
from envs.common.errors import InputError


class TorchPolicy:
    def __init__(
        self,
        algorithm: Any,
        spec: NetworkSpec,
        encoder: GraphEncoder | None,
        normalize: ArrayFunction | None,
    ) -> None:
        self._algorithm, self.spec = algorithm, spec
        self._encoder, self._normalize = encoder, normalize

    def encode_graphs(self, graphs: GraphBatch) -> np.ndarray:
        assert self._encoder is not None
        return self._encoder(graphs)

    def select_actions(
        self, observations: np.ndarray, action_masks: np.ndarray, sampler: Sampler | None = None
    ) -> Actions:
        algorithm, spec, count = self._algorithm, self.spec, len(observations)
        if self._normalize:
            observations = self._normalize(observations)
        arrays = spec.get_network_inputs(observations), action_masks
        inputs = [torch.tensor(array, device=algorithm.device) for array in arrays]
        with evaluation_mode(algorithm):
            result = algorithm.select_actions(*inputs, sampler is not None)
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise self._refuse("a tuple of the discrete and the continuous actions")
        discrete = self._convert(result[0], "discrete actions", count, spec.head_count)
        continuous = self._convert(result[1], "continuous actions", count, spec.continuous_count)
        is_chosen = discrete[..., None] == np.arange(action_masks.shape[2])
        if spec.head_count and not (is_chosen & action_masks).any(axis=2).all():
            raise self._refuse("discrete actions that action_masks allows")
        log_probs = np.zeros((count, 2), np.float32)
        if len(result) == 3 and result[2] is not None:
            log_probs[:, :1] = self._convert(result[2], "log-probabilities", count, 1)
        return Actions(
            discrete.astype(np.int64), continuous.astype(np.float32).clip(-1, 1), log_probs
        )

    def _convert(self, values: Any, description: str, count: int, size: int) -> np.ndarray:
        array = torch.as_tensor([] if values is None else values).numpy(force=True)
        if array.size != count * size or not np.isfinite(array).all():
            raise self._refuse(f"finite {description} of shape {(count, size)}, not {array.shape}")
        return array.reshape(count, size)

    def _refuse(self, expected: str) -> InputError:
        name = type(self._algorithm).__name__
        return InputError(f"agent.kind: {name}.select_actions must return {expected}")
