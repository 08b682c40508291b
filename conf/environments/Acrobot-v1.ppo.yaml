# 245,760 steps in total.
rounds: 30
training: {steps: 2048, envs: 8, cycles: 2}
ppo: {learning_rate: [0.003, 0.0002], epochs: 6, gae_lambda: 0.9}
evaluation: {every: 3}
