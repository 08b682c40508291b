"""The Gymnasium environment `FedoraPowerControl-v0`, single and vector."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from envs.common.fields import validate_model
from envs.common.vector_env import NativeVectorEnv, add_info_flags
from envs.power.devices import DEVICE_FEATURES, Devices
from envs.power.settings import PowerSettings


def build_spaces(model: PowerSettings) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """The observation space and the action space."""
    features = DEVICE_FEATURES + model.power_levels + 3 * model.queue_length
    return spaces.Box(-1, 1, (features,)), spaces.Discrete(model.power_levels)


def _validate_levels(actions: Any, devices: Devices) -> np.ndarray:
    levels, count = np.asarray(actions).reshape(devices.count), devices.model.power_levels
    if levels.dtype.kind not in "iu" or levels.min() < 0 or levels.max() >= count:
        raise ValueError(f"a power level is an integer from 0 to {count - 1}")
    return levels


class PowerEnv(gym.Env[np.ndarray, int]):
    """One device. The keyword arguments are those of `PowerSettings`.

    The last epoch terminates an episode: Eq. 9's horizon is finite, and the clock is observed.
    """

    metadata: dict[str, Any] = {"render_modes": []}

    def __init__(self, render_mode: None = None, **settings: Any) -> None:
        self.model = validate_model(PowerSettings, settings)
        self.observation_space, self.action_space = build_spaces(self.model)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.devices = Devices(self.model, 1, self.np_random)
        return self.devices.observe()[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        cost, lost_counts = self.devices.step(_validate_levels(action, self.devices))
        info = {name: int(counts[0]) for name, counts in lost_counts.items()}
        return self.devices.observe()[0], -float(cost[0]), self.devices.ended, False, info


class PowerVectorEnv(NativeVectorEnv):
    """Many devices in each NumPy call. All end together, and start again at the next step."""

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: None = None,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        self.model = validate_model(PowerSettings, settings)
        super().__init__(num_envs, build_spaces(self.model), render_mode, max_episode_steps)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.devices = Devices(self.model, self.num_envs, self.np_random)
        return self.devices.observe(), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        terminated, truncated = np.zeros((2, self.num_envs), np.bool_)
        if self.devices.ended or self.devices.epoch >= self.max_episode_steps:
            return self.reset()[0], np.zeros(self.num_envs), terminated, truncated, {}
        cost, lost_counts = self.devices.step(_validate_levels(actions, self.devices))
        terminated[:] = self.devices.ended
        truncated[:] = self.devices.epoch >= self.max_episode_steps
        infos = add_info_flags(lost_counts, np.ones(self.num_envs, np.bool_))
        return self.devices.observe(), -cost, terminated, truncated, infos

    def render(self) -> None:
        """There is no render mode."""
