"""The Gymnasium environment `FedoraOffloading-v0`, single and vector."""

import math
from importlib.util import find_spec
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from envs.common.compiled import compiled
from envs.common.fields import validate_model
from envs.common.vector_env import NativeVectorEnv, add_info_flags
from envs.model.settings import OffloadingSettings, SiteSettings
from envs.offloading.episode_metrics import compute_episode_metrics
from envs.offloading.joint import DEVICE_FEATURES, LIMIT, JointStepper
from envs.offloading.metrics import compute_metrics
from envs.offloading.plan import build_episode_plan
from envs.offloading.simulator.execution import execute_plan
from envs.offloading.simulator.state import NONE
from envs.offloading.workloads.workload import Workload, get_server_names

type Arrays = dict[str, np.ndarray]


def build_spaces(settings: OffloadingSettings) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """The observation space and the action space."""
    devices, servers = settings.site.devices, settings.site.server_count
    observations = spaces.Dict(
        devices=spaces.Box(-1, LIMIT, (devices, DEVICE_FEATURES)),
        links=spaces.Box(0, LIMIT, (devices, servers, 2)),
        servers=spaces.Box(0, LIMIT, (servers,)),
        action_mask=spaces.MultiBinary((devices, servers + 1)),
    )
    if settings.list_network_keys():
        observations["shared_links"] = spaces.Box(0, LIMIT, (1 + servers, 2))
    actions = spaces.Dict(
        placement=spaces.MultiDiscrete([servers + 1] * devices),
        share=spaces.Box(0, 1, (devices,)),
    )
    return observations, actions


def _build_observations(stepper: JointStepper) -> Arrays:
    view = stepper.build_view()
    observations = {
        "action_mask": view.mask,
        "devices": view.devices,
        "links": view.links,
        "servers": view.servers,
    }
    if view.shared_links.size:
        observations["shared_links"] = view.shared_links
    return observations


def _validate_action(action: Arrays, episodes: int, site: SiteSettings) -> tuple[np.ndarray, ...]:
    """Compiled code checks no bounds, so an invalid action must be rejected here."""
    placements = np.ascontiguousarray(action["placement"], float).reshape(episodes, site.devices)
    shares = np.ascontiguousarray(action["share"], float).reshape(episodes, site.devices)
    if not _is_in_range(placements, shares, site.server_count):
        raise ValueError(f"placements must be 0 to {site.server_count}, and shares must be finite")
    return placements, shares


@compiled
def _is_in_range(placements: np.ndarray, shares: np.ndarray, server_count: int) -> bool:
    """Three NumPy reductions would take a tenth of a single environment's step."""
    is_valid = True
    for episode in range(placements.shape[0]):
        for device in range(placements.shape[1]):
            is_valid &= 0 <= placements[episode, device] <= server_count
            is_valid &= math.isfinite(shares[episode, device])
    return is_valid


def _render_episode(stepper: JointStepper, slot: int, site: SiteSettings) -> np.ndarray:
    """The Gantt chart of the tasks decided so far, for a state that holds one episode."""
    from envs.plotting.gantt import render_gantt  # Matplotlib is slow to import

    state = stepper.state
    decided_count = len(state.tasks) if stepper.ended[slot] else int(stepper.cursor[slot])
    return render_gantt(build_episode_plan(state, get_server_names(site), decided_count))


def make_parallel_env(**settings: Any) -> Any:
    """A PettingZoo `ParallelEnv` with an agent per device. It needs the extra `pettingzoo`."""
    if find_spec("pettingzoo") is None:
        raise ModuleNotFoundError("make_parallel_env needs: pip install 'fedora-flwr[pettingzoo]'")
    from envs.offloading.parallel_env import OffloadingParallelEnv

    return OffloadingParallelEnv(**settings)


