# 98,304 steps in total. Each environment has 512 steps a round, just over a whole episode.
rounds: 24
training: {steps: 1024, envs: 2, cycles: 2}
ppo: {learning_rate: [0.002, 0.0001], epochs: 6, gamma: 0.98, gae_lambda: 0.9}
evaluation: {validation_episodes: 40, every: 3}
