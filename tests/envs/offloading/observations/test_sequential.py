import numpy as np
import pytest
from pytest import approx
from scenarios import CHAIN, one_server, random_scenario

from envs.model.settings import OffloadingSettings, SiteSettings
from envs.offloading.observations.observer import View, run_decisions
from envs.offloading.observations.queue import compute_queues
from envs.offloading.observations.sequential import SEQUENTIAL_FEATURES
from envs.offloading.plan import pack_scenario
from envs.offloading.shaping import (
    HALF_WEIGHT_QUEUE_LENGTH,
    TYPICAL_COST,
    TYPICAL_OFFLOADED_FRACTION,
    compute_shaped_rewards,
)
from envs.offloading.simulator.ordering import set_order
from envs.offloading.workloads.workload import Randomization, Workload
from envs.readers.scenario import read_scenario

COLUMNS = {feature.name: index for index, feature in enumerate(SEQUENTIAL_FEATURES)}


def observe_episodes(state, candidate_count=1):
    """Offload whenever that is valid, and return the rows and masks in the order seen."""
    steps = []

    def decide(rows, masks):
        steps.append((rows.copy(), masks.copy()))
        return masks[:, 1].astype(np.int64), np.ones(len(rows))

    set_order(state, "deadline")
    view = View("deadline", candidate_count=candidate_count)
    run_decisions(state, np.zeros((len(state.tasks), 0), np.float32), decide, view)
    return [np.concatenate(column) for column in zip(*steps, strict=True)]


def sample_state(randomization=None, episode_count=1, **settings):
    workload = Workload(OffloadingSettings.model_validate(settings))
    return workload.sample(np.random.default_rng(0), episode_count, randomization)


def pack_chains(count):
    return pack_scenario(read_scenario(one_server(*[CHAIN] * count)), SiteSettings())


def test_feature_names_are_unique():
    assert len(COLUMNS) == len(SEQUENTIAL_FEATURES)


@pytest.mark.parametrize("seed", range(20))
def test_features_are_bounded_and_only_allowed_placements_have_a_row(seed):
    state = pack_scenario(random_scenario(seed), SiteSettings())
    rows, masks = observe_episodes(state, candidate_count=2)
    assert np.abs(rows).max() <= 4.5
    assert (masks[:, 0] == state.allowed[:, 0]).all()
    assert (masks[:, 1:].sum(axis=1) == state.allowed[:, 1:].sum(axis=1).clip(max=2)).all()
    assert state.allowed[np.arange(len(masks)), state.tasks["placement"]].all()


def test_the_candidate_is_the_server_that_finishes_soonest():
    document = one_server(CHAIN)
    document["servers"] += [{"name": "fast", "cpu_hz": 4e9}, {"name": "slow", "cpu_hz": 1e9}]
    state = pack_scenario(read_scenario(document), SiteSettings())
    observe_episodes(state)
    assert state.tasks["placement"].tolist() == [0, 2]


def test_features_do_not_depend_on_later_channels_or_arrivals():
    state = sample_state(workload={"arrival_rate_hz": 1.0, "arrivals_per_device": 1})
    changed, cut = state.copy(), int(state.apps["batch_end_decision"][4])
    changed.rates[cut - 2 :] *= 3
    changed.tasks["cycles"][cut:] *= 2
    changed.apps["release_s"][5:] += 1
    assert np.array_equal(
        observe_episodes(state)[0][: cut - 2], observe_episodes(changed)[0][: cut - 2]
    )


def test_compute_queues_sums_the_later_applications():
    state = pack_chains(3)
    set_order(state, "deadline")
    assert compute_queues(state)[["app_count", "cycles"]].tolist() == [(2, 6e8), (1, 3e8), (0, 0)]


def test_shaped_rewards_sum_to_the_cost_beyond_the_first_forecast():
    state = pack_chains(1)
    observe_episodes(state)
    # 0.325 s, and 0.1 J of computing plus 0.02 J of upload. The mean task takes 0.15 s.
    cost = 0.5 * (0.325 - state.tasks["forecast_s"][0]) + 0.5 * 0.12 - TYPICAL_COST * 0.3
    assert compute_shaped_rewards(state, 1.0, 1.0).sum() == approx(-cost / 0.15)


def test_shaped_rewards_charge_server_time_only_while_others_wait():
    state = pack_chains(2)
    observe_episodes(state)
    charges = compute_shaped_rewards(state, 0.0, 0.0) - compute_shaped_rewards(state, 1.0, 0.0)
    waits_s = np.array([0.05 * -TYPICAL_OFFLOADED_FRACTION, 0.1 * (1 - TYPICAL_OFFLOADED_FRACTION)])
    expected = 0.5 * waits_s / (1 + 1 / HALF_WEIGHT_QUEUE_LENGTH) / 0.15
    assert charges == approx([*expected, 0, 0])


def test_tight_deadlines_differ_between_applications_and_only_in_training():
    assert set(sample_state(episode_count=4).apps["deadline_s"]) == {1.5}
    deadlines_s = sample_state(Randomization(tight_deadlines=1.0), 4).apps["deadline_s"]
    assert 4 < len(set(deadlines_s)) < 30 and deadlines_s.min() < 0.8


def test_a_list_of_deadlines_repeats_over_the_devices():
    state = sample_state(site={"devices": 3, "deadline_s": [0.5, 2.0]})
    assert state.apps["deadline_s"].tolist() == [0.5, 2.0, 0.5]