class OffloadingEnv(gym.Env[Arrays, Arrays]):
    """One site. Keyword arguments: `site`, `channel` and `workload`, as in a configuration file.

    A masked placement becomes the first valid one, and a share is clipped to [min_share, 1].
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 2}

    def __init__(
        self, render_mode: str | None = None, site_index: int = 0, **settings: Any
    ) -> None:
        self.workload = Workload(validate_model(OffloadingSettings, settings), site_index)
        self.site, self.render_mode = self.workload.settings.site, render_mode
        self.observation_space, self.action_space = build_spaces(self.workload.settings)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        self.stepper = JointStepper(self.workload.sample(self.np_random, 1), self.site.devices)
        return self._get_observation(), {}

    def step(self, action: Arrays) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        reward = float(self.stepper.step(*_validate_action(action, 1, self.site))[0])
        ended = bool(self.stepper.ended[0])
        return (
            self._get_observation(),
            reward,
            ended,
            False,
            compute_metrics(self.stepper.state) if ended else {},
        )

    def render(self) -> Any:
        return _render_episode(self.stepper, 0, self.site) if self.render_mode else None

    def _get_observation(self) -> Arrays:
        return {key: value[0] for key, value in _build_observations(self.stepper).items()}


class OffloadingVectorEnv(NativeVectorEnv):
    """Many episodes in each compiled call. An episode that ends is replaced at the next step.

    With a `render_mode`, episodes are sampled one at a time, since a chart needs its own state.
    """

    metadata: dict[str, Any] = OffloadingEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    PREFETCH_FACTOR: ClassVar[int] = 4  # episodes sampled at once, per environment

    def __init__(
        self,
        num_envs: int = 1,
        site_index: int = 0,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        self.workload = Workload(validate_model(OffloadingSettings, settings), site_index)
        self.site = self.workload.settings.site
        super().__init__(
            num_envs, build_spaces(self.workload.settings), render_mode, max_episode_steps
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        self._steppers: list[JointStepper] = []
        self._unused_episodes = np.zeros(0, np.int64)  # indices into the newest stepper's state
        self._slot_steppers = np.empty(self.num_envs, object)
        self._slot_episodes = np.zeros(self.num_envs, np.int64)
        self._step_counts = np.zeros(self.num_envs, np.int64)
        self._needs_reset = np.zeros(self.num_envs, np.bool_)
        self._start_episodes(np.arange(self.num_envs))
        return self._get_observation(), {}

    def step(
        self, actions: Arrays
    ) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        placements, shares = _validate_action(actions, self.num_envs, self.site)
        for stepper in self._steppers:
            stepper.cursor[self._needs_reset] = NONE  # abandons a truncated episode
        rewards = np.sum([stepper.step(placements, shares) for stepper in self._steppers], axis=0)
        self._step_counts += 1
        self._start_episodes(np.flatnonzero(self._needs_reset))
        terminated = np.all([stepper.ended for stepper in self._steppers], axis=0)
        truncated = self._step_counts >= self.max_episode_steps
        self._needs_reset = terminated | truncated
        infos = self._compute_final_metrics(terminated)
        self._steppers[:-1] = [each for each in self._steppers[:-1] if not each.ended.all()]
        return self._get_observation(), rewards, terminated, truncated, infos

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        steppers = enumerate(self._slot_steppers)
        return tuple(_render_episode(stepper, slot, self.site) for slot, stepper in steppers)

    def _start_episodes(self, slots: np.ndarray) -> None:
        """Each stepper has a slot per environment, ended unless it runs that one's episode."""
        sample_size = 1 if self.render_mode else self.PREFETCH_FACTOR * self.num_envs
        for group in slots[:, None] if self.render_mode else [slots]:
            if len(self._unused_episodes) < len(group):
                state = self.workload.sample(self.np_random, sample_size)
                self._steppers.append(JointStepper(state, self.site.devices))
                self._steppers[-1].cursor = np.full(self.num_envs, NONE)
                self._unused_episodes = np.arange(sample_size)
            stepper, episodes = self._steppers[-1], self._unused_episodes[: len(group)]
            self._unused_episodes = self._unused_episodes[len(group) :]
            stepper.cursor[group] = stepper.state.episodes["first_decision"][episodes]
            self._slot_steppers[group], self._slot_episodes[group] = stepper, episodes
        self._step_counts[slots] = 0

    def _compute_final_metrics(self, terminated: np.ndarray) -> dict[str, np.ndarray]:
        infos: dict[str, np.ndarray] = {}
        for stepper in dict.fromkeys(self._slot_steppers[terminated]):
            slots = terminated & (self._slot_steppers == stepper)
            episodes = self._slot_episodes[slots]
            metrics = compute_episode_metrics(execute_plan(stepper.state, episodes), episodes)
            for name, values in metrics.items():
                infos.setdefault(name, np.zeros(self.num_envs))[slots] = values
        return add_info_flags(infos, terminated)

    def _get_observation(self) -> Arrays:
        observation = _build_observations(self._steppers[-1])
        for stepper in self._steppers[:-1]:
            running = ~stepper.ended
            for key, value in _build_observations(stepper).items():
                observation[key][running] = value[running]
        return observation
