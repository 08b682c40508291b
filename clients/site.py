"""One site's side of the protocol: it evaluates models, and runs the round's algorithm."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from clients.algorithms.optimizer import Regularizer
from clients.algorithms.registry import build_algorithm, build_policy, get_update_limits
from clients.algorithms.regularizers import ControlVariates, LossTerm, ProximalTerm
from clients.compression import Int8Compressor, build_compressor, compress_with_feedback
from clients.faults import corrupt_update
from clients.imports import import_object
from clients.problems.base import Problem, make_problem
from clients.seeding import RngStream, create_rng, seed_global_generators
from clients.settings import SiteConfig
from clients.storage.buffers import ReplayBuffer, Rollout
from clients.storage.site_state import BestModel, SiteState, SiteStore
from envs.common.errors import InputError
from strategies.protocol import (
    Arrays,
    Metrics,
    Parameters,
    Reply,
    ReplyArrays,
    Request,
    RequestArrays,
    decompress_arrays,
    get_objective,
)


class StoredRound(NamedTuple):
    round: int  # 0 if there is none
    state: SiteState
    rollouts: dict[int, Rollout]


class Site:
    """All that a round depends on is in its request and in the store."""

    def __init__(self, configs: Sequence[SiteConfig], directory: Path) -> None:
        self.configs, self.config = configs, configs[0]
        self.problem: Problem = make_problem(configs)
        self.store = SiteStore(directory)

    def handle_request(self, request: Request, arrays: RequestArrays) -> tuple[ReplyArrays, Reply]:
        if request.kind == "prepare":
            return ReplyArrays(), Reply(
                network_spec=self.problem.spec._asdict(),
                notes=list(self.problem.notes),
                baselines=self._evaluate_baselines(RngStream.VALIDATE),
            )
        if request.kind == "finish":
            return ReplyArrays(), self._test_model(arrays)
        stored, reply = self._load_previous_round(request), Reply()
        arrays = replace(arrays, model=arrays.model.merge_arrays(stored.state.personal))
        if request.validate_model:
            reply.scores = self._validate_model(request, arrays.model)
        if not request.train:
            return ReplyArrays(), reply
        with flush_denormals():
            return self._train_model(request, arrays, stored, reply), reply

    def select_final_model(self, received: Parameters) -> tuple[Parameters, int | None]:
        """The site's own best model and its round. Without one, `received` and None."""
        best = self.store.load_best_model()
        return (best.model, best.round) if best else (received, None)

    def needs_state(self, request: Request) -> bool:
        """Whether the round depends on the site's previous one. Fine-tuning itself does not."""
        is_learning = request.round <= self.config.learning_rounds
        return request.is_personalized or (
            request.train and (is_learning or request.compression is not None)
        )

    def evaluate_model(self, model: Parameters, split: RngStream) -> list[Metrics]:
        with seed_global_generators(create_rng(RngStream.TORCH, self.config.evaluation.seed)):
            policy = build_policy(self.problem.spec, self.config, model)
            return self.problem.evaluate_policy(policy, split)

    def _evaluate_baselines(self, split: RngStream) -> list[dict[str, Metrics]]:
        scores = {
            name: self.problem.evaluate_baseline(name, split) for name in self.problem.baselines
        }
        return [
            {name: by_site[index] for name, by_site in scores.items()}
            for index in range(len(self.configs))
        ]

    def _validate_model(self, request: Request, model: Parameters) -> list[Metrics]:
        """`model` is the result of the round before `request.round`."""
        scores = self.evaluate_model(model, RngStream.VALIDATE)
        if request.is_personalized:
            best, objective = self.store.load_best_model(), get_objective(scores[0])
            if objective <= (best.objective if best else np.inf):
                self.store.save_best_model(BestModel(model, request.round - 1, objective))
        return scores

    def _test_model(self, arrays: RequestArrays) -> Reply:
        model, best_round = self.select_final_model(arrays.model)
        scores = self.evaluate_model(model, RngStream.TEST)
        baselines = self._evaluate_baselines(RngStream.TEST)
        if arrays.initial.shared:
            initial_scores = self.evaluate_model(arrays.initial, RngStream.TEST)
            for site_baselines, metrics in zip(baselines, initial_scores, strict=True):
                site_baselines["initial"] = metrics
        self.store.remove_files()
        return Reply(scores=scores, baselines=baselines, best_round=best_round)

    def _load_previous_round(self, request: Request) -> StoredRound:
        previous = 0
        if self.needs_state(request):
            previous = self.store.find_previous_round(request.round)
            if previous < request.trained_round:
                raise InputError(
                    f"the state of round {request.trained_round} is missing from "
                    f"{self.store.directory}; every worker must see that directory"
                )
        return StoredRound(previous, *self.store.load_round(previous))

    def _train_model(
        self, request: Request, arrays: RequestArrays, stored: StoredRound, reply: Reply
    ) -> ReplyArrays:
        """Train for one round and store the state. Fills in `reply`, and returns the upload."""
        config = self.config
        hooks: Any = import_object(config.hooks, "hooks") if config.hooks else None
        control_variates = ControlVariates(arrays.corrections)
        regularizers: list[Regularizer] = [control_variates] if arrays.corrections else []
        regularizers += [ProximalTerm(request.mu)] if request.mu else []
        regularizers += [LossTerm(hooks.loss)] if hasattr(hooks, "loss") else []

        algorithm = build_algorithm(self.problem.spec, config, request.round, config.device)
        received = arrays.model
        if arrays.compressed:
            _, template = algorithm.get_parameters().split_arrays(request.personal_parameters)
            shared = decompress_arrays(Int8Compressor(), arrays.compressed, template.shared)
            received = received.merge_arrays(Parameters(shared))
        algorithm.set_parameters(received)
        if config.fault and config.fault.kind == "wrong_reward":
            algorithm.reward_factor = -config.fault.scale
        is_learning = request.round <= config.learning_rounds  # fine-tuning has no state
        capacity, _ = get_update_limits(self.configs)
        replay = ReplayBuffer(capacity, stored.rollouts if is_learning else {})
        stream = config.seed, config.index, request.round
        with seed_global_generators(create_rng(RngStream.TORCH, *stream)):
            if is_learning and stored.state.algorithm:
                algorithm.load_site_state(stored.state.algorithm)
            algorithm.start_round(regularizers, create_rng(RngStream.TRAIN, *stream))
            metrics = algorithm.train_round(self.problem, self.configs, request.round, replay)
            model = replace(algorithm.get_parameters(), frozen=received.frozen)
            personal, federated = model.split_arrays(request.personal_parameters)
            upload, residual = self._encode_update(
                request, federated, received.shared, stored.state.residual, algorithm.rng
            )
        if self.needs_state(request):
            state = SiteState(algorithm.get_site_state() if is_learning else {}, personal, residual)
            kept = replay.export_rounds(request.round)
            self.store.save_round(request.round, state, kept, stored.round, list(stored.rollouts))

        metrics["distance_from_global"] = _compute_distance(model.shared, received.shared)
        if hasattr(hooks, "metrics"):
            custom = hooks.metrics(_copy_arrays(model.shared), _copy_arrays(received.shared))
            metrics |= {name: float(value) for name, value in custom.items()}
        reply.training, reply.steps = metrics, algorithm.get_step_counts()
        reply.transitions = len(replay) or min(replay.capacity, int(metrics["steps"]))
        return replace(upload, gradients=control_variates.compute_mean_gradients())

    def _encode_update(
        self,
        request: Request,
        model: Parameters,
        received: Arrays,
        residual: Arrays,
        rng: np.random.Generator,
    ) -> tuple[ReplyArrays, Arrays]:
        """Apply the simulated fault and the compression. Returns the upload and the residual."""
        shared = model.shared
        update = {name: array - received[name] for name, array in shared.items()}
        if self.config.fault:
            update = corrupt_update(update, self.config.fault, rng)
            shared = {name: received[name] + array for name, array in update.items()}
        if not (request.compression and update):
            return ReplyArrays(Parameters(shared, model.buffers)), {}
        if not all(np.isfinite(array).all() for array in update.values()):
            raise FloatingPointError("its update is not finite")  # it would stay in the residual
        compressor = build_compressor(request.compression, request.compression_options)
        payload, residual = compress_with_feedback(compressor, update, residual)
        return ReplyArrays(Parameters(buffers=model.buffers), compressed=payload), residual


def _compute_distance(first: Arrays, second: Arrays) -> float:
    """The Euclidean distance between two models."""
    return float(
        np.sqrt(sum(np.square(first[name] - second[name]).sum(dtype=float) for name in first))
    )


def _copy_arrays(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Adam's moments of dead units decay into denormal numbers, on which a CPU is very slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
