"""The control tasks' dynamics under `env.heterogeneity`."""

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

from clients.problems.environments import open_vector_env, resolve_site_dynamics
from clients.problems.gymnasium import GymProblem
from clients.seeding import RngStream
from envs.common.errors import InputError
from envs.control.dynamics import ScaledDynamics, compute_site_position
from fedora_flwr.config.loading import load_config
from fedora_flwr.experiments.studies.federation import TASKS

pytestmark = pytest.mark.filterwarnings("ignore:.*builtin type .* has no __module__")


def make_site_task(preset, index, *overrides):
    pytest.importorskip(TASKS[preset].module)
    site = load_config(preset, None, ["sites=2", *overrides]).build_site_configs()[index]
    with open_vector_env(resolve_site_dynamics(site).env, 1) as envs:
        return envs.unwrapped.envs[0].unwrapped


def simulate_steps(env):
    env.reset(seed=0)
    env.action_space.seed(0)
    return np.array([env.step(env.action_space.sample())[0] for _ in range(5)])


def test_compute_site_position_spreads_sites_evenly_around_zero():
    assert compute_site_position(0, 1) == 0
    assert [compute_site_position(index, 4) for index in range(4)] == [-0.75, -0.25, 0.25, 0.75]


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("cartpole", {"length": 1.0, "polemass_length": 0.1}),
        ("acrobot", {"LINK_LENGTH_2": 2**0.5, "LINK_COM_POS_1": 0.5**0.5, "LINK_MOI": 2}),
        ("pendulum", {"g": 200**0.5}),
        ("lunarlander", {"gravity": -(140**0.5), "wind_power": 15, "turbulence_power": 1.5}),
    ],
)
def test_resolve_site_dynamics_scales_constants_by_position(preset, expected):
    task = make_site_task(preset, 1, "env.heterogeneity=1")  # position 0.5
    assert {name: getattr(task, name) for name in expected} == approx(expected)


@pytest.mark.parametrize("preset", ["hopper", "halfcheetah"])
def test_resolve_site_dynamics_scales_mujoco_mass_and_friction(preset):
    light, heavy = (make_site_task(preset, index, "env.heterogeneity=1").model for index in (0, 1))
    assert heavy.body_mass == approx(2 * light.body_mass)
    assert heavy.geom_friction[:, 0] == approx(light.geom_friction[:, 0] / 2)


def test_resolve_site_dynamics_scales_the_value_from_env_kwargs():
    assert make_site_task("pendulum", 0, "env.kwargs.g=4").g == approx(4 * 2**-0.25)


@pytest.mark.parametrize("preset", TASKS)
def test_scaled_dynamics_changes_trajectories_only_above_zero_heterogeneity(preset):
    pytest.importorskip(TASKS[preset].module)
    env_id = load_config(preset).env.id
    expected = simulate_steps(gym.make(env_id))
    assert (simulate_steps(ScaledDynamics(gym.make(env_id), 0, 1)) == expected).all()
    assert not np.allclose(simulate_steps(ScaledDynamics(gym.make(env_id), 0.5, 1)), expected)


def test_gym_problem_gives_a_site_the_same_dynamics_alone_and_pooled():
    def evaluate_last_site(sites):
        return GymProblem(sites).evaluate_baseline("random", RngStream.TEST)[-1]

    sites, equal_sites = (
        load_config("cartpole", None, ["evaluation.episodes=16", *more]).build_site_configs()
        for more in ([], ["env.heterogeneity=0", "env.kwargs.vectorization_mode=sync"])
    )
    assert evaluate_last_site(sites) == evaluate_last_site(sites[-1:])
    assert evaluate_last_site(sites) != evaluate_last_site(equal_sites)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.heterogeneity=0.5"], "one of CartPole-v1"),
        (["env.id=MountainCar-v0", "env.heterogeneity=0.5"], "got MountainCar-v0"),
        (["env.id=CartPole-v1", "env.heterogeneity=1.5"], "env.heterogeneity"),
    ],
)
def test_load_config_refuses_invalid_heterogeneity(overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(overrides=overrides)
