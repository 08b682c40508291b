"""Replays an update as a CUDA graph, so that its many small kernels cost one launch.

A graph records kernels and addresses, not Python. So the update must not read a value back from
the device or depend on a shape that varies, and each branch that it takes needs its own `key`.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from clients.algorithms.optimizer import ParameterGroup
from envs.common.garbage_collection import pause_garbage_collection

# (minibatch, learning rates) -> scalar diagnostics
type UpdateFunction = Callable[[Any, Mapping[str, Any]], Mapping[str, Tensor]]

WARMUP_CALLS = 2  # per key; cuBLAS and the regularizers allocate their buffers in the first call


class GraphedUpdate:
    """Valid for one round, since a graph holds the addresses of its targets and regularizers."""

    def __init__(self, groups: Mapping[str, ParameterGroup], device: torch.device) -> None:
        self._groups, self._device = groups, device
        self._rates = {name: torch.zeros((), device=device) for name in groups}
        self._host_rates: Mapping[str, float] = {}
        self._call_counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _CapturedGraph] = {}

    def run_update(
        self, key: Hashable, update: UpdateFunction, batch: Any, rates: Mapping[str, float]
    ) -> dict[str, Tensor]:
        """Apply `update` once. `batch` is a named tuple of tensors of fixed shapes."""
        with torch.cuda.device(self._device):
            if rates != self._host_rates:
                for name, rate in rates.items():
                    self._rates[name].fill_(rate)
                self._host_rates = rates
            self._call_counts[key] += 1
            if self._call_counts[key] <= WARMUP_CALLS:
                return self._run_warmup(update, batch)
            if key not in self._graphs:
                groups = list(self._groups.values())
                self._graphs[key] = _CapturedGraph(update, batch, self._rates, groups)
            return self._graphs[key].replay_update(batch)

    def _run_warmup(self, update: UpdateFunction, batch: Any) -> dict[str, Tensor]:
        """A real update, on the stream that will capture."""
        stream = _get_capture_stream(torch.cuda.current_device())
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            diagnostics = update(batch, self._rates)
        torch.cuda.synchronize()
        return {name: value.detach() for name, value in diagnostics.items()}


class _CapturedGraph:
    def __init__(
        self,
        update: UpdateFunction,
        batch: Any,
        rates: Mapping[str, Tensor],
        groups: Sequence[ParameterGroup],
    ) -> None:
        """Capturing runs the Python code of `update`, but none of its kernels."""
        inputs = batch._make(None if column is None else column.clone() for column in batch)
        self._inputs = [column for column in inputs if column is not None]
        self._graph = torch.cuda.CUDAGraph()
        counters = [(group.step_count, group.gradient_norms) for group in groups]
        for group in groups:
            group.step_count, group.gradient_norms = 0, []  # step 0 measures the gradient norm
        stream = _get_capture_stream(torch.cuda.current_device())
        # Collecting an earlier round's graph during the capture would invalidate it.
        with (
            pause_garbage_collection(),
            torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
        ):
            diagnostics = update(inputs, rates)
            self._names = list(diagnostics)
            self._outputs = torch.stack([value.detach() for value in diagnostics.values()])
        self._norms = {group: group.gradient_norms[0] for group in groups if group.step_count}
        for group, counter in zip(groups, counters, strict=True):
            group.step_count, group.gradient_norms = counter

    def replay_update(self, batch: Any) -> dict[str, Tensor]:
        torch._foreach_copy_(self._inputs, [column for column in batch if column is not None])
        self._graph.replay()
        for group, norm in self._norms.items():
            group.count_step(norm.clone)
        return dict(zip(self._names, self._outputs.clone().unbind(), strict=True))


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """One per device, since cuBLAS keeps a workspace for each stream that it has used."""
    return torch.cuda.Stream(device_index)
