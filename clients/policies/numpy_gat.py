"""The export of the GAT, for inference without torch. A test holds it to `Gat.forward`."""

import math
from collections.abc import Mapping

import numpy as np

from clients.policies.graphs import NODE_FEATURE_NAMES, GraphBatch
from clients.settings import GatSettings
from envs.common.compiled import compiled
from envs.common.errors import InputError

LAYER_COUNT = 3
NEGATIVE_SLOPE = 0.2  # of GATConv's leaky ReLU


class NumpyGat:
    def __init__(self, settings: GatSettings, arrays: Mapping[str, np.ndarray]) -> None:
        width, attention = settings.hidden * settings.heads, (1, settings.heads, settings.hidden)

        def get_array(name: str, *shape: int) -> np.ndarray:
            if name not in arrays or arrays[name].shape != shape:
                raise InputError(f"the policy is damaged: its GAT has no {name} of shape {shape}")
            return arrays[name]

        def get_linear(name: str, *shape: int) -> tuple[np.ndarray, np.ndarray]:
            return get_array(f"{name}.weight", *shape).T, get_array(f"{name}.bias", shape[0])

        self._head_count, self._layers = settings.heads, []
        self._input = get_linear("enter", width, len(NODE_FEATURE_NAMES))
        self._output = get_linear("leave", settings.embedding, width)
        for layer in (f"layers.{index}" for index in range(LAYER_COUNT)):
            message = get_array(f"{layer}.lin.weight", width, width)
            # A head's attention terms are linear in its messages, and so in the layer's input.
            terms = [
                np.einsum(
                    "hc,hci->hi",
                    get_array(f"{layer}.{name}", *attention)[0],
                    message.reshape(*attention[1:], width),
                )
                for name in ("att_src", "att_dst")
            ]
            residual = get_array(f"{layer}.res.weight", width, width)
            weight = np.concatenate([message, *terms]).T
            self._layers.append((weight, residual.T, get_array(f"{layer}.bias", width)))

    def __call__(self, graphs: GraphBatch) -> np.ndarray:
        """Return [nodes, embedding]."""
        sources, targets = graphs.edge_index
        by_target = np.argsort(targets, kind="stable")
        sources, targets = sources[by_target], targets[by_target]
        hidden = graphs.node_features @ self._input[0] + self._input[1]
        for weight, residual, bias in self._layers:
            projections, hidden = hidden @ weight, hidden @ residual
            hidden += bias
            _add_attended_messages(projections, sources, targets, self._head_count, hidden)
            np.maximum(hidden, 0, out=hidden)
        return np.tanh(hidden @ self._output[0] + self._output[1])


@compiled
def _add_attended_messages(
    projections: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    head_count: int,
    out: np.ndarray,
) -> None:
    """Multi-head attention (Velickovic et al., 2018), over edges sorted by target.

    A row of `projections` holds a node's messages, then its attention term for each head as a
    source, then as a target.
    """
    width, start = out.shape[1], 0
    head_size = width // head_count
    while start < len(targets):
        target, end = targets[start], start + 1
        while end < len(targets) and targets[end] == target:
            end += 1
        for head in range(head_count):
            target_term = projections[target, width + head_count + head]
            highest, total = -math.inf, 0.0
            for edge in range(start, end):
                highest = max(
                    highest, _leaky_relu(projections[sources[edge], width + head] + target_term)
                )
            for edge in range(start, end):
                total += math.exp(
                    _leaky_relu(projections[sources[edge], width + head] + target_term) - highest
                )
            for edge in range(start, end):
                source = sources[edge]
                weight = (
                    math.exp(_leaky_relu(projections[source, width + head] + target_term) - highest)
                    / total
                )
                for column in range(head * head_size, (head + 1) * head_size):
                    out[target, column] += weight * projections[source, column]
        start = end


@compiled
def _leaky_relu(value: float) -> float:
    return max(value, NEGATIVE_SLOPE * value)
