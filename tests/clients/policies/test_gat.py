"""The GAT's pre-training, and the NumPy exports against their modules."""

import numpy as np
import pytest
import torch
from pytest import approx

from clients.policies.gat import Gat, pretrain_gat
from clients.policies.graphs import build_graph_batch, concatenate_graph_batches, select_graphs
from clients.policies.layouts import NetworkLayout, initialize_mlp
from clients.policies.mlp import Mlp
from clients.policies.networks import embed_graphs
from clients.policies.numpy_gat import NumpyGat
from clients.settings import GatSettings
from envs.model.application import Application, Task
from envs.model.settings import WorkloadSettings
from envs.offloading.workloads.generator import generate_graphs

SETTINGS = GatSettings(embedding=6, hidden=8, heads=2, graphs=120, epochs=35)


def build_chain(length):
    tasks = [Task(str(n), 1, (str(n - 1),) if n else ()) for n in range(length)]
    return build_graph_batch(Application("chain", tuple(tasks)).graph)


def test_pretrain_gat_learns_targets_that_need_the_graph():
    weights, record = pretrain_gat(SETTINGS, np.random.default_rng(0))
    assert all(target["r2"] > 0.8 for target in record["test"].values()), record["test"]
    short, long = (NumpyGat(SETTINGS, weights)(build_chain(length))[0] for length in (2, 8))
    assert np.abs(short - long).max() > 0.1  # the first task's own features are the same


def test_numpy_gat_equals_the_module():
    torch.manual_seed(0)
    gat = Gat(SETTINGS)
    for parameter in gat.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    arrays = {name: tensor.numpy() for name, tensor in gat.state_dict().items()}
    generated = generate_graphs(np.random.default_rng(0), np.arange(6), WorkloadSettings())
    for graphs in (build_graph_batch(generated), build_chain(1)):
        expected = embed_graphs(gat, SETTINGS.embedding, graphs).detach().numpy()
        assert NumpyGat(SETTINGS, arrays)(graphs) == approx(expected, abs=1e-4)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_numpy_mlp_equals_the_first_member_of_the_module(activation):
    rng = np.random.default_rng(0)
    mlp = Mlp(initialize_mlp(NetworkLayout([4, 5, 6, 2], 2), rng), activation)
    inputs = rng.normal(size=(7, 3, 4)).astype(np.float32)
    expected = mlp(torch.tensor(inputs))[0].detach().numpy()
    assert mlp.export_numpy()(inputs).reshape(7, 6) == approx(expected, abs=1e-6)


def test_select_graphs_renumbers_nodes_and_edges():
    graphs, _ = concatenate_graph_batches([build_chain(length) for length in (2, 3, 2)])
    selected, entries, nodes = select_graphs(graphs, np.array([2, 0]), np.array([6, 3, 0, 5]))
    assert selected.edge_index.tolist() == [[1, 3], [0, 2]]
    assert (entries.tolist(), nodes.tolist()) == ([0, 2, 3], [3, 0, 2])


def test_mlp_multiplies_its_last_inputs_by_input_scales():
    arrays = {"0.weight": np.ones((1, 3, 1), np.float32), "0.bias": np.zeros((1, 1, 1), np.float32)}
    network = Mlp(arrays, "relu", [5.0]).double()
    assert network(torch.tensor([[1.0, 2.0, 3.0]]).double()).item() == 1 + 2 + 5 * 3
    assert network.input_scales.dtype == torch.float64 and not list(network.buffers())
