"""The losses against numbers worked by hand, and against torch's distributions."""

import math

import numpy as np
import torch
from pytest import approx
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from clients.algorithms import losses
from clients.algorithms.optimizer import FlatAdam
from clients.algorithms.regularizers import ProximalTerm
from clients.policies.samplers import EpsilonGreedySampler, SoftmaxGaussianSampler


def test_compute_td_loss_halves_squared_errors_and_sums_members():
    rewards, discounts = torch.tensor([[1.0], [2.0]]), torch.tensor([[0.5], [0.0]])
    targets = losses.compute_td_targets(rewards, discounts, torch.full((2, 1), 10.0))
    assert targets.tolist() == [[6], [2]]
    values = torch.tensor([[[0.0], [3.0]]])
    assert losses.compute_td_loss(values, targets, None) == (18 + 0.5) / 2
    assert losses.compute_td_loss(values, targets, 2) == (10 + 0.5) / 2
    assert losses.compute_td_loss(values.repeat(2, 1, 1), targets, None) == 18.5


def test_compute_clipped_surrogate_loss_clips_only_improvements():
    log_ratios = torch.tensor([2.0, 2.0, 0.5, 0.5]).log().requires_grad_()
    loss = losses.compute_clipped_surrogate_loss(log_ratios, torch.tensor([1.0, -1, 1, -1]), 0.2)
    assert loss.item() == approx(-(1.2 - 2 + 0.5 - 0.8) / 4)
    assert torch.autograd.grad(loss, log_ratios)[0].tolist() == approx([0, 0.5, -0.125, 0])


def test_compute_categorical_entropy_ignores_masked_choices():
    log_probs = torch.tensor([[[0.0, 0.0, losses.MASKED_LOGIT]]]).log_softmax(dim=2)
    assert losses.compute_categorical_entropy(log_probs).item() == approx(math.log(2))


def test_sample_squashed_gaussian_matches_a_transformed_distribution():
    outputs, noise = torch.tensor([[0.3, -1.0, -0.5, 0.2]]), torch.tensor([[1.5, -0.4]])
    actions, log_probs = losses.sample_squashed_gaussian(outputs, noise)
    reference = TransformedDistribution(
        Normal(outputs[:, :2], outputs[:, 2:].exp()), TanhTransform()
    )
    assert log_probs.item() == approx(reference.log_prob(actions).sum().item(), abs=1e-4)


def test_softmax_gaussian_sampler_reports_the_log_probabilities_of_its_samples():
    sampler = SoftmaxGaussianSampler(np.random.default_rng(0), 0.1, np.float32([0.5, 2.0]))
    scores = np.tile([0.0, 0.1 * np.log(3), 9.0], (10_000, 1, 1))
    actions, log_probs = sampler.sample_discrete(scores, scores < 9)
    assert actions.mean() == approx(0.75, abs=0.015)
    assert np.exp(log_probs) == approx(np.where(actions[:, 0], 0.75, 0.25))

    means = torch.tensor([[0.2, -0.7]]).repeat(50, 1)
    actions, log_probs = sampler.sample_continuous(means.numpy())
    log_std = torch.tensor([0.5, 2.0]).log()
    expected = losses.compute_gaussian_log_probs(torch.tensor(actions).atanh(), means, log_std)
    assert log_probs == approx(expected.numpy(), abs=2e-3)


def test_epsilon_greedy_sampler_respects_masks_and_bounds():
    sampler = EpsilonGreedySampler(np.random.default_rng(0), 1, 2, 1)
    masks = np.tile([False, True, True], (500, 1, 1))
    assert set(sampler.sample_discrete(np.zeros(masks.shape), masks)[0].ravel()) == {1, 2}
    actions, _ = sampler.sample_continuous(np.zeros((500, 1), np.float32))
    assert (actions.min(), actions.max()) == (-1, 1)


def test_flat_adam_with_clipping_and_a_proximal_term_matches_torch():
    start = torch.linspace(-1, 1, 6)
    optimizer = FlatAdam({"weight": start.view(2, 3).clone()})
    optimizer.start_round([ProximalTerm(0.3)])
    twin = start.clone().requires_grad_()
    reference = torch.optim.Adam([twin], lr=0.01)
    for gradient in 0.01 * torch.randn(5, 6, generator=torch.Generator().manual_seed(0)):
        optimizer.gradient.copy_(gradient)
        optimizer.step(0.01, max_gradient_norm=0.02)
        twin.grad = gradient.clone()
        torch.nn.utils.clip_grad_norm_(twin, 0.02)
        (0.3 / 2 * (twin - start).square().sum()).backward()
        reference.step()
    assert optimizer.parameters[0].flatten().tolist() == approx(twin.tolist(), abs=1e-5)
