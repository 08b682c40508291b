"""Estimates the duration of a run with an update per step, from one episode and a few updates."""

import os
import time

import torch

from clients.algorithms.registry import build_algorithm
from clients.problems.base import make_problem
from clients.seeding import RngStream, create_rng
from clients.storage.buffers import compute_n_step_returns
from fedora_flwr.config.schema import Config
from fedora_flwr.server.initialization import build_initial_model

TIMED_UPDATE_COUNT = 8


def estimate_duration(config: Config, pooled: bool, rounds: int) -> str:
    sites = config.build_site_configs()
    learner_count = 1 if pooled else len(sites)
    episodes = sum(site.training.episodes for site in sites) / (len(sites) if pooled else 1)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # as at a site
    try:
        round_s = episodes * _measure_episode_s(config, pooled) * config.strategy.participation
    finally:
        torch.set_num_threads(thread_count)
    cores = min(learner_count, len(os.sched_getaffinity(0)))
    return (
        f"Expect about {_format_duration(rounds * round_s / cores)} on {cores} free CPU core(s): "
        f"{rounds} rounds of {_format_duration(round_s / cores)}, "
        f"{_format_duration(rounds * round_s)} of CPU"
    )


def _measure_episode_s(config: Config, pooled: bool) -> float:
    """One learner's CPU time for an episode and its updates. Untrained weights are as fast."""
    gat = config.agent.gat.model_copy(update={"epochs": 0})
    agent = config.agent.model_copy(update={"gat": gat})
    config = config.model_copy(update={"agent": agent, "init": None})
    sites = config.build_site_configs()[: None if pooled else 1]
    problem = make_problem(sites)
    algorithm = build_algorithm(problem.spec, config)
    algorithm.set_parameters(build_initial_model(config, problem.spec))
    algorithm.start_round((), create_rng(RngStream.TRAIN, config.seed))
    for update_count in (config.training.policy_delay, TIMED_UPDATE_COUNT):  # the first warms up
        start_time = time.thread_time()
        request = algorithm.build_request([1] * len(sites), None)
        rollout, _ = problem.collect_rollouts(algorithm.build_policy(), request)
        collected_time, step_count = time.thread_time(), rollout.transition_count
        if algorithm.on_policy:
            algorithm.learn_from_rollout(rollout)
        else:
            algorithm.learn_from_replay(
                compute_n_step_returns(rollout, 1), step_count, update_count
            )
    repeats = 1 if algorithm.on_policy else step_count / TIMED_UPDATE_COUNT
    return collected_time - start_time + repeats * (time.thread_time() - collected_time)


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
