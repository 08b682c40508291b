"""Train stable-baselines3's PPO on the offloading model: python stable_baselines.py [STEPS]"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO

import fedora_flwr

SITE = {"site": {"devices": 2, "servers": 2}, "workload": {"tasks": [5, 10]}}


def main(steps=20_000, episodes=200):
    env = fedora_flwr.FlatSpaces(gym.make("FedoraOffloading-v0", **SITE))
    model = PPO("MlpPolicy", env, n_steps=256, learning_rate=1e-3, seed=0).learn(steps)

    def ppo(observation):
        action, _ = model.predict(env.observation(observation), deterministic=True)
        return env.action(action)

    settings = {
        "env": {"id": "FedoraOffloading-v0", "kwargs": SITE},
        "sites": 1,
        "evaluation.episodes": episodes,
    }
    return fedora_flwr.evaluate(ppo, "random", overrides=settings)


if __name__ == "__main__":
    for result in main(*map(int, sys.argv[1:])):
        print(f"{result['policy']:8}{result['return']:.3f}")
