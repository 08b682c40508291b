"""An agent of your own. From this directory:

fedora-flwr train env.id=CartPole-v1 agent.kind=advantage_agent:AdvantageLearning
"""

import torch

import fedora_flwr


class AdvantageLearning(fedora_flwr.Agent):
    """A DQN whose targets widen the gap between the best action and the others."""

    kind = "dqn"
    widening = 0.5

    def loss(self, name, network, batch):
        target = self.target("dqn")
        next_values = target(batch.next_rows.flatten(end_dim=1)).view_as(batch.next_blocked)
        best_next = (next_values + batch.next_blocked).amax(dim=2)
        values = target(batch.rows)[0]
        gap = values.view(len(values), best_next.shape[1], -1).amax(dim=2)
        gap -= values.gather(1, batch.outputs)
        targets = batch.rewards + batch.discounts * best_next - self.widening * gap
        return torch.nn.functional.huber_loss(
            network(batch.rows)[0].gather(1, batch.outputs), targets
        )
