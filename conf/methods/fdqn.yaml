# FDQN: a DQN per device chooses its transmit power, and the server averages them.
env: {id: FedoraPowerControl-v0}
agent: {kind: dqn}
strategy: {rule: average, mu: 0, weighting: equal}
