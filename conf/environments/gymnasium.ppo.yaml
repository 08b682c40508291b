# PPO on any `env.id`.
rounds: 40
agent: {activation: tanh, normalize_observations: true, normalize_rewards: true}
training: {steps: 2048, envs: 4, cycles: 2, reward_scale: 1.0}
ppo:
  learning_rate: [0.001, 0.0001]
  epochs: 6
  batch: 256
  gamma: 0.99
  gae_lambda: 0.95
  noise: [0.7, 0.7]
  learn_noise: true
  max_gradient_norm: 0.5
