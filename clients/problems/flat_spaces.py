"""A wrapper for libraries such as stable-baselines3, which accept no Dict action space."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from clients.problems.spaces import Actions


class FlatSpaces(gym.ActionWrapper[Any, np.ndarray, Any], gym.utils.RecordConstructorArgs):
    """Observations become one vector, and actions one Box from -1 to 1.

    The Box has a score per discrete choice, of which each head takes the argmax, and then the
    continuous actions. Scores, unlike a rounded number, impose no order on the choices.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ActionWrapper.__init__(self, env)
        self._actions = Actions(env.action_space)
        self._score_count = int(self._actions.choice_mask.sum())
        self.action_space = spaces.Box(-1, 1, (self._score_count + self._actions.continuous_count,))
        self.observation_space = spaces.flatten_space(env.observation_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return self.observation(observation), info

    def step(self, action: np.ndarray) -> tuple[Any, ...]:  # type: ignore[override]
        observation, *outcome = super().step(action)
        return self.observation(observation), *outcome

    def observation(self, observation: Any) -> np.ndarray:
        """Flatten an observation of the wrapped environment."""
        return np.asarray(spaces.flatten(self.env.observation_space, observation))

    def action(self, action: np.ndarray) -> Any:
        """Convert a flat action to the wrapped environment's action space."""
        scores = np.full(self._actions.choice_mask.shape, -np.inf)
        scores[self._actions.choice_mask] = action[: self._score_count]
        discrete_actions = np.array([[head.argmax() for head in scores]], np.int64)
        batch = self._actions(discrete_actions, action[None, self._score_count :])
        return self._actions.unbatch(batch)
