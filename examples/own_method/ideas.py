"""The aggregation, hooks and reward that momentum.yaml names."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fedora_flwr import Update

Arrays = dict[str, np.ndarray]


def server_momentum(
    model: Arrays, updates: Sequence[Update], state: Arrays, beta: float
) -> tuple[Arrays, Arrays]:
    """On the server, once a round. The state is empty at first, and is checkpointed."""
    velocity = {
        name: beta * state.get(name, 0) + sum(u.weight * (u.weights[name] - x) for u in updates)
        for name, x in model.items()
    }
    return {name: x + velocity[name] for name, x in model.items()}, velocity


def loss(weights: dict[str, Tensor], received: dict[str, Tensor]) -> Tensor:
    """At a site, in every step of every network: an L1 pull towards the global model."""
    return 1e-5 * sum((weights[name] - received[name]).abs().sum() for name in weights)


def metrics(weights: Arrays, received: Arrays) -> dict[str, float]:
    """At a site, after its local training."""
    return {
        "drift": sum(np.square(weights[name] - received[name]).sum() for name in weights) ** 0.5
    }


def priced_cost(tasks: Arrays) -> np.ndarray:
    """A reward per task: minus its own cost, with a price on the server time that it takes."""
    server_s = (tasks["place"] > 0) * tasks["share"] * (tasks["finish_s"] - tasks["start_s"])
    return -10 * (tasks["estimate_rise_s"] + tasks["energy_j"] + 2 * server_s)
