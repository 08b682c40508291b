"""The paper's multi-head DQN and TD3. The action space decides whether it has either or both."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clients.algorithms.base import Diagnostics
from clients.algorithms.batches import insert_embeddings
from clients.algorithms.builtin import OffPolicyAlgorithm
from clients.algorithms.cuda_graphs import GraphedUpdate
from clients.algorithms.losses import (
    compute_saturation_penalty,
    compute_td_loss,
    compute_td_targets,
)
from clients.algorithms.optimizer import compute_gradients
from clients.policies.base import Sampler, build_actor_inputs
from clients.policies.loading import has_only_mlps
from clients.policies.mlp import Mlp
from clients.storage.buffers import Rollout

TARGET_NOISE_CLIP = 0.5


class Minibatch(NamedTuple):
    rows: Tensor  # [batch, features]: the observation row that holds the chosen outputs
    outputs: Tensor  # [batch, heads]: the indices of the chosen outputs in that row
    critic_inputs: Tensor  # [batch, actor inputs + continuous actions]
    rewards: Tensor  # [batch, 1]
    discounts: Tensor  # [batch, 1]
    next_rows: Tensor  # [batch, rows, features]: the next observations
    next_blocked: Tensor  # [batch, heads, choices]: their action masks, as -inf or 0
    target_noise: Tensor  # [batch, continuous actions]
    continuous_masks: Tensor | None = None  # [batch], unless all the actions had an effect
    # For a user's Q-network, which may compare the rows of an observation with each other:
    observations: Tensor | None = None  # [batch, rows, features]
    discrete_actions: Tensor | None = None  # [batch, 1]


class DqnTd3(OffPolicyAlgorithm):
    target_names = ("dqn", "critics", "actor")

    def on_round_start(self) -> None:
        super().on_round_start()
        critics = self.optimizers.get("critics")
        self._critic_step_count = int(critics.state["step"]) if critics else 0
        # A user's code may read values back from the device, which a CUDA graph cannot record.
        is_capturable = (
            self.config.training.cuda_graph
            and self.device.type == "cuda"
            and not self.config.hooks
            and has_only_mlps(self.spec, self.config.agent)
        )
        self._graphed_update = (
            GraphedUpdate(self.optimizers, self.device) if is_capturable else None
        )

    def build_sampler(self) -> Sampler:
        training = self.config.training
        rates = self.get_learning_rates()
        self.record({"learning_rate": next(iter(rates.values()))})
        if self.spec.head_count:
            self.record(
                {"epsilon": self.interpolate_schedule(training.epsilon, training.exploration_span)}
            )
        return super().build_sampler()

    def get_learning_rates(self) -> dict[str, float]:
        training = self.config.training
        rates = {
            "dqn": training.dqn_rate,
            "critics": training.critic_rate,
            "actor": training.actor_rate,
        }
        return {
            name: self.scale_learning_rate(rate)
            for name, rate in rates.items()
            if name in self.networks
        }

    def update(self, batch: Minibatch) -> Diagnostics:
        self._critic_step_count += 1
        updates_actor = self._critic_step_count % self.config.training.policy_delay == 0
        apply_update, rates = partial(self._apply_update, updates_actor), self.get_learning_rates()
        if self._graphed_update and batch.continuous_masks is None:  # a mask varies the shapes
            return self._graphed_update.run_update(updates_actor, apply_update, batch, rates)
        return apply_update(batch, rates)

    def _apply_update(
        self, updates_actor: bool, batch: Minibatch, rates: Mapping[str, float | Tensor]
    ) -> dict[str, Tensor]:
        training, optimizers = self.config.training, self.optimizers
        losses, q_values = self._compute_td_losses(batch)
        first, *others = losses.values()
        compute_gradients(sum(others, first), [optimizers[name] for name in losses])
        for name in losses:
            optimizers[name].step(rates[name])
        diagnostics = {"q_mean": q_values.detach().mean()}
        if "dqn" in losses:
            diagnostics["dqn_loss"] = losses["dqn"]
            self.targets["dqn"].polyak_update(training.tau)
        if "critics" in losses:
            diagnostics["critic_loss"] = losses["critics"]
            if updates_actor:
                diagnostics["actor_loss"] = loss = self._compute_actor_loss(batch)
                compute_gradients(loss, [optimizers["actor"]])
                optimizers["actor"].step(rates["actor"])
                self.targets["critics"].polyak_update(training.tau)
                self.targets["actor"].polyak_update(training.tau)
        return diagnostics

    def compute_encoder_loss(self, batch: Minibatch, embeddings: Tensor) -> Tensor:
        inputs = {
            name: insert_embeddings(self.spec, tensor, embeddings)
            for name in ("rows", "critic_inputs", "observations")
            if (tensor := getattr(batch, name)) is not None
        }
        return torch.stack(
            list(self._compute_td_losses(batch._replace(**inputs))[0].values())
        ).sum()

    def _compute_td_losses(self, batch: Minibatch) -> tuple[dict[str, Tensor], Tensor]:
        """Return the loss of `dqn` and of `critics`, and the first one's values."""
        losses, values = {}, []
        for name, next_values in self._compute_next_values(batch).items():
            network = self.networks[name]
            if name == "critics":
                values.append(network(batch.critic_inputs))
            elif batch.observations is None or batch.discrete_actions is None:
                scores = network(batch.rows)
                is_scalar = self.spec.output_count == 1
                values.append(scores if is_scalar else scores.gather(2, batch.outputs[None]))
            else:
                values.append(network(batch.observations).gather(2, batch.discrete_actions[None]))
            targets = compute_td_targets(batch.rewards, batch.discounts, next_values)
            losses[name] = compute_td_loss(values[-1], targets, self.config.training.huber)
        return losses, values[0]

    @torch.inference_mode()
    def _compute_next_values(self, batch: Minibatch) -> dict[str, Tensor]:
        next_values = {}
        if self.spec.head_count:
            next_values["dqn"], inputs = self._evaluate_greedy_actions(batch)
        else:
            inputs = batch.next_rows[:, 0]
        if self.spec.continuous_count:
            outputs = self.targets["actor"].network(inputs)[0]
            actions = outputs.tanh_().add_(batch.target_noise).clamp_(-1, 1)
            critics = self.targets["critics"].network
            next_values["critics"] = critics(torch.cat([inputs, actions], dim=1)).amin(dim=0)
        return next_values

    def _evaluate_greedy_actions(self, batch: Minibatch) -> tuple[Tensor, Tensor]:
        """Return the target's value of each head's greedy next action, and the actor's inputs."""
        spec, target, is_double = (
            self.spec,
            self.targets["dqn"].network,
            self.config.training.double,
        )
        observations = spec.get_network_inputs(batch.next_rows)
        selection_network = self.networks["dqn"] if is_double else target
        scores = selection_network(observations).view_as(batch.next_blocked)
        actions = (scores + batch.next_blocked).argmax(dim=2, keepdim=True)
        inputs = self._build_next_actor_inputs(batch.next_rows, actions)
        if not is_double:
            values = scores.gather(2, actions)
        elif spec.per_placement and batch.observations is None:  # only the chosen row is needed
            values = target(inputs).transpose(0, 1)
            if spec.output_count > 1:
                values = values.gather(2, actions % spec.output_count)
        else:
            values = target(observations).view_as(scores).gather(2, actions)
        return values.squeeze(2), inputs

    def _build_next_actor_inputs(self, observations: Tensor, actions: Tensor) -> Tensor:
        """`build_actor_inputs` for actions [batch, heads, 1] that were chosen on the device."""
        spec, (count, row_count, _) = self.spec, observations.shape
        if spec.per_placement:
            first_rows = torch.arange(0, count * row_count, row_count, device=self.device)
            row_indices = first_rows + actions.view(-1) // spec.output_count
            return observations.flatten(end_dim=1).index_select(0, row_indices)
        one_hot = observations.new_zeros(
            count, spec.head_count, spec.output_count // spec.head_count
        )
        return torch.cat([observations[:, 0], one_hot.scatter_(2, actions, 1).flatten(1)], dim=1)

    def _compute_actor_loss(self, batch: Minibatch) -> Tensor:
        """Eq. 32: minus the first critic's value of the actor's own action."""
        inputs = batch.critic_inputs[:, : -self.spec.continuous_count]
        if batch.continuous_masks is not None:
            inputs = inputs[batch.continuous_masks]
        outputs = self.networks["actor"](inputs).squeeze(0)
        values = self.networks["critics"](torch.cat([inputs, outputs.tanh()], dim=1), True)
        return (compute_saturation_penalty(outputs) - values.sum()) / max(1, len(inputs))

    def build_batch(self, transitions: Rollout, indices: np.ndarray) -> Minibatch:
        spec, observations = self.spec, transitions.observations
        current = transitions.observation_indices[indices]
        following = transitions.next_observation_indices[indices]
        actions = transitions.discrete_actions[indices]
        if spec.scores_rows:
            rows = inputs = observations[current, actions[:, 0] // spec.output_count]
            outputs = actions % spec.output_count
        else:
            rows = observations[current, 0].astype(np.float32, copy=False)
            inputs = build_actor_inputs(spec, rows[:, None], actions)
            outputs = actions + np.arange(spec.head_count) * transitions.action_masks.shape[2]
        noise = self.rng.standard_normal((len(indices), spec.continuous_count), np.float32)
        next_masks = transitions.action_masks.take(following, axis=0)
        continuous_masks = transitions.continuous_masks[indices]
        needs_all_rows = spec.scores_rows and not isinstance(self.networks["dqn"], Mlp)
        columns = (
            rows,
            outputs,
            np.concatenate([inputs, transitions.continuous_actions[indices]], axis=1),
            transitions.rewards[indices, None],
            transitions.discounts[indices, None],
            observations.take(following, axis=0).astype(np.float32, copy=False),
            np.where(next_masks, np.float32(0), np.float32(-np.inf)),
            (self.config.training.target_noise * noise).clip(-TARGET_NOISE_CLIP, TARGET_NOISE_CLIP),
            None if continuous_masks.all() else continuous_masks,
            observations[current] if needs_all_rows else None,
            actions if needs_all_rows else None,
        )
        return Minibatch._make(None if each is None else self.to_tensor(each) for each in columns)
