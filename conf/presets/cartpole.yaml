# Four sites whose poles differ in length. PPO, 6,144 steps a site.
env: {id: CartPole-v1, heterogeneity: 0.5}
agent: {kind: ppo}
rounds: 12
training: {steps: 512, envs: 2, cycles: 1}
ppo: {learning_rate: [0.003, 0.0005]}
evaluation: {episodes: 48, validation_episodes: 8, every: 1}
