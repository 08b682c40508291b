"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018, arXiv:1812.05905)."""

import torch
from torch import Tensor

from clients.algorithms.base import Diagnostics
from clients.algorithms.batches import TransitionBatch, insert_embeddings
from clients.algorithms.builtin import OffPolicyAlgorithm
from clients.algorithms.losses import compute_td_loss, compute_td_targets, sample_squashed_gaussian
from clients.algorithms.optimizer import compute_gradients
from clients.policies.base import Sampler
from clients.policies.samplers import SquashedGaussianSampler


class Sac(OffPolicyAlgorithm):
    """The temperature is `sac.alpha` times exp(log_alpha)."""

    target_names = ("critics",)
    log_alpha: Tensor

    def build_sampler(self) -> Sampler:
        self.record({"learning_rate": self.interpolate_schedule(self.config.sac.learning_rate)})
        return SquashedGaussianSampler(self.rng)

    def update(self, batch: TransitionBatch) -> Diagnostics:
        settings, optimizers = self.config.sac, self.optimizers
        learning_rate, alpha = self.interpolate_schedule(settings.learning_rate), self._get_alpha()
        critic_loss, q_values = self._compute_critic_loss(batch, alpha)
        compute_gradients(critic_loss, [optimizers["critics"]])
        optimizers["critics"].step(learning_rate)
        self.targets["critics"].polyak_update(self.config.training.tau)
        diagnostics = {"critic_loss": critic_loss, "q_mean": q_values.detach().mean()}
        if int(optimizers["critics"].state["step"]) % settings.policy_delay:
            return diagnostics

        actions, log_probs = self._sample_actions(batch.observations)
        values = self.networks["critics"](torch.cat([batch.observations, actions], dim=1))
        log_prob = log_probs.mean()
        actor_loss = alpha * log_prob - values.amin(dim=0).mean()  # Eq. 7
        entropy = -log_prob.detach()
        target_entropy = settings.target_entropy * self.spec.continuous_count
        alpha_loss = self.log_alpha * (entropy - target_entropy)  # Eq. 18, in log(alpha)
        compute_gradients(actor_loss + alpha_loss, [optimizers["actor"], optimizers["log_alpha"]])
        optimizers["actor"].step(learning_rate)
        optimizers["log_alpha"].step(settings.alpha_rate)
        return diagnostics | {"actor_loss": actor_loss, "entropy": entropy, "alpha": alpha}

    def compute_encoder_loss(self, batch: TransitionBatch, embeddings: Tensor) -> Tensor:
        batch = batch._replace(
            observations=insert_embeddings(self.spec, batch.observations, embeddings)
        )
        return self._compute_critic_loss(batch, self._get_alpha())[0]

    def _get_alpha(self) -> float:
        return self.config.sac.alpha * self.log_alpha.detach().exp().item()

    def _sample_actions(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        noise = torch.randn(len(observations), self.spec.continuous_count, device=self.device)
        return sample_squashed_gaussian(self.networks["actor"](observations).squeeze(0), noise)

    def _compute_critic_loss(self, batch: TransitionBatch, alpha: float) -> tuple[Tensor, Tensor]:
        """Eq. 5, with the soft value of Eq. 3. Returns the loss and the critics' values."""
        with torch.inference_mode():
            actions, log_probs = self._sample_actions(batch.next_observations)
            inputs = torch.cat([batch.next_observations, actions], dim=1)
            next_values = self.targets["critics"].network(inputs).amin(dim=0)
            next_values.sub_(log_probs, alpha=alpha)
        targets = compute_td_targets(batch.rewards, batch.discounts, next_values)
        inputs = torch.cat([batch.observations, batch.continuous_actions], dim=1)
        values = self.networks["critics"](inputs)
        return compute_td_loss(values, targets, None), values
