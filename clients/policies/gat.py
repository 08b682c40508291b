"""The graph attention network that embeds each task, and its pre-training (the paper's Fig. 5)."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv

from clients.policies.graphs import (
    NODE_FEATURE_NAMES,
    GraphBatch,
    build_graph_batch,
    compute_relative_sizes,
)
from clients.policies.networks import embed_graphs
from clients.policies.numpy_gat import LAYER_COUNT
from clients.settings import GatSettings
from envs.model.graphs import Graphs
from envs.model.settings import WorkloadSettings
from envs.offloading.simulator.packing import compute_upward_ranks
from envs.offloading.workloads.generator import FAMILIES, generate_graphs
from strategies.protocol import Arrays

BATCH_COUNT = 4
# The paper's two targets are also inputs. The other three depend on the graph's structure.
TARGETS = ("cycles", "data size", "longest path", "tasks to the end", "successors' cycles")


class Gat(nn.Module):
    """Attention runs from a task's successors to it, so an embedding describes what follows."""

    def __init__(self, settings: GatSettings) -> None:
        super().__init__()
        width = settings.hidden * settings.heads
        # The attribute names are keys in stored files.
        self.enter = nn.Linear(len(NODE_FEATURE_NAMES), width)
        self.layers = nn.ModuleList(
            GATConv(width, settings.hidden, settings.heads, add_self_loops=False, residual=True)
            for _ in range(LAYER_COUNT)
        )
        self.leave = nn.Linear(width, settings.embedding)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        hidden = self.enter(x)
        for layer in self.layers:
            hidden = layer(hidden, edge_index).relu()
        return self.leave(hidden).tanh()


class PretrainingResult(NamedTuple):
    weights: Arrays
    record: dict[str, Any]  # loss and R squared by epoch, and the errors on unseen graphs


def pretrain_gat(settings: GatSettings, rng: np.random.Generator) -> PretrainingResult:
    """Regress `TARGETS` on generated graphs only, so the server needs nothing from any site."""

    def sample_batch(count: int) -> tuple[GraphBatch, Tensor]:
        graphs = generate_graphs(rng, rng.integers(len(FAMILIES), size=count), WorkloadSettings())
        return build_graph_batch(graphs), _compute_targets(graphs)

    batch_size = max(1, settings.graphs // BATCH_COUNT)
    batches = [sample_batch(batch_size) for _ in range(BATCH_COUNT)]
    validation, test = sample_batch(batch_size), sample_batch(1000)
    std, mean = torch.std_mean(torch.cat([targets for _, targets in batches]), dim=0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(2**63)))
        gat, head = Gat(settings), nn.Linear(settings.embedding, len(TARGETS))
    optimizer = torch.optim.Adam([*gat.parameters(), *head.parameters()], lr=0.015, fused=True)

    def compute_errors(graphs: GraphBatch, targets: Tensor) -> Tensor:
        return head(embed_graphs(gat, settings.embedding, graphs)) - (targets - mean) / std

    epochs, validation_variance = [], (validation[1] / std).var(0).mean().item()
    for epoch in range(1, settings.epochs + 1):
        losses = []
        for batch in batches:
            optimizer.zero_grad()
            loss = compute_errors(*batch).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        with torch.no_grad():
            validation_loss = compute_errors(*validation).square().mean().item()
        epochs.append(
            {
                "epoch": epoch,
                "train_loss": float(np.mean(losses)),
                "train_r2": 1 - float(np.mean(losses)),  # the targets have variance 1
                "validation_loss": validation_loss,
                "validation_r2": 1 - validation_loss / validation_variance,
            }
        )
    with torch.no_grad():
        test_errors = compute_errors(*test).numpy()
    bins = np.linspace(-1, 1, 41)
    record = {
        "epochs": epochs,
        "error_bins": bins.round(2).tolist(),
        "test": {
            name: {
                "r2": float(1 - np.mean(column**2) / variance),
                "error_counts": np.histogram(column.clip(-1, 1), bins)[0].tolist(),
            }
            for name, column, variance in zip(
                TARGETS, test_errors.T, (test[1] / std).var(0).tolist(), strict=True
            )
        },
    }
    weights = {name: tensor.numpy() for name, tensor in gat.state_dict().items()}
    return PretrainingResult(weights, record if epochs else {})


def _compute_targets(graphs: Graphs) -> Tensor:
    cycles, output_bytes = compute_relative_sizes(graphs)
    ranks, heights = compute_upward_ranks(graphs._replace(cycles=cycles))
    successor_cycles = np.bincount(graphs.edges[:, 0], cycles[graphs.edges[:, 1]], len(cycles))
    columns = [cycles, output_bytes, np.log1p(ranks), np.log(heights), np.log1p(successor_cycles)]
    return torch.tensor(np.stack(columns, axis=1), dtype=torch.float32)
