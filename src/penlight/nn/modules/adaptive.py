"""A softmax over very many classes that spends little on the rare ones."""

from __future__ import annotations

from collections import namedtuple

import penlight
from penlight import Tensor
from penlight._dispatch.levels import all_slices
from penlight.nn.modules.container import ModuleList, Sequential
from penlight.nn.modules.linear import Linear
from penlight.nn.modules.module import Module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from penlight.nn.common_types import Device, DType

__all__ = ["AdaptiveLogSoftmaxWithLoss"]

_ASMoutput = namedtuple("_ASMoutput", ["output", "loss"])


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes are sorted by frequency and cut at `cutoffs`.

    The head scores the first run, and one token for each later run, or cluster. Clusters are scored through
    projections that narrow by `div_value` each.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        edges = [*cutoffs, n_classes]
        if len(edges) < 2 or any(low >= high or int(low) != low for low, high in zip([0, *edges], edges)):
            raise ValueError(
                f"cutoffs must be rising integers between 0 and {n_classes}, not {list(cutoffs)}"
            )
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, edges
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = edges[0], len(edges) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(self._clusters(), 1):
            width = int(in_features // div_value**depth)
            steps = (in_features, width), (width, high - low)
            self.tail.append(Sequential(*(Linear(*step, False, device, dtype) for step in steps)))

    def _clusters(self) -> list[tuple[int, int]]:
        return list(zip(self.cutoffs[:-1], self.cutoffs[1:]))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each target, and minus their mean."""
        if target_.dim() > 1 or input_.dim() == 0 or input_.shape[:-1] != target_.shape:
            shapes = f"{tuple(input_.shape)} and {tuple(target_.shape)}"
            raise RuntimeError(
                f"input and target must have shapes ([batch,] features) and ([batch]), not {shapes}"
            )
        rows, targets = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1)
        if all_slices((targets < 0) | (targets >= self.n_classes)).any():
            raise RuntimeError(
                f"targets must lie in [0, {self.n_classes}), but span [{targets.min()}, {targets.max()}]"
            )
        tokens, within = targets.clone(), rows.new_zeros(len(rows))
        for at, (low, high) in enumerate(self._clusters()):
            members = ((low <= targets) & (targets < high)).nonzero().flatten()
            if len(members):
                tokens[members] = self.shortlist_size + at
                within[members] = _picked(self.tail[at](rows[members]), targets[members] - low)
        output = (_picked(self.head(rows), tokens) + within).view(target_.shape)
        return _ASMoutput(output, -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        frequent, *tokens = (
            self.head(input).log_softmax(-1).split([self.shortlist_size, *[1] * self.n_clusters], -1)
        )
        rare = (token + cluster(input).log_softmax(-1) for token, cluster in zip(tokens, self.tail))
        return penlight.cat([frequent, *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class."""
        return self.log_prob(input).argmax(-1)


def _picked(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, classes.unsqueeze(1)).squeeze(1)
