"""The networks of each built-in algorithm, and their initial weights as MLPs. NumPy only."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clients.policies.base import NetworkSpec
from clients.settings import AgentSettings
from strategies.protocol import Arrays, add_prefix

PPO_OUTPUT_GAIN = 0.01  # so that the first policy is nearly uniform
SITE_EMBEDDING = "site_embedding"
EMBEDDING_NAME, EMBEDDING_WEIGHT_NAME = f"conditioning.{SITE_EMBEDDING}", "conditioning.weight"


class NetworkLayout(NamedTuple):
    sizes: list[int]  # of the input, each hidden layer and the output
    ensemble_size: int = 1
    output_gain: float = 1.0
    site_embedding_size: int = 0  # further inputs, whose values each site learns for itself


def describe_networks(spec: NetworkSpec, agent: AgentSettings) -> dict[str, NetworkLayout]:
    return {
        name: layout._replace(site_embedding_size=agent.site_embedding)
        for name, layout in _describe_layers(spec, agent).items()
    }


def _describe_layers(spec: NetworkSpec, agent: AgentSettings) -> dict[str, NetworkLayout]:
    features, inputs, actions = spec.feature_count, spec.actor_input_count, spec.continuous_count
    if agent.kind == "sac":
        return {
            "actor": NetworkLayout([inputs, *agent.layers, 2 * actions]),
            "critics": NetworkLayout([inputs + actions, *agent.layers, 1], 2),
        }
    if agent.kind == "ppo":
        layouts = {
            "policy": NetworkLayout(
                [features, *agent.layers, spec.output_count], 1, PPO_OUTPUT_GAIN
            ),
            "actor": NetworkLayout([inputs, *agent.layers, actions], 1, PPO_OUTPUT_GAIN),
            "value": NetworkLayout([features, *agent.layers, 1]),
        }
    else:
        layouts = {
            "dqn": NetworkLayout([features, *agent.dqn_layers, spec.output_count]),
            "actor": NetworkLayout([inputs, *agent.td3_layers, actions]),
            "critics": NetworkLayout(
                [inputs + actions, *agent.td3_layers, int(actions > 0)], spec.critic_count
            ),
            "value": NetworkLayout([features, *agent.td3_layers, int(spec.has_value_network)]),
        }
    return {name: layout for name, layout in layouts.items() if layout.sizes[-1]}


def describe_vectors(spec: NetworkSpec, agent: AgentSettings) -> dict[str, int]:
    """The sizes of the parameters that belong to no network. They start at zero."""
    if agent.kind == "sac":
        return {"log_alpha": 1}
    is_gaussian = agent.kind == "ppo" and spec.continuous_count
    return {"log_std": spec.continuous_count} if is_gaussian else {}


def initialize_mlp(layout: NetworkLayout, rng: np.random.Generator) -> Arrays:
    """Weights [ensemble, inputs, outputs] and biases [ensemble, 1, outputs], as nn.Linear's."""
    arrays = {}
    for index, (fan_in, fan_out) in enumerate(pairwise(layout.sizes)):
        bound = fan_in**-0.5 * (layout.output_gain if index == len(layout.sizes) - 2 else 1)
        for part, row_count in (("weight", fan_in), ("bias", 1)):
            values = rng.uniform(-bound, bound, (layout.ensemble_size, row_count, fan_out))
            arrays[f"{index}.{part}"] = values.astype(np.float32)
    if size := layout.site_embedding_size:
        # A spawned generator leaves the other weights as they would be without the embedding.
        values = rng.spawn(1)[0].uniform(-1, 1, (layout.ensemble_size, size, layout.sizes[1]))
        arrays[EMBEDDING_NAME] = np.zeros((layout.ensemble_size, 1, size), np.float32)
        arrays[EMBEDDING_WEIGHT_NAME] = (values * size**-0.5).astype(np.float32)
    return arrays


def count_layers(arrays: Mapping[str, np.ndarray]) -> int:
    return sum(name.endswith(".bias") for name in arrays)


def initialize_parameters(
    spec: NetworkSpec, agent: AgentSettings, rng: np.random.Generator
) -> Arrays:
    """The trained parameters of a built-in algorithm with MLPs, without its graph encoder."""
    arrays: Arrays = {}
    for name, layout in describe_networks(spec, agent).items():
        arrays |= add_prefix(f"{name}.", initialize_mlp(layout, rng))
    vectors = describe_vectors(spec, agent)
    return arrays | {name: np.zeros(size, np.float32) for name, size in vectors.items()}
