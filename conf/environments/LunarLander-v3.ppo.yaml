# 655,360 steps in total. Each environment has 1,024 steps a round, just over a whole episode.
rounds: 40
agent: {normalize_observations: false}
training: {steps: 4096, envs: 4, cycles: 2}
ppo:
  learning_rate: [0.003, 0.0005]
  epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  entropy: [0.01, 0.0]
evaluation: {episodes: 100, validation_episodes: 20, every: 5}
