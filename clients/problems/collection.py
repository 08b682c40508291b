"""Rollouts from a vector environment: of whole episodes, or of a number of steps."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from clients.policies.base import Actions, Policy
from clients.problems.base import RolloutRequest
from clients.problems.environments import step_episodes
from clients.problems.spaces import Spaces
from clients.storage.buffers import END, Rollout, build_rollout


class _Recorder:
    """A policy function that records what it sees and does."""

    def __init__(self, spaces: Spaces, policy: Policy, request: RolloutRequest) -> None:
        self.spaces, self.policy, self.request = spaces, policy, request
        self.views: list[tuple[np.ndarray, np.ndarray]] = []
        self.actions: list[Actions] = []

    def __call__(self, _: VectorEnv, observations: Any) -> Any:
        view = self.spaces.encode_batch(observations)
        actions = self.policy.select_actions(*view, self.request.sampler)
        self.views.append(view)
        self.actions.append(actions)
        return self.spaces.actions(actions.discrete, actions.continuous)

    def build_rollout(
        self, last_observations: Any, valid: np.ndarray, rewards: np.ndarray, terminated: np.ndarray
    ) -> Rollout:
        """The arrays are [steps, envs]. `valid` marks the steps that are transitions."""
        views = [*self.views, self.spaces.encode_batch(last_observations)]
        observations, action_masks = map(np.array, zip(*views, strict=True))
        actions = Actions._make(np.array(each)[valid] for each in zip(*self.actions, strict=True))
        kept = np.pad(valid, ((0, 1), (0, 0))) | np.pad(valid, ((1, 0), (0, 0)))
        indices = kept.cumsum().reshape(kept.shape) - 1
        next_indices = np.where(terminated, END, indices[1:])  # so truncation bootstraps
        return build_rollout(
            observations[kept],
            action_masks[kept],
            actions,
            rewards[valid],
            next_indices[valid],
            self.request.gamma,
            indices[:-1][valid],
        )


def collect_episodes(
    envs: VectorEnv, spaces: Spaces, policy: Policy, request: RolloutRequest
) -> tuple[Rollout, np.ndarray]:
    """Run one episode in each environment. Returns the rollout and the episodes' returns."""
    recorder = _Recorder(spaces, policy, request)
    steps = list(step_episodes(envs, recorder, request.rng))
    valid, rewards, terminated = (np.array([step[field] for step in steps]) for field in range(3))
    rollout = recorder.build_rollout(steps[-1].observations, valid, rewards, terminated)
    return rollout, rewards.sum(axis=0, where=valid, dtype=np.float64)


class StepCollector:
    """Steps environments that reset themselves. Episodes continue from one call to the next."""

    def __init__(self, envs: VectorEnv, spaces: Spaces) -> None:
        self.envs, self.spaces = envs, spaces
        self.running_returns = np.zeros(envs.num_envs)
        self._observations: Any = None
        self._resetting = np.zeros(envs.num_envs, np.bool_)  # their next step is no transition

    def collect_steps(self, policy: Policy, request: RolloutRequest) -> tuple[Rollout, np.ndarray]:
        """Return the rollout, and the returns of the episodes that ended in it."""
        assert request.steps is not None
        envs, recorder = self.envs, _Recorder(self.spaces, policy, request)
        if self._observations is None:
            self._observations, _ = envs.reset(seed=int(request.rng.integers(2**31)))
        shape = max(2, request.steps // envs.num_envs), envs.num_envs
        rewards, valid, terminated = np.empty(shape), np.empty(shape, bool), np.empty(shape, bool)
        finished: list[float] = []
        for index in range(shape[0]):
            valid[index] = ~self._resetting
            self._observations, rewards[index], terminated[index], truncated, _ = envs.step(
                recorder(envs, self._observations)
            )
            self.running_returns += rewards[index] * valid[index]
            self._resetting = terminated[index] | truncated
            if self._resetting.any():
                finished.extend(self.running_returns[self._resetting])
                self.running_returns[self._resetting] = 0
        rollout = recorder.build_rollout(self._observations, valid, rewards, terminated)
        return rollout, np.array(finished)
