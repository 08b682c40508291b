"""The losses of the built-in algorithms, as pure functions for autograd."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from clients.policies.samplers import HALF_LOG_2PI, LOG_STD_RANGE

SATURATION = (
    2.5  # tanh is nearly flat beyond this, and an actor whose output is there stops learning
)
SATURATION_WEIGHT = 0.005
MASKED_LOGIT = -1e9  # finite, so that a masked choice adds 0 to the entropy and not NaN


def compute_td_targets(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """Eq. 24 and 31. rewards, discounts [batch, 1]; next_values [batch, heads]."""
    return torch.addcmul(rewards, discounts, next_values)


def compute_td_loss(values: Tensor, targets: Tensor, huber_delta: float | None) -> Tensor:
    """Eq. 25 and 30, halved, or their Huber form; summed over values [members, ...]."""
    loss = F.huber_loss(values, targets.expand_as(values), delta=huber_delta or math.inf)
    return loss if len(values) == 1 else len(values) * loss


def compute_saturation_penalty(outputs: Tensor) -> Tensor:
    """The weighted sum of squared excesses of an actor's outputs over `SATURATION`."""
    return SATURATION_WEIGHT * F.softshrink(outputs, SATURATION).square().sum()


def compute_clipped_surrogate_loss(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Minus Eq. 7 of Schulman et al. (2017). log_ratios, advantages [batch]."""
    ratios = log_ratios.exp()
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()


def compute_categorical_entropy(log_probs: Tensor) -> Tensor:
    """Finite log_probs [batch, heads, choices] -> the sum over the heads [batch]."""
    return -(log_probs.exp() * log_probs).sum(dim=(1, 2))


def compute_gaussian_log_probs(samples: Tensor, means: Tensor, log_std: Tensor) -> Tensor:
    """samples, means [batch, size]; log_std [size] -> [batch]"""
    squares = ((samples - means) * torch.exp(-log_std)).square()
    return -0.5 * squares.sum(dim=1) - (log_std + HALF_LOG_2PI).sum()


def sample_squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 11 and 21 of Haarnoja et al. (2018), for standard normal `noise` [batch, size].

    `outputs` holds the means, then the log standard deviations. Returns the actions, and their
    log-probabilities [batch, 1].
    """
    means, log_std = outputs.chunk(2, dim=1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    samples = torch.addcmul(means, log_std.exp(), noise)
    # -log(1 - tanh(u)^2) = 2 (u + softplus(-2u) - log 2), which is stable for large |u|.
    log_probs = 2 * (samples + F.softplus(-2 * samples)) - log_std
    constant = 0.5 * noise.square() + (HALF_LOG_2PI + 2 * math.log(2))
    return samples.tanh(), (log_probs - constant).sum(dim=1, keepdim=True)
