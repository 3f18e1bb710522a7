"""Classifies batches of small random graphs with GCN, GAT, GraphSAGE and GIN layers."""

import json

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv, global_max_pool, global_mean_pool
from torch_geometric.utils import to_undirected


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(
            [
                GCNConv(5, 16),
                GATConv(16, 4, heads=4),
                SAGEConv(16, 16, aggr="max"),
                GINConv(nn.Linear(16, 16)),
            ]
        )
        self.head = nn.Linear(32, 2)

    def forward(self, graphs):
        x = graphs.x
        for conv in self.convs:
            x = conv(x, graphs.edge_index).tanh()
        return self.head(torch.cat([global_mean_pool(x, graphs.batch), global_max_pool(x, graphs.batch)], 1))


torch.manual_seed(0)
dataset = []
for index in range(32):
    nodes = 6 + index % 5
    edges = to_undirected(torch.randint(nodes, (2, 2 * nodes)), num_nodes=nodes)
    dataset.append(
        Data(x=torch.randn(nodes, 5) + 0.5 * (index % 2), edge_index=edges, y=torch.tensor([index % 2]))
    )
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
results = []
for _ in range(2):
    for graphs in DataLoader(dataset, batch_size=8, shuffle=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(graphs), graphs.y)
        loss.backward()
        optimizer.step()
        results.append(loss.item())
print(json.dumps(results))
