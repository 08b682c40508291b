"""A PettingZoo `ParallelEnv` of one site, with an agent per device."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pydantic import Field

from envs.common.fields import Fraction, Settings, validate_model
from envs.offloading.env import Arrays, OffloadingEnv
from envs.offloading.joint import DEVICE_FEATURES, LIMIT
from envs.offloading.metrics import compute_costs, count_violations
from envs.offloading.simulator.execution import execute_plan
from envs.offloading.simulator.state import LOCAL

type Infos = dict[str, dict[str, Any]]


class _Options(Settings):
    cpu_levels: Annotated[list[Annotated[Fraction, Field(gt=0)]], Field(min_length=1)]


class OffloadingParallelEnv(ParallelEnv[str, Arrays, int]):
    """Takes the keyword arguments of `OffloadingEnv`, whose steps it shares.

    An action is the device at one of `cpu_levels`, or after those a server at a full share. An
    agent's rewards sum to minus the cost and the violations of its own applications.
    """

    metadata = OffloadingEnv.metadata | {"name": "fedora_offloading_v0"}

    def __init__(
        self,
        render_mode: str | None = None,
        cpu_levels: Sequence[float] = (0.4, 0.55, 0.7, 1.0),
        **settings: Any,
    ) -> None:
        levels = validate_model(_Options, {"cpu_levels": cpu_levels}).cpu_levels
        self._env, self.render_mode = OffloadingEnv(render_mode, **settings), render_mode
        device_count, server_count = self._env.site.devices, self._env.site.server_count
        self._placements = np.array([LOCAL] * len(levels) + list(range(1, server_count + 1)))
        self._shares = np.array(levels + [1.0] * server_count)
        self.possible_agents = [f"device_{index}" for index in range(device_count)]
        self.agents: list[str] = []
        action_count, own_size = len(self._shares), DEVICE_FEATURES + 2 * server_count
        shared_size = server_count + 2 * (1 + server_count) * bool(
            self._env.workload.settings.list_network_keys()
        )
        self.observation_spaces = {
            agent: spaces.Dict(
                observation=spaces.Box(-1, LIMIT, (own_size + shared_size,)),
                action_mask=spaces.MultiBinary(action_count),
            )
            for agent in self.possible_agents
        }
        self.action_spaces = {
            agent: spaces.Discrete(action_count) for agent in self.possible_agents
        }
        self.state_space = spaces.Box(-1, LIMIT, (device_count * own_size + shared_size,))

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Arrays], Infos]:
        self._joint_observation, _ = self._env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        self._costs = np.zeros(len(self.agents))
        return self._split_observation(), {agent: {} for agent in self.agents}

    def step(
        self, actions: Mapping[str, int]
    ) -> tuple[dict[str, Arrays], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """All agents stay until the episode ends. The action of one without a task is ignored."""
        agents = self.agents
        if not agents:
            raise RuntimeError("no episode is running: call reset first")
        for agent in agents:
            if not self.action_spaces[agent].contains(actions.get(agent)):
                raise ValueError(
                    f"{agent} needs an action from 0 to {len(self._shares) - 1} "
                    f"(got {actions.get(agent)!r})"
                )
        indices = np.array([actions[agent] for agent in agents], np.int64)
        joint_action = {"placement": self._placements[indices], "share": self._shares[indices]}
        self._joint_observation, _, has_ended, _, metrics = self._env.step(joint_action)
        previous_costs, self._costs = self._costs, self._sum_device_costs(has_ended)
        self.agents = [] if has_ended else agents
        return (
            self._split_observation(),
            dict(zip(agents, (previous_costs - self._costs).tolist(), strict=True)),
            dict.fromkeys(agents, has_ended),
            dict.fromkeys(agents, False),
            {agent: dict(metrics) for agent in agents},
        )

    def state(self) -> np.ndarray:
        """Every device's part of its observation, then the part that they share."""
        return np.append(self._get_own_features(), self._get_shared_features())

    def render(self) -> Any:
        return self._env.render()

    def _sum_device_costs(self, has_ended: bool) -> np.ndarray:
        """So far; at the end, with the actual sizes and rates, and with the violations."""
        state = execute_plan(self._env.stepper.state) if has_ended else self._env.stepper.state
        costs = compute_costs(state) + has_ended * count_violations(state)
        return np.bincount(state.apps["device"], costs, len(self.possible_agents))

    def _get_own_features(self) -> np.ndarray:
        devices, links = self._joint_observation["devices"], self._joint_observation["links"]
        return np.hstack([devices, links.reshape(len(devices), -1)])

    def _get_shared_features(self) -> np.ndarray:
        keys = [key for key in ("servers", "shared_links") if key in self._joint_observation]
        return np.concatenate([self._joint_observation[key].ravel() for key in keys])

    def _split_observation(self) -> dict[str, Arrays]:
        shared = self._get_shared_features()
        masks = self._joint_observation["action_mask"][:, self._placements]
        rows = zip(self.possible_agents, self._get_own_features(), masks, strict=True)
        return {
            agent: {"observation": np.append(features, shared), "action_mask": mask}
            for agent, features, mask in rows
        }
