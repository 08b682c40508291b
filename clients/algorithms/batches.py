"""Transitions as the tensors that an update takes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clients.policies.base import NetworkSpec
from clients.storage.buffers import Rollout


class TransitionBatch(NamedTuple):
    """Observations are [batch, features], or [batch, rows, features] if `spec.scores_rows`."""

    observations: Tensor
    action_masks: Tensor  # [batch, heads, choices]: True where a choice is valid
    discrete_actions: Tensor  # [batch, heads]
    continuous_actions: Tensor  # [batch, continuous actions]
    continuous_masks: Tensor  # [batch, 1]: False where the continuous actions had no effect
    log_probs: Tensor  # [batch, 1]
    rewards: Tensor  # [batch, 1]
    discounts: Tensor  # [batch, 1]: 0 after termination
    next_observations: Tensor
    next_action_masks: Tensor


def gather_transitions(
    spec: NetworkSpec, rollout: Rollout, indices: np.ndarray, device: torch.device
) -> TransitionBatch:
    current, following = (
        rollout.observation_indices[indices],
        rollout.next_observation_indices[indices],
    )
    observations = spec.get_network_inputs(rollout.observations)
    columns = (
        observations[current].astype(np.float32, copy=False),
        rollout.action_masks[current],
        rollout.discrete_actions[indices],
        rollout.continuous_actions[indices],
        rollout.continuous_masks[indices, None],
        rollout.log_probs[indices, None],
        rollout.rewards[indices, None].astype(np.float32, copy=False),
        rollout.discounts[indices, None].astype(np.float32, copy=False),
        observations[following].astype(np.float32, copy=False),
        rollout.action_masks[following],
    )
    return TransitionBatch._make(torch.as_tensor(column, device=device) for column in columns)


def split_batch[Batch: tuple](batch: Batch, size: int, count: int) -> Iterator[Batch]:
    """Divide a named tuple of tensors into `count` of `size` entries. None stays None."""
    columns = [[None] * count if column is None else column.split(size) for column in batch]
    return (type(batch)(*parts) for parts in zip(*columns, strict=True))


def insert_embeddings(spec: NetworkSpec, inputs: Tensor, embeddings: Tensor) -> Tensor:
    """Replace the cached embeddings in `inputs` [batch, ..., inputs] by [batch, size]."""
    if inputs.dim() == 3:
        embeddings = embeddings[:, None].expand(-1, inputs.shape[1], -1)
    start, end = spec.feature_count - spec.embedding_size, spec.feature_count
    return torch.cat([inputs[..., :start], embeddings, inputs[..., end:]], dim=-1)
