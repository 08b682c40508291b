"""Proximal policy optimisation (Schulman et al., 2017), for any action space."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from clients.algorithms.base import Diagnostics
from clients.algorithms.batches import insert_embeddings
from clients.algorithms.builtin import BuiltinAlgorithm
from clients.algorithms.losses import (
    MASKED_LOGIT,
    compute_categorical_entropy,
    compute_clipped_surrogate_loss,
    compute_gaussian_log_probs,
    compute_saturation_penalty,
)
from clients.algorithms.optimizer import FlatAdam, compute_gradients
from clients.policies.base import Sampler, build_actor_inputs
from clients.policies.networks import export_network
from clients.policies.samplers import HALF_LOG_2PI, MAX_PRE_TANH, SoftmaxGaussianSampler
from clients.problems.base import RolloutRequest
from clients.storage.buffers import Rollout, compute_gae

ADAM_EPSILON = 1e-5
MAX_LOG_RATIO = 20.0  # keeps the probability ratio finite
VALUE_CHUNK_SIZE = 4096  # observations per forward pass


class PpoBatch(NamedTuple):
    """A column is None if the action space does not need it."""

    value_inputs: Tensor  # [batch, features]: the first row of the observation
    negated_log_probs: Tensor  # [batch]: under the policy that collected it
    advantages: Tensor  # [batch]
    returns: Tensor  # [batch]
    observations: Tensor | None = None  # [batch, rows, features], if the policy scores rows
    logit_biases: Tensor | None = None  # [batch, heads, choices], if any choice is masked
    discrete_actions: Tensor | None = None  # [batch, heads, 1]
    actor_inputs: Tensor | None = None  # [batch, actor inputs]
    samples: Tensor | None = None  # [batch, continuous actions], before tanh
    continuous_masks: Tensor | None = None  # [batch], unless all the actions had an effect

    def select_entries(self, indices: Tensor) -> PpoBatch:
        return PpoBatch._make(
            None if each is None else each.index_select(0, indices) for each in self
        )


class Ppo(BuiltinAlgorithm):
    """The standard deviation of a continuous action is `ppo.noise` times exp(log_std)."""

    on_policy = True
    log_std: Tensor

    def create_optimizers(self) -> None:
        groups = {"networks": ["policy", "actor", "value", "log_std"], "encoder": ["encoder"]}
        self.optimizers = {
            name: FlatAdam(parameters, ADAM_EPSILON)
            for name, networks in groups.items()
            if (parameters := self.select_parameters(*networks))
        }

    def build_sampler(self) -> Sampler:
        noise_std = self.interpolate_schedule(self.config.ppo.noise)
        factors = self.log_std.numpy(force=True) if self.spec.continuous_count else 0.0
        return SoftmaxGaussianSampler(self.rng, 1.0, noise_std * np.exp(factors))

    def build_request(self, episodes: Sequence[int], steps: int | None) -> RolloutRequest:
        request = super().build_request(episodes, steps)
        return request._replace(gamma=self.config.ppo.gamma)

    def learn_from_rollout(self, rollout: Rollout) -> None:
        settings = self.config.ppo
        self._learning_rate = self.interpolate_schedule(settings.learning_rate)
        self._clip, self._entropy_weight = map(
            self.interpolate_schedule, (settings.clip, settings.entropy)
        )
        self._log_noise = math.log(self.interpolate_schedule(settings.noise))
        self.record({"learning_rate": self._learning_rate})
        whole = self._build_whole_batch(rollout)
        batch_count = max(1, round(rollout.transition_count / settings.batch))
        for _ in range(settings.epochs):
            for batch in self._iterate_minibatches(rollout, whole, batch_count):
                terms = self.update(batch)
            if settings.target_kl and _estimate_kl(terms["log_ratios"]) > settings.target_kl:
                break
            if self.is_out_of_time:
                break
        self.record(_compute_diagnostics(terms))

    def update(self, batch: PpoBatch) -> dict[str, Tensor]:
        """One step on Eq. 9. Returns the terms that the diagnostics are computed from."""
        settings, spec = self.config.ppo, self.spec
        terms: dict[str, Tensor] = {}
        log_ratios, penalties = batch.negated_log_probs, []
        if batch.discrete_actions is not None:
            inputs = batch.value_inputs if batch.observations is None else batch.observations
            logits = self.networks["policy"](inputs).view(len(inputs), spec.head_count, -1)
            if batch.logit_biases is not None:
                logits = logits + batch.logit_biases
            terms["log_probs"] = log_probs = logits.log_softmax(dim=2)
            log_ratios = log_ratios + log_probs.gather(2, batch.discrete_actions).sum(dim=(1, 2))
        if batch.samples is not None:
            means = self.networks["actor"](batch.actor_inputs).squeeze(0)
            log_std = self.log_std if settings.learn_noise else self.log_std.detach()
            terms["log_std"] = log_std = log_std + self._log_noise
            log_probs = compute_gaussian_log_probs(batch.samples, means, log_std)
            if batch.continuous_masks is not None:
                log_probs, means = log_probs * batch.continuous_masks, means[batch.continuous_masks]
                terms["continuous_masks"] = batch.continuous_masks
            log_ratios = (log_ratios + log_probs).clamp(max=MAX_LOG_RATIO)
            penalties.append(compute_saturation_penalty(means) / len(log_probs))
        if self._entropy_weight:
            penalties.append(-self._entropy_weight * _compute_entropy(terms))
        values = self.networks["value"](batch.value_inputs).view(-1)
        policy_loss = compute_clipped_surrogate_loss(log_ratios, batch.advantages, self._clip)
        value_loss = F.mse_loss(values, batch.returns)
        loss = sum(penalties, policy_loss.add(value_loss, alpha=settings.value_weight))

        compute_gradients(loss, list(self.optimizers.values()))
        self.optimizers["networks"].step(self._learning_rate, settings.max_gradient_norm)
        if encoder := self.optimizers.get("encoder"):
            factor = self._learning_rate / settings.learning_rate[0]
            encoder.step(factor * self.config.training.encoder_rate, settings.max_gradient_norm)
        return terms | {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "log_ratios": log_ratios,
        }

    def _build_whole_batch(self, rollout: Rollout) -> PpoBatch:
        spec, predict_values = self.spec, export_network(self.networks["value"])
        first_rows = rollout.observations[:, 0].astype(np.float32, copy=False)
        chunks = np.split(first_rows, range(VALUE_CHUNK_SIZE, len(first_rows), VALUE_CHUNK_SIZE))
        values = np.concatenate([predict_values(chunk)[:, 0] for chunk in chunks])
        advantages = compute_gae(rollout, values, self.config.ppo.gae_lambda)
        self.record({"value_mean": float(values.mean())})

        current = rollout.observation_indices
        observations = rollout.observations[current].astype(np.float32, copy=False)
        columns = {
            "value_inputs": observations[:, 0],
            "negated_log_probs": -rollout.log_probs,
            "advantages": np.float32((advantages - advantages.mean()) / (advantages.std() + 1e-8)),
            "returns": np.float32(advantages + values[current]),
        }
        if spec.head_count:
            columns["discrete_actions"] = rollout.discrete_actions[..., None]
        if spec.scores_rows:
            columns["observations"] = observations
        if not (masks := rollout.action_masks[current]).all():
            columns["logit_biases"] = np.where(masks, np.float32(0), np.float32(MASKED_LOGIT))
        if spec.continuous_count:
            columns["actor_inputs"] = build_actor_inputs(
                spec, observations, rollout.discrete_actions
            )
            limit = math.tanh(MAX_PRE_TANH)
            columns["samples"] = np.arctanh(rollout.continuous_actions.clip(-limit, limit))
            if not rollout.continuous_masks.all():
                columns["continuous_masks"] = rollout.continuous_masks
        return PpoBatch(**{name: self.to_tensor(column) for name, column in columns.items()})

    def _iterate_minibatches(
        self, rollout: Rollout, whole: PpoBatch, batch_count: int
    ) -> Iterator[PpoBatch]:
        """One epoch. With a trained graph encoder, each minibatch holds whole applications."""
        if batch_count == 1 and not self.spec.embedding_size:
            yield whole
            return
        if not self.spec.embedding_size:
            order = self.to_tensor(self.rng.permutation(rollout.transition_count))
            yield from map(whole.select_entries, order.tensor_split(batch_count))
            return
        graph_order = self.rng.permutation(len(rollout.graphs.node_counts))
        for graph_indices in np.array_split(graph_order, min(batch_count, len(graph_order))):
            indices, embeddings = self.embed_applications(rollout, graph_indices)
            batch = whole.select_entries(self.to_tensor(indices))
            inputs = {
                name: insert_embeddings(self.spec, tensor, embeddings)
                for name in ("value_inputs", "observations", "actor_inputs")
                if (tensor := getattr(batch, name)) is not None
            }
            yield batch._replace(**inputs)


def _compute_entropy(terms: dict[str, Tensor]) -> Tensor:
    """The mean entropy of the discrete actions plus the Gaussian's, where it had an effect."""
    parts = []
    if "log_probs" in terms:
        parts.append(compute_categorical_entropy(terms["log_probs"]).mean())
    if "log_std" in terms:
        share = terms["continuous_masks"].float().mean() if "continuous_masks" in terms else 1.0
        parts.append(share * (terms["log_std"] + 0.5 + HALF_LOG_2PI).sum())
    return sum(parts[1:], parts[0])


@torch.inference_mode()
def _compute_diagnostics(terms: dict[str, Tensor]) -> Diagnostics:
    return {
        "policy_loss": terms["policy_loss"].item(),
        "value_loss": terms["value_loss"].item(),
        "entropy": _compute_entropy(terms).item(),
        "approx_kl": _estimate_kl(terms["log_ratios"]),
    }


@torch.inference_mode()
def _estimate_kl(log_ratios: Tensor) -> float:
    """The estimator (r - 1) - log r of the divergence from the policy that collected the batch."""
    return (log_ratios.expm1() - log_ratios).mean().item()
