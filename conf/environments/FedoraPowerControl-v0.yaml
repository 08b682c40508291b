# The FDQN paper's budget: 10,000 episodes of 20 epochs on each of 4 devices.
# It gives gamma and the learning rate; the rest is ours.
sites: 4
rounds: 100
agent: {dqn_layers: [64, 64]}
training:
  episodes: 100
  updates: 200 # one per 10 steps
  batch: 128
  replay: 20000
  gamma: 0.95
  dqn_rate: 0.001
  final_rate_factor: 0.01
  tau: 0.02
  td_steps: 1
  double: false # Eq. 16
  huber: 1.0
  epsilon: [1.0, 0.05]
  exploration_span: 0.5
  reward_scale: 1.0
evaluation: {episodes: 4096, validation_episodes: 1024, every: 1}
