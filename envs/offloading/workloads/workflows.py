"""Data augmentation: graphs to train on beside a site's files, so that a policy generalises.

The paper's six families have one entry task, one item per task and tasks of similar size. Real
workflows have stages of very unequal work, and large device inputs that several tasks read.
Many other applications are short pipelines of similar tasks.
"""

from itertools import pairwise

import numpy as np

from envs.model.graphs import DEVICE, Graphs

WORKFLOW_TASKS, PIPELINE_TASKS = (4, 100), (3, 13)  # log-uniform
PIPELINE_PROBABILITY = 0.25  # the other graphs are workflows
OUTLIER_DATA_FACTORS = (0.3, 30)  # on the reference graph's data per task; log-uniform
OUTLIER_DATA_PROBABILITY = 0.2  # the other graphs keep about the reference's data per task
MIXED_STAGE_PROBABILITY = 0.25  # that a workflow runs several programs in one stage


def generate_similar_graph(rng: np.random.Generator, reference: Graphs) -> Graphs:
    """Return a random graph with about the work and, usually, the data per task of `reference`."""
    graph = (
        _generate_pipeline(rng) if rng.random() < PIPELINE_PROBABILITY else _generate_workflow(rng)
    )
    return _rescale_graph(rng, graph, reference)


def compute_mean_task_count() -> float:
    """Return the mean task count of `generate_similar_graph`, before counts are rounded down."""
    means = [(high - low) / np.log(high / low) for low, high in (PIPELINE_TASKS, WORKFLOW_TASKS)]
    return float(np.dot(means, [PIPELINE_PROBABILITY, 1 - PIPELINE_PROBABILITY]))


def distort_graph(rng: np.random.Generator, reference: Graphs) -> Graphs:
    """Return `reference` with log-normal noise on its cycles and item sizes."""
    sigma = rng.uniform(0, 0.8)
    graph = reference._replace(
        cycles=reference.cycles * rng.lognormal(0, sigma, len(reference.cycles)),
        item_bytes=reference.item_bytes * rng.lognormal(0, sigma, len(reference.item_bytes)),
    )
    return _rescale_graph(rng, graph, reference)


def _generate_pipeline(rng: np.random.Generator) -> Graphs:
    """A chain of similar tasks, with an optional input and an optional result."""
    count, sigma = int(_sample_log_uniform(rng, *PIPELINE_TASKS)), max(0, rng.uniform(-0.3, 0.6))
    has_input, has_result = rng.random(2) < 0.7
    # Each item goes from one task to the next, and the device is the source and the sink.
    producers = np.arange(DEVICE if has_input else 0, count if has_result else count - 1)
    is_result = producers == count - 1
    return Graphs(
        task_counts=np.array([count]),
        cycles=rng.lognormal(0, sigma, count),
        edges=np.array(list(pairwise(range(count)))),
        item_counts=np.array([len(producers)]),
        item_bytes=rng.lognormal(0, 2 * sigma, len(producers)),
        item_producers=producers,
        item_is_result=is_result,
        reads=np.column_stack([np.arange(len(producers)), producers + 1])[~is_result],
    )


def _generate_workflow(rng: np.random.Generator) -> Graphs:
    count = int(_sample_log_uniform(rng, *WORKFLOW_TASKS))
    stage_indices = np.repeat(np.arange(count), _sample_stage_widths(rng, count))
    edges = _sample_dependencies(rng, _group_indices(stage_indices))
    program_indices = _sample_programs(rng, stage_indices)
    producers, is_result, reads, kinds = _sample_items(rng, stage_indices, program_indices, edges)
    input_factors = np.where(producers == DEVICE, _sample_log_uniform(rng, 0.5, 200), 1.0)
    return Graphs(
        task_counts=np.array([count]),
        cycles=_sample_sizes(rng, program_indices, max_sigma=1.8)
        * _sample_work_factors(rng, program_indices),
        edges=edges,
        item_counts=np.array([len(producers)]),
        item_bytes=_sample_sizes(rng, kinds, max_sigma=2.5) * input_factors,
        item_producers=producers,
        item_is_result=is_result,
        reads=reads,
    )


def _sample_stage_widths(rng: np.random.Generator, count: int) -> np.ndarray:
    """`count` widths that add up to `count`; the last ones are 0."""
    max_width = rng.choice([0.0, count, _sample_log_uniform(rng, 1.5, count)], p=[0.08, 0.08, 0.84])
    widths = rng.uniform(1 + max_width / 4, 1 + max_width, count).astype(np.int64)
    widths[rng.random(count) < rng.uniform(0, 0.6)] = 1
    for stage in np.flatnonzero(rng.random(count - 1) < rng.uniform(0, 0.7)):
        widths[stage + 1] = widths[stage]
    return np.diff(widths.cumsum().clip(max=count), prepend=0)


