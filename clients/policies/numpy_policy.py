"""The policy of every built-in algorithm. With the built-in MLPs and GAT it needs no torch."""

from collections.abc import Callable, Mapping

import numpy as np

from clients.policies.base import Actions, NetworkSpec, Sampler, build_actor_inputs
from clients.policies.graphs import GraphBatch
from clients.policies.layouts import EMBEDDING_NAME, EMBEDDING_WEIGHT_NAME, count_layers
from clients.policies.samplers import select_greedy_actions

type ArrayFunction = Callable[[np.ndarray], np.ndarray]
type GraphEncoder = Callable[[GraphBatch], np.ndarray]

# Planning runs a network on two rows at a time, where converting a scalar costs as much as a layer.
ZERO = np.zeros((), np.float32)
ACTING_NETWORKS = ("dqn", "policy", "actor")


class NumpyMlp:
    """The export of an `Mlp`'s first ensemble member: [..., inputs] -> [rows, outputs]."""

    def __init__(self, arrays: Mapping[str, np.ndarray], activation: str) -> None:
        self._layers = [
            (arrays[f"{index}.weight"][0], arrays[f"{index}.bias"][0])
            for index in range(count_layers(arrays))
        ]
        if EMBEDDING_NAME in arrays:  # constant inputs amount to a bias
            weight, bias = self._layers[0]
            offset = arrays[EMBEDDING_NAME][0] @ arrays[EMBEDDING_WEIGHT_NAME][0]
            self._layers[0] = weight, bias + offset
        self._is_relu = activation == "relu"

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        values = inputs.reshape(-1, inputs.shape[-1])
        for index, (weight, bias) in enumerate(self._layers):
            if index and self._is_relu:
                np.maximum(values, ZERO, out=values)
            elif index:
                np.tanh(values, out=values)
            values = values.dot(weight)
            values += bias
        return values


class NumpyPolicy:
    """`dqn` or `policy` scores the discrete actions; `actor` then gives the continuous ones."""

    def __init__(
        self,
        spec: NetworkSpec,
        networks: Mapping[str, ArrayFunction],
        encoder: GraphEncoder | None = None,
        normalize: ArrayFunction | None = None,
    ) -> None:
        self.spec, self._encoder, self._normalize = spec, encoder, normalize
        self._scorer, self._actor = (
            networks.get("dqn", networks.get("policy")),
            networks.get("actor"),
        )

    def encode_graphs(self, graphs: GraphBatch) -> np.ndarray:
        assert self._encoder is not None
        return self._encoder(graphs)

    def select_actions(
        self, observations: np.ndarray, action_masks: np.ndarray, sampler: Sampler | None = None
    ) -> Actions:
        spec, count = self.spec, len(observations)
        if self._normalize:
            observations = self._normalize(observations)
        discrete, continuous = np.zeros((count, 0), np.int64), np.zeros((count, 0), np.float32)
        log_probs = np.zeros((count, 2), np.float32)
        if self._scorer:
            scores = self._scorer(spec.get_network_inputs(observations)).reshape(action_masks.shape)
            if sampler:
                discrete, log_probs[:, 0] = sampler.sample_discrete(scores, action_masks)
            else:
                discrete = select_greedy_actions(scores, action_masks)
        if self._actor:
            outputs = self._actor(build_actor_inputs(spec, observations, discrete))
            if sampler:
                continuous, log_probs[:, 1] = sampler.sample_continuous(outputs)
            else:
                continuous = np.tanh(outputs[:, : spec.continuous_count])
        return Actions(discrete, continuous, log_probs)
