"""Random streams. Each is derived from its purpose, so none needs storing and none can overlap."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from clients.settings import SiteConfig


class RngStream(IntEnum):
    TRAIN = 1
    TUNE = 2  # the grid search of the tuned baselines
    VALIDATE = 3  # the learning curve, and model selection
    TEST = 4  # the reported metrics, and nothing else
    INITIALISE = 5
    PRETRAIN = 6
    BASELINE = 7
    TORCH = 8  # the global generators, for dropout and for users' code


def create_rng(
    stream: RngStream, seed: int, site: int = 0, round_index: int = 0
) -> np.random.Generator:
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(stream, site, round_index))
    )


def create_held_out_rng(stream: RngStream, site: SiteConfig) -> np.random.Generator:
    """Independent of the run's seed, so that all runs are evaluated on the same episodes."""
    return create_rng(stream, site.evaluation.seed, site.index)


def count_held_out_episodes(split: RngStream, site: SiteConfig) -> int:
    """Test and validation episodes are divided among the sites; each gets at least one."""
    evaluation = site.evaluation
    if split == RngStream.TUNE:
        return evaluation.tuning_episodes
    total = evaluation.episodes if split == RngStream.TEST else evaluation.validation_episodes
    return max(1, len(range(site.index, total, site.sites)))


@contextmanager
def seed_global_generators(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch, `random` and `numpy.random`, and restore their CPU states afterwards."""
    import torch

    seed = int(rng.integers(2**32))
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])
