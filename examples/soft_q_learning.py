"""A whole algorithm: soft Q-learning with a learned temperature. From this directory:

fedora-flwr train env.id=CartPole-v1 agent.kind=soft_q_learning:SoftQ
"""

import copy

import torch
from torch import nn
from torch.distributions import Categorical

import fedora_flwr


class SoftQ(fedora_flwr.Algorithm):
    """The policy is softmax(Q / temperature); the temperature holds its entropy at a target."""

    kind = "dqn"  # discrete actions only
    federated = ("q_network",)  # aggregated by the server, and stored as the policy
    checkpointed = ("log_temperature",)  # each site keeps its own, as it does its optimisers

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.q_network = nn.Sequential(
            *(nn.Linear(spec.feature_count, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()),
            nn.Linear(64, spec.output_count),
        )
        self.target_network = copy.deepcopy(self.q_network).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(-1.0))
        self.optimizer = torch.optim.Adam(self.parameters(), config.training.dqn_rate, fused=True)

    def on_round_start(self):
        self.target_network.load_state_dict(self.q_network.state_dict())

    def compute_logits(self, network, observations, action_masks):
        q_values = network(observations).view(action_masks.shape)  # [batch, heads, choices]
        return q_values.masked_fill(~action_masks, -1e6) / self.log_temperature.detach().exp()

    def select_actions(self, observations, action_masks, explore):
        logits = self.compute_logits(self.q_network, observations, action_masks)
        return (Categorical(logits=logits).sample() if explore else logits.argmax(dim=2)), None

    def update(self, batch):
        temperature = self.log_temperature.detach().exp()
        with torch.no_grad():
            next_logits = self.compute_logits(
                self.target_network, batch.next_observations, batch.next_action_masks
            )
            targets = batch.rewards + batch.discounts * temperature * next_logits.logsumexp(dim=2)
        logits = self.compute_logits(self.q_network, batch.observations, batch.action_masks)
        q_values = temperature * logits.gather(2, batch.discrete_actions[..., None]).squeeze(2)
        q_loss = nn.functional.huber_loss(q_values, targets)

        entropy = Categorical(logits=logits.detach()).entropy().mean()
        max_entropy = batch.action_masks.sum(dim=2).log().mean()
        target_entropy = self.interpolate_schedule((0.9, 0.4)) * max_entropy  # falls over the run
        temperature_loss = self.log_temperature * (entropy - target_entropy)

        self.optimizer.zero_grad()
        (q_loss + temperature_loss).backward()
        self.optimizer.step()  # FedProx and SCAFFOLD add their terms here
        with torch.no_grad():
            pairs = zip(self.target_network.parameters(), self.q_network.parameters(), strict=True)
            for target, online in pairs:
                target.lerp_(online, self.config.training.tau)
        return {"dqn_loss": q_loss, "entropy": entropy, "temperature": temperature}
