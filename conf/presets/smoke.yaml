# Seconds: checks that everything runs. The policy is not a good one.
rounds: 3
sites: 2
agent:
  gat: {graphs: 16, epochs: 2}
training: {episodes: 4, updates: 20}
evaluation: {episodes: 16, validation_episodes: 8, tuning_episodes: 4, every: 1}
