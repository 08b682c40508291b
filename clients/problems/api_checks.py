"""Checks that an environment follows Gymnasium's API, with one message per violated rule."""

import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from clients.problems.spaces import MASK_KEY, MaskedObservations, Spaces
from envs.common.errors import InputError


class ApiCheck(gym.Wrapper[Any, Any, Any, Any]):
    """Checks the results of `reset` and `step` before an outer wrapper unpacks them."""

    def __init__(self, env: gym.Env[Any, Any], check_reward: bool) -> None:
        super().__init__(env)
        self._check_reward = check_reward

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return _call_reset(self.env.reset, seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return _check_step_result(self.env.step(action), () if self._check_reward else None)


def check_first_step(envs: VectorEnv) -> None:
    """Reset, and take one valid action."""
    spaces = Spaces(envs.single_observation_space, envs.single_action_space)
    observations, infos = _call_reset(envs.reset, seed=0)
    masks = spaces.encode_batch(MaskedObservations(observations, infos.get(MASK_KEY)))[1]
    discrete_actions = masks.argmax(axis=2) if masks.size else np.zeros((len(masks), 0), np.int64)
    actions = spaces.actions(
        discrete_actions, np.zeros((len(masks), spaces.actions.continuous_count))
    )
    _check_step_result(envs.step(actions), (envs.num_envs,))


def _call_reset(reset: Callable[..., Any], **arguments: Any) -> tuple[Any, dict[str, Any]]:
    try:
        result = reset(**arguments)
    except TypeError as error:
        if not re.search(
            r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)
        ):
            raise
        raise InputError(
            "Gymnasium requires the signature reset(self, *, seed=None, options=None), "
            f"with a call of super().reset(seed=seed), but {error}"
        ) from None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError(
            "Gymnasium requires that reset must return 2 values (observation, info), "
            f"where info is a dict, but it returned {_describe_result(result)}"
        )
    return result


def _check_step_result(result: Any, reward_shape: tuple[int, ...] | None) -> Any:
    """`reward_shape` is None where an outer wrapper may still convert the reward."""
    if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], dict)):
        raise InputError(
            "Gymnasium requires that step must return 5 values (observation, reward, terminated, "
            f"truncated, info), where info is a dict, but it returned {_describe_result(result)}"
        )
    if reward_shape is None:
        return result
    for name, value in zip(("reward", "terminated", "truncated"), result[1:4], strict=True):
        if np.shape(value) != reward_shape or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(
                f"Gymnasium requires that step must return one scalar per environment as `{name}`, "
                f"but it returned a {type(value).__name__} of shape {np.shape(value)}"
            )
    return result


def _describe_result(result: Any) -> str:
    if isinstance(result, tuple):
        return f"{len(result)} values ({', '.join(type(value).__name__ for value in result)})"
    return f"one {type(result).__name__}"
