"""Learning speed on one core, beside stable-baselines3 with the same sizes and batches.

Rates are per second of CPU time. The two sides alternate, and each reports its median.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from benchmarks.common import print_row
from clients.algorithms.registry import build_algorithm
from clients.algorithms.regularizers import ProximalTerm
from clients.problems.base import make_problem
from clients.site import Site, flush_denormals
from clients.storage.buffers import Rollout, compute_n_step_returns
from fedora_flwr.config.loading import load_config
from fedora_flwr.config.schema import Config
from fedora_flwr.server.initialization import build_initial_model
from strategies.protocol import Request, RequestArrays

REPEAT_COUNT = 9
type Workload = Callable[[], object]


class NoiseEnv(gym.Env):
    """Fills the peer's buffer with observations of the right size."""

    def __init__(self, feature_count: int, action_space: gym.Space) -> None:
        self.observation_space = gym.spaces.Box(-1, 1, (feature_count,))
        self.action_space = action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.observation_space.sample(), {}

    def step(self, action: object) -> tuple:
        return self.observation_space.sample(), 0.1, False, False, {}


def compare_rates(label: str, unit: str, count: int, ours: Workload, theirs: Workload) -> None:
    """Each workload does `count` units of work. Its first call is a warm-up."""
    durations: dict[Workload, list[float]] = {ours: [], theirs: []}
    for _ in range(REPEAT_COUNT + 1):
        for workload, samples in durations.items():
            with flush_denormals():  # as at a site; the peer gets it too
                start_time = time.process_time()
                workload()
                samples.append(time.process_time() - start_time)
    our_rate, their_rate = (count / statistics.median(each[1:]) for each in durations.values())
    print_row(
        label, f"{our_rate:,.0f} {unit}/s against {their_rate:,.0f}: {our_rate / their_rate:.2f} x"
    )


def prepare_updates(config: Config, episodes: int, count: int) -> tuple[Workload, Rollout]:
    """Return a workload of `count` updates, with sampling and the proximal term, and its data."""
    problem = make_problem(config.build_site_configs()[:1])
    algorithm = build_algorithm(problem.spec, config)
    algorithm.set_parameters(build_initial_model(config, problem.spec))
    algorithm.start_round([ProximalTerm(config.strategy.mu)], np.random.default_rng(0))
    request = algorithm.build_request([episodes], None)
    replay = compute_n_step_returns(
        problem.collect_rollouts(algorithm.build_policy(), request)[0], 1
    )
    return lambda: algorithm.learn_from_replay(replay, replay.transition_count, count), replay


def prepare_peer(
    peer_class: type, env: gym.Env, layers: list[int], batch_size: int, count: int
) -> Workload:
    options = {"buffer_size": 1000, "learning_starts": 1000, "device": "cpu"}
    peer = peer_class("MlpPolicy", env, policy_kwargs={"net_arch": layers}, **options)
    peer.set_logger(Logger(None, []))
    peer.learn(500)
    return lambda: peer.train(count, batch_size)


def measure_dqn_td3(label: str, preset: str | None, count: int, *overrides: str) -> None:
    """The peer's DQN scores one row per observation; ours scores one per placement."""
    config = load_config(preset, overrides=["agent.gat.epochs=0", *overrides])
    ours, replay = prepare_updates(config, 40, count)
    spec, agent = make_problem(config.build_site_configs()[:1]).spec, config.agent
    choices = gym.spaces.Discrete(replay.action_masks[0].size)
    shares = gym.spaces.Box(-1, 1, (spec.continuous_count,))
    sizes = config.training.batch, count
    dqn = prepare_peer(DQN, NoiseEnv(spec.feature_count, choices), agent.dqn_layers, *sizes)
    td3 = prepare_peer(TD3, NoiseEnv(spec.actor_input_count, shares), agent.td3_layers, *sizes)
    compare_rates(f"DQN + TD3, {label}", "updates", count, ours, lambda: (dqn(), td3()))


def measure_sac(width: int, count: int) -> None:
    overrides = ["method=fedsac", "env.id=Pendulum-v1", f"agent.layers=[{width},{width}]"]
    config = load_config(overrides=[*overrides, "training.batch=256", "sac.policy_delay=1"])
    theirs = prepare_peer(SAC, gym.make("Pendulum-v1"), [width, width], 256, count)
    compare_rates(
        f"SAC, 2 x {width}", "updates", count, prepare_updates(config, 5, count)[0], theirs
    )


def measure_ppo(label: str, env_count: int, step_count: int, batch_size: int, epochs: int) -> None:
    """A site's whole round on CartPole-v1: acting, learning, and saving its state."""
    total = max(1024, env_count * step_count)
    training = {"steps": total, "envs": env_count, "cycles": total // (env_count * step_count)}
    ppo = {"batch": batch_size, "epochs": epochs, "max_gradient_norm": 0.5, "target_kl": None}
    agent = {"layers": [64, 64], "activation": "tanh"}
    overrides = {"method": "fedppo", "env.id": "CartPole-v1", "agent": agent}
    config = load_config(overrides=overrides | {"training": training, "ppo": ppo})
    request = Request(
        kind="round", run_id="benchmark", sites=[], round=1, train=True, mu=config.strategy.mu
    )
    options = {"n_steps": step_count, "batch_size": batch_size, "n_epochs": epochs}
    peer = PPO("MlpPolicy", make_vec_env("CartPole-v1", env_count), device="cpu", **options)
    peer.set_logger(Logger(None, []))
    with tempfile.TemporaryDirectory() as directory:
        site = Site(config.build_site_configs()[:1], Path(directory))
        arrays = RequestArrays(build_initial_model(config, site.problem.spec))
        compare_rates(
            f"PPO, {label}",
            "steps",
            total,
            lambda: site.handle_request(request, arrays),
            lambda: peer.learn(total),
        )


def run(runs: Path) -> None:
    torch.set_num_threads(1)
    measure_dqn_td3("default, frozen GAT", None, 120, "agent.gat.frozen=true")
    measure_dqn_td3("default", None, 120)
    measure_dqn_td3("paper sizes", "paper", 8)
    measure_sac(64, 100)
    measure_sac(256, 30)
    measure_ppo("RL Zoo's settings", 8, 32, 256, 20)
    measure_ppo("stable-baselines3's defaults", 1, 2048, 64, 10)
