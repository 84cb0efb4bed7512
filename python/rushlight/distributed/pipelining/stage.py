"""One part of a pipeline's model, and the messages between it and its neighbours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import rushlight
from rushlight import Tensor, nn
from rushlight import distributed as dist
from rushlight._unsupported import refuse
from rushlight.distributed._objects import Parcel
from rushlight.distributed.fsdp import FSDPModule

# Keeps the stages' messages apart from the program's own.
_LAST_TAG = 2**31 - 1


def _tag(sender: int, step: int) -> int:
    return _LAST_TAG - 2 * sender - (step > 0)


class PipelineStage:
    """Stage `i` is on rank `i % ranks`. Shapes travel with the tensors, so no example is used."""

    def __init__(
        self,
        submodule: nn.Module,
        stage_index: int,
        num_stages: int,
        device: Any,
        input_args: Any = None,
        output_args: Any = None,
        output_grads: Any = None,
        input_grads: Any = None,
        group: Any = None,
        dw_builder: Any = None,
    ) -> None:
        if not 0 <= stage_index < num_stages:
            raise ValueError(f"there is no stage {stage_index} among {num_stages}")
        self.group_rank, self.group_size = dist.get_rank(group), dist.get_world_size(group)
        if stage_index % self.group_size != self.group_rank or num_stages % self.group_size:
            refuse("a pipeline whose stages do not go round the ranks of its group in order")
        if num_stages > self.group_size == 1:
            refuse("a pipeline of several stages on one rank")
        if dw_builder is not None:
            refuse("dw_builder of PipelineStage")
        self.submod, self.stage_index, self.num_stages = submodule, stage_index, num_stages
        self.device, self.group = rushlight.device(device), group
        self.is_first, self.is_last = stage_index == 0, stage_index == num_stages - 1
        self._sending: list[Any] = []

    def _send(self, tensors: Sequence[Tensor | None], step: int) -> None:
        kinds = [None if x is None else (tuple(x.shape), x.dtype, x.requires_grad) for x in tensors]
        parcel = Parcel.of(kinds)
        self._sending = [work for work in self._sending if not work.is_completed()]
        for tensor in parcel.length, parcel.tensor, *(x for x in tensors if x is not None):
            peer, tag = (self.stage_index + step) % self.group_size, _tag(self.stage_index, step)
            self._sending.append(dist.isend(tensor, None, self.group, tag, peer))

    def _receive(self, step: int) -> list[Any]:
        def filled(tensor: Tensor) -> Tensor:
            sender = self.stage_index + step
            dist.recv(tensor, None, self.group, _tag(sender, -step), sender % self.group_size)
            return tensor

        parcel = Parcel.room(filled(rushlight.empty(1, dtype=rushlight.int64, device="cpu")))
        filled(parcel.tensor)
        return [
            kind
            and filled(rushlight.empty(kind[0], dtype=kind[1], device=self.device)).requires_grad_(
                kind[2]
            )
            for kind in parcel.open()
        ]

    def _flush(self) -> None:
        while self._sending:
            self._sending.pop(0).wait()

    @contextmanager
    def _syncing(self, syncs: bool) -> Iterator[None]:
        """A data-parallel stage reduces its gradients once, after the last micro-batch."""
        if isinstance(self.submod, FSDPModule):
            self.submod.set_requires_gradient_sync(syncs)
            try:
                yield
            finally:
                self.submod.set_requires_gradient_sync(True)
        else:
            is_replicated = isinstance(self.submod, nn.parallel.DistributedDataParallel)
            with self.submod.no_sync() if is_replicated and not syncs else nullcontext():
                yield
