"""Returns along chains, against numbers worked by hand, and the replay buffer."""

import numpy as np
from pytest import approx

from clients.policies.base import Actions
from clients.policies.normalization import update_moments
from clients.storage.buffers import (
    END,
    ReplayBuffer,
    build_rollout,
    compute_gae,
    compute_n_step_returns,
    compute_running_returns,
    concatenate_rollouts,
)


def build_interleaved_chains(discounts=0.5, row_count=1, continuous_masks=None):
    """Observations 0 -> 2 -> terminated, and 1 -> 3 -> 4, where the episode is truncated."""
    observations = np.arange(5.0).reshape(5, 1, 1).repeat(row_count, axis=1)
    actions = Actions(np.zeros((4, 1), int), np.zeros((4, 1)), np.tile([-1.0, -2.0], (4, 1)))
    masks, rewards = np.ones((5, 1, row_count), bool), np.array([1, 100, 10, 1000])
    return build_rollout(
        observations,
        masks,
        actions,
        rewards,
        np.array([2, 3, END, 4]),
        discounts,
        None,
        continuous_masks,
    )


def test_compute_n_step_returns_stops_at_termination_and_bootstraps_through_truncation():
    rollout = compute_n_step_returns(build_interleaved_chains(), 3)
    assert rollout.rewards.tolist() == [6, 600, 10, 1000]
    assert rollout.discounts.tolist() == [0, 0.25, 0, 0.5]
    assert rollout.next_observation_indices.tolist() == [END, 4, END, 4]


def test_compute_gae_follows_each_chain_with_its_own_discounts():
    rollout = build_interleaved_chains(np.array([0.5, 1.0, 0.9, 0.25]))
    # TD errors: 1 + 2 - 1, 100 + 8 - 2, 10 - 4 and 1000 + 4 - 8.
    advantages = compute_gae(rollout, np.array([1.0, 2, 4, 8, 16]), gae_lambda=0.5)
    assert advantages.tolist() == [2 + 0.25 * 6, 106 + 0.5 * 996, 6, 996]


def test_compute_running_returns_accumulates_forwards():
    assert compute_running_returns(build_interleaved_chains()).tolist() == [1, 100, 10.5, 1050]


def test_build_rollout_leaves_ineffective_actions_out_of_the_log_probability():
    rollout = build_interleaved_chains(continuous_masks=np.array([True, False, True, False]))
    assert rollout.log_probs.tolist() == [-3, -1, -3, -1]


def test_concatenate_rollouts_offsets_indices_and_masks_padded_rows():
    joined = concatenate_rollouts([build_interleaved_chains(row_count=n) for n in (1, 2)])
    assert joined.next_observation_indices.tolist() == [2, 3, END, 4, 7, 8, END, 9]
    assert joined.action_masks[[0, 5], 0].tolist() == [[True, False], [True, True]]


def test_replay_buffer_keeps_the_fewest_rounds_that_fill_it():
    part = build_interleaved_chains()
    for capacity, kept in ((4, [3]), (5, [2, 3]), (8, [2, 3]), (100, [1, 2, 3])):
        replay = ReplayBuffer(capacity, {1: part, 2: part})
        replay.add_rollout(part)
        assert list(replay.export_rounds(3)) == kept
        assert len(replay) == min(capacity, 12)


def test_update_moments_equals_the_moments_of_all_samples():
    samples = np.random.default_rng(0).normal(5, 2, (30, 2))
    moments = update_moments(update_moments(None, samples[:7]), samples[7:])
    assert moments.mean == approx(samples.mean(axis=0))
    assert moments.variance == approx(samples.var(axis=0))
