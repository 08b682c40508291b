"""The base class of every learning algorithm, built-in or a user's."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from clients.algorithms.batches import TransitionBatch, gather_transitions, split_batch
from clients.algorithms.optimizer import Regularizer
from clients.algorithms.state import AlgorithmState
from clients.policies.base import NetworkSpec, Policy, Sampler
from clients.policies.loading import load_frozen_encoder
from clients.policies.normalization import Normalizer, initialize_buffers
from clients.policies.numpy_policy import GraphEncoder
from clients.policies.samplers import EpsilonGreedySampler
from clients.policies.torch_policy import TorchPolicy
from clients.problems.base import Problem, RolloutRequest
from clients.settings import LearningSettings, SiteConfig
from clients.storage.buffers import (
    ReplayBuffer,
    Rollout,
    compute_gae,
    compute_n_step_returns,
    compute_running_returns,
)
from strategies.protocol import (
    Arrays,
    Metrics,
    Parameters,
    add_prefix,
    get_network_name,
    strip_prefix,
)

type Diagnostics = Mapping[str, Tensor | float]

# Minibatches are gathered together, which is faster, up to this many and this many features.
MAX_GATHERED_BATCHES, MAX_GATHERED_FEATURES = 16, 2**23


class Algorithm(nn.Module, ABC):
    """A subclass creates its modules and optimisers, and defines `select_actions` and `update`.

    A site constructs it anew in each round. It then has the global model in the attributes that
    `federated` names, and the site's own values in its optimisers and in `checkpointed`.
    """

    kind: ClassVar[str] = "hybrid"  # the built-in agent whose action space it takes
    on_policy: ClassVar[bool] = False  # whether `update` takes each rollout, or replay minibatches
    federated: Sequence[str] = ()
    checkpointed: Sequence[str] = ()

    def __init__(self, spec: NetworkSpec, config: LearningSettings) -> None:
        super().__init__()
        self.spec, self.config = spec, config
        self.device = torch.device("cpu")
        self.progress = 0.0  # of the run, from 0 to 1
        self.rng = np.random.default_rng(config.seed)  # each round has its own
        self.normalizer = Normalizer(spec, initialize_buffers(spec, config.agent))
        self.reward_factor = 1.0  # negative at a site with a simulated `wrong_reward` fault
        self._deadline = math.inf  # of the current cycle's updates, on `time.monotonic`
        self._frozen: Arrays = {}
        self._diagnostics: dict[str, list[Tensor | float]] = defaultdict(list)

    @abstractmethod
    def select_actions(
        self, observations: Tensor, action_masks: Tensor, explore: bool
    ) -> tuple[Tensor | None, ...]:
        """Return the discrete and the continuous actions, and optionally their log-probability."""

    @abstractmethod
    def update(self, batch: Any) -> Diagnostics | None:
        """Learn from a `TransitionBatch`. The returned scalars are averaged over the round."""

    def on_round_start(self) -> None:
        """Called once the global model and the site's state are loaded, e.g. to copy a target."""

    def interpolate_schedule(self, schedule: Sequence[float], span: float = 1.0) -> float:
        """The value of a linear schedule (from, to) that lasts for `span` of the run."""
        return float(np.interp(self.progress, (0, span), schedule))

    def compute_advantages(self, values: Tensor, next_values: Tensor, gae_lambda: float) -> Tensor:
        """GAE [batch, 1] for the batch of an on-policy `update`, from its values [batch, 1]."""
        rollout = self._rollout
        by_observation = np.zeros(len(rollout.observations) + 1)
        by_observation[rollout.next_observation_indices] = next_values.numpy(force=True).ravel()
        by_observation[rollout.observation_indices] = values.numpy(force=True).ravel()
        return values.new_tensor(compute_gae(rollout, by_observation, gae_lambda)[:, None])

    # The rest is the framework's side. The built-in algorithms override parts of it.

    def prepare_training(self, device: torch.device) -> None:
        """Call once, after construction."""
        self.device = device
        self.to(device)
        for value in vars(self).values():
            if isinstance(value, Tensor):  # `to` moves only parameters and buffers
                value.data = value.data.to(device)
        self.create_optimizers()
        self._state = AlgorithmState(self, self.federated, self.checkpointed)

    def create_optimizers(self) -> None:
        """For optimisers that must be created after the move to the device."""

    def get_parameters(self) -> Parameters:
        model = self._state.get_parameters()
        return Parameters(model.shared, model.buffers | self.normalizer.export_buffers())

    def set_parameters(self, parameters: Parameters) -> None:
        self._state.set_parameters(parameters)
        buffers = {name: parameters.buffers[name] for name in self.normalizer.buffers}
        self.normalizer, self._frozen = Normalizer(self.spec, buffers), parameters.frozen

    def get_site_state(self) -> Arrays:
        return self._state.get_local_state() | add_prefix(
            "normalizer.", self.normalizer.get_state()
        )

    def load_site_state(self, state: Arrays) -> None:
        self._state.load_local_state(state)
        self.normalizer.load_state(strip_prefix("normalizer.", state))

    def get_step_counts(self) -> dict[str, int]:
        """The optimiser steps of this round, for each federated network."""
        counts: dict[str, int] = defaultdict(int)
        for group in self._state.groups:
            for network in map(get_network_name, group.names):
                counts[network] = max(counts[network], group.step_count)
        return dict(counts)

    @cached_property
    def frozen_encoder(self) -> GraphEncoder | None:
        return load_frozen_encoder(self.config.agent, self._frozen)

    def build_policy(self) -> Policy:
        return TorchPolicy(self, self.spec, self.frozen_encoder, self.normalizer.normalize)

    def build_sampler(self) -> Sampler:
        training = self.config.training
        epsilon = self.interpolate_schedule(training.epsilon, training.exploration_span)
        noise_std = self.interpolate_schedule(training.noise, training.exploration_span)
        return EpsilonGreedySampler(self.rng, epsilon, noise_std, training.noise_share)

    def build_request(self, episodes: Sequence[int], steps: int | None) -> RolloutRequest:
        gamma = self.config.training.gamma
        return RolloutRequest(episodes, self.rng, self.build_sampler(), gamma, steps)

    def start_round(self, regularizers: Sequence[Regularizer], rng: np.random.Generator) -> None:
        self.rng = rng
        self._diagnostics.clear()
        for group in self._state.groups:
            group.start_round(regularizers)
        self.on_round_start()

    def train_round(
        self, problem: Problem, sites: Sequence[SiteConfig], round_index: int, replay: ReplayBuffer
    ) -> Metrics:
        """Lines 4 to 26 of the paper's Algorithm 1: alternate between collecting and learning."""
        training, collected = self.config.training, []
        count, budget_s = training.cycles, training.time_budget_s or math.inf
        start_time = time.monotonic()
        with problem.open_round():
            for index in range(count):
                if index and time.monotonic() >= start_time + budget_s:
                    break
                self._deadline = start_time + budget_s * (index + 1) / count
                completed = (round_index - 1) * count + index
                self.progress = completed / max(1, self.config.learning_rounds * count - 1)
                episodes = [_divide_work(site.training.episodes, index, count) for site in sites]
                steps = training.steps and _divide_work(training.steps, index, count)
                new_count = 0
                if steps or (steps is None and sum(episodes)):
                    request = self.build_request(episodes, steps)
                    rollout, metrics = problem.collect_rollouts(self.build_policy(), request)
                    collected.append(metrics)
                    new_count = rollout.transition_count
                    self._consume_rollout(rollout, replay)
                if not self.on_policy:
                    budgets = [site.training.updates for site in sites]
                    fixed = [_divide_work(n, index, count) for n in budgets if n != "per_step"]
                    gradient_steps = sum(fixed) + new_count * (training.updates == "per_step")
                    transitions = self.normalize_rollout(replay.get_transitions())
                    self.learn_from_replay(transitions, len(replay), gradient_steps)
        return self.summarize_round(collected)

    def _consume_rollout(self, rollout: Rollout, replay: ReplayBuffer) -> None:
        training = self.config.training
        rollout = rollout._replace(rewards=training.reward_scale * rollout.rewards)
        self.normalizer.add_observations(rollout.observations)
        if self.config.agent.normalize_rewards:
            self.normalizer.add_returns(compute_running_returns(rollout))
        if self.on_policy:
            self.learn_from_rollout(self.normalize_rollout(rollout))
        else:
            replay.add_rollout(compute_n_step_returns(rollout, training.td_steps))

    def normalize_rollout(self, rollout: Rollout) -> Rollout:
        if self.normalizer.normalize:
            rollout = rollout._replace(observations=self.normalizer.normalize(rollout.observations))
        scale = self.reward_factor * self.normalizer.reward_scale
        return rollout._replace(rewards=scale * rollout.rewards)

    @property
    def is_out_of_time(self) -> bool:
        """Whether the cycle's part of `training.time_budget_s` is spent. A round takes one step."""
        is_late = time.monotonic() >= self._deadline
        return is_late and any(group.step_count for group in self._state.groups)

    def learn_from_rollout(self, rollout: Rollout) -> None:
        self._rollout = rollout
        self.record(self.update(self.build_batch(rollout, np.arange(rollout.transition_count))))

    def learn_from_replay(self, transitions: Rollout, size: int, gradient_steps: int) -> None:
        for batch in self.sample_batches(transitions, size, gradient_steps):
            self.record(self.update(batch))

    def sample_batches(self, transitions: Rollout, size: int, count: int) -> Iterator[Any]:
        """Yield `count` minibatches, drawn uniformly from the last `size` transitions.

        It yields fewer if the time budget runs out.
        """
        batch_size, end = self.config.training.batch, transitions.transition_count
        fitting = MAX_GATHERED_FEATURES // (batch_size * transitions.observations[0].size)
        block_size = max(1, min(MAX_GATHERED_BATCHES, fitting))
        for start in range(0, count, block_size):
            batch_count = min(block_size, count - start)
            indices = self.rng.integers(end - size, end, batch_count * batch_size)
            block = self.build_batch(transitions, indices)
            for batch in split_batch(block, batch_size, batch_count):
                if self.is_out_of_time:
                    return
                yield batch

    def build_batch(self, transitions: Rollout, indices: np.ndarray) -> Any:
        batch: TransitionBatch = gather_transitions(self.spec, transitions, indices, self.device)
        return batch

    def record(self, diagnostics: Diagnostics | None) -> None:
        for name, value in (diagnostics or {}).items():
            self._diagnostics[name].append(value.detach() if isinstance(value, Tensor) else value)

    def summarize_round(self, collected: Sequence[Metrics]) -> Metrics:
        """The means of the diagnostics, and the totals of the rollouts' metrics."""
        metrics = {
            name: float(np.mean([float(value) for value in values]))
            for name, values in self._diagnostics.items()
        }
        if norms := [group.gradient_norms for group in self._state.groups if group.step_count]:
            means = [torch.stack(values).mean().item() for values in norms]
            metrics["gradient_norm"] = float(np.linalg.norm(means))
        if self.config.training.time_budget_s:
            metrics["gradient_steps"] = max(self.get_step_counts().values())
        return metrics | merge_rollout_metrics(collected)


def merge_rollout_metrics(collected: Sequence[Metrics]) -> Metrics:
    """Episodes and steps add up; the other metrics are means over the finished episodes.

    If none has finished, the last rollout's metrics count as those of one episode.
    """
    counts = [metrics["episodes"] for metrics in collected]
    counts[-1] += not any(counts)
    means = {
        name: float(np.average([metrics[name] for metrics in collected], weights=counts))
        for name in collected[0]
    }
    return means | {"episodes": sum(counts), "steps": sum(each["steps"] for each in collected)}


def _divide_work(total: int, index: int, part_count: int) -> int:
    """One of `part_count` nearly equal parts of `total`; the first ones are the larger."""
    return len(range(index, total, part_count))
