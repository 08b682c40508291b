"""The terms that a federation adds to the loss of any algorithm."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from clients.algorithms.optimizer import ParameterGroup, export_tensor, flatten_tensors
from strategies.protocol import Arrays


class ProximalTerm(NamedTuple):
    """FedProx, Eq. 36: (mu / 2) ||y - x||^2 for the site's model y and the global model x."""

    mu: float

    def add_gradient(self, group: ParameterGroup) -> None:
        group.gradient.add_(group.values - group.global_values, alpha=self.mu)

    def apply_proximal_operator(self, group: ParameterGroup, learning_rate: Tensor) -> None:
        """The implicit step on the term alone: y <- x + (y - x) / (1 + learning_rate * mu)."""
        group.values.lerp_(group.global_values, 1 - 1 / (1 + learning_rate * self.mu))


class ControlVariates:
    """SCAFFOLD: adds c - c_i, and averages the raw gradients into c_i+. It must come first."""

    def __init__(self, corrections: Arrays) -> None:
        self.corrections = corrections
        self._vectors: dict[ParameterGroup, tuple[Tensor, Tensor]] = {}

    def add_gradient(self, group: ParameterGroup) -> None:
        if group not in self._vectors:
            parts = (
                torch.tensor(self.corrections[name])
                if name in self.corrections
                else torch.zeros(parameter.shape)  # a personal parameter
                for name, parameter in zip(group.names, group.parameters, strict=True)
            )
            self._vectors[group] = (
                flatten_tensors(parts).to(group.gradient),
                torch.zeros_like(group.gradient),
            )
        correction, gradient_sum = self._vectors[group]
        gradient_sum += group.gradient
        group.gradient += correction

    def compute_mean_gradients(self) -> Arrays:
        """A parameter that took no step has a zero gradient."""
        gradients = {name: 0 * array for name, array in self.corrections.items()}
        for group, (_, gradient_sum) in self._vectors.items():
            means = group.split_vector(gradient_sum / group.step_count)
            gradients |= {name: export_tensor(mean) for name, mean in means.items()}
        return {name: gradients[name] for name in self.corrections}


class LossTerm(NamedTuple):
    """The `loss` function of a user's `hooks` module."""

    function: Callable[[dict[str, Tensor], dict[str, Tensor]], Tensor]

    def add_gradient(self, group: ParameterGroup) -> None:
        values = group.values.clone().requires_grad_()
        with torch.enable_grad():
            received = group.split_vector(group.global_values.clone())
            loss = self.function(group.split_vector(values), received)
            if isinstance(loss, Tensor) and loss.requires_grad:
                group.gradient += torch.autograd.grad(loss, values, materialize_grads=True)[0]
