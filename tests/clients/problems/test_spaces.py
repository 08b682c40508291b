"""Encoding of Gymnasium spaces."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

import fedora_flwr
from clients.problems.spaces import Actions, MaskedObservations, Spaces, encode_observations

NESTED = spaces.Dict(
    a=spaces.Tuple([spaces.Discrete(3, start=2), spaces.Box(0, 1, (2, 2))]),
    b=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-1, 0]]),
    c=spaces.MultiBinary(2),
    d=spaces.Box(-4, 4, ()),
)


def test_encode_observations_equals_gymnasium_flatten():
    batched = batch_space(NESTED, 6)
    batched.seed(0)
    batch = batched.sample()
    expected = [spaces.flatten(NESTED, each) for each in iterate(batched, batch)]
    np.testing.assert_allclose(encode_observations(NESTED, batch), expected)


def test_actions_scale_to_box_bounds():
    actions = Actions(spaces.Box(np.float32([0, -4]), np.float32([1, 2])))
    continuous = np.array([[-1.0, 1], [0, 0]])
    np.testing.assert_allclose(actions(np.zeros((2, 0)), continuous), [[0, 2], [0.5, -1]])


def test_actions_do_not_overflow_float16():
    actions = Actions(spaces.Box(-60_000, 60_000, (1,), np.float16))
    assert actions(np.zeros((2, 0)), np.array([[-1.0], [0]])).tolist() == [[-60_000], [0]]


def test_actions_decode_nested_spaces_depth_first():
    actions = Actions(NESTED)
    assert actions.choice_mask.sum(axis=1).tolist() == [3, 2, 3, 4, 2, 2, 2]
    batch = actions(np.array([[1, 0, 2, 3, 1, 0, 1]]), np.array([[-1, 0, 1, 0, 0.5]]))
    assert batch in batch_space(NESTED, 1)
    action = actions.unbatch(batch)
    assert action["a"][0] == 3 and action["a"][1].tolist() == [[0, 0.5], [1, 0.5]]
    assert action["b"].tolist() == [[1, 2], [2, 1]]
    assert action["c"].tolist() == [0, 1] and action["d"] == 2


def test_encode_batch_orders_a_dict_mask_like_the_action_space():
    action_space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1), c=spaces.Discrete(3))
    encoder = Spaces(spaces.Discrete(2), action_space)
    info = {"action_mask": {"c": [0, 0, 1], "b": None, "a": np.array([1, 0])}}
    features, masks = encoder.encode_batch(encoder.stack_observation(1, info))
    assert features.tolist() == [[[0, 1]]]  # the mask adds no features
    assert masks.tolist() == [[[1, 0, 0], [0, 0, 1]]]


def test_encode_batch_unmasks_a_head_without_valid_choices():
    encoder = Spaces(spaces.Discrete(1), spaces.MultiDiscrete([2, 3]))
    batch = MaskedObservations(np.array([0]), np.array([[0, 0, 0, 1, 0]]))
    assert encoder.encode_batch(batch)[1].tolist() == [[[1, 1, 0], [0, 1, 0]]]


def test_flat_spaces_is_rebuilt_from_its_spec():
    env = fedora_flwr.FlatSpaces(gym.make("Blackjack-v1"))
    rebuilt = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert rebuilt.spec == env.spec and rebuilt.observation_space == env.observation_space
    np.testing.assert_equal(rebuilt.reset(seed=1), env.reset(seed=1))
    np.testing.assert_equal(*(each.step(np.float32([0, 1])) for each in (env, rebuilt)))
