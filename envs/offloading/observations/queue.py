"""What waits behind each application, when whole applications are decided one after another."""

import math

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.simulator.load import compute_capacity_hz
from envs.offloading.simulator.state import NONE, SimulatorState, build_record_dtype

# The later applications of the same arrival batch. To meet their deadlines, they need the servers
# from `latest_start_s` on.
QUEUE = build_record_dtype(floats="app_count cycles latest_start_s")
DEVICE_UTILIZATION = 0.5  # assumed of a waiting application's device, until its deadline


def compute_queues(state: SimulatorState) -> np.ndarray:
    """Return a `QUEUE` record for each application."""
    queues = np.zeros(len(state.apps), QUEUE)
    _fill_queues(state, queues)
    return queues


@compiled
def _fill_queues(state: SimulatorState, queues: np.ndarray) -> None:
    app_count, cycles, latest_start_s, batch = 0.0, 0.0, math.inf, NONE
    for index in range(len(state.tasks) - 1, -1, -1):
        task = state.tasks[index]
        if task.step:
            continue
        app, queue = state.apps[task.app], queues[task.app]
        if app.arrival_batch != batch:
            app_count, cycles, latest_start_s, batch = 0.0, 0.0, math.inf, app.arrival_batch
        queue.app_count, queue.cycles, queue.latest_start_s = app_count, cycles, latest_start_s
        app_count, cycles = app_count + 1, cycles + app.cycles
        device_hz = DEVICE_UTILIZATION * state.devices[app.episode, app.device].cpu_hz
        server_cycles = max(0.0, app.cycles - device_hz * app.deadline_s)
        latest_start_s = min(latest_start_s, app.release_s + app.deadline_s)
        latest_start_s -= server_cycles / compute_capacity_hz(state, app.episode)
