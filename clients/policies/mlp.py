"""The built-in network: an ensemble of multi-layer perceptrons."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from clients.policies.layouts import EMBEDDING_NAME, EMBEDDING_WEIGHT_NAME, count_layers
from clients.policies.numpy_policy import NumpyMlp
from strategies.protocol import Arrays

# Each has an in-place form, for when the layers' outputs are not recorded.
ACTIVATIONS = {"relu": (torch.relu, torch.relu_), "tanh": (torch.tanh, torch.tanh_)}


class Mlp(nn.Module):
    """The members run as one batched product, so twin critics cost one call per layer."""

    def __init__(self, arrays: Arrays, activation: str, input_scales: Sequence[float] = ()) -> None:
        """`arrays` are the initial weights. `input_scales` multiply the last inputs."""
        super().__init__()
        self.activation = activation
        scales = torch.ones(arrays["0.weight"].shape[1])
        scales[len(scales) - len(input_scales) :] = torch.tensor(input_scales)
        self.input_scales = scales if (scales != 1).any() else None  # a buffer would be federated
        self.layers: list[tuple[Tensor, Tensor]] = []
        for index in range(count_layers(arrays)):
            layer = nn.Module()
            weight = layer.weight = nn.Parameter(torch.from_numpy(arrays[f"{index}.weight"]))
            bias = layer.bias = nn.Parameter(torch.from_numpy(arrays[f"{index}.bias"]))
            self.add_module(str(index), layer)
            self.layers.append((weight, bias))
        self.has_site_embedding = EMBEDDING_NAME in arrays
        if self.has_site_embedding:
            self.conditioning = nn.ParameterDict(
                {
                    name.partition(".")[2]: torch.from_numpy(arrays[name])
                    for name in (EMBEDDING_NAME, EMBEDDING_WEIGHT_NAME)
                }
            )

    def forward(
        self,
        inputs: Tensor,
        first_member_only: bool = False,
        activations: list[tuple[Tensor, Tensor]] | None = None,
    ) -> Tensor:
        """[batch, inputs] or [batch, rows, inputs] -> [members, batch, rows * outputs].

        Each layer's input and output are appended to `activations`, if it is given.
        """
        layers = self.layers
        if self.has_site_embedding:  # constant inputs amount to a bias
            (weight, bias), *others = layers
            layers = [(weight, torch.baddbmm(bias, *self.conditioning.values())), *others]
        if first_member_only:
            layers = [(weight[:1], bias[:1]) for weight, bias in layers]
        activate = ACTIVATIONS[self.activation][activations is None]
        member_count = layers[0][0].shape[0]
        rows = inputs if inputs.dim() == 2 else inputs.flatten(end_dim=1)
        if self.input_scales is not None:
            rows = rows * self.input_scales
        values = rows.expand(member_count, -1, -1)
        for index, (weight, bias) in enumerate(layers):
            layer_inputs = activate(values) if index else values
            values = torch.baddbmm(bias, layer_inputs, weight)
            if activations is not None:
                activations.append((layer_inputs, values))
        return values if inputs.dim() == 2 else values.view(member_count, inputs.shape[0], -1)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`Module.to` moves tensors through this method."""
        if self.input_scales is not None:
            self.input_scales = fn(self.input_scales)
        return super()._apply(fn, recurse)

    def export_numpy(self) -> NumpyMlp:
        arrays = {name: tensor.numpy(force=True) for name, tensor in self.named_parameters()}
        return NumpyMlp(arrays, self.activation)