def _sample_programs(rng: np.random.Generator, stage_indices: np.ndarray) -> np.ndarray:
    """Return each task's program index. A program's tasks are consecutive, in one stage."""
    split_probability = rng.random() * (rng.random() < MIXED_STAGE_PROBABILITY)
    changes = (np.diff(stage_indices) > 0) | (
        rng.random(len(stage_indices) - 1) < split_probability
    )
    return np.append(0, changes.cumsum())


def _group_indices(labels: np.ndarray) -> list[np.ndarray]:
    return np.split(np.arange(len(labels)), np.flatnonzero(np.diff(labels)) + 1)


def _sample_dependencies(rng: np.random.Generator, stages: list[np.ndarray]) -> np.ndarray:
    """Connect consecutive stages column by column or at random; some edges skip stages."""
    count, irregularity = stages[-1][-1] + 1, rng.random()
    adjacency = np.zeros((count, count), np.bool_)
    for previous, stage in pairwise(stages):
        columns = np.arange(max(len(previous), len(stage)))
        if rng.random() < irregularity:
            parent_count = rng.integers(1, 4)
            adjacency[rng.choice(previous, (parent_count, len(stage))), stage] = True
        else:
            adjacency[
                previous[columns * len(previous) // len(columns)],
                stage[columns * len(stage) // len(columns)],
            ] = True
        if rng.random() < irregularity / 2:
            adjacency[rng.integers(stage[0], size=len(stage)), stage] = True
    if rng.random() < 0.2:
        adjacency[:, rng.random(count) < 0.2] = False  # adds entry tasks and components
    return np.argwhere(adjacency)


def _sample_items(
    rng: np.random.Generator,
    stage_indices: np.ndarray,
    program_indices: np.ndarray,
    edges: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the items' producers, their result flags, the reads, and the items' kinds.

    Items of one kind, such as the outputs of one program, have similar sizes.
    """
    items: list[tuple[int, bool, list[int], int]] = []
    per_edge, has_files = rng.random(2) < (0.5, 0.55)
    for task, program in enumerate(program_indices.tolist()):
        readers = edges[edges[:, 0] == task, 1].tolist()
        groups = [[reader] for reader in readers] if per_edge else [readers] * bool(readers)
        items += [(task, False, group, 4 * program) for group in groups]
        if has_files and (not readers or rng.random() < 0.2):
            items.append((task, True, [], 4 * program + 1))
    for program, tasks in enumerate(_group_indices(program_indices) if has_files else []):
        has_private, has_shared = rng.random(2) < (
            (0.7, 0.5) if stage_indices[tasks[0]] == 0 else (0.1, 0.15)
        )
        if has_private:
            items += [(DEVICE, False, [task], 4 * program + 2) for task in tasks.tolist()]
        if has_shared:
            parts = np.array_split(tasks, min(len(tasks), int(rng.integers(1, 4))))
            items += [(DEVICE, False, part.tolist(), 4 * program + 3) for part in parts]
    reads = [(item, task) for item, (_, _, readers, _) in enumerate(items) for task in readers]
    producers, is_result, kinds = (
        np.array([item[column] for item in items], np.int64) for column in (0, 1, 3)
    )
    return producers, is_result.astype(np.bool_), np.array(reads, np.int64).reshape(-1, 2), kinds


def _sample_sizes(rng: np.random.Generator, kinds: np.ndarray, max_sigma: float) -> np.ndarray:
    """Log-normal sizes, with one sigma between the kinds and a smaller one within each."""
    between_sigma, within_sigma = rng.uniform(0, max_sigma), max(0, rng.uniform(-0.3, 1.1))
    by_kind = rng.lognormal(0, between_sigma, kinds.max(initial=0) + 1)
    return by_kind[kinds] * rng.lognormal(0, within_sigma, len(kinds))


def _sample_work_factors(rng: np.random.Generator, program_indices: np.ndarray) -> np.ndarray:
    """A factor on each task's cycles: small for programs that only split or merge data."""
    is_auxiliary = rng.random(len(program_indices)) < rng.choice([0.0, 0.45], p=[0.8, 0.2])
    return np.where(is_auxiliary[program_indices], _sample_log_uniform(rng, 0.001, 0.03), 1.0)


def _rescale_graph(rng: np.random.Generator, graph: Graphs, reference: Graphs) -> Graphs:
    def rescale_sizes(sizes: np.ndarray, reference_sizes: np.ndarray, sigma: float) -> np.ndarray:
        if not (sizes.any() and reference_sizes.any()):
            return np.zeros_like(sizes)
        total = reference_sizes.sum() * len(graph.cycles) / len(reference.cycles)
        return sizes * (total / sizes.sum() * rng.lognormal(0, sigma))

    data_factor = (
        _sample_log_uniform(rng, *OUTLIER_DATA_FACTORS)
        if rng.random() < OUTLIER_DATA_PROBABILITY
        else 1.0
    )
    return graph._replace(
        cycles=rescale_sizes(graph.cycles, reference.cycles, 0.1),
        item_bytes=rescale_sizes(graph.item_bytes, reference.item_bytes, 0.5) * data_factor,
    )


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()
