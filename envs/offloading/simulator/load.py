"""The offered load: work that has recently arrived, as a fraction of the servers' capacity.

It is an exponential moving average, so a live scheduler keeps one number.
"""

import math

from envs.common.compiled import compiled
from envs.offloading.simulator.state import SimulatorState

TIME_CONSTANT_S = 4.0


@compiled
def decay_offered_load(load: float, elapsed_s: float) -> float:
    """Return the load that an arrival sees `elapsed_s` after the previous one."""
    return load * math.exp(-elapsed_s / TIME_CONSTANT_S)


@compiled
def update_offered_load(load: float, elapsed_s: float, cycles: float, capacity_hz: float) -> float:
    """Return the load after an arrival of `cycles`, `elapsed_s` after the previous one."""
    return decay_offered_load(load, elapsed_s) + cycles / capacity_hz / TIME_CONSTANT_S


@compiled
def compute_capacity_hz(state: SimulatorState, episode_index: int) -> float:
    """Of the edge servers: a cloud has no capacity to compete for."""
    capacity_hz = 0.0
    for server in state.servers[episode_index]:
        capacity_hz += 0.0 if server.is_cloud else server.cpu_hz
    return capacity_hz


@compiled
def count_edge_servers(state: SimulatorState, episode_index: int) -> int:
    count = state.servers.shape[1]
    if state.episodes[episode_index].has_cloud:
        for server in state.servers[episode_index]:
            count -= server.is_cloud
    return count


@compiled
def fill_offered_loads(state: SimulatorState) -> None:
    """Give each application the load of the arrival batches before its own."""
    for episode_index, episode in enumerate(state.episodes):
        capacity_hz, load = compute_capacity_hz(state, episode_index), 0.0
        for index in range(episode.first_app + 1, episode.end_app):
            previous, app = state.apps[index - 1], state.apps[index]
            if app.arrival_batch != previous.arrival_batch:
                load = update_offered_load(load, 0.0, previous.cycles, capacity_hz)
                load = decay_offered_load(load, app.release_s - previous.release_s)
            app.offered_load = load
