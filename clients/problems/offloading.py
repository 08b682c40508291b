"""The offloading model as a problem to train on."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from clients.imports import import_object
from clients.policies.base import Policy, Sampler
from clients.problems.action_codecs import PolicyRunner, Trajectory, build_network_spec, build_view
from clients.problems.base import PairedRollout, RolloutRequest
from clients.seeding import RngStream, count_held_out_episodes, create_held_out_rng
from clients.settings import SiteConfig
from clients.storage.buffers import Rollout, build_rollout, concatenate_rollouts
from envs.common.errors import InputError
from envs.offloading import rewards
from envs.offloading.advantages import (
    compute_advantages,
    compute_penalized_costs,
    compute_value_gradients,
    predict_costs,
)
from envs.offloading.baselines.custom import schedule_with_function
from envs.offloading.baselines.heuristics import HEURISTICS, SchedulerFunction, build_heuristic
from envs.offloading.metrics import compute_metrics
from envs.offloading.shaping import compute_shaped_rewards
from envs.offloading.simulator.execution import execute_plan
from envs.offloading.simulator.state import LOCAL, SimulatorState
from envs.offloading.workloads.history import Split
from envs.offloading.workloads.workload import Randomization, Workload
from strategies.protocol import Metrics

type RewardFunction = Callable[[SimulatorState], np.ndarray]  # a finished state -> [decisions]

MAX_STATE_BYTES = 3 * 10**9
TASK_BYTES, LINK_BYTES = 1200, 100  # per task, and per task and server
HISTORY_SPLITS: dict[RngStream, Split] = {
    RngStream.TUNE: "tune",
    RngStream.VALIDATE: "validate",
    RngStream.TEST: "test",
}


class OffloadingProblem:
    """Each application is a chain of transitions."""

    baselines: Sequence[str] = HEURISTICS

    def __init__(self, sites: Sequence[SiteConfig]) -> None:
        self.sites, self.agent, training = sites, sites[0].agent, sites[0].training
        if training.steps is not None:
            raise InputError(
                "training.steps: offloading runs whole episodes; set training.episodes"
            )
        self.workloads = [Workload(site, site.index) for site in sites]
        for site, workload in zip(sites, self.workloads, strict=True):
            _require_episodes_to_fit(site, workload)
        self.spec = build_network_spec(self.agent, [site.site for site in sites])
        notes = (note for workload in self.workloads for note in workload.notes)
        self.notes: Sequence[str] = list(dict.fromkeys(notes))
        self._reward_functions = [_build_reward_function(site) for site in sites]
        self._randomization = Randomization(
            training.variety * self.spec.per_placement,
            training.load_spread,
            training.size_spread,
            training.other_graphs * self.spec.per_placement,
            training.tight_deadlines * self.spec.per_placement,
        )
        self._validation_states: list[SimulatorState] = []

    def build_runner(self, policy: Policy) -> PolicyRunner:
        return PolicyRunner(self.agent, [site.site for site in self.sites], policy)

    def open_round(self) -> AbstractContextManager[None]:
        return nullcontext()

    def collect_rollouts(self, policy: Policy, request: RolloutRequest) -> tuple[Rollout, Metrics]:
        states = [
            workload.sample(request.rng, max(1, count), self._randomization)
            for workload, count in zip(self.workloads, request.episodes, strict=True)
        ]
        trajectories = self.build_runner(policy).run_episodes(states, request.sampler)
        by_site = zip(self._reward_functions, states, strict=True)
        decision_rewards = [
            compute_rewards(execute_plan(state)) for compute_rewards, state in by_site
        ]
        rollout = _join_trajectories(trajectories, decision_rewards, request.gamma)
        return rollout, _compute_rollout_metrics(states, rollout) | {
            "episodes": sum(request.episodes)
        }

    def collect_paired_rollouts(
        self,
        policy: Policy,
        sampler: Sampler,
        rng: np.random.Generator,
        predict_values: Callable[[np.ndarray], np.ndarray] | None,
    ) -> tuple[PairedRollout, Metrics]:
        """Run a few instances at each site `refinement.copies` times each."""
        settings, penalty = self.sites[0].refinement, self.sites[0].training.violation_charge
        copies, states = settings.copies, []
        for workload in self.workloads:
            count = round(
                settings.decisions / copies / workload.estimate_decision_count(self._randomization)
            )
            states.append(workload.sample(rng, max(1, count), self._randomization, copies))
        trajectories = self.build_runner(policy).run_episodes(states, sampler)
        advantages, value_gradients = [], []
        for state, trajectory in zip(map(execute_plan, states), trajectories, strict=True):
            costs, predicted, order = (
                compute_penalized_costs(state, penalty),
                None,
                trajectory.decision_indices,
            )
            if predict_values:
                predicted = predict_costs(
                    state, predict_values(trajectory.observations)[np.argsort(order)]
                )
                value_gradients.append(
                    compute_value_gradients(state, costs, copies, predicted)[order]
                )
            advantages.append(compute_advantages(state, costs, copies, settings.fade, predicted))
        rollout = _join_trajectories(trajectories, advantages, gamma=0)
        # On a server's timeline, running tasks in sequence ends none later than sharing does.
        on_timeline = all(site.site.timing == "timeline" for site in self.sites)
        full_share_masks = (rollout.discrete_actions != LOCAL).any(axis=1) & on_timeline
        gradients = np.concatenate(value_gradients or [[]], dtype=np.float32)
        return PairedRollout(rollout, full_share_masks, gradients), _compute_rollout_metrics(
            states, rollout
        )

    def evaluate_policy(self, policy: Policy, split: RngStream) -> list[Metrics]:
        is_validation = split == RngStream.VALIDATE  # those episodes are sampled once per run
        states = self._validation_states if is_validation else []
        if not states:
            states.extend(self._sample_held_out(index, split) for index in range(len(self.sites)))
        self.build_runner(policy).run_episodes(states)
        return [_compute_evaluation_metrics(state) for state in states]

    def evaluate_baseline(
        self, baseline: str | Callable[..., Any], split: RngStream
    ) -> list[Metrics]:
        scores = []
        for index in range(len(self.sites)):
            state = self._sample_held_out(index, split)
            if callable(baseline):
                schedule_with_function(state, baseline)
            else:
                self._build_baseline(index, baseline)(state)
            scores.append(_compute_evaluation_metrics(state))
        return scores

    def _build_baseline(self, index: int, name: str) -> SchedulerFunction:
        rng = create_held_out_rng(RngStream.BASELINE, self.sites[index])
        return build_heuristic(name, rng, partial(self._sample_held_out, index, RngStream.TUNE))

    def _sample_held_out(self, index: int, split: RngStream) -> SimulatorState:
        site = self.sites[index]
        rng, count = create_held_out_rng(split, site), count_held_out_episodes(split, site)
        return self.workloads[index].sample(rng, count, split=HISTORY_SPLITS[split])


def _require_episodes_to_fit(site: SiteConfig, workload: Workload) -> None:
    """Refuse settings under which the episodes that a site simulates at once exceed its memory."""
    episode_counts = {
        "evaluation.episodes": count_held_out_episodes(RngStream.TEST, site),
        "evaluation.validation_episodes": count_held_out_episodes(RngStream.VALIDATE, site),
        "evaluation.tuning_episodes": site.evaluation.tuning_episodes,
        "training.episodes": site.training.episodes // site.training.cycles,
    }
    setting, episode_count = max(episode_counts.items(), key=lambda item: item[1])
    task_count = episode_count * workload.estimate_decision_count()
    max_task_count = MAX_STATE_BYTES // (TASK_BYTES + site.site.server_count * LINK_BYTES)
    if task_count > max_task_count:
        raise InputError(
            f"{setting}: {episode_count:,} episodes at a site hold about {task_count:,.0f} tasks; "
            f"the limit with {site.site.server_count} servers is {max_task_count:,}. "
            "Use fewer episodes, site.devices or workload.tasks"
        )


def _join_trajectories(
    trajectories: Sequence[Trajectory],
    decision_rewards: Sequence[np.ndarray],
    gamma: float,
) -> Rollout:
    """`decision_rewards` has each state's rewards, by decision index."""
    parts = [
        build_rollout(
            trajectory.observations,
            trajectory.action_masks,
            trajectory.actions,
            trajectory.gather_rewards(decision_rewards),
            trajectory.next_indices,
            gamma,
            continuous_masks=trajectory.continuous_masks,
        )._replace(node_indices=trajectory.node_indices, graphs=trajectory.graphs)
        for trajectory in trajectories
    ]
    return concatenate_rollouts(parts)


