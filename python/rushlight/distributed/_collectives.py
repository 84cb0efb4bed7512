"""The collectives on tensors. Each returns a Work if `async_op` is true, and otherwise waits."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.distributed._process_group import ProcessGroup, ReduceOp, Work
from rushlight.distributed._stores import seconds_of
from rushlight.distributed._world import rank_within, resolve


def member_of(group: Any, call: str) -> ProcessGroup | None:
    """As `resolve`, with a warning for a rank that is not in the group."""
    if (own := resolve(group)) is None:
        warnings.warn(f"{call} does nothing on a rank that is not in the group", stacklevel=3)
    return own


def _done(handle: Any, results: Sequence[Tensor], async_op: bool) -> Work | None:
    if async_op:
        return Work([handle], results)
    handle.wait()
    return None


def _tensor(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(value).__name__}")
    return value


def _list(value: Any, name: str) -> list[Tensor]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list of tensors, not {type(value).__name__}")
    return [_tensor(each, f"each of {name}") for each in value]


def root_only(given: Any, is_root: bool, name: str) -> Any:
    """A list that the root, and nobody else, must pass."""
    if bool(given) != is_root:
        raise ValueError(f"{name} must be given on the root rank, and only there")
    return given if is_root else []


def _shares(whole: Tensor, share: Tensor, count: int, call: str) -> Sequence[Tensor]:
    """Views of `whole`, which is `count` tensors like `share`, stacked or concatenated."""
    if _tensor(whole, "a tensor").numel() == _tensor(share, "a tensor").numel() * count:
        whole = whole.detach()
        if whole.is_contiguous():
            return whole.view(count, share.numel()).unbind()
        if len(whole) % count == 0:
            return whole.tensor_split(count)
    raise RuntimeError(
        f"{call}: a tensor of shape {list(whole.shape)} is not {count} of shape {list(share.shape)}"
    )


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    if not (own := member_of(group, "broadcast")):
        return None
    root, values = rank_within(own, src, group_src), [_tensor(tensor, "tensor")]
    inputs, outputs = (values, []) if root == own.rank() else ([], values)
    return _done(own._start("broadcast", inputs, outputs, root=root), values, async_op)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    if not (own := member_of(group, "all_reduce")):
        return None
    values = [_tensor(tensor, "tensor")]
    return _done(own._start("all_reduce", values, values, op), values, async_op)


def all_reduce_coalesced(
    tensors: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    """With `async_op`, returns a future."""
    if not (own := member_of(group, "all_reduce_coalesced")):
        return None
    values = [tensors] if isinstance(tensors, Tensor) else _list(tensors, "tensors")
    work = Work([own._start("all_reduce", [each], [each], op) for each in values], values)
    if async_op:
        return work.get_future()
    work.wait()
    return None


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Changes the tensor of `dst` alone."""
    if not (own := member_of(group, "reduce")):
        return None
    root, values = rank_within(own, dst, group_dst), [_tensor(tensor, "tensor")]
    outputs = values if root == own.rank() else []
    return _done(own._start("reduce", values, outputs, op, root), values, async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """The ranks' tensors may differ in size."""
    if not (own := member_of(group, "all_gather")):
        return None
    outputs = _list(tensor_list, "tensor_list")
    return _done(own._start("all_gather", [_tensor(tensor, "tensor")], outputs), outputs, async_op)


def all_gather_single(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    if not (own := member_of(group, "all_gather_single")):
        return None
    outputs = _shares(output_tensor, input_tensor, own.size(), "all_gather")
    return _done(own._start("all_gather", [input_tensor], outputs), [output_tensor], async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    if not (own := member_of(group, "gather")):
        return None
    root = rank_within(own, dst, group_dst, default=0)
    outputs = root_only(_list(gather_list or [], "gather_list"), root == own.rank(), "gather_list")
    handle = own._start("gather", [_tensor(tensor, "tensor")], outputs, root=root)
    return _done(handle, outputs, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    if not (own := member_of(group, "scatter")):
        return None
    root, outputs = rank_within(own, src, group_src, default=0), [_tensor(tensor, "tensor")]
    inputs = root_only(
        _list(scatter_list or [], "scatter_list"), root == own.rank(), "scatter_list"
    )
    return _done(own._start("scatter", inputs, outputs, root=root), outputs, async_op)


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """The parts may differ in size."""
    if not (own := member_of(group, "reduce_scatter")):
        return None
    inputs, outputs = _list(input_list, "input_list"), [_tensor(output, "output")]
    return _done(own._start("reduce_scatter", inputs, outputs, op), outputs, async_op)


def reduce_scatter_single(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    if not (own := member_of(group, "reduce_scatter_single")):
        return None
    inputs = _shares(input, output, own.size(), "reduce_scatter")
    return _done(own._start("reduce_scatter", inputs, [output], op), [output], async_op)


all_gather_into_tensor, reduce_scatter_tensor = all_gather_single, reduce_scatter_single
_all_gather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    if not (own := member_of(group, "all_to_all")):
        return None
    inputs = _list(input_tensor_list, "input_tensor_list")
    outputs = _list(output_tensor_list, "output_tensor_list")
    return _done(own._start("all_to_all", inputs, outputs), outputs, async_op)


def _rows_for_ranks(tensor: Tensor, sizes: Sequence[int] | None, count: int) -> Sequence[Tensor]:
    rows = tensor.shape[0] if tensor.ndim else -1
    sizes = [rows // count] * count if sizes is None or len(sizes) == 0 else [*map(int, sizes)]
    if len(sizes) != count or sum(sizes) != rows or min(sizes) < 0:
        raise RuntimeError(
            f"all_to_all_single: {count} ranks cannot have {sizes} rows of a tensor of shape "
            f"{list(tensor.shape)}"
        )
    return tensor.detach().split(sizes)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    if not (own := member_of(group, "all_to_all_single")):
        return None
    inputs = _rows_for_ranks(_tensor(input, "input"), input_split_sizes, own.size())
    outputs = _rows_for_ranks(_tensor(output, "output"), output_split_sizes, own.size())
    return _done(own._start("all_to_all", inputs, outputs), [output], async_op)


def barrier(
    group: Any = None,
    async_op: bool = False,
    device_ids: Sequence[int] | None = None,
    timeout: timedelta | None = None,
) -> Work | None:
    """In an NCCL group it first waits for this rank's current stream."""
    if not (own := member_of(group, "barrier")):
        return None
    if own._uses_nccl and rushlight.cuda.is_initialized():
        device = device_ids[0] if device_ids else own.bound_device_id
        rushlight.cuda.current_stream(device).synchronize()
    seconds = None if timeout is None else seconds_of(timeout)
    return _done(own._start("barrier", timeout=seconds), [], async_op)


def monitored_barrier(
    group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False
) -> None:
    """Like every collective, it names the first rank that it found missing."""
    barrier(group, timeout=timeout)
