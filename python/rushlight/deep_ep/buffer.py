"""Sends each token to the ranks that hold its experts, and adds up what they answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight._unsupported import refuse, unsupported
from rushlight.deep_ep._arrivals import Arrival, Arrivals
from rushlight.deep_ep._exchange import Cargo, Exchange, Header, Shipment, runs
from rushlight.deep_ep._kernels import (
    FP8_GROUP,
    Rows,
    copy_rows,
    keep_own_experts,
    sum_rows,
    to_fp8,
)
from rushlight.deep_ep.utils import EventHandle, EventOverlap
from rushlight.distributed._world import joined

_SUMMED = rushlight.bfloat16, rushlight.float16, rushlight.float32
_DISPATCH, _DISPATCH_BY_EXPERT, _COMBINE = range(3)


class Config:
    """DeepEP's tuning. It has no effect: memory is taken as each exchange needs it."""

    def __init__(self, num_sms: int = 20, *chunks: int, **named_chunks: int) -> None:
        self.num_sms = num_sms

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return 0

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return 0


@dataclass
class _Handle:
    """What a dispatch has worked out, for the combine that follows it."""

    group: Any
    # The tokens that were sent, by destination, and how many went to each rank.
    tokens: Tensor
    sent: list[int]
    # For each token, where in `tokens` it went to each rank or expert; -1 where it did not.
    slots: Tensor
    is_low_latency: bool
    # The sizes of the result, but for its width. Unless it is padded, they are known on arrival.
    shape: tuple[int, ...] | None
    width: int = 0
    # The rest is filled in by `arrival`.
    arrival: Arrival | None = None
    number: int = 0
    received: list[int] = field(default_factory=list)
    # How many rows each local expert has got from each rank.
    by_expert: list[tuple[int, ...]] = field(default_factory=list)
    # In low-latency mode, where each row that arrived is in the result.
    places: Tensor | None = None


