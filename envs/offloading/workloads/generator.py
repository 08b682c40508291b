"""The six graph families of the paper's Fig. 3."""

import math
from typing import get_args

import numpy as np

from envs.common.compiled import compiled
from envs.model.graphs import Graphs
from envs.model.settings import Family, WorkloadSettings

FAMILIES: tuple[str, ...] = get_args(Family)
LINEAR, BRANCHING, GRID, STAR, TREE, MIXED = range(len(FAMILIES))
NO_PARENT = -1


def sample_families(
    rng: np.random.Generator, count: int, site_family: int, probability: float
) -> np.ndarray:
    """Draw `site_family` with `probability`, and otherwise one of the other five families."""
    other_families = (site_family + rng.integers(1, len(FAMILIES), count)) % len(FAMILIES)
    return np.where(rng.random(count) < probability, site_family, other_families)


def generate_graphs(
    rng: np.random.Generator,
    families: np.ndarray,
    workload: WorkloadSettings,
    task_counts: np.ndarray | None = None,
) -> Graphs:
    """One graph per entry of `families`. Each task makes one item, read by all its successors."""
    if task_counts is None:
        task_counts = rng.integers(*workload.tasks, size=len(families), endpoint=True)
    total_tasks = int(task_counts.sum())
    parents = np.full((total_tasks, 4), NO_PARENT)
    _connect_graphs(families, task_counts, rng.random((total_tasks, 3)), parents)
    child_indices, column = np.nonzero(parents != NO_PARENT)
    edges = np.stack([parents[child_indices, column], child_indices], axis=1)
    return Graphs(
        task_counts=task_counts,
        cycles=rng.uniform(*workload.cycles, total_tasks),
        edges=edges,
        item_counts=task_counts,
        item_bytes=rng.uniform(*workload.output_bytes, total_tasks),
        item_producers=np.arange(total_tasks),
        item_is_result=np.bincount(edges[:, 0], minlength=total_tasks) == 0,
        reads=edges,
    )


@compiled
def _connect_graphs(
    families: np.ndarray, task_counts: np.ndarray, uniforms: np.ndarray, parents: np.ndarray
) -> None:
    root = 0
    for graph in range(len(families)):
        end = root + task_counts[graph]
        while root < end - 1:
            family, piece_end = families[graph], end
            if family == MIXED:
                # Subgraphs of 4 to 8 tasks from the other families, connected in series.
                family = int(uniforms[root, 2] * MIXED)
                piece_end = min(end, root + 4 + int(uniforms[root + 1, 2] * 5))
            _connect_tasks(family, root, piece_end, uniforms, parents)
            root = piece_end - 1
        root = end


@compiled
def _connect_tasks(
    family: int, root: int, end: int, uniforms: np.ndarray, parents: np.ndarray
) -> None:
    """Fill `parents` for the tasks after `root` and before `end`."""
    if family == BRANCHING:
        _connect_fork_join(root, end, uniforms, parents)
        return
    width = math.ceil(math.sqrt(end - root))
    child_count = 2 + int(uniforms[root, 0] * 2)
    for task in range(root + 1, end):
        position = task - root
        if family == LINEAR:
            parents[task, 0] = task - 1
        elif family == STAR:
            parents[task, 0] = root
        elif family == TREE:
            parents[task, 0] = root + (position - 1) // child_count
        else:
            parents[task, 0] = task - 1 if position % width else NO_PARENT
            parents[task, 1] = task - width if position >= width else NO_PARENT


@compiled
def _connect_fork_join(fork: int, end: int, uniforms: np.ndarray, parents: np.ndarray) -> None:
    """Stages of 2 to 4 parallel branches, 1 to 3 tasks long, that meet in one task."""
    while fork < end - 1:
        branch_count = 2 + int(uniforms[fork, 0] * 3)
        join = min(end - 1, fork + 1 + branch_count * (1 + int(uniforms[fork, 1] * 3)))
        for task in range(fork + 1, join):
            parents[task, 0] = max(fork, task - branch_count)
        for branch in range(min(branch_count, max(1, join - fork - 1))):
            parents[join, branch] = join - 1 - branch
        fork = join
