"""The Gantt chart of a run's final policy on one test episode."""

import numpy as np

from clients.seeding import RngStream, create_held_out_rng
from envs.offloading.plan import build_episode_plan
from envs.offloading.workloads.workload import Workload, get_server_names
from envs.plotting.gantt import render_gantt
from fedora_flwr.config.layers import Layer
from fedora_flwr.inference.policy import load_policy
from fedora_flwr.runs.directory import RunDirectory

MAX_CHART_TASKS = 3000  # more are illegible, and slow to draw
# A deployed site's input files are not on the server.
GENERATED_WORKLOAD: Layer = {
    "workload.files": [],
    "workload.history": None,
    "channel.trace": None,
    "channel.mobility": None,
}


def render_policy_episode(directory: RunDirectory, is_deployed: bool) -> np.ndarray | None:
    """An RGB image of an episode of site 0. None if the episode exceeds MAX_CHART_TASKS."""
    # `serial` timing produces no schedule.
    overrides = {"site.timing": "timeline"} | (GENERATED_WORKLOAD if is_deployed else {})
    # The modules are those that this process has just trained with.
    policy = load_policy(directory.path, overrides, trust_code=True)
    site = policy.settings
    state = Workload(site, site.index).sample(create_held_out_rng(RngStream.TEST, site), 1)
    if len(state.tasks) > MAX_CHART_TASKS:
        return None
    policy.schedule_episodes(state)
    return render_gantt(build_episode_plan(state, get_server_names(site.site), len(state.tasks)))
