"""Test returns of PPO and SAC with 4 sites on control tasks, beside stable-baselines3 (SB3).

Both sides have the same network sizes, minibatch size and total of environment steps. Both select
a checkpoint on the same validation episodes, and are scored on the same test episodes.
"""

import json
import pickle
import statistics
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.common import print_row, train_once
from clients.problems.environments import compute_returns
from clients.seeding import RngStream, count_held_out_episodes, create_held_out_rng
from fedora_flwr.config.loading import load_config
from fedora_flwr.config.schema import Config
from fedora_flwr.runs.directory import RunDirectory

SEEDS = (0, 1, 2)
CHECKPOINT_COUNT = 10
SB3_CLASSES: dict[str, Any] = {"ppo": PPO, "sac": SAC}


class Task(NamedTuple):
    method: str
    sb3_env_count: int
    sb3_settings: dict[str, Any]
    sb3_normalize: bool = False


# PPO has RL Zoo's settings. Where those have minibatches of 64, the learning rate is 1e-3
# instead of 3e-4, because minibatches of 256 leave a quarter of the gradient steps.
TASKS = {
    "CartPole-v1": Task(
        "fedppo",
        8,
        {"n_steps": 32, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        | {"learning_rate": LinearSchedule(1e-3, 0, 1), "clip_range": LinearSchedule(0.2, 0, 1)},
    ),
    "Acrobot-v1": Task(
        "fedppo",
        16,
        {"n_steps": 256, "n_epochs": 4, "gae_lambda": 0.94, "learning_rate": 1e-3},
        sb3_normalize=True,
    ),
    "LunarLander-v3": Task(
        "fedppo",
        16,
        {"n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98}
        | {"ent_coef": 0.01, "learning_rate": 1e-3},
    ),
    # RL Zoo's SAC takes more steps, so this has our faster settings and our total of updates.
    "Pendulum-v1": Task(
        "fedsac",
        2,
        {"learning_rate": LinearSchedule(6e-3, 2e-3, 1), "gamma": 0.98, "tau": 0.05, "n_steps": 3},
    ),
}


def count_total_steps(config: Config) -> int:
    assert config.training.steps is not None
    return config.sites * config.rounds * config.training.steps


def train_sb3(directory: Path, config: Config, task: Task) -> None:
    """Write checkpoints to `directory`, unless that has been done."""
    if (marker := directory / "finished").exists():
        return
    # Given an id, SB3 sets a `render_mode`, which makes LunarLander several times slower.
    env = make_vec_env(partial(gym.make, str(config.env.id)), task.sb3_env_count, config.seed)
    model = SB3_CLASSES[config.agent.kind](
        "MlpPolicy",
        VecNormalize(env) if task.sb3_normalize else env,
        batch_size=config.ppo.batch if config.agent.kind == "ppo" else config.training.batch,
        policy_kwargs={"net_arch": list(config.agent.layers)},
        seed=config.seed,
        device="cpu",
        **task.sb3_settings,
    )
    total_steps = count_total_steps(config)
    interval = total_steps // task.sb3_env_count // CHECKPOINT_COUNT
    model.learn(total_steps, CheckpointCallback(interval, str(directory), save_vecnormalize=True))
    model.save(directory / f"rl_model_{total_steps}_steps.zip")  # includes the last update
    marker.touch()


def evaluate_sb3(checkpoint: Path, config: Config, task: Task, split: RngStream) -> float:
    """The mean return of the deterministic policy on all the sites' episodes of `split`."""
    # Acting needs no `n_steps`, and SB3 warns when it loads a SAC model that has one above 1.
    overrides = {"n_steps": 1} if config.agent.kind == "sac" else None
    model = SB3_CLASSES[config.agent.kind].load(checkpoint, device="cpu", custom_objects=overrides)
    normalize = np.asarray
    if task.sb3_normalize:
        name = checkpoint.stem.replace("rl_model", "rl_model_vecnormalize")
        normalize = pickle.loads(checkpoint.with_name(f"{name}.pkl").read_bytes()).normalize_obs
    returns = [
        compute_returns(
            site.env,
            count_held_out_episodes(split, site),
            lambda _, observations: model.predict(normalize(observations), deterministic=True)[0],
            create_held_out_rng(split, site),
        )
        for site in config.build_site_configs()
    ]
    return float(np.concatenate(returns).mean())


def measure_sb3_return(runs: Path, env_id: str, seed: int) -> float:
    directory, task = runs / f"{env_id}-sb3-{seed}", TASKS[env_id]
    if not (record := directory / "test.json").exists():
        config = load_config(overrides={"method": task.method, "env.id": env_id, "seed": seed})
        train_sb3(directory, config, task)
        # Latest first: of equal checkpoints `max` returns the first, and a run keeps its latest.
        checkpoints = sorted(directory.glob("*.zip"), key=lambda p: -int(p.stem.split("_")[-2]))
        best = max(checkpoints, key=lambda p: evaluate_sb3(p, config, task, RngStream.VALIDATE))
        test_return = evaluate_sb3(best, config, task, RngStream.TEST)
        record.write_text(json.dumps({"checkpoint": best.name, "return": test_return}))
    return json.loads(record.read_text())["return"]


def train_federated(runs: Path, env_id: str, seed: int) -> RunDirectory:
    directory = RunDirectory(runs / f"{env_id}-{seed}")
    if not directory.is_finished:
        settings = f"method={TASKS[env_id].method}", f"env.id={env_id}", f"seed={seed}"
        train_once(directory.path, *settings)
    return directory


def format_returns(returns: list[float]) -> str:
    return f"{statistics.mean(returns):.1f} ({', '.join(f'{each:.1f}' for each in returns)})"


def run(runs: Path) -> None:
    torch.set_num_threads(1)
    (runs := runs / "control").mkdir(exist_ok=True)
    for env_id, task in TASKS.items():
        directories = [train_federated(runs, env_id, seed) for seed in SEEDS]
        federated_returns = [each.read_summary()["test"]["return"] for each in directories]
        sb3_returns = [measure_sb3_return(runs, env_id, seed) for seed in SEEDS]
        total_steps = count_total_steps(directories[0].read_config())
        print_row(
            f"{task.method}, {env_id}, {total_steps:,} steps",
            f"{format_returns(federated_returns)} against {format_returns(sb3_returns)}",
        )
