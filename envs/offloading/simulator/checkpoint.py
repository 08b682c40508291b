"""Checkpoints within an episode, so that a changed plan is replayed only from the change on.

A checkpoint is a copy of the state, of which only what the dynamics modify is kept up to date.
"""

import numpy as np

from envs.common.compiled import compiled
from envs.offloading.simulator.state import DOWN, NONE, UP, Record, SimulatorState


@compiled
def copy_progress(source: SimulatorState, target: SimulatorState, decisions: np.ndarray) -> None:
    """Copy the modifiable values that committing `decisions` (records with a `task`) reads.

    The states hold one episode under `timeline` timing. `decisions` includes every uncommitted
    task of each of its applications.
    """
    for index, server in enumerate(source.servers[0]):
        target.servers[0, index] = server
        segments = source.load_profiles[0, index][: server.segment_count]
        copy_records(segments, target.load_profiles[0, index])
    for index in range(source.shared_links.shape[1]):
        for direction in (DOWN, UP):
            link = target.shared_links[0, index, direction] = source.shared_links[
                0, index, direction
            ]
            _copy_segments(source, target, link)
    app_index = NONE
    for decision in decisions:
        task = source.tasks[decision.task]
        target.tasks[decision.task].released_s = task.released_s
        for read in range(task.first_read, task.end_read):
            _copy_replicas(source, target, source.reads[read])
        for item in range(task.first_write, task.end_write):
            _copy_replicas(source, target, item)
        if task.app != app_index:
            app_index = task.app
            target.apps[app_index] = source.apps[app_index]
            _copy_device(source, target, source.apps[app_index].device)


@compiled
def copy_records(source: np.ndarray, target: np.ndarray) -> None:
    """`target[: len(source)] = source`, without the temporary that Numba may allocate."""
    for index in range(len(source)):
        target[index] = source[index]


@compiled
def _copy_replicas(source: SimulatorState, target: SimulatorState, item: int) -> None:
    target.replicas[item, DOWN] = source.replicas[item, DOWN]
    target.replicas[item, UP] = source.replicas[item, UP]
    for server in range(source.forwards.shape[1]):
        target.forwards[item, server] = source.forwards[item, server]


@compiled
def _copy_device(source: SimulatorState, target: SimulatorState, device: int) -> None:
    target.devices[0, device] = source.devices[0, device]
    for index, resource in enumerate(source.resources[0, device]):
        target.resources[0, device, index] = resource
        _copy_segments(source, target, resource)


@compiled
def _copy_segments(source: SimulatorState, target: SimulatorState, resource: Record) -> None:
    first, end = resource.first_segment, resource.first_segment + resource.segment_count
    copy_records(source.device_segments[first:end], target.device_segments[first:end])
