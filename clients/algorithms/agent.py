"""A user's own loss on the networks, exploration and replay of the built-in DQN and TD3."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.func import functional_call

from clients.algorithms.base import Diagnostics
from clients.algorithms.dqn_td3 import DqnTd3, Minibatch
from clients.algorithms.optimizer import compute_gradients

type Network = Callable[[Tensor], Tensor]  # [batch, inputs] -> [members, batch, outputs]

LOSS_NAMES = {"dqn": "dqn_loss", "critics": "critic_loss", "actor": "actor_loss"}


class Agent(DqnTd3):
    """`kind` names the built-in agent whose networks and acting it takes."""

    @abstractmethod
    def loss(self, name: str, network: Network, batch: Minibatch) -> Tensor:
        """The loss of `dqn`, `critics` or `actor`. Only `network` receives its gradient."""

    def online(self, name: str) -> Network:
        network = self.networks[name]
        constants = {key: parameter.detach() for key, parameter in network.named_parameters()}
        return partial(functional_call, network, constants)

    def target(self, name: str) -> Network:
        return self.targets[name].network

    def update(self, batch: Minibatch) -> Diagnostics:
        diagnostics = {}
        for name, learning_rate in self.get_learning_rates().items():
            network = self.networks[name]
            diagnostics[LOSS_NAMES[name]] = loss = self.loss(name, network, batch)
            compute_gradients(loss, [self.optimizers[name]])
            self.optimizers[name].step(learning_rate)
            self.targets[name].polyak_update(self.config.training.tau)
        return diagnostics
