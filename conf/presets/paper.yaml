# Table III as written, with the paper's sum of delays and its reward.
# It gives no gamma, mu, policy delay or exploration schedule: those are ours.
rounds: 90
reward: eq21
site: {timing: serial}
agent:
  view: flat
  gat: {frozen: true}
  dqn_layers: [256, 256, 256]
  td3_layers: [512, 256, 256]
training:
  episodes: 100
  updates: per_step
  cycles: 100 # each episode is followed by an update for each of its steps
  batch: 256
  replay: 50000
  dqn_rate: 1.0e-4
  critic_rate: 1.0e-5
  actor_rate: 1.0e-5
  final_rate_factor: 1
  gamma: 0.99
  tau: 0.005
  double: false
  huber: null
  epsilon: [1.0, 0.01]
  noise: [0.1, 0.1]
  noise_share: 1
  target_noise: 0.2
strategy: {mu: 0.01}
evaluation: {every: 1}
