"""A policy as a scheduler: how it observes an offloading episode, and what its actions mean."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from clients.algorithms.registry import get_action_kind
from clients.policies.base import Actions, NetworkSpec, Policy, Sampler
from clients.policies.graphs import NO_GRAPHS, GraphBatch, build_graph_batch
from clients.settings import AgentSettings
from clients.storage.buffers import END
from envs.common.errors import InputError
from envs.model.settings import SiteSettings
from envs.offloading.joint import JOINT_FEATURES, JointStepper
from envs.offloading.observations.base import (
    FINISH_COLUMN,
    PLACEMENT_FEATURE_COUNT,
)
from envs.offloading.observations.lookahead import LOOKAHEAD_FEATURES
from envs.offloading.observations.observer import View, run_decisions
from envs.offloading.observations.sequential import PLACEMENT_FEATURES
from envs.offloading.simulator.ordering import set_order
from envs.offloading.simulator.packing import extract_graphs
from envs.offloading.simulator.state import LOCAL, NONE, SimulatorState

DDPG_PLACEMENT_COUNT = 4  # the device, and the three servers that would finish soonest


class Trajectory(NamedTuple):
    """One transition per observation."""

    observations: np.ndarray
    action_masks: np.ndarray
    actions: Actions
    next_indices: np.ndarray  # the next transition of the same chain, or END
    # The rewards of each state, by decision index -> a reward per transition.
    gather_rewards: Callable[[Sequence[np.ndarray]], np.ndarray]
    decision_indices: np.ndarray  # [transitions], or [transitions, devices] for a flat agent
    continuous_masks: np.ndarray | None = None  # None: every CPU share had an effect
    node_indices: np.ndarray = np.zeros(0, np.int64)  # with `graphs`, for a trained encoder
    graphs: GraphBatch = NO_GRAPHS


def decode_share(continuous_actions: np.ndarray, min_share: float) -> np.ndarray:
    """[-1, 0.9] maps to [min_share, 1], so that tanh can reach a full share."""
    return min_share + (1 - min_share) * (continuous_actions.astype(np.float64) + 1) / 1.9


def build_network_spec(agent: AgentSettings, sites: Sequence[SiteSettings]) -> NetworkSpec:
    """`sites` matters only to a flat agent, which decides for all of them at once."""
    kind = get_action_kind(agent)
    level_count = len(agent.cpu_levels) if kind == "dqn" else 1
    if agent.view == "shared":
        names = _name_row_features(agent, kind)
        if kind == "ddpg":
            spec = NetworkSpec(
                len(names), continuous_count=DDPG_PLACEMENT_COUNT + 1, critic_count=1
            )
        else:
            spec = NetworkSpec(len(names), 1, level_count, int(kind == "hybrid"))
        return spec._replace(
            per_placement=True,
            has_value_network=agent.outlook,
            embedding_size=agent.gat.embedding * agent.trains_encoder,
            feature_names=names,
        )
    if len({site.server_count for site in sites}) > 1:
        raise InputError("a flat agent needs the same number of servers at every site")
    devices, servers = sum(site.devices for site in sites), sites[0].server_count
    features = (
        devices * (len(JOINT_FEATURES) + 2 * servers + agent.gat.embedding) + len(sites) * servers
    )
    if kind == "ddpg":
        spec = NetworkSpec(features, continuous_count=2 * devices, critic_count=1)
    else:
        outputs = devices * (servers + 1) * level_count
        spec = NetworkSpec(features, devices, outputs, devices * (kind == "hybrid"))
    sizes = {feature.name: devices for feature in JOINT_FEATURES}
    sizes |= {"link_rate": 2 * devices * servers, "server_backlog": len(sites) * servers}
    sizes |= {"embedding": devices * agent.gat.embedding}
    return spec._replace(feature_names=tuple(f"{name}[{size}]" for name, size in sizes.items()))


def build_view(agent: AgentSettings) -> View:
    if agent.view == "flat":
        return View()
    return View(agent.order, agent.outlook, agent.candidates, agent.link_features)


def _count_placement_features(view: View) -> int:
    return len(PLACEMENT_FEATURES) if view.is_sequential else PLACEMENT_FEATURE_COUNT


def _name_row_features(agent: AgentSettings, kind: str) -> tuple[str, ...]:
    """The name of each column of a per-placement observation."""
    view = build_view(agent)
    base = [feature.name for feature in view.features]
    embedding = [f"embedding_{index}" for index in range(agent.gat.embedding)]
    others = [feature.name for feature in LOOKAHEAD_FEATURES] if view.has_lookahead else []
    for rank in range(1, DDPG_PLACEMENT_COUNT if kind == "ddpg" else 0):
        others += [f"server_{rank}.{name}" for name in base[: _count_placement_features(view)]]
    return (*base, *others, *embedding) if agent.trains_encoder else (*base, *embedding, *others)


class PolicyRunner:
    """Runs episodes with a policy. A flat one takes one state per site of `sites`, jointly."""

    def __init__(self, agent: AgentSettings, sites: Sequence[SiteSettings], policy: Policy) -> None:
        self.agent, self.sites, self.policy = agent, sites, policy
        self.spec, self.kind = build_network_spec(agent, sites), get_action_kind(agent)
        self.view = build_view(agent)
        self._cpu_levels = np.array(agent.cpu_levels if self.kind == "dqn" else [1.0])

    def run_episodes(
        self, states: Sequence[SimulatorState], sampler: Sampler | None = None
    ) -> list[Trajectory]:
        """Trajectories are recorded only with a sampler."""
        for state in states:
            set_order(state, self.view.order)
        if self.agent.view == "flat":
            return self._run_joint(states, sampler)
        return [
            trajectory
            for index, state in enumerate(states)
            for trajectory in self._run_per_placement(state, index, sampler)
        ]

    def run_single_site(self, state: SimulatorState, site: int) -> None:
        """To a flat agent over several sites, the other sites look idle."""
        if self.agent.view == "flat":
            set_order(state, self.view.order)
            self._run_joint([state], None, site)
        else:
            self.run_episodes([state])

    def _embed_tasks(self, state: SimulatorState) -> tuple[np.ndarray, GraphBatch]:
        """Return the embeddings [decisions, size], and the graphs."""
        if not self.agent.gat.embedding:
            return np.zeros((len(state.tasks), 0), np.float32), NO_GRAPHS
        graphs = build_graph_batch(extract_graphs(state))
        return self.policy.encode_graphs(graphs)[state.tasks["source"]], graphs

    def _run_per_placement(
        self, state: SimulatorState, state_index: int, sampler: Sampler | None
    ) -> list[Trajectory]:
        min_share, steps = float(state.episodes[0]["min_share"]), []
        embeddings, graphs = self._embed_tasks(state)
        trained_size, view = self.spec.embedding_size, self.view
        feature_count = len(view.features)

        def decide(rows: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if self.kind == "ddpg":
                rows, ranked, valid_placements = _rank_placements(rows, masks, view)
                masks = np.zeros((len(rows), 0, 0), np.bool_)
            else:
                masks = masks.repeat(len(self._cpu_levels), axis=1)[:, None]
            if trained_size and feature_count + trained_size < rows.shape[2]:
                rows = _move_embedding_last(rows, feature_count, trained_size)
            actions = self.policy.select_actions(rows, masks, sampler)
            if sampler:
                steps.append((rows.copy(), masks, *actions))
            if self.kind == "ddpg":
                scores, shares = actions.continuous[:, :-1], actions.continuous[:, -1]
                best = np.where(valid_placements, scores, -np.inf).argmax(axis=1)
                return ranked[np.arange(len(best)), best], decode_share(shares, min_share)
            placements, shares = self._decode_actions(actions, min_share)
            return placements[:, 0], shares[:, 0]

        order = run_decisions(state, embeddings, decide, view)
        if not sampler:
            return []
        observations, masks, *actions = map(np.concatenate, zip(*steps, strict=True))
        transition_indices = np.append(np.argsort(order), END)  # a decision of NONE selects END
        next_indices = transition_indices[state.tasks["next_decision_index"][order]]
        trajectory = Trajectory(
            observations,
            masks,
            Actions(*actions),
            next_indices,
            lambda rewards: rewards[state_index][order],
            order,
        )
        if view.is_sequential and self.kind == "hybrid":
            is_local = state.tasks["placement"][order] == LOCAL
            trajectory = trajectory._replace(continuous_masks=is_local)
        if trained_size:
            return [trajectory._replace(node_indices=state.tasks["source"][order], graphs=graphs)]
        return [trajectory]

    def _run_joint(
        self,
        states: Sequence[SimulatorState],
        sampler: Sampler | None,
        site_index: int | None = None,
    ) -> list[Trajectory]:
        """An episode is a chain of joint steps. With `site_index`, the state is that site's."""
        sites = self.sites if site_index is None else [self.sites[site_index]]
        for state, site in zip(states, sites, strict=True):
            if (
                state.devices.shape[1] != site.devices
                or state.servers.shape[1] != site.server_count
            ):
                raise InputError(
                    f"this flat policy works only for {site.devices} devices and "
                    f"{site.server_count} servers, "
                    f"not for {state.devices.shape[1]} and {state.servers.shape[1]}"
                )
        count = max(len(state.episodes) for state in states)
        steppers = [JointStepper(state, state.devices.shape[1], count) for state in states]
        if site_index is not None:
            idle = [JointStepper(states[0], site.devices) for site in self.sites]
            for stepper in idle:
                stepper.cursor[:] = NONE
            steppers = [*idle[:site_index], *steppers, *idle[site_index + 1 :]]
        embeddings = [
            np.pad(self._embed_tasks(each.state)[0], ((0, 1), (0, 0))) for each in steppers
        ]
        bounds = np.cumsum([site.devices for site in self.sites])[:-1]
        min_share, steps = float(states[0].episodes[0]["min_share"]), []
        while (running := ~np.all([stepper.ended for stepper in steppers], axis=0)).any():
            views = [stepper.build_view() for stepper in steppers]
            parts = [
                part.reshape(count, 1, -1)
                for view, embedded in zip(views, embeddings, strict=True)
                for part in (
                    view.devices,
                    view.links,
                    view.servers,
                    embedded[view.decision_indices],
                )
            ]
            observations = np.concatenate(parts, axis=2)
            valid = np.concatenate([view.mask for view in views], axis=1).astype(np.bool_)
            masks = valid.repeat(len(self._cpu_levels), axis=2)[:, : self.spec.head_count]
            actions = self.policy.select_actions(observations, masks, sampler)
            if self.kind == "ddpg":
                positions, speeds = np.split(actions.continuous, 2, axis=1)
                placements = ((positions + 1) / 2 * valid.shape[2]).clip(max=valid.shape[2] - 1)
                shares = decode_share(speeds, min_share)
            else:
                placements, shares = self._decode_actions(actions, min_share)
            by_site = np.split(placements, bounds, axis=1), np.split(shares, bounds, axis=1)
            for stepper, *action in zip(steppers, *by_site, strict=True):
                stepper.step(*action)
            decision_indices = np.concatenate([view.decision_indices for view in views], axis=1)
            columns = observations, masks, decision_indices, np.arange(count), *actions
            steps.append([column[running] for column in columns])
        return [_build_joint_trajectory(steps, bounds)] if sampler else []

    def _decode_actions(self, actions: Actions, min_share: float) -> tuple[np.ndarray, np.ndarray]:
        """The placements and CPU shares of an agent with discrete actions."""
        if self.kind == "hybrid":
            return actions.discrete, decode_share(actions.continuous, min_share)
        placements, level_indices = np.divmod(actions.discrete, len(self._cpu_levels))
        return placements, self._cpu_levels[level_indices]