def _checked(
    name: str,
    x: Any,
    shape: Sequence[int | None],
    dtypes: Sequence[Any] = (),
    like: Tensor | None = None,
    contiguous: bool = True,
) -> Tensor:
    """None stands for any size."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(x).__name__}")
    if x.ndim != len(shape) or any(n not in (None, size) for n, size in zip(shape, x.shape)):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise RuntimeError(f"{name} must have the shape [{wanted}], not {list(x.shape)}")
    if dtypes and x.dtype not in dtypes:
        raise RuntimeError(f"{name} must be one of {list(dtypes)}, not {x.dtype}")
    if x.is_meta or (like is not None and x.device != like.device):
        raise RuntimeError(f"{name} must hold data, on the device of the other tensors: {x.device}")
    return x.detach().contiguous() if contiguous else x.detach()


def _experts(topk_idx: Any, count: int, tokens: Tensor | None = None) -> Tensor:
    rows = None if tokens is None else len(tokens)
    ids = _checked("topk_idx", topk_idx, [rows, None], [rushlight.int64, rushlight.int32], tokens)
    if ((ids < -1) | (ids >= count)).any():
        raise IndexError(f"topk_idx must hold experts below {count}, or -1")
    return ids


def _slots(chosen: Tensor, shape: Sequence[int]) -> Tensor:
    """-1, except that the flat positions in `chosen` are numbered in order."""
    slots = chosen.new_full([shape[0] * shape[1]], -1)
    slots[chosen] = rushlight.arange(len(chosen), device=chosen.device)
    return slots.view(shape)


def _histogram(ids: Tensor, count: int) -> Tensor:
    return (ids.flatten().long() + 1).bincount(minlength=count + 1)[1:]


def _wait(event: EventOverlap | None) -> None:
    if event is not None and event.event is not None:
        event.current_stream_wait()


def _event(is_wanted: bool, arrival: Arrival | None = None) -> EventOverlap:
    return EventOverlap(EventHandle(arrival.wait if arrival else None) if is_wanted else None)


def _matrix(x: Tensor, leading: int = 1) -> Tensor:
    """After its leading dimensions, `x` has rows or single numbers."""
    return x.view(math.prod(x.shape[:leading]), math.prod(x.shape[leading:]))


class Buffer:
    """Expert `e` of `E` lives on rank `e // (E // ranks)`. All ranks make the same calls, in
    order. A call that is asked for an event or a hook sends its rows, and leaves the wait for the
    other ranks to that, or to the first use of a result. Results are their caller's own."""

    num_sms = 20

    def __init__(
        self,
        group: Any,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: Any = None,
    ) -> None:
        if enable_shrink or comm is not None:
            refuse("enable_shrink or comm of deep_ep.Buffer")
        self.group = joined(group)
        self.rank, self.group_size = self.group.rank(), self.group.size()
        self.num_nvl_bytes, self.num_rdma_bytes = num_nvl_bytes, num_rdma_bytes
        self.low_latency_mode, self.explicitly_destroy = low_latency_mode, explicitly_destroy
        self._exchange: Exchange | None = Exchange(self.group)
        self._arrivals = Arrivals()
        self._answers: Tensor | None = None
        self._stream: Any = None

    def destroy(self) -> None:
        """Gives the shared memory back, once the other ranks have read it."""
        self._arrivals.receive_until()
        self._exchange = self._answers = None

    def get_comm_stream(self) -> Any:
        """Work on this stream, as on any other, may use the results of earlier calls."""
        self._stream = self._stream or rushlight.cuda.Stream()
        return self._stream

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        return _event(True)

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    get_combine_config = get_dispatch_config

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """The most bytes that can reach one rank in an exchange."""
        return num_max_dispatch_tokens_per_rank * num_experts * hidden * 2

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """No exchange depends on what an earlier one has left, so there is nothing to clean."""

    def _local_count(self, experts: int) -> int:
        if experts < 1 or experts % self.group_size:
            raise RuntimeError(f"{experts} experts cannot be shared among {self.group_size} ranks")
        return experts // self.group_size

    def _own(self, handle: Any, is_low_latency: bool) -> _Handle:
        fits = isinstance(handle, _Handle) and handle.is_low_latency == is_low_latency
        if not fits or handle.group is not self.group:
            raise RuntimeError("the handle must come from the same kind of dispatch in this group")
        handle.arrival.wait()
        return handle

    def _send(self, cargo: Cargo) -> Shipment:
        self._arrivals.make_room()
        self._exchange = self._exchange or Exchange(self.group)
        return self._exchange.send(cargo)

    def _deliver(
        self,
        tensors: Sequence[Tensor],
        handle: _Handle,
        is_late: bool,
        note: Sequence[int] = (),
        learn: Callable[[list[Header]], None] | None = None,
        finish: Callable[[list[Tensor]], None] | None = None,
        counts: Sequence[Tensor] = (),
        callers: Sequence[Tensor] = (),
    ) -> tuple[list[Tensor], Arrival]:
        """Each tensor has a row, or a number, for each token. `learn` completes a new handle from
        the ranks' notes, and `finish` follows the copies and writes `counts` and `callers`."""

        def allocated() -> list[Tensor]:
            if handle.shape is None:
                return []
            return [x.new_empty(*handle.shape, *x.shape[1:]) for x in tensors]

        def unpack() -> None:
            if learn is not None:
                handle.number, handle.received = shipment.headers[0].serial, shipment.received
                learn(shipment.headers)
                results[:] = results or allocated()
            tables, codes = shipment.arrived()
            for out, each in zip(results, tables):
                out = _matrix(out, 1 + handle.is_low_latency)
                copy_rows(out, handle.places, Rows(each, codes), len(codes))
            if finish is not None:
                finish(results)

        results = allocated()
        is_late = is_late and bool(results)
        call = _DISPATCH_BY_EXPERT if handle.is_low_latency else _DISPATCH
        matrices = [*map(_matrix, tensors)]
        shipment = self._send(
            Cargo(matrices, handle.tokens, handle.sent, True, call, handle.number, note, is_late)
        )
        arrival = self._arrivals.add(shipment, unpack)
        handle.arrival = handle.arrival or arrival
        if is_late:
            arrival.promise([*results, *counts], callers)
        else:
            arrival.wait()
        return results, arrival

    def _collect(
        self,
        matrices: Sequence[Tensor],
        handle: _Handle,
        slots: Tensor,
        is_late: bool,
        add_up: Callable[[list[Rows]], None],
        results: Sequence[Tensor],
        callers: Sequence[Tensor] = (),
    ) -> Arrival:
        """Sends rows back. `add_up` gets each token's rows of each matrix."""

        def unpack() -> None:
            tables, codes = shipment.arrived()
            codes = rushlight.cat([codes, codes.new_full([1], -1)])[slots].contiguous()
            add_up([Rows(each, codes) for each in tables])

        shipment = self._send(
            Cargo(
                matrices,
                handle.places,
                handle.received,
                False,
                _COMBINE,
                handle.number,
                (),
                is_late,
            )
        )
        arrival = self._arrivals.add(shipment, unpack)
        if is_late:
            arrival.promise(results, callers)
        else:
            arrival.wait()
        return arrival

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, None, Tensor, Tensor, EventOverlap]:
        """Tokens for each rank; None; tokens for each expert; which token goes to which rank."""
        _wait(previous_event)
        local, ids = self._local_count(num_experts), _experts(topk_idx, num_experts)
        ranks = rushlight.arange(self.group_size, device=ids.device)
        in_rank = ((ids // local).unsqueeze(2) == ranks).any(1)
        per_expert = _histogram(ids, num_experts).int()
        return in_rank.sum(0).int(), None, per_expert, in_rank, _event(async_finish)

    def dispatch(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        handle: Any = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Any, Tensor | None, Tensor | None, list[int] | None, Any, EventOverlap]:
        """Returns the rows that arrive, in the order of their senders; their experts, as local
        numbers or -1; their weights; the rows for each local expert; a handle; and an event.

        `x` may be a pair of quantised rows and their scales. With a handle, only it is exchanged.
        Without one, or `num_worst_tokens`, the call needs the other ranks' counts, and so waits.
        """
        _wait(previous_event)
        tokens = _checked("x", x[0] if isinstance(x, tuple) else x, [None, None])
        payload = [tokens]
        if isinstance(x, tuple):
            sizes = [len(tokens), None][: max(getattr(x[1], "ndim", 2), 1)]
            payload.append(_checked("the scales", x[1], sizes, like=tokens))

        def like_x(arrived: list[Tensor]) -> Any:
            return (arrived[0], arrived[1]) if isinstance(x, tuple) else arrived[0]

        if handle is not None:
            if topk_idx is not None or topk_weights is not None:
                raise AssertionError("a dispatch with a handle takes no topk_idx or topk_weights")
            _checked("x", tokens, [len(self._own(handle, False).slots), None], like=handle.slots)
            arrived, arrival = self._deliver(payload, handle, async_finish)
            return like_x(arrived), None, None, None, None, _event(async_finish, arrival)

        shape = len(tokens), self.group_size
        in_rank = _checked("is_token_in_rank", is_token_in_rank, shape, [rushlight.bool], tokens)
        per_expert = _checked("num_tokens_per_expert", num_tokens_per_expert, [None]).tolist()
        local = self._local_count(len(per_expert))
        if topk_idx is not None:
            ids = _experts(topk_idx, len(per_expert), tokens)
            weights = _checked("topk_weights", topk_weights, ids.shape, [rushlight.float32], tokens)
            payload += [ids, weights]
        if expert_alignment < 1:
            raise RuntimeError(f"expert_alignment must be positive, but is {expert_alignment}")

        own = range(self.rank * local, (self.rank + 1) * local)

        def learn(headers: list[Header]) -> None:
            for rank, header in enumerate(headers):
                if 0 < (most := header.note[0]) < (arriving := sum(h.sent[rank] for h in headers)):
                    raise RuntimeError(
                        f"rank {rank} gets {arriving} tokens, but has room for {most}"
                    )
            made.shape = made.shape or (sum(made.received),)
            made.by_expert = [*zip(*(each.note[1:][own.start : own.stop] for each in headers))]

        def finish(arrived: list[Tensor]) -> None:
            if topk_idx is not None:
                keep_own_experts(arrived[-2], arrived[-1], sum(made.received), own)

        ranks, rows = in_rank.t().nonzero().t().contiguous()
        slots, is_padded = _slots(rows * shape[1] + ranks, shape), num_worst_tokens > 0
        room = (num_worst_tokens,) if is_padded else None
        made = _Handle(self.group, rows, in_rank.sum(0).tolist(), slots, False, room)
        note = [num_worst_tokens, *per_expert]
        arrived, arrival = self._deliver(payload, made, async_finish, note, learn, finish)
        routes = (None, None) if topk_idx is None else arrived[-2:]
        aligned = [] if is_padded else [n + -n % expert_alignment for n in map(sum, made.by_expert)]
        event = _event(async_finish, arrival)
        return like_x(arrived), routes[0], routes[1], aligned, made, event

    def combine(
        self,
        x: Tensor,
        handle: Any,
        topk_weights: Tensor | None = None,
        bias: Tensor | tuple[Tensor, Tensor] | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Sends each row back, and adds up those of a token without weighting them."""
        _wait(previous_event)
        own = self._own(handle, False)
        x = _checked("x", x, [*(own.shape or ()), None], _SUMMED, own.slots)
        given = [each for each in (bias if isinstance(bias, tuple) else [bias]) if each is not None]
        if len(given) > 2:
            raise RuntimeError(f"combine takes at most two biases, but got {len(given)}")
        shape = len(own.slots), x.shape[1]
        biases = [_checked("bias", each, shape, [x.dtype], x) for each in given]
        matrices, floats = [x], [rushlight.float32]
        if topk_weights is not None:
            matrices.append(_checked("topk_weights", topk_weights, [len(x), None], floats, x))
        biases = [each.clone() if async_finish else each for each in biases]
        totals = [each.new_empty(shape[0], each.shape[1]) for each in matrices]

        def add_up(answers: list[Rows]) -> None:
            for total, rows, added in zip(totals, answers, [biases, []]):
                sum_rows(total, rows, None, added)

        arrival = self._collect(matrices, own, own.slots, async_finish, add_up, totals)
        weights = None if topk_weights is None else totals[1]
        return totals[0], weights, _event(async_finish, arrival)

    def _route_by_expert(
        self, x: Tensor, topk_idx: Tensor, most: int, experts: int, is_padded: bool = True
    ) -> tuple[_Handle, list[int], Callable[[list[Header]], None]]:
        """A handle, with the note and the `learn` that `_deliver` needs for it."""
        local, ids = self._local_count(experts), _experts(topk_idx, experts, x)
        per_expert = _histogram(ids, experts).tolist()
        sent = [sum(per_expert[first : first + local]) for first in range(0, experts, local)]
        order = ids.flatten().argsort(stable=True)[ids.numel() - sum(sent) :]
        tokens, slots = order // max(ids.shape[1], 1), _slots(order, ids.shape)
        shape = (local, max(most, 0) * self.group_size) if is_padded else None
        handle = _Handle(self.group, tokens, sent, slots, True, shape, x.shape[1])

        def learn(headers: list[Header]) -> None:
            told = [each.note for each in headers]
            if any(each[0] != most or max(each[1:]) > most for each in told):
                raise RuntimeError(
                    f"each rank must allow the same number of tokens, {most} here, and send no "
                    f"more in all or to any expert; they allow {[each[0] for each in told]} and "
                    f"have {[each[1] for each in told]}"
                )
            # An expert's rows are those of each sender in turn.
            arriving = [each[2 + self.rank * local :][:local] for each in told]
            columns = handle.by_expert = [*zip(*arriving)]
            rooms = [most * self.group_size if is_padded else sum(column) for column in columns]
            bases = accumulate(rooms, initial=0)
            firsts = [[*accumulate(column, initial=base)] for column, base in zip(columns, bases)]
            starts = [first[sender] for sender in range(self.group_size) for first in firsts]
            handle.places = runs(starts, [n for each in arriving for n in each], slots.device)
            handle.shape = shape or (1, sum(rooms))

        return handle, [most, len(x), *per_expert], learn

    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        *,
        use_int8: bool = False,
    ) -> tuple[Any, Tensor, Any, EventOverlap, Callable[[], None] | None]:
        """Returns the rows of each local expert, with uninitialised ones after them; how many each
        has; a handle; an event; and a hook.

        Quantised rows come with their scales: one for every 128 columns, or with `use_int8`, which
        takes precedence, one for each row.
        """
        if dispatch_wait_recv_cost_stats is not None:
            refuse("dispatch_wait_recv_cost_stats of deep_ep.Buffer")
        x = _checked("x", x, [None, None], _SUMMED)
        if use_ue8m0 and not (use_fp8 and round_scale and not use_int8):
            raise RuntimeError("use_ue8m0 needs use_fp8 and round_scale")
        if use_fp8 and not use_int8 and x.shape[1] % (step := FP8_GROUP * (4 if use_ue8m0 else 1)):
            raise RuntimeError(f"these scales need a multiple of {step} columns, not {x.shape[1]}")
        handle, note, learn = self._route_by_expert(
            x, topk_idx, num_max_dispatch_tokens_per_rank, num_experts
        )
        counts = x.new_empty(self._local_count(num_experts), dtype=rushlight.int32)
        stats = []
        if (given := cumulative_local_expert_recv_stats) is not None:
            stats.append(_checked("the stats", given, counts.shape, like=x, contiguous=False))

        def finish(_: list[Tensor]) -> None:
            totals = rushlight.tensor([*map(sum, handle.by_expert)], device=counts.device)
            counts.data.copy_(totals)
            for each in stats:
                each.add_(totals)

        payload: Sequence[Tensor] = [x]
        if use_int8:
            payload = rushlight.serving.quantize_rows(x)
        elif use_fp8:
            x, scales = to_fp8(x, round_scale)
            if use_ue8m0:  # Four exponents to a word.
                exponents = scales.view(rushlight.int32) >> 23
                scales = exponents.to(rushlight.uint8).view(rushlight.int32)
            payload = x, scales
        is_late = async_finish or return_recv_hook
        parts, arrival = self._deliver(
            payload, handle, is_late, note, learn, finish, [counts], stats
        )
        arrived = tuple(parts) if len(parts) == 2 else parts[0]
        hook = arrival.wait if return_recv_hook else None
        return arrived, counts, handle, _event(async_finish, arrival), hook

    def get_next_low_latency_combine_buffer(self, handle: Any) -> Tensor:
        """What `low_latency_combine` sends in place of `x`, if it is given `zero_copy`."""
        own, kept = self._own(handle, True), self._answers
        shape = *(own.shape or ()), own.width
        if kept is None or (kept.shape, kept.device) != (shape, own.slots.device):
            kept = self._answers = own.slots.new_empty(shape, dtype=rushlight.bfloat16)
        return kept

    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: Any,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
    ) -> tuple[Tensor, EventOverlap, Callable[[], None] | None]:
        """Sends each expert's rows back, and adds up those of a token by its weights."""
        if use_logfmt or combine_wait_recv_cost_stats is not None:
            refuse("use_logfmt or combine_wait_recv_cost_stats of deep_ep.Buffer")
        own = self._own(handle, True)
        if zero_copy:
            if self._answers is None:
                raise RuntimeError("zero_copy needs get_next_low_latency_combine_buffer first")
            x = self._answers
        x = _checked("x", x, [*(own.shape or ()), None], _SUMMED, own.slots)
        ids = _checked("topk_idx", topk_idx, own.slots.shape, like=x)
        weights = _checked("topk_weights", topk_weights, ids.shape, [rushlight.float32], x)
        if out is not None:
            _checked("out", out, [len(ids), x.shape[2]], [x.dtype], x)
        is_late, slots = async_finish or return_recv_hook, own.slots.masked_fill(ids < 0, -1)
        weights = weights.clone() if is_late else weights
        total = x.new_empty(len(ids), x.shape[2]) if out is None else out

        def add_up(answers: list[Rows]) -> None:
            dense = total if total.is_contiguous() else total.new_empty(total.shape)
            sum_rows(dense, answers[0], weights)
            if dense is not total:
                total.data.copy_(dense)

        ours, callers = ([total], []) if out is None else ([], [out])
        arrival = self._collect([x.flatten(0, 1)], own, slots, is_late, add_up, ours, callers)
        if out is not None:
            rushlight._C.increment_version(out)
        return total, _event(async_finish, arrival), arrival.wait if return_recv_hook else None

    def fused_deep_moe(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        gmm1_permuted_weight: Tensor,
        gmm1_permuted_weight_scale: Tensor,
        gmm2_weight: Tensor,
        gmm2_weight_scale: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        quant_mode: int = 1,
        fuse_mode: int = 1,
        profile_enable: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """A whole layer of int8 SwiGLU experts. Returns its output, and how many rows each local
        expert has got from each rank.

        The first weight is [local experts, hidden, 2 * inner], in which 64 gates alternate with 64
        ups. The second is [local experts, hidden, inner]. A scale belongs to an output feature.
        """
        if (quant_mode, fuse_mode, profile_enable) != (1, 1, False):
            refuse("fused_deep_moe with another quant_mode or fuse_mode than 1, or with profiling")
        serving, int8 = rushlight.serving, [rushlight.int8]
        x, local = _checked("x", x, [None, None], _SUMMED), self._local_count(num_experts)
        up = _checked("gmm1", gmm1_permuted_weight, [local, x.shape[1], None], int8, x, False)
        inner = up.shape[2] // 2
        down = _checked("gmm2", gmm2_weight, [local, x.shape[1], inner], int8, x, False)
        if up.shape[2] % 128:
            raise RuntimeError(f"gmm1 needs a multiple of 128 columns, but has {up.shape[2]}")
        up_scale = _checked("the scale of gmm1", gmm1_permuted_weight_scale, [local, 2 * inner])
        down_scale = _checked("the scale of gmm2", gmm2_weight_scale, [local, x.shape[1]])

        most = num_max_dispatch_tokens_per_rank
        handle, note, learn = self._route_by_expert(x, topk_idx, most, num_experts, is_padded=False)
        arrived, _ = self._deliver(serving.quantize_rows(x), handle, False, note, learn)
        rows, scales = (each[0] for each in arrived)
        counts = rushlight.tensor(handle.by_expert, dtype=rushlight.int32, device=x.device)
        groups = counts.sum(1)
        both = serving.grouped_matmul(
            rows,
            up,
            groups,
            input_scale=scales,
            weight_scale=up_scale.float(),
            dtype=rushlight.float32,
        )
        both = both.unflatten(1, (inner // 64, 2, 64)).transpose(1, 2).flatten(1)
        rows, scales = serving.quantized_swiglu(both)
        answers = serving.grouped_matmul(
            rows,
            down.mT,
            groups,
            input_scale=scales,
            weight_scale=down_scale.float(),
            dtype=x.dtype,
        )
        total = self.low_latency_combine(answers[None], topk_idx, topk_weights, handle)[0]
        return total, counts.flatten()


for _name in """
    get_local_buffer_tensor low_latency_clean_mask_buffer low_latency_query_mask_buffer
    low_latency_update_mask_buffer
""".split():
    setattr(Buffer, _name, unsupported(f"deep_ep.Buffer.{_name}"))
