"""What a policy is trained on. A problem covers one site, or all of them for a central learner."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from clients.policies.base import NetworkSpec, Policy, Sampler
from clients.seeding import RngStream
from clients.settings import SiteConfig
from clients.storage.buffers import Rollout
from strategies.protocol import Metrics


class RolloutRequest(NamedTuple):
    episodes: Sequence[int]  # for each site of the problem
    rng: np.random.Generator
    sampler: Sampler
    gamma: float
    steps: int | None = None  # for each site, in place of `episodes`


class Problem(Protocol):
    """An evaluation has an entry per site, each with `episodes`, and with `cost` or `return`."""

    spec: NetworkSpec
    baselines: Sequence[str]
    notes: Sequence[str]

    def open_round(self) -> AbstractContextManager[object]:
        """Within it, a request for a number of steps continues the previous request's episodes."""

    def collect_rollouts(self, policy: Policy, request: RolloutRequest) -> tuple[Rollout, Metrics]:
        """The metrics are `steps`, the finished `episodes` and their mean `reward`."""

    def evaluate_policy(self, policy: Policy, split: RngStream) -> list[Metrics]: ...

    def evaluate_baseline(
        self, baseline: str | Callable[..., Any], split: RngStream
    ) -> list[Metrics]:
        """A heuristic by name, or a user's function."""


class PairedRollout(NamedTuple):
    """Several runs of the same instances, for one step of fine-tuning."""

    rollout: Rollout  # its rewards are advantages over the other runs
    full_share_masks: np.ndarray  # [transitions]: the best continuous action is known to be 1
    value_gradients: np.ndarray  # [transitions]: of the value loss at the network's output


class PairedProblem(Problem, Protocol):
    def collect_paired_rollouts(
        self,
        policy: Policy,
        sampler: Sampler,
        rng: np.random.Generator,
        predict_values: Callable[[np.ndarray], np.ndarray] | None,
    ) -> tuple[PairedRollout, Metrics]: ...


def make_problem(sites: Sequence[SiteConfig]) -> Problem:
    if sites[0].env.id:
        from clients.problems.gymnasium import GymProblem

        return GymProblem(sites)
    from clients.problems.offloading import OffloadingProblem  # imports the compiled simulator

    return OffloadingProblem(sites)
