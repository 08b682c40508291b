from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx
from single_site import SingleSite

from clients.algorithms.base import Algorithm


def compute_update(directory, fault):
    site = SingleSite(directory, f"per_site=[{{fault: {fault}}}]")
    upload, _ = site.request_round()
    return upload.model.shared["dqn.0.weight"] - site.initial.shared["dqn.0.weight"]


def test_faults_change_the_update_as_their_scale_says(tmp_path):
    clean = compute_update(tmp_path, "null")
    assert compute_update(tmp_path, "{kind: sign_flip}") == approx(-clean, abs=1e-6)
    assert compute_update(tmp_path, "{kind: scaling, scale: 9}") == approx(9 * clean, abs=1e-6)
    noise = compute_update(tmp_path, "{kind: noise, scale: 3}") - clean
    assert noise.std() == approx(3 * np.sqrt(np.square(clean).mean()), rel=0.05)


@pytest.mark.parametrize("kind", ["hybrid", "ppo"])
def test_wrong_reward_fault_negates_the_rewards_of_training(kind, tmp_path, monkeypatch):
    rewards, normalize_rollout = [], Algorithm.normalize_rollout

    def record_rewards(algorithm, rollout):
        normalized = normalize_rollout(algorithm, rollout)
        rewards.append(normalized.rewards)
        return normalized

    monkeypatch.setattr(Algorithm, "normalize_rollout", record_rewards)
    for fault in ("null", "{kind: wrong_reward, scale: 2}"):
        SingleSite(tmp_path, f"agent.kind={kind}", f"per_site=[{{fault: {fault}}}]").request_round()
    assert rewards[0].any() and rewards[1] == approx(-2 * rewards[0])


@pytest.mark.parametrize(
    ("settings", "budget_s", "expected_steps", "expected_episodes"),
    [
        ((), 0.5, 1, 2),
        ((), 6.5, 6, 2),
        ((), 1000, 20, 2),
        (("training.cycles=2",), 1.5, 1, 1),
        (("agent.kind=ppo", "ppo.epochs=9"), 2.5, 3, 2),
    ],
)
def test_time_budget_limits_the_local_work(
    settings, budget_s, expected_steps, expected_episodes, tmp_path, monkeypatch
):
    """The clock advances by 1 s each time that it is read, which is once per step."""
    monkeypatch.setattr("clients.algorithms.base.time", SimpleNamespace(monotonic=count().__next__))
    per_site = f"per_site=[{{training: {{time_budget_s: {budget_s}}}}}]"
    _, reply = SingleSite(tmp_path, "training.updates=20", per_site, *settings).request_round()
    assert max(reply.steps.values()) == reply.training["gradient_steps"] == expected_steps
    assert reply.training["episodes"] == expected_episodes