def _build_joint_trajectory(steps: list[list[np.ndarray]], bounds: np.ndarray) -> Trajectory:
    """`bounds` divides the devices among the sites."""
    observations, masks, decision_indices, episodes, *actions = map(
        np.concatenate, zip(*steps, strict=True)
    )
    by_episode = np.argsort(episodes, kind="stable")
    next_indices = np.full(len(observations), END)
    continues = np.diff(episodes[by_episode]) == 0
    next_indices[by_episode[:-1][continues]] = by_episode[1:][continues]

    def average_over_devices(rewards: Sequence[np.ndarray]) -> np.ndarray:
        by_site = zip(rewards, np.split(decision_indices, bounds, axis=1), strict=True)
        total = sum(np.append(reward, 0)[indices].sum(axis=1) for reward, indices in by_site)
        return total / (decision_indices != NONE).sum(axis=1)

    return Trajectory(
        observations, masks, Actions(*actions), next_indices, average_over_devices, decision_indices
    )


def _move_embedding_last(rows: np.ndarray, start: int, size: int) -> np.ndarray:
    """The algorithms expect the embedding of a trained encoder in the last columns."""
    end = start + size
    return np.concatenate([rows[..., :start], rows[..., end:], rows[..., start:end]], axis=2)


def _rank_placements(
    rows: np.ndarray, masks: np.ndarray, view: View
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """DDPG needs a fixed size: the device's row, then the soonest servers' placement features.

    Returns that observation, the placement behind each of its entries, and which are valid.
    """
    keys = np.arange(rows.shape[1]) if view.is_sequential else rows[..., FINISH_COLUMN]
    finish_times = np.where(masks, keys, np.inf)
    finish_times[:, LOCAL] = -np.inf
    ranks = np.minimum(np.arange(DDPG_PLACEMENT_COUNT), rows.shape[1] - 1)
    ranked = finish_times.argsort(axis=1, kind="stable")[:, ranks]
    index = np.arange(len(rows))[:, None]
    servers = rows[index, ranked[:, 1:], : _count_placement_features(view)].reshape(len(rows), -1)
    return np.concatenate([rows[:, LOCAL], servers], axis=1)[:, None], ranked, masks[index, ranked]
