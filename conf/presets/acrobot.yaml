# Four sites whose links differ in length. PPO, 7,500 steps a site.
env: {id: Acrobot-v1, heterogeneity: 0.5}
agent: {kind: ppo}
rounds: 10
training: {steps: 750, envs: 3, cycles: 1}
ppo: {learning_rate: [0.005, 0.001]}
evaluation: {episodes: 24, validation_episodes: 8, every: 1}
