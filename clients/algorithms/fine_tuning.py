"""The optional last phase of a DQN and TD3 run (`refinement`): policy gradients on the true cost.

A site runs each instance several times with sampled actions, and moves towards the cheaper runs.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from clients.algorithms.base import Diagnostics
from clients.algorithms.builtin import BuiltinAlgorithm
from clients.algorithms.losses import MASKED_LOGIT, SATURATION, compute_categorical_entropy
from clients.algorithms.optimizer import Regularizer
from clients.algorithms.regularizers import ProximalTerm
from clients.policies.base import Sampler, build_actor_inputs
from clients.policies.networks import export_network
from clients.policies.samplers import SoftmaxGaussianSampler
from clients.problems.base import PairedProblem, PairedRollout, Problem
from clients.settings import SiteConfig
from clients.storage.buffers import ReplayBuffer
from strategies.protocol import Metrics

NEGLIGIBLE_GRADIENT = 0.03  # a row whose score function is smaller is left out of the backward pass
SATURATION_PENALTY = 0.02  # where tanh is flat, no advantage would bring an output back
FULL_SHARE_OUTPUT = 2.0  # an output at which the CPU share is full, with or without noise
OUTPUT_LAYER_STEP_FACTOR = 0.7  # its change goes straight to the action
MAX_ACTION = 1 - 1e-6  # keeps atanh finite
CHUNK_SIZE = 2048  # rows per pass, so that their activations stay in the CPU cache


def precondition_gradient(
    gradient: Tensor, input_moments: Tensor, output_moments: Tensor, damping: float
) -> Tensor:
    """K-FAC (Martens and Grosse, 2015): A^-1 g S^-1, for the second moments A and S of a layer."""

    def add_damping(moments: Tensor) -> Tensor:
        identity = torch.eye(len(moments), device=moments.device)
        return moments / moments.diagonal().mean().clamp(min=1e-30) + damping * identity

    left = torch.linalg.solve(add_damping(input_moments), gradient)
    return torch.linalg.solve(add_damping(output_moments), left, left=False)


class FineTuning(BuiltinAlgorithm):
    """The DQN is a softmax policy and the actor a Gaussian one. It keeps no site state."""

    on_policy = True
    _proximal_terms: Sequence[ProximalTerm] = ()

    def start_round(self, regularizers: Sequence[Regularizer], rng: np.random.Generator) -> None:
        """A step has a fixed size whatever its gradient, so FedProx shortens it afterwards."""
        self._proximal_terms = [each for each in regularizers if isinstance(each, ProximalTerm)]
        super().start_round(
            [each for each in regularizers if each not in self._proximal_terms], rng
        )

    def build_sampler(self) -> Sampler:
        settings = self.config.refinement
        return SoftmaxGaussianSampler(self.rng, settings.temperature, settings.noise)

    def train_round(
        self, problem: Problem, sites: Sequence[SiteConfig], round_index: int, replay: ReplayBuffer
    ) -> Metrics:
        config, collected = self.config, []
        self.progress = float(
            np.interp(round_index, (config.learning_rounds + 1, config.rounds), (0, 1))
        )
        for _ in range(config.refinement.steps):
            predict_values = self._predict_values if "value" in self.networks else None
            batch, metrics = cast("PairedProblem", problem).collect_paired_rollouts(
                self.build_policy(), self.build_sampler(), self.rng, predict_values
            )
            self.record(self.update(batch._replace(rollout=self.normalize_rollout(batch.rollout))))
            collected.append(metrics)
        return self.summarize_round(collected)

    def _predict_values(self, observations: np.ndarray) -> np.ndarray:
        rows, normalize = observations[:, 0], self.normalizer.normalize
        return export_network(self.networks["value"])(normalize(rows) if normalize else rows)[:, 0]

    def update(self, batch: PairedRollout) -> Diagnostics:
        """One preconditioned step of each of `dqn`, `actor` and `value`."""
        rollout = batch.rollout
        diagnostics: dict[str, Tensor | float] = {}
        self._factor = self.interpolate_schedule((1, self.config.training.final_rate_factor))
        advantages = self.to_tensor(rollout.rewards, torch.float32)
        if "dqn" in self.networks:
            diagnostics |= self._update_dqn(batch, advantages)
        if "actor" in self.networks:
            diagnostics |= self._update_actor(batch, advantages[:, None])
        if "value" in self.networks:
            inputs = self.to_tensor(rollout.observations[:, 0])
            self._step_network("value", inputs, self.to_tensor(batch.value_gradients)[:, None])
        return diagnostics | {"learning_rate": self._factor * self.config.refinement.step_size}

    def _update_dqn(self, batch: PairedRollout, advantages: Tensor) -> Diagnostics:
        settings, rollout = self.config.refinement, batch.rollout
        rows = self.to_tensor(rollout.observations).flatten(end_dim=1)
        masks = self.to_tensor(rollout.action_masks)
        scores = self._compute_outputs("dqn", rows).view_as(masks)
        logits = (scores / settings.temperature).where(masks, MASKED_LOGIT).requires_grad_()
        log_probs = logits.log_softmax(dim=2)
        selected = log_probs.gather(2, self.to_tensor(rollout.discrete_actions)[..., None]).view(-1)
        entropies = compute_categorical_entropy(log_probs)
        # The loss is -advantage * log-probability - RMS advantage * weight * entropy. The gradients
        # of its two terms are taken apart, to find the rows in which both are negligible.
        (score_gradients,) = torch.autograd.grad(selected.sum(), logits, retain_graph=True)
        (bonus_gradients,) = torch.autograd.grad(
            settings.entropy * self._factor * entropies.sum(), logits
        )
        gradients = (
            -advantages[:, None, None] * score_gradients
            - _compute_rms(advantages) * bonus_gradients
        )
        magnitudes = (score_gradients.abs() + bonus_gradients.abs()).view(len(rows), -1).amax(dim=1)
        row_indices = (magnitudes > NEGLIGIBLE_GRADIENT).nonzero()[:, 0]
        self._step_network("dqn", rows, gradients.view(len(rows), -1), row_indices)
        return {"policy_loss": -(advantages * selected).mean(), "entropy": entropies.mean()}

    def _update_actor(self, batch: PairedRollout, advantages: Tensor) -> Diagnostics:
        rollout = batch.rollout
        inputs = self.to_tensor(
            build_actor_inputs(self.spec, rollout.observations, rollout.discrete_actions)
        )
        outputs = self._compute_outputs("actor", inputs)
        samples = self.to_tensor(rollout.continuous_actions).clamp(-MAX_ACTION, MAX_ACTION).atanh()
        # The Gaussian log-likelihood, weighted by how far the noise could move the action.
        weights = advantages * (1 - outputs.tanh().square())
        weights *= self.to_tensor(rollout.continuous_masks)[:, None]
        lowest = torch.where(
            self.to_tensor(batch.full_share_masks)[:, None], FULL_SHARE_OUTPUT, -SATURATION
        )
        nearest_allowed = outputs.clamp(max=SATURATION).maximum(lowest)
        outputs.requires_grad_()
        penalties = (
            SATURATION_PENALTY * _compute_rms(advantages) * (outputs - nearest_allowed).square()
        )
        loss = 0.5 * (weights * (samples - outputs).square() + penalties).sum()
        self._step_network("actor", inputs, torch.autograd.grad(loss, outputs)[0])
        return {"actor_loss": loss / len(inputs)}

    @torch.no_grad()
    def _compute_outputs(self, name: str, inputs: Tensor) -> Tensor:
        return torch.cat([self.networks[name](chunk)[0] for chunk in inputs.split(CHUNK_SIZE)])

    def _step_network(
        self, name: str, inputs: Tensor, output_gradients: Tensor, row_indices: Tensor | None = None
    ) -> None:
        """Backpropagate `output_gradients` from the rows `row_indices`, and take a K-FAC step."""
        if row_indices is None:
            row_indices = torch.arange(len(inputs), device=self.device)
        if not len(row_indices):
            return
        group, chunk_count = self.optimizers[name], -(-len(row_indices) // CHUNK_SIZE)
        group.gradient.zero_()
        for start in range(chunk_count):
            chunk = row_indices[start::chunk_count]  # interleaved, so the last represents them all
            activations: list[tuple[Tensor, Tensor]] = []
            outputs = self.networks[name](inputs.index_select(0, chunk), activations=activations)
            gradients = torch.autograd.grad(
                outputs,
                [*group.parameters, *(layer_outputs for _, layer_outputs in activations)],
                output_gradients.index_select(0, chunk)[None],
            )
            torch._foreach_add_(group.gradient_views, gradients[: len(group.parameters)])
        group.gradient /= len(inputs)
        group.regularize_gradient()
        layer_inputs = [each.detach()[0] for each, _ in activations]
        layer_gradients = [each[0] for each in gradients[len(group.parameters) :]]
        step = self._compute_step(group.gradient_views, layer_inputs, layer_gradients)
        group.values[: len(step)] -= step  # a site embedding follows the layers, and is kept
        for term in self._proximal_terms:
            term.apply_proximal_operator(
                group, step.norm() / group.gradient.norm().clamp(min=1e-30)
            )

    def _compute_step(
        self, gradients: list[Tensor], layer_inputs: list[Tensor], output_gradients: list[Tensor]
    ) -> Tensor:
        """Each layer's part changes its outputs by the step size, as a root mean square."""
        settings, parts = self.config.refinement, []
        for index, (inputs, outputs) in enumerate(zip(layer_inputs, output_gradients, strict=True)):
            inputs = F.pad(inputs, (0, 1), value=1.0)  # for the bias
            moments = inputs.T @ inputs / len(inputs)
            gradient = torch.cat(gradients[2 * index : 2 * index + 2], dim=1)[0]
            direction = precondition_gradient(
                gradient, moments, outputs.T @ outputs, settings.damping
            )
            change = (direction * (moments @ direction)).sum(dim=0).mean().sqrt()
            size = self._factor * settings.step_size
            size *= OUTPUT_LAYER_STEP_FACTOR if index == len(layer_inputs) - 1 else 1
            parts.append(direction.flatten() * (size / change if change > 0 else 0))
        return torch.cat(parts)


def _compute_rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()
