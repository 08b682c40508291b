"""Exploration: how each algorithm draws actions from its networks' outputs."""

import math
from typing import NamedTuple

import numpy as np

LOG_STD_RANGE = (-20.0, 2.0)  # of SAC's actor
MAX_PRE_TANH = 5.0  # up to here, atanh recovers a sample from its float32 action
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class EpsilonGreedySampler(NamedTuple):
    """Epsilon-greedy discrete actions, and Gaussian noise after tanh on continuous ones."""

    rng: np.random.Generator
    epsilon: float  # Eq. 26
    noise_std: float  # Eq. 28
    noise_probability: float

    def sample_discrete(
        self, scores: np.ndarray, action_masks: np.ndarray
    ) -> tuple[np.ndarray, float]:
        is_random = self.rng.random((*scores.shape[:2], 1)) < self.epsilon
        scores = np.where(is_random, self.rng.random(scores.shape), scores)
        return select_greedy_actions(scores, action_masks), 0.0

    def sample_continuous(self, outputs: np.ndarray) -> tuple[np.ndarray, float]:
        actions = np.tanh(outputs)
        is_noisy = self.rng.random((len(actions), 1)) < self.noise_probability
        actions += is_noisy * self.rng.normal(0, self.noise_std, actions.shape)
        return np.minimum(np.maximum(actions, -1), 1), 0.0  # Eq. 29


class SoftmaxGaussianSampler(NamedTuple):
    """Discrete actions from softmax(scores / temperature), continuous ones from tanh(Gaussian).

    The log-probability of a continuous action is that of the Gaussian sample: the derivative of
    tanh cancels in a probability ratio.
    """

    rng: np.random.Generator
    temperature: float
    noise_std: np.ndarray | float

    def sample_discrete(
        self, scores: np.ndarray, action_masks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        logits = np.where(action_masks, scores / self.temperature, -np.inf)
        actions = (logits + self.rng.gumbel(size=logits.shape)).argmax(axis=2)  # Gumbel-max
        selected = logits.reshape(actions.size, -1)[np.arange(actions.size), actions.ravel()]
        log_probs = selected.reshape(actions.shape) - np.logaddexp.reduce(logits, axis=2)
        return actions, log_probs.sum(axis=1)

    def sample_continuous(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        std = np.maximum(self.noise_std, 1e-8, dtype=np.float32)
        samples = outputs + std * self.rng.standard_normal(outputs.shape, np.float32)
        samples = np.minimum(np.maximum(samples, -MAX_PRE_TANH), MAX_PRE_TANH)
        log_probs = -0.5 * np.square((samples - outputs) / std) - (np.log(std) + HALF_LOG_2PI)
        return np.tanh(samples), log_probs.sum(axis=1)


class SquashedGaussianSampler(NamedTuple):
    """SAC's policy. The actor's outputs are the means, then the log standard deviations."""

    rng: np.random.Generator

    def sample_discrete(
        self, scores: np.ndarray, action_masks: np.ndarray
    ) -> tuple[np.ndarray, float]:
        return select_greedy_actions(scores, action_masks), 0.0

    def sample_continuous(self, outputs: np.ndarray) -> tuple[np.ndarray, float]:
        count = outputs.shape[1] // 2
        means, std = outputs[:, :count], np.exp(outputs[:, count:].clip(*LOG_STD_RANGE))
        return np.tanh(means + std * self.rng.standard_normal(means.shape, np.float32)), 0.0


def select_greedy_actions(scores: np.ndarray, action_masks: np.ndarray) -> np.ndarray:
    """Eq. 27: each head's valid choice with the highest score."""
    return np.where(action_masks, scores, -np.inf).argmax(axis=2)
