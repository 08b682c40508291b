"""Tiny environments whose best return is known, and an agent whose updates are."""

import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import fedora_flwr

ACTIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "heads": spaces.MultiDiscrete([3, 2]),
    "box": spaces.Box(2, 6, (1,)),
    "both": spaces.Dict(pick=spaces.Discrete(2), amount=spaces.Box(2, 6, (1,))),
    "binary": spaces.MultiBinary(2),
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
    "largest float": spaces.Box(-np.finfo(np.float32).max, np.finfo(np.float32).max, (1,)),
    "integer box": spaces.Box(0, 5, (1,), np.int64),
    "text": spaces.Tuple([spaces.Discrete(2), spaces.Text(3)]),
}


class Copycat(gym.Env):
    """One step, with reward 1 for the action that matches the observed cue."""

    def __init__(self, actions="discrete", bonus=0.0):
        self.actions, self.bonus = actions, bonus
        self.observation_space, self.action_space = spaces.Discrete(3), ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        return self.cue, {}

    def step(self, action):
        assert action in self.action_space
        cue = self.cue
        if self.actions == "discrete":
            reward = action == cue - 1
        elif self.actions == "heads":
            reward = np.mean(action == [cue, cue % 2])
        elif self.actions == "binary":
            reward = np.all(action == [cue % 2, cue // 2])
        elif self.actions == "box":
            reward = 1 - abs(action[0] - (3 + cue))
        else:  # the right amount depends on the pick
            error = abs(action["amount"][0] - (3 + 2 * action["pick"]))
            reward = (action["pick"] == cue % 2) - error
        return cue, float(reward) + self.bonus, True, False, {}


class Counter(gym.Env):
    """Reward 1 per step, for 1 to 3 steps. It observes the steps left, and has one valid action."""

    observation_space = spaces.Dict(left=spaces.Box(0, 3, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def __init__(self, ending="terminated"):
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 4))
        return self.observe(), {}

    def step(self, action):
        assert action == self.left % 3
        self.left = max(0, self.left - 1)
        ends = [self.left == 0 and self.ending == name for name in ("terminated", "truncated")]
        return self.observe(), 1.0, *ends, {}

    def observe(self):
        mask = np.eye(3, dtype=np.int8)[self.left % 3]
        return {"left": np.array([self.left], np.float32), "action_mask": mask}


class InfoMasked(gym.Env):
    """Three steps. The reward counts the masked choices that were taken, and is negative."""

    observation_space, action_space = spaces.Discrete(2), spaces.MultiDiscrete([3, 2])

    def __init__(self, mask_type="array"):
        self.mask_type = mask_type

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, self.sample_info()

    def step(self, action):
        reward = -float(np.sum(action != self.valid_action))
        self.step_count += 1
        return 0, reward, self.step_count == 3, False, self.sample_info()

    def sample_info(self):
        self.valid_action = self.np_random.integers([3, 2])
        heads = tuple(
            np.int8(np.arange(n) == i) for n, i in zip([3, 2], self.valid_action, strict=True)
        )
        flat = np.concatenate(heads)
        masks = {"array": flat, "list": flat.tolist(), "tuple": heads, "short": flat[:3]}
        return {"action_mask": masks[self.mask_type]}


class GlobalRandom(gym.Env):
    """Draws from both global generators, in the constructor and in `step`."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self):
        self.offset = np.random.rand() + random.random()

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.offset + np.random.rand() + random.random(), True, False, {}


class Nonconforming(gym.Env):
    """Violates one rule of Gymnasium's API."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, fault):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        return 0 if self.fault == "no info" else (0, {})

    def step(self, action):
        if self.fault == "old step":
            return 0, 1.0, True, {}
        return 0, {"array reward": np.ones(2), "no reward": None}[self.fault], True, False, {}


class Unseedable(Nonconforming):
    def reset(self):
        return 0, {}


class SumReward(gym.RewardWrapper):
    def __init__(self, env, scale=1):
        super().__init__(env)
        self.scale = scale

    def reward(self, reward):
        return self.scale * float(np.sum(reward))


class Reader(gym.Env):
    observation_space, action_space = spaces.Text(5), spaces.Discrete(2)


class Climber(fedora_flwr.Agent):
    """Raises every network's outputs."""

    def loss(self, name, network, batch):
        controls = self.spec.continuous_count
        inputs = {"dqn": batch.rows, "actor": batch.critic_inputs[:, :-controls]}
        return -network(inputs.get(name, batch.critic_inputs)).mean()


for each in (Copycat, Counter, InfoMasked, GlobalRandom, Nonconforming, Unseedable, Reader):
    gym.register(f"{each.__name__}-v0", entry_point=each)
