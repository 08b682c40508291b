"""Graphs that are generated to resemble a user's files."""

import networkx as nx
import numpy as np
from pytest import approx

from envs.model.graphs import DEVICE
from envs.model.settings import OffloadingSettings
from envs.offloading.workloads.workflows import compute_mean_task_count, generate_similar_graph
from envs.offloading.workloads.workload import Randomization, Workload
from fedora_flwr.installation import ROOT

FILES = {"files": str(ROOT / "examples/applications")}


def test_generate_similar_graph_is_valid_and_at_the_scale_of_its_model():
    rng = np.random.default_rng(0)
    model = Workload(OffloadingSettings(workload=FILES)).applications[0].graph
    graphs = [generate_similar_graph(rng, model) for _ in range(200)]
    for graph in graphs:
        tasks = nx.DiGraph(graph.edges.tolist())
        assert nx.is_directed_acyclic_graph(tasks)
        for item, reader in graph.reads:
            producer = graph.item_producers[item]
            assert producer == DEVICE or tasks.has_edge(producer, reader)
    assert np.mean([each.cycles.mean() for each in graphs]) == approx(model.cycles.mean(), rel=0.05)
    data = [each.item_bytes.sum() / len(each.cycles) for each in graphs]
    data = np.array(data) * len(model.cycles) / model.item_bytes.sum()
    assert np.median(data) == approx(1, rel=0.2)
    assert 0.01 < np.mean(data > 8) < 0.1  # a few are far heavier


def test_generate_similar_graph_includes_short_pipelines_of_equal_tasks():
    rng = np.random.default_rng(0)
    model = Workload(OffloadingSettings(workload=FILES)).applications[0].graph
    graphs = [generate_similar_graph(rng, model) for _ in range(600)]

    def is_even_pipeline(graph):
        chain = [[task, task + 1] for task in range(len(graph.cycles) - 1)]
        return graph.edges.tolist() == chain and np.ptp(graph.cycles) == 0 and len(chain) < 12

    pipelines = list(filter(is_even_pipeline, graphs))
    assert len(pipelines) > 0.05 * len(graphs)
    ends = {(DEVICE in each.item_producers, each.item_is_result.any()) for each in pipelines}
    assert len(ends) == 4  # with and without an input, with and without a result
    # The number of episodes in a step of refinement rests on this.
    assert np.mean([len(each.cycles) for each in graphs]) == approx(
        compute_mean_task_count(), rel=0.1
    )


def test_sample_augments_graphs_only_with_randomization():
    workload, rng = Workload(OffloadingSettings(workload=FILES)), np.random.default_rng(0)
    file_cycles = [app.total_cycles for app in workload.applications]

    def compute_file_share(randomization):
        cycles = workload.sample(rng, 200, randomization).apps["cycles"]
        return np.isclose(cycles[:, None], file_cycles).any(axis=1).mean()

    assert compute_file_share(None) == 1
    assert compute_file_share(Randomization(0, (1, 1), (1, 1), other_graphs=0.75)) == approx(
        0.25, abs=0.1
    )
