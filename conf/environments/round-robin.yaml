# For the paper's task order, which a flat agent, `serial` timing and agent.outlook need.
rounds: 60
agent: {order: round_robin, td3_layers: [64, 64], critic_action_scale: 1.0}
training:
  episodes: 20
  updates: 120
  replay: 10000
  dqn_rate: 0.003
  critic_rate: 0.003
  variety: 0.6
  load_spread: [0.15, 5.0]
  size_spread: [0.25, 6.0]
  gamma: 0.98
  td_steps: 1
  tau: 0.03
  huber: 0.5
  actor_rate: 0.0005
  epsilon: [0.4, 0.2]
  noise: [0.5, 0.4]
  wait_charge: 1.7
  violation_charge: 1.0 # in units of one task's cost
  encoder_interval: 20
  embedding_interval: 30
  tight_deadlines: 0.0
