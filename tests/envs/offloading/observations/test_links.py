"""The cloud's row, the link features, and the shaped rewards on a network."""

import numpy as np
from pytest import approx
from scenarios import CHAIN, one_server, random_network_scenario, with_cloud

from envs.model.settings import SiteSettings
from envs.offloading.observations.observer import View, run_decisions
from envs.offloading.plan import pack_scenario
from envs.offloading.shaping import compute_shaped_rewards
from envs.offloading.simulator.ordering import set_order
from envs.readers.scenario import read_scenario

VIEW = View("deadline", candidate_count=2, has_link_features=True)
NAMES = [feature.name for feature in VIEW.features]


def observe_episode(scenario, view=VIEW):
    """Takes the last valid row. Returns the state, and each decision's rows and mask."""
    state, seen = pack_scenario(scenario, SiteSettings()), []
    set_order(state, view.order)

    def decide(rows, masks):
        seen.append((rows[0].copy(), masks[0].copy()))
        return np.flatnonzero(masks[0])[-1:], np.ones(1)

    run_decisions(state, np.zeros((len(state.tasks), 0), np.float32), decide, view)
    return state, *map(np.array, zip(*seen, strict=True))


def test_the_cloud_has_the_last_row_and_later_applications_see_the_cell_backlog():
    state, rows, masks = observe_episode(
        read_scenario(with_cloud(one_server(CHAIN, CHAIN)) | {"subchannels": 1})
    )
    assert masks[1].tolist() == [True, True, False, True]
    assert state.tasks["placement"].tolist() == [0, 2, 0, 2]
    assert rows[1, :, NAMES.index("is_cloud")].tolist() == [0, 0, 0, 1]
    first, second = rows[[1, 3], 0, NAMES.index("uplink_cell_backlog")]
    assert first == 0 < second


def test_link_features_are_bounded_and_leave_the_other_features_unchanged():
    for seed in range(20):
        scenario = random_network_scenario(seed)
        rows = observe_episode(scenario)[1]
        others = observe_episode(scenario, VIEW._replace(has_link_features=False))[1]
        assert (np.abs(rows) < 10).all()
        assert (rows[..., : others.shape[2]] == others).all()


def test_shaped_rewards_charge_the_price_and_the_wait_that_a_transfer_causes():
    def sum_rewards(congestion_penalty, price):
        document = with_cloud(one_server(CHAIN, CHAIN), price_per_s=price) | {"subchannels": 1}
        state = observe_episode(read_scenario(document))[0]
        return compute_shaped_rewards(state, congestion_penalty, 0).reshape(2, 2).sum(axis=1)

    # 0.02 CPU s at a price of 3, in units of the mean task's 0.15 s.
    assert sum_rewards(0, 0) - sum_rewards(0, 3) == approx([0.4, 0.4])
    first, last = sum_rewards(0, 0) - sum_rewards(1, 0)
    assert first > 0 == last
