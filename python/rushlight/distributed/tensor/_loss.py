"""Cross entropy of logits whose classes are sharded, without gathering them."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight import Tensor
from rushlight import distributed as dist
from rushlight.distributed.tensor._dtensor import DTensor, wrap
from rushlight.distributed.tensor._rules import Call
from rushlight.distributed.tensor._utils import compute_local_shape_and_global_offset
from rushlight.distributed.tensor.placement_types import Partial, Replicate, Shard


def sharded_cross_entropy(call: Call) -> Tensor | None:
    """Takes a `cross_entropy_loss` whose other tensors are replicated. None if it needs all."""
    logits, target, weight = call.args[0], call.args[1], call.argument(2, "weight")
    if not isinstance(logits, DTensor) or logits.ndim < 2 or logits.placements != (Shard(1),):
        return None
    mesh, classes, whole = logits.device_mesh, logits.shape[1], (Replicate(),)
    is_any_empty = not Shard.local_shard_size_and_offset(classes, mesh.size(), mesh.size() - 1)[0]
    if target.is_floating_point() or call.argument(5, "label_smoothing") or is_any_empty:
        return None
    shape = call.shapes[0]

    def plain(x: Any) -> Any:
        return x.full_tensor() if isinstance(x, DTensor) else x

    def summed(x: Tensor) -> Tensor:
        return wrap(x, mesh, (Partial(),), x.shape).full_tensor()

    target, local = plain(target).long(), logits.to_local()
    counts = target != call.argument(4, "ignore_index", -100)
    if (counts & ((target < 0) | (target >= classes))).any():
        raise IndexError(f"cross_entropy: a target is out of bounds for {classes} classes")
    local = local.to(rushlight.promote_types(local.dtype, rushlight.float32))
    dist.all_reduce(top := local.detach().amax(1, True), dist.ReduceOp.MAX, mesh.get_group())
    shifted = local - top
    own = (
        target - compute_local_shape_and_global_offset(logits.shape, mesh, logits.placements)[1][1]
    )
    is_own = counts & (own >= 0) & (own < local.shape[1])
    picked = shifted.gather(1, (own * is_own).unsqueeze(1)).squeeze(1).where(is_own, 0)
    total, chosen = summed(rushlight.stack([shifted.exp().sum(1), picked])).unbind()
    weights = counts.to(local.dtype) if weight is None else plain(weight)[target * counts] * counts
    losses, reduction = (total.log() - chosen) * weights, call.argument(3, "reduction", 1)
    if reduction:  # 1 is the mean, and 2 the sum.
        losses = losses.sum() / weights.sum() if reduction == 1 else losses.sum()
    return wrap(losses.to(logits.dtype), mesh, whole, shape)
