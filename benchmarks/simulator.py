"""Task decisions per second on one core, with observations and the drawing of episodes."""

import time
from functools import reduce
from pathlib import Path

import gymnasium as gym
import numpy as np

import fedora_flwr  # noqa: F401  (registers the environment)
from benchmarks.common import print_row
from envs.model.settings import OffloadingSettings
from envs.offloading.metrics import compute_composite
from envs.offloading.observations.observer import View, run_decisions
from envs.offloading.simulator.ordering import set_order
from envs.offloading.workloads.workload import Workload
from fedora_flwr.config.layers import merge_configs

ADDITIONS = {
    "a backhaul and a cloud": {
        "site": {"cloud": True, "backhaul_bps": 1e9, "backhaul_latency_s": 0.001}
    },
    "mobility": {"channel": {"mobility": True}},
    "a shared cell": {"channel": {"subchannels": 4}},
}
ROUND_COUNT = 9


def measure_gymnasium(env: gym.Env | gym.vector.VectorEnv, steps: int) -> float:
    actions = [env.action_space.sample() for _ in range(64)]
    observation, _ = env.reset(seed=0)
    env.step(actions[0])
    decisions, start_time = 0, time.process_time()
    for step in range(steps):
        decisions += observation["devices"][..., 0].sum()
        observation, _, ended, _, _ = env.step(actions[step % 64])
        if ended is True:
            observation, _ = env.reset()
    return decisions / (time.process_time() - start_time)


def measure_observer(episodes: int, repeats: int, **settings: dict) -> float:
    """With the default agent's features, and with the scoring of the plans."""
    workload, rng = Workload(OffloadingSettings(**settings), 5), np.random.default_rng(0)

    def run_episodes() -> int:
        state = workload.sample(rng, episodes)
        set_order(state, "deadline")
        no_embeddings = np.zeros((len(state.tasks), 0), np.float32)
        run_decisions(
            state,
            no_embeddings,
            lambda rows, masks: ((masks * rng.random(masks.shape)).argmax(1), np.ones(len(rows))),
            View("deadline"),
        )
        compute_composite(state)
        return len(state.tasks)

    run_episodes()
    start_time = time.process_time()
    return sum(run_episodes() for _ in range(repeats)) / (time.process_time() - start_time)


def compare_additions() -> None:
    """Each case has about as many decisions. Rounds alternate between them; the best one counts."""
    everything = reduce(merge_configs, ADDITIONS.values())
    cases = {name: (256, settings) for name, settings in {"nothing": {}, **ADDITIONS}.items()}
    cases["all three"] = 256, everything
    crowded = {"site": {"devices": 100}}
    cases["nothing, 100 devices"] = 26, crowded
    cases["all three, 100 devices"] = 26, merge_configs(everything, crowded)
    rounds = [
        [measure_observer(episodes, 1, **settings) for episodes, settings in cases.values()]
        for _ in range(ROUND_COUNT)
    ]
    speeds = np.max(rounds, axis=0)
    for name, speed in zip(cases, speeds, strict=True):
        print_row(f"with {name}", f"{speed:,.0f} decisions/s, {speed / speeds[0]:.2f} x")


def run(runs: Path) -> None:
    single, vector = gym.make("FedoraOffloading-v0"), gym.make_vec("FedoraOffloading-v0", 256)
    print_row("gymnasium.make", f"{measure_gymnasium(single, 20_000):,.0f} decisions/s")
    print_row("gymnasium.make_vec, 256", f"{measure_gymnasium(vector, 1000):,.0f} decisions/s")
    print_row(
        "one decision at a time, 256 episodes", f"{measure_observer(256, 15):,.0f} decisions/s"
    )
    compare_additions()
