"""A dueling Q-network (Wang et al., 2016) under the built-in DQN. From this directory:

fedora-flwr train env.id=CartPole-v1 agent.network=dueling_network:Dueling
fedora-flwr train agent.network=dueling_network:Dueling
"""

from torch import nn


class Dueling(nn.Module):
    """Q = V + A - mean(A), where the mean is over all the actions of one observation."""

    role = "dqn"  # the actor and the critics, if there are any, stay built in

    def __init__(self, input_size, output_size):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(input_size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        )
        self.value = nn.Linear(64, 1)
        self.advantage = nn.Linear(64, output_size)

    def forward(self, observations):
        """[batch, features], or for offloading [batch, placements, features]."""
        hidden = self.body(observations)
        advantages = self.advantage(hidden)
        action_dims = tuple(range(1, advantages.dim()))
        value = self.value(hidden).mean(action_dims, keepdim=True)
        return value + advantages - advantages.mean(action_dims, keepdim=True)
