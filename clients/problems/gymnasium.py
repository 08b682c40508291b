"""Any Gymnasium environment as a problem to train on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, flatdim
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from clients.algorithms.registry import get_action_kind
from clients.policies.base import NetworkSpec, Policy
from clients.problems.base import RolloutRequest
from clients.problems.collection import StepCollector, collect_episodes
from clients.problems.environments import (
    PolicyFunction,
    compute_returns,
    open_vector_env,
    resolve_site_dynamics,
    split_batch_sizes,
)
from clients.problems.spaces import Spaces, strip_action_masks
from clients.seeding import RngStream, count_held_out_episodes, create_held_out_rng
from clients.settings import AgentSettings, SiteConfig
from clients.storage.buffers import Rollout, concatenate_rollouts
from envs.common.errors import InputError
from envs.power import baselines as power
from envs.power.env import PowerVectorEnv
from strategies.protocol import Metrics

MIN_IMAGE_SIDE = 4


class GymProblem:
    notes: Sequence[str] = ()

    def __init__(self, sites: Sequence[SiteConfig]) -> None:
        self.sites = [resolve_site_dynamics(site) for site in sites]
        if ":" in sites[0].reward:
            raise InputError(f"reward: {sites[0].env.id} has its own; change it in a wrapper")
        self.spaces: list[Spaces] = []
        self._baselines: list[dict[str, power.Baseline]] = []
        for site in self.sites:
            with open_vector_env(site.env, 1) as envs:
                self.spaces.append(Spaces(envs.single_observation_space, envs.single_action_space))
                base = envs.unwrapped
                self._baselines.append(
                    power.build_baselines(base.model) if isinstance(base, PowerVectorEnv) else {}
                )
        specs = {_build_network_spec(spaces, sites[0].agent) for spaces in self.spaces}
        if len(specs) > 1:
            raise InputError(f"{sites[0].env.id} must have the same spaces at every site")
        self.spec = specs.pop()
        self.baselines: Sequence[str] = ["random", *self._baselines[0]]
        self._collectors: list[StepCollector] = []

    @contextmanager
    def open_round(self) -> Iterator[None]:
        with ExitStack() as stack:
            self._collectors = [
                StepCollector(
                    stack.enter_context(open_vector_env(site.env, site.training.envs)), spaces
                )
                for site, spaces in zip(self.sites, self.spaces, strict=True)
                if site.training.steps
            ]
            yield

    def collect_rollouts(self, policy: Policy, request: RolloutRequest) -> tuple[Rollout, Metrics]:
        if request.steps:
            results = [each.collect_steps(policy, request) for each in self._collectors]
        else:
            results = []
            for site, spaces, total in zip(self.sites, self.spaces, request.episodes, strict=True):
                for count in split_batch_sizes(total):
                    with open_vector_env(site.env, count) as envs:
                        results.append(collect_episodes(envs, spaces, policy, request))
        rollout = concatenate_rollouts([part for part, _ in results])
        if not (np.isfinite(rollout.rewards).all() and np.isfinite(rollout.observations).all()):
            raise InputError(
                f"{self.sites[0].env.id} gave a reward or an observation that is not finite"
            )
        if self.spec.image_shape:
            rollout = rollout._replace(observations=rollout.observations.astype(np.uint8))
        finished = np.concatenate([returns for _, returns in results])
        returns = finished if len(finished) else [each.running_returns for each in self._collectors]
        metrics = {"reward": float(np.mean(returns)), "episodes": len(finished)}
        return rollout, metrics | {"steps": rollout.transition_count}

    def evaluate_policy(self, policy: Policy, split: RngStream) -> list[Metrics]:
        return [
            _evaluate_function(site, partial(_select_greedy_actions, spaces, policy), split)
            for site, spaces in zip(self.sites, self.spaces, strict=True)
        ]

    def evaluate_baseline(
        self, baseline: str | Callable[..., Any], split: RngStream
    ) -> list[Metrics]:
        """A user's function maps one observation to one action."""
        scores = []
        for site, spaces, builtin in zip(self.sites, self.spaces, self._baselines, strict=True):
            if callable(baseline):
                function = partial(_apply_per_observation, baseline)
            elif baseline == "random":
                rng = create_held_out_rng(RngStream.BASELINE, site)
                function = partial(_select_random_actions, spaces, rng)
            else:
                function = partial(_apply_power_baseline, builtin[baseline])
            scores.append(_evaluate_function(site, function, split))
        return scores

    def select_action(
        self, policy: Policy, observation: Any, info: Mapping[str, Any] | None = None
    ) -> Any:
        """The greedy action for one observation of the first site's environment."""
        spaces = self.spaces[0]
        batch = spaces.stack_observation(observation, info)
        return spaces.actions.unbatch(_select_greedy_actions(spaces, policy, None, batch))


