# Four sites that differ in gravity and wind. PPO, 40,960 steps a site. It needs Box2D.
env: {id: LunarLander-v3, heterogeneity: 0.5}
agent: {kind: ppo}
rounds: 20
training: {steps: 2048, envs: 4, cycles: 2}
evaluation: {episodes: 48, validation_episodes: 16, every: 10}
