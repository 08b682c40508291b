"""Many task graphs as flat arrays: what the generator and the readers hand to the simulator."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

DEVICE = -1  # the producer of an item that the device holds from the start


class Graphs(NamedTuple):
    """Tasks and items are numbered through all the graphs, one graph after another."""

    task_counts: np.ndarray  # [graphs]
    cycles: np.ndarray  # [tasks]
    edges: np.ndarray  # [dependencies, 2]: earlier task, later task
    item_counts: np.ndarray  # [graphs]
    item_bytes: np.ndarray  # [items]
    item_producers: np.ndarray  # [items]: a task or DEVICE
    item_is_result: np.ndarray  # [items]
    reads: np.ndarray  # [reads, 2]: item, task


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    """Where each run begins when runs of these lengths lie end to end."""
    return np.cumsum(counts) - counts


def concatenate_graphs(parts: Sequence[Graphs]) -> Graphs:
    joined = Graphs(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))
    item_counts = np.array([len(part.item_bytes) for part in parts])
    first_task = compute_offsets(np.array([len(part.cycles) for part in parts]))
    first_item_and_task = np.stack([compute_offsets(item_counts), first_task], axis=1)
    joined.edges[:] += np.repeat(first_task, [len(part.edges) for part in parts])[:, None]
    joined.reads[:] += np.repeat(first_item_and_task, [len(part.reads) for part in parts], axis=0)
    made_by_task = joined.item_producers != DEVICE
    joined.item_producers[made_by_task] += np.repeat(first_task, item_counts)[made_by_task]
    return joined
