"""Parameters in one flat vector, and Adam on it.

The networks are small, so the number of calls decides their speed. On one vector, Adam, each
regularizer and a target update take one call each. `torch.optim.Adam` runs the same kernel, but
spends 0.15 ms per step around it and 2 s per process on importing the compiler.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from strategies.protocol import Arrays

NORM_INTERVAL = 8  # steps between two measurements of the gradient norm


class Regularizer(Protocol):
    def add_gradient(self, group: ParameterGroup) -> None:
        """Add the gradient of a term of the loss to `group.gradient`."""


def export_tensor(tensor: Tensor) -> np.ndarray:
    """A float32 copy with at least one dimension, as the protocol requires."""
    return np.array(tensor.numpy(force=True), np.float32, ndmin=1)


def flatten_tensors(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def split_like(vector: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Views of `vector` with the shapes of `tensors`."""
    parts = vector.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def share_storage(parameters: Sequence[Tensor], vector: Tensor) -> None:
    """Make the parameters views of `vector`."""
    for parameter, view in zip(parameters, split_like(vector, parameters), strict=True):
        parameter.data = view


class ParameterGroup:
    """The federated parameters that one optimiser updates together."""

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        self.names, self.parameters = list(parameters), list(parameters.values())
        self.values = flatten_tensors(self.parameters)
        self.gradient = torch.zeros_like(self.values)
        self.gradient_views = split_like(self.gradient, self.parameters)
        self.start_round(())

    def start_round(self, regularizers: Sequence[Regularizer]) -> None:
        """The parameters must hold the global model."""
        self.regularizers, self.global_values = regularizers, flatten_tensors(self.parameters)
        self.step_count = 0
        self.gradient_norms: list[Tensor] = []

    def regularize_gradient(self, max_norm: float | None = None) -> None:
        """Call once per step, when `gradient` holds the gradient of the algorithm's own loss."""
        self.count_step(lambda: torch.linalg.vector_norm(self.gradient))
        if max_norm is not None:
            self.gradient /= torch.linalg.vector_norm(self.gradient).div_(max_norm).clamp_(min=1)
        for regularizer in self.regularizers:
            regularizer.add_gradient(self)

    def count_step(self, compute_gradient_norm: Callable[[], Tensor]) -> None:
        if self.step_count % NORM_INTERVAL == 0:
            self.gradient_norms.append(compute_gradient_norm())
        self.step_count += 1

    def split_vector(self, vector: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.names, split_like(vector, self.parameters), strict=True))


class FlatAdam(ParameterGroup):
    """Adam on parameters that it turns into views of `values`."""

    def __init__(self, parameters: Mapping[str, Tensor], epsilon: float = 1e-8) -> None:
        super().__init__(parameters)
        share_storage(self.parameters, self.values)
        self.epsilon = epsilon
        self.state = {
            "exp_avg": torch.zeros_like(self.values),
            "exp_avg_sq": torch.zeros_like(self.values),
            "step": self.values.new_zeros(1),
        }

    def step(self, learning_rate: float | Tensor, max_gradient_norm: float | None = None) -> None:
        """Apply the gradient that `compute_gradients` has left."""
        self.regularize_gradient(max_gradient_norm)
        torch._fused_adam_(
            [self.values],
            [self.gradient],
            [self.state["exp_avg"]],
            [self.state["exp_avg_sq"]],
            [],
            [self.state["step"].add_(1)],
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self.epsilon,
            amsgrad=False,
            maximize=False,
        )

    def get_state(self) -> Arrays:
        return {name: export_tensor(tensor) for name, tensor in self.state.items()}

    def load_state(self, state: Arrays) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(torch.tensor(state[name]))


def compute_gradients(loss: Tensor, groups: Sequence[ParameterGroup]) -> None:
    """Set each group's `gradient`, in one backward pass."""
    parameters = [parameter for group in groups for parameter in group.parameters]
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    torch._foreach_copy_([view for group in groups for view in group.gradient_views], gradients)


class TorchOptimizerAdapter(ParameterGroup):
    """Applies the regularizers before each step of a `torch.optim` optimiser."""

    def __init__(self, optimizer: Any, parameters: Mapping[str, Tensor]) -> None:
        super().__init__(parameters)
        optimizer.register_step_pre_hook(self._regularize_parameters)

    def _regularize_parameters(self, *_: Any) -> None:
        self.values = flatten_tensors(self.parameters)
        self.gradient.zero_()
        pairs = zip(self.parameters, self.gradient_views, strict=True)
        reached = [(tensor.grad, view) for tensor, view in pairs if tensor.grad is not None]
        for gradient, view in reached:
            view.copy_(gradient)
        self.regularize_gradient()
        for gradient, view in reached:
            gradient.copy_(view)


def get_optimizer_state(optimizer: Any) -> Arrays:
    """The per-parameter state of a `torch.optim` optimiser, such as Adam's moments."""
    return {
        f"{index}.{name}": torch.as_tensor(value).numpy(force=True)
        for index, entries in optimizer.state_dict()["state"].items()
        for name, value in entries.items()
        if value is not None
    }


def load_optimizer_state(optimizer: Any, state: Arrays) -> None:
    entries: dict[int, dict[str, Tensor]] = {}
    for key, array in state.items():
        index, _, name = key.partition(".")
        entries.setdefault(int(index), {})[name] = torch.tensor(array)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": entries})
