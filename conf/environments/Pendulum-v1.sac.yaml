# 12,000 steps in total.
rounds: 15
training: {updates: 100, cycles: 1, gamma: 0.98, tau: 0.05, td_steps: 3, reward_scale: 0.1}
sac: {learning_rate: [0.006, 0.002], alpha: 0.05, alpha_rate: 0.003}
evaluation: {every: 2}
