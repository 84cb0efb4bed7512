"""A softmax over many classes that spends less on the rare ones."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import rushlight
from rushlight import Tensor
from rushlight.nn.modules.container import ModuleList, Sequential
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """The head scores the classes below `cutoffs[0]`, and each later range as a whole.

    Each range has a bottleneck, which is `div_value` times narrower than that of the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.cutoffs = bounds = [*cutoffs, n_classes]
        if len(bounds) < 2 or any(high <= low or high % 1 for low, high in pairwise([0, *bounds])):
            raise ValueError(
                f"cutoffs must be rising integers between 0 and {n_classes}: {cutoffs}"
            )
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = bounds[0], len(bounds) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(bounds), 1):
            widths = (in_features, int(in_features // div_value**depth), high - low)
            self.tail.append(
                Sequential(*(Linear(*pair, False, device, dtype) for pair in pairwise(widths)))
            )

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each target, and their negative mean."""
        if input_.ndim not in (1, 2) or input_.shape[:-1] != target_.shape:
            raise RuntimeError(f"input {list(input_.shape)} does not suit {list(target_.shape)}")
        rows, classes = rushlight.atleast_2d(input_), target_.reshape(-1)
        if ((classes < 0) | (classes >= self.n_classes)).any():
            raise RuntimeError(f"a target is not among {self.n_classes} classes")
        entries, parts = classes, []
        for index, (low, high) in enumerate(pairwise(self.cutoffs)):
            is_member = (classes >= low) & (classes < high)
            if len(members := is_member.nonzero()[:, 0]):
                entries = entries.masked_fill(is_member, self.shortlist_size + index)
                parts.append(
                    (members, _picked(self.tail[index](rows[members]), classes[members] - low))
                )
        output = _picked(self.head(rows), entries)
        for members, within_range in parts:
            output = output.index_add(0, members, within_range)
        return _ASMoutput(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """Of every class."""
        sizes = [self.shortlist_size] + [1] * self.n_clusters
        common, *ranges = self.head(input).log_softmax(-1).split(sizes, -1)
        rare = [whole + tail(input).log_softmax(-1) for whole, tail in zip(ranges, self.tail)]
        return rushlight.cat([common, *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class. Only rows whose head picks a range go through the tails."""
        best = self.head(input).argmax(1)
        is_open = best >= self.shortlist_size
        if is_open.any():
            best[is_open] = self.log_prob(input[is_open]).argmax(1)
        return best


def _picked(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, classes[:, None])[:, 0]
