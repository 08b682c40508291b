"""An environment of your own. From this directory: fedora-flwr train --config thermostat.yaml"""

import gymnasium as gym
import numpy as np


class Thermostat(gym.Env):
    """Hold a room at 20 degrees with a heater that is off, low or high."""

    def __init__(self, outside=5.0):
        self.outside = outside
        self.observation_space = gym.spaces.Box(-10, 10, (2,))
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = self.np_random.uniform(12, 26)
        return self.observe(), {}

    def step(self, action):
        self.room += 0.1 * (self.outside - self.room) + 1.5 * action
        return self.observe(), -abs(self.room - 20), False, False, {}

    def observe(self):
        # Networks learn best from numbers near 1.
        return np.array([(self.room - 20) / 5, self.outside / 10], np.float32)


gym.register("Thermostat-v0", entry_point=Thermostat, max_episode_steps=30)
