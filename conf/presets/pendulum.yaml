# Four sites that differ in gravity. SAC, 3,200 steps a site.
env: {id: Pendulum-v1, heterogeneity: 0.5}
agent: {kind: sac}
rounds: 16
training: {updates: 80, batch: 128}
sac: {policy_delay: 2}
evaluation: {episodes: 64, validation_episodes: 16, every: 2}
