# Four sites that differ in mass and friction. PPO, 20,480 steps a site. It needs the extra `mujoco`.
env: {id: Hopper-v5, heterogeneity: 0.5}
agent: {kind: ppo}
rounds: 20
training: {steps: 1024, envs: 4, cycles: 1}
ppo: {learning_rate: [0.003, 0.0005]}
evaluation: {episodes: 32, validation_episodes: 8, every: 5}
