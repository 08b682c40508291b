# Four sites that differ in mass and friction. PPO, 40,960 steps a site. It needs the extra `mujoco`.
env: {id: HalfCheetah-v5, heterogeneity: 0.5}
agent: {kind: ppo}
rounds: 20
training: {steps: 2048, envs: 8, cycles: 2}
ppo: {learning_rate: [0.003, 0.0005], gamma: 0.98, gae_lambda: 0.9}
evaluation: {episodes: 16, validation_episodes: 8, every: 10}