def _compute_rollout_metrics(states: Sequence[SimulatorState], rollout: Rollout) -> Metrics:
    return {
        "reward": float(np.mean([rewards.compute_eq21_return(state) for state in states])),
        "steps": rollout.transition_count,
        "episodes": sum(len(state.episodes) for state in states),
    }


def _compute_evaluation_metrics(state: SimulatorState) -> Metrics:
    return compute_metrics(state) | {
        "reward": rewards.compute_eq21_return(state),
        "episodes": len(state.episodes),
    }


def _build_reward_function(site: SiteConfig) -> RewardFunction:
    if site.reward == "credit":
        penalties = site.training.wait_charge, site.training.violation_charge
        if build_view(site.agent).is_sequential and site.site.timing == "timeline":
            return lambda state: compute_shaped_rewards(state, *penalties)
        return lambda state: rewards.compute_credit_rewards(state, *penalties)
    if site.reward == "eq21":
        return rewards.compute_eq21_rewards
    if ":" not in site.reward:
        raise InputError(f"reward: {site.reward!r} is not credit, eq21 or module:function")
    function = import_object(site.reward, "reward")

    def compute_custom_rewards(state: SimulatorState) -> np.ndarray:
        values = np.asarray(function(rewards.collect_outcomes(state)), np.float64)
        if values.shape != state.tasks.shape or not np.isfinite(values).all():
            raise InputError(f"reward: {site.reward} must return one finite number per task")
        return values

    return compute_custom_rewards
