"""The Gaussian mechanism on a site's update (McMahan et al. 2018), and its privacy loss."""

import os
from collections.abc import Sequence

import numpy as np

RENYI_ORDERS = 1 + np.logspace(-4, 5, 901)


def clip_vector(vector: np.ndarray, clipping_norm: float) -> np.ndarray:
    """v * min(1, C / |v|), in the Euclidean norm."""
    return vector * (clipping_norm / max(float(np.linalg.norm(vector)), clipping_norm))


def draw_standard_normal(size: int) -> np.ndarray:
    """By the Box-Muller transform, from the operating system's cryptographic generator."""
    integers = np.frombuffer(os.urandom(16 * size), np.uint64).reshape(2, size) >> 11
    radial, angular = (integers + 1) / 2**53  # uniform in (0, 1]
    return np.sqrt(-2 * np.log(radial)) * np.cos(2 * np.pi * angular)


def privatize_update(
    update: np.ndarray, clipping_norm: float, noise_multiplier: float, min_site_count: int
) -> np.ndarray:
    """clip(update) + N(0, (z C)^2 / t), so that a sum over t sites has the deviation z C."""
    deviation = noise_multiplier * clipping_norm / np.sqrt(min_site_count)
    return clip_vector(update, clipping_norm) + deviation * draw_standard_normal(update.size)


def compute_epsilon(noise_multipliers: Sequence[float], delta: float) -> float:
    """Of one release per entry, by Opacus's Renyi accountant.

    The sampling rate is 1: the server knows which sites it samples, so that amplifies nothing.
    """
    if not noise_multipliers:
        return 0.0
    from opacus.accountants import RDPAccountant  # it imports torch

    accountant = RDPAccountant()
    for noise_multiplier in noise_multipliers:
        accountant.step(noise_multiplier=noise_multiplier, sample_rate=1.0)
    return max(0.0, accountant.get_epsilon(delta, alphas=RENYI_ORDERS.tolist()))
