"""A torch-geometric encoder of the task graph, trained end to end. From this directory:

fedora-flwr train agent.network=graph_encoder:SageEncoder
fedora-flwr train method=fedppo agent.network=graph_encoder:SageEncoder
"""

import torch
from torch import nn
from torch_geometric.nn import SAGEConv, global_mean_pool

WIDTH = 16


class SageEncoder(nn.Module):
    """Describes a task by its successors, its predecessors and its whole application."""

    role = "encoder"  # in place of the GAT; its output size is agent.gat.embedding

    def __init__(self, input_size, output_size):
        super().__init__()
        self.from_successors = SAGEConv(input_size, WIDTH)
        self.from_predecessors = SAGEConv(WIDTH, WIDTH)
        self.output = nn.Linear(2 * WIDTH, output_size)

    def forward(self, x, edge_index, batch):
        """x [tasks, features]; edge_index [2, edges], from a successor; batch [tasks]."""
        hidden = self.from_successors(x, edge_index).relu()
        hidden = self.from_predecessors(hidden, edge_index.flip(0)).relu()
        application = global_mean_pool(hidden, batch)[batch]
        return self.output(torch.cat([hidden, application], dim=1)).tanh()
