# PPO on the offloading model.
rounds: 100
agent: {normalize_rewards: true}
training: {episodes: 16, violation_charge: 1.0, tight_deadlines: 0.1}
ppo: {epochs: 3, batch: 384, gamma: 0.95, gae_lambda: 0.85, entropy: [0.02, 0.0]}
