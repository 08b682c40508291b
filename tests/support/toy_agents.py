"""Users' networks and algorithms, valid and invalid, and environments that need them."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import fedora_flwr


class BrightHalf(gym.Env):
    """One step. Reward 1 for naming the half of the image that is bright."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(6, 6, 3)):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.half = int(self.np_random.integers(2))
        self.image = np.zeros(self.observation_space.shape, np.uint8)
        np.array_split(self.image, 2, axis=1)[self.half][:] = 200
        return self.image, {}

    def step(self, action):
        return self.image.copy(), float(action == self.half), True, False, {}


class OffsetCue(gym.Env):
    """One step. The cue is a small change to a large observation."""

    observation_space, action_space = spaces.Box(0, 1e5, (1,)), spaces.Discrete(2)

    def __init__(self, offset=20_000):
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return np.float32([self.offset + self.cue]), {}

    def step(self, action):
        return np.float32([self.offset + self.cue]), 100.0 * (action == self.cue), True, False, {}


for each in (BrightHalf, OffsetCue):
    gym.register(f"{each.__name__}-v0", entry_point=each)


class NormalizedNetwork(nn.Sequential):
    """Has buffers, an integer among them, and draws random numbers while it trains."""

    def __init__(self, input_size, output_size):
        layers = nn.Linear(input_size, 8), nn.BatchNorm1d(8), nn.Dropout(0.2)
        super().__init__(*layers, nn.Linear(8, output_size))


class Extractor(nn.Sequential):
    role = "extractor"

    def __init__(self, input_shape, output_size):
        super().__init__(nn.Flatten(), nn.Linear(int(np.prod(input_shape)), output_size))


class Encoder(nn.Linear):
    role = "encoder"

    def forward(self, x, edge_index, batch):
        return super().forward(x)


class WrongShape(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs)[..., 0]


class WrongRole(nn.Linear):
    role = "critic"


class QNetwork(nn.Linear):
    role = "dqn"


class Reinforce(fedora_flwr.Algorithm):
    """An on-policy algorithm in CleanRL's style, with a bare tensor and a counter."""

    kind, on_policy = "dqn", True
    federated, checkpointed = ("network", "baseline"), ("update_count",)

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.network = nn.Linear(spec.feature_count, spec.output_count)
        self.baseline = torch.zeros((), requires_grad=True)
        self.optimizer = torch.optim.SGD([*self.network.parameters(), self.baseline], 0.5, 0.5)
        self.update_count = 0

    def build_distribution(self, observations, action_masks):
        logits = self.network(observations).view(action_masks.shape)
        return torch.distributions.Categorical(logits=logits.masked_fill(~action_masks, -1e9))

    def select_actions(self, observations, action_masks, explore):
        distribution = self.build_distribution(observations, action_masks)
        actions = distribution.sample() if explore else distribution.mode
        return actions, None, distribution.log_prob(actions).sum(dim=1)

    def update(self, batch):
        values = self.baseline.expand_as(batch.rewards)
        advantages = self.compute_advantages(values, values, 1.0)
        distribution = self.build_distribution(batch.observations, batch.action_masks)
        log_probs = distribution.log_prob(batch.discrete_actions)
        self.optimizer.zero_grad()
        (-advantages * (log_probs + values)).mean().backward()
        self.optimizer.step()
        self.update_count += 1
        error = (log_probs - batch.log_probs).abs().max()
        return {"update_count": self.update_count, "log_prob_error": error}


class Undeclared(Reinforce):
    federated = ("network",)


class Misspelt(Reinforce):
    checkpointed = ("update_counts",)


class DeclaredTwice(Reinforce):
    checkpointed = ("baseline",)


class Unoptimized(Reinforce):
    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.optimizer = torch.optim.SGD(self.network.parameters())


class Scheduled(Reinforce):
    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.scheduler = torch.optim.lr_scheduler.LinearLR(self.optimizer)


class IgnoresMasks(Reinforce):
    def select_actions(self, observations, action_masks, explore):
        return (~action_masks).int().argmax(dim=2), None


class ReturnsOneTensor(Reinforce):
    def select_actions(self, observations, action_masks, explore):
        return action_masks.int().argmax(dim=2)


class Abstract(fedora_flwr.Algorithm):
    pass


class AgentWithParameter(fedora_flwr.Agent):
    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.temperature = nn.Parameter(torch.ones(1))

    def loss(self, name, network, batch):
        return network(batch.rows).mean() * self.temperature


def metrics(weights, received):
    """A hook that overwrites all that it is given."""
    for array in (*weights.values(), *received.values()):
        array[...] = 0
    weights.clear()
    return {"hook_calls": 1}
