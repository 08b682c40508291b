"""The name tables of the feature groups."""

import numpy as np
import pytest
from pytest import approx

from envs.model.settings import OffloadingSettings
from envs.offloading.joint import JOINT_FEATURES
from envs.offloading.observations.base import BASE_FEATURES, fill_base_features
from envs.offloading.observations.lookahead import (
    LOOKAHEAD_FEATURES,
    fill_lookahead_features,
    prepare_lookahead,
)
from envs.offloading.simulator.dynamics import reset_episodes
from envs.offloading.workloads.workload import Workload


@pytest.mark.parametrize("features", [BASE_FEATURES + LOOKAHEAD_FEATURES, JOINT_FEATURES])
def test_feature_names_are_unique(features):
    assert len({feature.name for feature in features}) == len(features)


def test_fill_functions_write_every_named_column():
    settings = OffloadingSettings(workload={"tasks": 5}, site={"devices": 1, "energy_weight": 1.5})
    state = Workload(settings).sample(np.random.default_rng(0), 1)
    reset_episodes(state)
    names = [feature.name for feature in BASE_FEATURES + LOOKAHEAD_FEATURES]
    observations = np.full((1, 4, len(names)), np.nan, np.float32)
    indices, masks = np.array([0]), np.empty((1, 4), np.bool_)
    fill_base_features(state, indices, np.zeros((5, 0), np.float32), observations, masks)
    local = dict(zip(names, observations[0, 0], strict=True))
    assert local["is_local"] == local["deadline_remaining"] == 1
    assert (local["inverse_remaining_tasks"], local["energy_weight"]) == approx((0.2, 0.75))
    assert local["next_1_is_successor"] == 1
    assert local["server_load_after_bound"] == -1
    fill_lookahead_features(state, prepare_lookahead(state), indices, observations, masks)
    assert np.isfinite(observations).all()
    assert observations[0, 1, names.index("progress")] == approx(-1.5)
