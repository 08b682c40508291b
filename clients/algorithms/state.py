"""An algorithm's tensors and optimisers, sorted into `federated` and `checkpointed`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clients.algorithms.optimizer import (
    FlatAdam,
    ParameterGroup,
    TorchOptimizerAdapter,
    export_tensor,
    get_optimizer_state,
    load_optimizer_state,
)
from envs.common.errors import InputError
from strategies.protocol import Arrays, Parameters, add_prefix, get_network_name, strip_prefix


class AlgorithmState:
    """Refuses declarations under which something would silently not be trained or not be kept."""

    def __init__(
        self, owner: nn.Module, federated: Sequence[str], checkpointed: Sequence[str]
    ) -> None:
        self._owner = owner
        attributes = dict(_iterate_attributes(owner))
        tensors: dict[str, Tensor] = dict(owner.named_parameters()) | dict(owner.named_buffers())
        known = {id(tensor) for tensor in tensors.values()}
        for name, value in attributes.items():
            if isinstance(value, Tensor) and id(value) not in known:
                tensors[name] = value

        def select_tensors(declared: Sequence[str]) -> dict[str, Tensor]:
            return {name: tensors[name] for name in tensors if get_network_name(name) in declared}

        model, self._local = select_tensors(federated), select_tensors(checkpointed)
        self._shared = {name: tensor for name, tensor in model.items() if tensor.requires_grad}
        self._buffers = {name: model[name] for name in model if name not in self._shared}
        self._values = [
            name
            for name in checkpointed
            if isinstance(attributes.get(name), int | float | np.ndarray)
        ]
        self._optimizers = {
            name: value
            for name, value in attributes.items()
            if isinstance(value, FlatAdam | torch.optim.Optimizer)
        }
        self._check_declarations(federated, checkpointed, attributes)
        self._check_parameters(tensors)
        self.groups = list(self._build_groups())

    def _refuse(self, reason: str) -> InputError:
        return InputError(f"agent.kind: {type(self._owner).__name__}: {reason}")

    def _check_declarations(
        self, federated: Sequence[str], checkpointed: Sequence[str], attributes: dict[str, Any]
    ) -> None:
        if isinstance(federated, str) or isinstance(checkpointed, str):
            raise self._refuse("`federated` and `checkpointed` must be tuples of attribute names")
        stored = [*self._shared, *self._buffers, *self._local, *self._values, *self._optimizers]
        for name in (*federated, *checkpointed):
            if name in federated and name in checkpointed:
                raise self._refuse(f"{name} is declared both federated and checkpointed")
            if name not in map(get_network_name, stored):
                raise self._refuse(
                    f"{name} is declared, but is no attribute with tensors or a number"
                )
            if name in federated and name in map(get_network_name, self._optimizers):
                raise self._refuse(f"the optimiser {name} cannot be federated; it is checkpointed")
        if not self._shared:
            raise self._refuse("`federated` must name at least one trainable parameter or module")
        for name, value in attributes.items():
            if isinstance(value, torch.optim.lr_scheduler.LRScheduler):
                raise self._refuse(
                    f"the scheduler {name} would restart in each round; "
                    "set the learning rate from self.progress"
                )

    def _check_parameters(self, tensors: dict[str, Tensor]) -> None:
        optimized = {
            id(tensor) for each in self._optimizers.values() for tensor in _list_parameters(each)
        }
        for name, tensor in tensors.items():
            if not tensor.requires_grad:
                continue
            if name not in self._shared and name not in self._local:
                raise self._refuse(
                    f"the trainable parameter {name} is neither federated nor checkpointed; add "
                    f"{get_network_name(name)!r} to one of them, or call requires_grad_(False)"
                )
            if id(tensor) not in optimized:
                raise self._refuse(
                    f"the trainable parameter {name} is in no optimiser that is an attribute, so "
                    "it would never be trained; add it to one, or call requires_grad_(False)"
                )
            if name in self._shared and tensor.dtype != torch.float32:
                raise self._refuse(f"the federated parameter {name} is {tensor.dtype}, not float32")
        if optimized - {id(tensor) for tensor in tensors.values()}:
            raise self._refuse(
                "an optimiser has a parameter that is neither federated nor checkpointed; "
                "hold modules in attributes, nn.ModuleList or nn.ModuleDict"
            )

    def _build_groups(self) -> Iterator[ParameterGroup]:
        for optimizer in self._optimizers.values():
            if isinstance(optimizer, FlatAdam):
                yield optimizer
                continue
            ids = {id(tensor) for tensor in _list_parameters(optimizer)}
            if shared := {name: each for name, each in self._shared.items() if id(each) in ids}:
                yield TorchOptimizerAdapter(optimizer, shared)

    def get_parameters(self) -> Parameters:
        shared, buffers = (
            {name: export_tensor(tensor) for name, tensor in tensors.items()}
            for tensors in (self._shared, self._buffers)
        )
        return Parameters(shared, buffers)

    def set_parameters(self, parameters: Parameters) -> None:
        _copy_arrays(parameters.shared | parameters.buffers, self._shared | self._buffers)

    def get_local_state(self) -> Arrays:
        arrays = {name: tensor.numpy(force=True) for name, tensor in self._local.items()}
        arrays |= {name: np.asarray(getattr(self._owner, name)) for name in self._values}
        state = add_prefix("checkpointed.", arrays)
        for name, optimizer in self._optimizers.items():
            if isinstance(optimizer, FlatAdam):
                state |= add_prefix(f"{name}.", optimizer.get_state())
            else:
                state |= add_prefix(f"{name}.", get_optimizer_state(optimizer))
        return state

    def load_local_state(self, state: Arrays) -> None:
        arrays = strip_prefix("checkpointed.", state)
        _copy_arrays(arrays, self._local)
        for name in self._values:
            setattr(self._owner, name, arrays[name] if arrays[name].ndim else arrays[name].item())
        for name, optimizer in self._optimizers.items():
            if isinstance(optimizer, FlatAdam):
                optimizer.load_state(strip_prefix(f"{name}.", state))
            else:
                load_optimizer_state(optimizer, strip_prefix(f"{name}.", state))


def _iterate_attributes(owner: nn.Module) -> Iterator[tuple[str, Any]]:
    """The instance's attributes, and the entries of those that are plain containers."""
    for name, value in vars(owner).items():
        if name in _MODULE_ATTRIBUTES:
            continue
        yield name, value
        if type(value) in (dict, list, tuple):
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}.{key}", entry) for key, entry in entries)


_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


def _list_parameters(optimizer: Any) -> list[Tensor]:
    if isinstance(optimizer, FlatAdam):
        return optimizer.parameters
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


@torch.no_grad()
def _copy_arrays(arrays: Arrays, tensors: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        shape = tuple(tensor.shape)
        if name not in arrays or (arrays[name].shape or (1,)) != (shape or (1,)):
            raise InputError(f"the model has no {name} of shape {shape}")
        tensor.copy_(torch.tensor(arrays[name]).view(shape))
