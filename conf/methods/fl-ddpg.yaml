# DDPG alone, with the placement rounded from continuous outputs, averaged across sites.
agent: {kind: ddpg}
training: {policy_delay: 1, target_noise: 0}
strategy: {rule: average, mu: 0}
