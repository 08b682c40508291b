# SAC on any `env.id`.
rounds: 50
training:
  steps: 200
  envs: 1
  cycles: 2
  updates: per_step
  batch: 256
  td_steps: 1
  reward_scale: 1.0
