"""Deadlines for training episodes that differ between applications, and are close to binding."""

import numpy as np

from envs.offloading.baselines.heuristics import Greedy
from envs.offloading.metrics import compute_delays
from envs.offloading.simulator.state import SimulatorState

DEADLINE_FACTORS = (0.85, 1.3)  # times the application's delay under `sjf`
TIGHT_APP_COUNT = 3  # expected per arrival batch; the other applications keep their deadlines


def tighten_deadlines(
    state: SimulatorState, rng: np.random.Generator, probability: float, copy_count: int = 1
) -> None:
    """Change each episode with `probability`. Its `copy_count` copies get equal deadlines."""
    Greedy(order="shortest_first")(state)
    apps = state.apps[: len(state.apps) // copy_count]
    is_changed = rng.random(len(state.episodes))[apps["episode"]] < probability
    app_counts = np.bincount(apps["episode"])[apps["episode"]]
    is_changed &= rng.random(len(apps)) < TIGHT_APP_COUNT / np.minimum(app_counts, 10)
    deadlines_s = compute_delays(state)[: len(apps)] * rng.uniform(*DEADLINE_FACTORS, len(apps))
    is_changed &= deadlines_s > 0
    state.apps["deadline_s"] = np.tile(
        np.where(is_changed, deadlines_s, apps["deadline_s"]), copy_count
    )