def _build_network_spec(spaces: Spaces, agent: AgentSettings) -> NetworkSpec:
    """An algorithm of the kind `hybrid` has whichever networks the action space needs."""
    spec, kind = spaces.network_spec, get_action_kind(agent)
    fits = {"hybrid": True, "dqn": not spec.continuous_count, "ddpg": not spec.head_count}
    if not fits[kind]:
        alternatives = [name for name in fits if fits[name]] + ["ppo"] + ["sac"] * fits["ddpg"]
        raise InputError(
            f"agent.kind: {agent.kind!r} cannot act in {spaces.actions.space}; "
            f"use {', '.join(alternatives)} or module:Name"
        )
    return spec._replace(
        critic_count=1 if kind == "ddpg" else 2,
        image_shape=_get_image_shape(spaces.observations),
        feature_names=_name_features(spaces.observations),
    )


def _get_image_shape(space: Space[Any]) -> tuple[int, ...]:
    """An image is a uint8 Box of height and width, with channels first, last or absent."""
    if not (isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)):
        return ()
    shape = (1, *space.shape)[-3:]
    return shape if sorted(shape)[1] >= MIN_IMAGE_SIDE else ()


def _name_features(space: Space[Any]) -> tuple[str, ...]:
    """One name for each block of features, with its size."""
    blocks = space.items() if isinstance(space, Dict) else [("observation", space)]
    return tuple(f"{name}[{flatdim(block)}]" for name, block in blocks)


def _evaluate_function(site: SiteConfig, function: PolicyFunction, split: RngStream) -> Metrics:
    count, rng = count_held_out_episodes(split, site), create_held_out_rng(split, site)
    returns = compute_returns(site.env, count, function, rng)
    return {"return": float(returns.mean()), "episodes": len(returns)}


def _select_greedy_actions(spaces: Spaces, policy: Policy, _: object, observations: Any) -> Any:
    actions = policy.select_actions(*spaces.encode_batch(observations))
    return spaces.actions(actions.discrete, actions.continuous)


def _select_random_actions(
    spaces: Spaces, rng: np.random.Generator, _: VectorEnv, observations: Any
) -> Any:
    masks = spaces.encode_batch(observations)[1]
    scores = np.where(masks, rng.random(masks.shape), -1)
    discrete = scores.argmax(axis=2) if masks.size else np.zeros((len(masks), 0), np.int64)
    continuous = rng.uniform(-1, 1, (len(masks), spaces.network_spec.continuous_count))
    return spaces.actions(discrete, continuous)


def _apply_power_baseline(baseline: power.Baseline, envs: Any, _: Any) -> Any:
    return baseline(envs.unwrapped.devices)


def _apply_per_observation(
    function: Callable[[Any], Any], envs: VectorEnv, observations: Any
) -> Any:
    space, observations = envs.single_action_space, strip_action_masks(observations)
    actions = [function(each) for each in iterate(envs.observation_space, observations)]
    empty: Any = create_empty_array(space, len(actions))
    try:
        batch = concatenate(space, actions, empty)
    except TypeError, ValueError, LookupError:
        batch = None
    if batch is None or batch not in envs.action_space:
        raise InputError(f"a policy function must return an action in {space}")
    return batch
