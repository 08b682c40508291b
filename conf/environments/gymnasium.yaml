# For any `env.id`. A file beside this one, named after the id, goes on top.
sites: 4
rounds: 30
agent:
  kind: hybrid # whichever of the DQN and TD3 the action space needs
  dqn_layers: [64, 64]
  td3_layers: [64, 64]
  critic_action_scale: 1.0
training:
  episodes: 4
  updates: 200
  cycles: 1
  batch: 128
  replay: 50000
  dqn_rate: 0.002
  critic_rate: 0.002
  actor_rate: 0.001
  final_rate_factor: 0.1
  gamma: 0.99
  tau: 0.02
  td_steps: 3
  double: true
  huber: 1.0
  policy_delay: 2
  epsilon: [1.0, 0.05]
  noise: [0.6, 0.1]
  noise_share: 1.0
  exploration_span: 0.4
  target_noise: 0.1
  reward_scale: 0.1
strategy: {mu: 0.001, weighting: replay, participation: 1.0}
evaluation: {episodes: 200, validation_episodes: 40, every: 2}
