"""Finds the communities of a random graph from a few labelled nodes, with two graph convolutions.

    python -m penlight run examples/graph_convolution.py

The network is that of Kipf and Welling (2017). A node's own features say little, but its neighbours' add up.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NODES, COMMUNITIES, FEATURES = 3000, 5, 16
EDGES = 8 * NODES
INSIDE = 0.85  # the share of edges that are made to stay in a community
LABELLED = 100


def random_graph() -> tuple[Tensor, Tensor, Tensor]:
    """The edges, each node's features, and its community."""
    labels = torch.arange(NODES) % COMMUNITIES
    starts, anywhere = torch.randint(NODES, (2, EDGES))
    nearby = anywhere - labels[anywhere] + labels[starts]
    ends = torch.where(torch.rand(EDGES) < INSIDE, nearby, anywhere)
    features = 0.3 * torch.randn(COMMUNITIES, FEATURES)[labels] + torch.randn(NODES, FEATURES)
    return torch.stack((starts, ends)), features, labels


def normalized_adjacency(edges: Tensor) -> Tensor:
    """Edges both ways and from each node to itself, divided by the root of both ends' degrees."""
    pairs = torch.cat((edges, edges.flip(0), torch.arange(NODES).expand(2, -1)), 1)
    scales = pairs[0].bincount().float().rsqrt()
    return torch.sparse_coo_tensor(pairs, scales[pairs[0]] * scales[pairs[1]], (NODES, NODES)).coalesce()


class GraphNetwork(nn.Module):
    def __init__(self, adjacency: Tensor, width: int = 32) -> None:
        super().__init__()
        self.register_buffer("adjacency", adjacency)
        self.first, self.second = nn.Linear(FEATURES, width), nn.Linear(width, COMMUNITIES)

    def forward(self, features: Tensor) -> Tensor:
        hidden = torch.sparse.mm(self.adjacency, self.first(features)).relu()
        return torch.sparse.mm(self.adjacency, self.second(F.dropout(hidden, 0.5, self.training)))


def main() -> None:
    torch.manual_seed(0)
    edges, features, labels = random_graph()
    model = GraphNetwork(normalized_adjacency(edges))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    for step in range(1, 101):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(features)[:LABELLED], labels[:LABELLED])
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    with torch.no_grad():
        right = model.eval()(features).argmax(1) == labels
    print(f"accuracy on the unlabelled nodes: {right[LABELLED:].float().mean():.3f}")


if __name__ == "__main__":
    main()
