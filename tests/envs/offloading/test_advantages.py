"""The advantages of fine-tuning, against numbers worked by hand."""

import numpy as np
import pytest
from pytest import approx

from envs.model.settings import OffloadingSettings
from envs.offloading.advantages import (
    LAMBDA,
    compute_advantages,
    compute_discounted_returns,
    compute_gae,
    compute_penalized_costs,
    compute_value_gradients,
)
from envs.offloading.baselines.heuristics import Greedy
from envs.offloading.metrics import compute_costs
from envs.offloading.workloads.workload import Randomization, Workload
from fedora_flwr.installation import ROOT

FILES = {"files": str(ROOT / "examples/applications")}


def test_compute_discounted_returns_discounts_later_arrival_batches():
    advantages = np.array([[1.0, 2.0, 4.0, 8.0]])
    assert compute_discounted_returns(advantages, np.array([5, 5, 7, 9]), 0.5).tolist() == [
        [7, 7, 8, 8]
    ]
    assert compute_discounted_returns(advantages, np.array([9, 9, 9, 9]), 0.5).tolist() == [
        [15] * 4
    ]


@pytest.mark.parametrize("workload", [{}, {"arrival_rate_hz": 1}, FILES])
def test_sample_repeats_instances_that_run_independently(workload):
    source, randomization = (
        Workload(OffloadingSettings(workload=workload)),
        Randomization(1, (1, 2), (1, 2), 1),
    )
    once, thrice = (source.sample(np.random.default_rng(0), 4, randomization, n) for n in (1, 3))
    for state in (once, thrice):
        Greedy()(state)
    assert compute_costs(thrice).tolist() == compute_costs(once).tolist() * 3
    assert compute_advantages(thrice, compute_penalized_costs(thrice, 1.0), 3, 0.9) == approx(
        0, abs=1e-5
    )


def test_compute_advantages_favours_the_cheaper_rollout():
    state = Workload(OffloadingSettings()).sample(np.random.default_rng(0), 2, copies=2)
    Greedy()(state)
    state.apps["energy_j"][[3, 35]] += 0.1  # in the first copy of one, the second of the other
    signs = np.sign(compute_advantages(state, compute_costs(state), 2, 0.9))
    episodes = state.apps["episode"][state.tasks["app"]]
    assert signs.tolist() == np.array([-1, 1, 1, -1])[episodes].tolist()


def build_two_chains(copies=1):
    """Decisions 0 and 2 are the first application's, and 1 and 3 the second's."""
    settings = OffloadingSettings(site={"devices": 2}, workload={"tasks": (2, 2)})
    return Workload(settings).sample(np.random.default_rng(0), 1, copies=copies)


def test_compute_gae_sums_later_revisions_of_the_prediction():
    predicted, costs = np.array([1.0, 2.0, 1.5, 1.0]), np.array([3.5, 5.0])
    # Revised by 0.5 at decision 2 and by -1 at decision 3; the outcomes then add 2 and 4.
    decay = LAMBDA**0.5
    third = (2 - 1) + decay * 4
    second = 0.5 + decay * third
    assert compute_gae(build_two_chains(), costs, predicted) == approx(
        [decay * second, second, third, 4]
    )


def test_compute_advantages_is_zero_after_a_cost_is_predicted():
    state, costs = build_two_chains(copies=2), np.array([1.0, 1.0, 3.0, 1.0])
    predicted = np.array([2.0, 1, 1, 1, 2, 1, 3, 1])  # the first step has settled everything
    signs = np.sign(compute_advantages(state, costs, 2, 0.9, predicted).round(9))
    assert signs.tolist() == [1, 1, 0, 0, -1, -1, 0, 0]


def test_compute_value_gradients_is_zero_for_correct_predictions():
    state, costs = build_two_chains(copies=2), np.array([1.0, 1.0, 3.0, 1.0])
    state.tasks["horizon_s"] = 1
    predicted = costs[state.tasks["app"]]
    assert compute_value_gradients(state, costs, 2, predicted) == approx(0)
    predicted[0] += 0.01
    gradients = compute_value_gradients(state, costs, 2, predicted)
    assert np.sign(gradients.round(9)).tolist() == [1, 0, 0, 0, -1, 0, 0, 0]
