"""Losses that push scores or distances a margin apart."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import rushlight
from rushlight import _C, Tensor
from rushlight._aten import aten
from rushlight.nn import _reduction
from rushlight.nn.functional._autocast import in_float32
from rushlight.nn.functional._distance import pairwise_distance

__all__ = [
    "cosine_embedding_loss", "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss",
    "multilabel_margin_loss", "multilabel_soft_margin_loss", "soft_margin_loss",
    "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


def _hinge(shortfall: Tensor) -> Tensor:
    return shortfall.clamp(min=0)


def _require_same_rank(loss: str, *tensors: Tensor) -> None:
    if len({tensor.ndim for tensor in tensors}) > 1:
        raise RuntimeError(f"{loss}: the ranks of {[list(x.shape) for x in tensors]} differ")


@in_float32
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    _require_same_rank("margin_ranking_loss", input1, input2, target)
    losses = _hinge(margin + target * (input2 - input1))
    return _reduction.apply(losses, reduction, size_average, reduce)


@in_float32
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` holds distances, and `target` is 1 for a like pair and -1 for an unlike one."""
    losses = aten.where(target == -1, 0, input) + aten.where(target == 1, 0, _hinge(margin - input))
    return _reduction.apply(losses, reduction, size_average, reduce)


@in_float32
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        shapes = [list(tensor.shape) for tensor in (input1, input2, target)]
        raise RuntimeError(f"cosine_embedding_loss takes two vectors for each target, not {shapes}")
    first, second = (x.square().sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    apart = aten.where(target == -1, _hinge(cosine - margin), 0)
    losses = aten.where(target == 1, 1 - cosine, apart)
    return _reduction.apply(losses, reduction, size_average, reduce)


@in_float32
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    losses = -aten.log_sigmoid(input * target.expand(input.shape).to(input.dtype))
    return _reduction.apply(losses, reduction, size_average, reduce)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    losses = (target - 1) * aten.log_sigmoid(-input) - target * aten.log_sigmoid(input)
    losses = losses if weight is None else losses * weight
    return _reduction.apply(losses.mean(-1), reduction, size_average, reduce)


def _check_scores(
    loss: str, input: Tensor, target: Tensor, is_fitting: bool, reduction: str
) -> None:
    _reduction.code(reduction)
    if input.ndim > 2 or 0 in input.shape[-1:] or not is_fitting or target.dtype != rushlight.int64:
        raise RuntimeError(
            f"{loss}: scores {list(input.shape)} do not suit a target of {target.dtype} "
            f"{list(target.shape)}"
        )


@in_float32
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The right class should score `margin` above each other one."""
    reduction = _reduction.name(reduction, size_average, reduce)
    if p not in (1, 2) or (weight is not None and weight.ndim != 1):
        raise ValueError(f"multi_margin_loss takes p of 1 or 2 and a vector of weights; p is {p}")
    scores = aten.atleast_2d(input)
    is_fitting = target.ndim <= 1 and target.numel() == len(scores)
    _check_scores("multi_margin_loss", input, target, is_fitting, reduction)
    if weight is not None and len(weight) != scores.size(1):
        raise RuntimeError(f"multi_margin_loss: {len(weight)} weights for {scores.size(1)} classes")
    right = target.reshape(-1, 1)
    chosen = _C.run_as("multi_margin_loss", lambda: scores.gather(1, right))
    shortfalls = (margin - chosen + scores).relu().scatter(1, right, 0)
    losses = (shortfalls**p).mean(1).reshape(target.shape)
    losses = losses if weight is None else losses * weight[target]
    return _reduction.apply(losses, reduction)


@in_float32
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Each class that `target` lists before its first -1 should score 1 above each unlisted one."""
    reduction = _reduction.name(reduction, size_average, reduce)
    _check_scores("multilabel_margin_loss", input, target, target.shape == input.shape, reduction)
    scores, labels = aten.atleast_1d(input), aten.atleast_1d(target)
    if ((labels < -1) | (labels >= scores.size(-1))).any():
        raise RuntimeError(
            f"multilabel_margin_loss: a label is not among {scores.size(-1)} classes"
        )
    is_listed = (labels < 0).cumsum(-1) == 0
    listings = _C.run_as(
        "multilabel_margin_loss",
        lambda: rushlight.zeros_like(labels).scatter_add(-1, labels.clamp(min=0), is_listed.long()),
    )
    shortfalls = (1 - scores[..., :, None] + scores[..., None, :]).relu()
    pairs = listings[..., :, None] * (listings == 0)[..., None, :]
    losses = aten.where(pairs > 0, shortfalls * pairs, 0).sum((-2, -1)) / scores.size(-1)
    return _reduction.apply(losses, reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """With `swap`, the negative is measured from whichever of the other two is nearer."""
    _check_margin(margin)
    _require_same_rank("triplet_margin_loss", anchor, positive, negative)
    measure = pairwise_distance if distance_function is None else distance_function
    near, far = measure(anchor, positive), measure(anchor, negative)
    far = far.minimum(measure(positive, negative)) if swap else far
    return _reduction.apply(_hinge(margin + near - far), reduction)


def _check_margin(margin: float) -> None:
    if margin <= 0:
        raise ValueError(f"the margin of a triplet loss must be positive, but is {margin}")


@in_float32
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=_reduction.name(reduction, size_average, reduce),
    )
