# A DQN alone, over placements times `agent.cpu_levels`, averaged across sites.
agent: {kind: dqn}
strategy: {rule: average, mu: 0}
