"""What the package's vector environments have in common."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from envs.common.errors import InputError


class NativeVectorEnv(VectorEnv[Any, Any, np.ndarray]):
    """Accepts the arguments that `gymnasium.make` handles for a single environment."""

    def __init__(
        self,
        num_envs: int,
        single_spaces: tuple[gym.Space[Any], gym.Space[Any]],
        render_mode: str | None,
        max_episode_steps: int | None,
    ) -> None:
        if render_mode not in (render_modes := [None, *self.metadata["render_modes"]]):
            raise InputError(f"render_mode must be one of {render_modes} (got {render_mode!r})")
        if max_episode_steps in (None, -1):  # `gymnasium.make` reads -1 as no time limit
            self.max_episode_steps = np.inf
        elif isinstance(max_episode_steps, int) and max_episode_steps > 0:
            self.max_episode_steps = max_episode_steps
        else:
            raise InputError(
                f"max_episode_steps must be a positive integer (got {max_episode_steps!r})"
            )
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space, self.single_action_space = single_spaces
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)


def add_info_flags(infos: dict[str, np.ndarray], has_info: np.ndarray) -> dict[str, np.ndarray]:
    """Add Gymnasium's `_key` arrays, which say which environments have a value for `key`."""
    return infos | {f"_{key}": has_info.copy() for key in infos}
