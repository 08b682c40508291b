"""Task graphs as the input of a graph encoder. NumPy only."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envs.model.graphs import DEVICE, Graphs, compute_offsets

# Each is 2 log(1 + x) - 1.2. Cycles and bytes are relative to the mean of the task's graph.
NODE_FEATURE_NAMES = ("relative_cycles", "relative_output_bytes", "out_degree", "in_degree")


class GraphBatch(NamedTuple):
    """Disjoint graphs in torch-geometric's layout. The nodes of each graph are consecutive."""

    node_features: np.ndarray  # [nodes, features]
    edge_index: np.ndarray  # [2, edges]: messages pass from a successor to its predecessor
    node_counts: np.ndarray  # [graphs]

    @property
    def graph_indices(self) -> np.ndarray:
        """The graph of each node: torch-geometric's `batch`."""
        return np.repeat(np.arange(len(self.node_counts)), self.node_counts)


NO_GRAPHS = GraphBatch(
    np.zeros((0, len(NODE_FEATURE_NAMES)), np.float32),
    np.zeros((2, 0), np.int64),
    np.zeros(0, np.int64),
)


def build_graph_batch(graphs: Graphs) -> GraphBatch:
    degrees = [np.bincount(ends, minlength=len(graphs.cycles)) for ends in graphs.edges.T]
    features = 2 * np.log1p(np.stack([*compute_relative_sizes(graphs), *degrees], axis=1)) - 1.2
    edge_index = np.array(graphs.edges.T[::-1], np.int64, order="C")
    return GraphBatch(features.astype(np.float32), edge_index, np.array(graphs.task_counts))


def compute_relative_sizes(graphs: Graphs) -> tuple[np.ndarray, np.ndarray]:
    """Each task's cycles and output bytes over the mean of its graph, so free of units."""
    produced = graphs.item_producers != DEVICE
    output_bytes = np.bincount(
        graphs.item_producers[produced], graphs.item_bytes[produced], len(graphs.cycles)
    )
    graph_indices = np.repeat(np.arange(len(graphs.task_counts)), graphs.task_counts)

    def divide_by_mean(values: np.ndarray) -> np.ndarray:
        means = (np.bincount(graph_indices, values) / graphs.task_counts)[graph_indices]
        return values / np.where(means > 0, means, 1)

    return divide_by_mean(graphs.cycles), divide_by_mean(output_bytes)


def concatenate_graph_batches(batches: Sequence[GraphBatch]) -> tuple[GraphBatch, np.ndarray]:
    """Return the joined batch, and the index of each part's first node in it."""
    offsets = compute_offsets(np.array([len(batch.node_features) for batch in batches]))
    edges = [batch.edge_index + offset for batch, offset in zip(batches, offsets, strict=True)]
    joined = GraphBatch(
        np.concatenate([batch.node_features for batch in batches]),
        np.concatenate(edges, axis=1),
        np.concatenate([batch.node_counts for batch in batches]),
    )
    return joined, offsets


def select_graphs(
    graphs: GraphBatch, graph_indices: np.ndarray, node_indices: np.ndarray
) -> tuple[GraphBatch, np.ndarray, np.ndarray]:
    """Return some graphs, the entries of `node_indices` in them, and those nodes' new indices."""
    graph_mask = np.zeros(len(graphs.node_counts), np.bool_)
    graph_mask[graph_indices] = True
    node_mask = np.repeat(graph_mask, graphs.node_counts)
    new_indices = node_mask.cumsum() - 1
    edge_index = new_indices[graphs.edge_index[:, node_mask[graphs.edge_index[0]]]]
    entries = np.flatnonzero(node_mask[node_indices])
    selected = GraphBatch(
        graphs.node_features[node_mask], edge_index, graphs.node_counts[graph_mask]
    )
    return selected, entries, new_indices[node_indices[entries]]
