"""Running statistics that normalise observations and rewards. NumPy only.

Each site accumulates its own statistics and uploads them as buffers, so the model holds their
weighted mean. Observations are normalised by the model's statistics, which are therefore the same
in training, validation and the stored policy. Rewards are scaled by the site's own.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from clients.policies.base import NetworkSpec
from clients.policies.numpy_policy import ArrayFunction
from clients.settings import AgentSettings
from strategies.protocol import Arrays

OBSERVATION_MEAN = "normalizer.observation_mean"
OBSERVATION_VARIANCE = "normalizer.observation_variance"  # zeros until the first rollout
RETURN_VARIANCE = "normalizer.return_variance"
CLIP, MIN_VARIANCE = 10.0, 1e-8


class Moments(NamedTuple):
    sample_count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def update_moments(moments: Moments | None, samples: np.ndarray) -> Moments:
    """Add samples [count, size] by the parallel algorithm of Chan et al."""
    mean, variance = samples.mean(axis=0, dtype=np.float64), samples.var(axis=0, dtype=np.float64)
    if moments is None:
        return Moments(np.array([len(samples)]), mean, variance)
    total = moments.sample_count + len(samples)
    weight, shift = len(samples) / total, mean - moments.mean
    variance = (1 - weight) * (moments.variance + weight * shift**2) + weight * variance
    return Moments(total, moments.mean + weight * shift, variance)


def initialize_buffers(spec: NetworkSpec, agent: AgentSettings) -> Arrays:
    """Pixels and the outputs of a trained graph encoder are not normalised."""
    sizes = {RETURN_VARIANCE: 1} if agent.normalize_rewards else {}
    if agent.normalize_observations and not spec.image_shape:
        size = spec.feature_count - spec.embedding_size
        sizes |= {OBSERVATION_MEAN: size, OBSERVATION_VARIANCE: size}
    return {name: np.zeros(size, np.float32) for name, size in sizes.items()}


def build_observation_normalizer(spec: NetworkSpec, buffers: Arrays) -> ArrayFunction | None:
    if OBSERVATION_VARIANCE not in buffers or not buffers[OBSERVATION_VARIANCE].any():
        return None
    padding = (0, spec.embedding_size)
    scale = np.pad(
        np.maximum(buffers[OBSERVATION_VARIANCE], MIN_VARIANCE) ** -0.5, padding, constant_values=1
    )
    return partial(_scale_observations, np.pad(buffers[OBSERVATION_MEAN], padding), scale)


def _scale_observations(
    mean: np.ndarray, scale: np.ndarray, observations: np.ndarray
) -> np.ndarray:
    values = observations - mean
    values *= scale
    return np.minimum(np.maximum(values, -CLIP, out=values), CLIP, out=values)


class Normalizer:
    """One site's statistics during a round. `buffers` are those of the model that it received."""

    def __init__(self, spec: NetworkSpec, buffers: Arrays) -> None:
        self.spec, self.buffers = spec, dict(buffers)
        self.moments: dict[str, Moments] = {}
        self.normalize = build_observation_normalizer(spec, buffers)

    def add_observations(self, observations: np.ndarray) -> None:
        if OBSERVATION_MEAN not in self.buffers:
            return
        rows = observations.reshape(-1, self.spec.feature_count)
        samples = rows[:, : len(self.buffers[OBSERVATION_MEAN])]
        self.moments["observations"] = update_moments(self.moments.get("observations"), samples)
        if self.normalize is None:  # the model has no statistics yet
            self.buffers = self.export_buffers()
            self.normalize = build_observation_normalizer(self.spec, self.buffers)

    def add_returns(self, returns: np.ndarray) -> None:
        self.moments["returns"] = update_moments(self.moments.get("returns"), returns[:, None])

    @property
    def reward_scale(self) -> float:
        """One over the standard deviation of the discounted return, as in stable-baselines3."""
        variance = self.moments["returns"].variance.item() if "returns" in self.moments else 0
        return variance**-0.5 if variance > MIN_VARIANCE else 1.0

    def export_buffers(self) -> Arrays:
        buffers = dict(self.buffers)
        if moments := self.moments.get("observations"):
            # Taken around the model's mean, the sites' variances average to the pooled variance.
            shift = moments.mean - buffers[OBSERVATION_MEAN] if self.normalize else 0
            buffers[OBSERVATION_MEAN] = moments.mean
            buffers[OBSERVATION_VARIANCE] = moments.variance + shift**2 + MIN_VARIANCE
        if moments := self.moments.get("returns"):
            buffers[RETURN_VARIANCE] = moments.variance
        return {name: array.astype(np.float32) for name, array in buffers.items()}

    def get_state(self) -> Arrays:
        return {
            f"{name}.{field}": array
            for name, moments in self.moments.items()
            for field, array in moments._asdict().items()
        }

    def load_state(self, state: Arrays) -> None:
        self.moments = {
            name: Moments(*(state[f"{name}.{field}"] for field in Moments._fields))
            for name in sorted({key.partition(".")[0] for key in state})
        }
