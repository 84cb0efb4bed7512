"""The orders in which a rank runs its stages on the micro-batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor, nn
from rushlight._unsupported import refuse
from rushlight.distributed.pipelining.microbatch import merge_chunks, split
from rushlight.distributed.pipelining.stage import PipelineStage


class _PipelineSchedule:
    """Each of a rank's stages in turn takes one round of micro-batches. After a head start of
    forward passes, backward passes alternate with them, and take the stages in reverse."""

    def __init__(
        self,
        stages: Sequence[PipelineStage],
        n_microbatches: int,
        loss_fn: Callable[..., Tensor] | None = None,
        args_chunk_spec: Any = None,
        kwargs_chunk_spec: Any = None,
        output_merge_spec: Any = None,
        scale_grads: bool = True,
    ) -> None:
        first = stages[0]
        own = [*range(first.group_rank, first.num_stages, first.group_size)]
        if [each.stage_index for each in stages] != own:
            raise ValueError(f"the schedule of rank {first.group_rank} needs the stages {own}")
        if n_microbatches < 1:
            raise ValueError(f"n_microbatches must be positive, but is {n_microbatches}")
        self._stages, self._count, self._loss_fn = [*stages], n_microbatches, loss_fn
        self._specs = args_chunk_spec or None, kwargs_chunk_spec or None, None
        self._output_spec, self.scale_grads = output_merge_spec or None, scale_grads
        self._round = self._round_length()

    def _round_length(self) -> int:
        return self._count

    def _turn(self, number: int, stages: Sequence[PipelineStage]) -> tuple[PipelineStage, int]:
        """The stage and micro-batch of this rank's pass of that number."""
        rounds, index = divmod(number, self._round)
        return stages[rounds % len(stages)], rounds // len(stages) * self._round + index

    def _head_start(self) -> int:
        """How many forward passes come before the first backward pass."""
        raise NotImplementedError

    def step(
        self,
        *args: Any,
        target: Any = None,
        losses: list[Tensor] | None = None,
        return_outputs: bool = True,
        loss_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Runs one batch, and with a `loss_fn` adds to the gradients. The last stage returns the
        outputs, and fills `losses` with one for each micro-batch."""
        count, total = self._count, self._count * len(self._stages)
        trains = self._loss_fn is not None and rushlight.is_grad_enabled()
        batches = [*zip(*map(split, (args, kwargs, target), [count] * 3, self._specs))]
        pending: dict[tuple[PipelineStage, int], tuple[Sequence[Any], Sequence[Tensor]]] = {}
        outputs, own_losses = [], []

        def forward(stage: PipelineStage, index: int) -> None:
            inputs, keywords, wanted = batches[index]
            if not stage.is_first:
                inputs = stage._receive(-1)
            # A received tensor is a leaf, which the first layer may want to change in place.
            given = (
                inputs if stage.is_first else [x.clone() if x.requires_grad else x for x in inputs]
            )
            with stage._syncing(False):
                output = stage.submod(*given, **keywords)
            if not stage.is_last:
                results = list(output) if isinstance(output, tuple | list) else [output]
                if not all(isinstance(each, Tensor) for each in results):
                    raise TypeError("a stage that is not the last must return tensors")
                stage._send(results, 1)
            elif self._loss_fn is not None:
                results = [self._loss_fn(output, wanted, **(loss_kwargs or {}))]
                own_losses.append(results[0])
            if stage.is_last and return_outputs:
                outputs.append(output)
            if trains:
                pending[stage, index] = inputs, results

        def backward(stage: PipelineStage, index: int) -> None:
            inputs, results = pending.pop((stage, index))
            if stage.is_last:
                seeds = [rushlight.full_like(results[0], 1 / count if self.scale_grads else 1)]
            else:
                seeds = stage._receive(1)
            pairs = [
                (x, seed) for x, seed in zip(results, seeds) if seed is not None and x.requires_grad
            ]
            with stage._syncing(index == count - 1):
                if index == count - 1 and isinstance(
                    stage.submod, nn.parallel.DistributedDataParallel
                ):
                    stage.submod._expect_backward(results)
                if pairs:
                    rushlight.autograd.backward(*zip(*pairs))
            if not stage.is_first:
                stage._send([x.grad for x in inputs], -1)

        ahead = min(self._head_start(), total) if trains else total
        for number in range(total + ahead):
            if trains and number >= ahead:
                backward(*self._turn(number - ahead, self._stages[::-1]))
            if number < total:
                forward(*self._turn(number, self._stages))
        for each in self._stages:
            each._flush()
        if losses is not None and self._stages[-1].is_last:
            losses[:] = own_losses
        return merge_chunks(outputs, self._output_spec) if outputs else None

    def eval(self, *args: Any, **kwargs: Any) -> Any:
        with rushlight.no_grad():
            return self.step(*args, **kwargs)


class PipelineScheduleSingle(_PipelineSchedule):
    """For one stage on each rank."""

    def __init__(self, stage: PipelineStage, *args: Any, **kwargs: Any) -> None:
        super().__init__([stage], *args, **kwargs)


class PipelineScheduleMulti(_PipelineSchedule):
    """For several stages on each rank."""


class ScheduleGPipe(PipelineScheduleSingle):
    """All forward passes, and then all backward passes."""

    def _head_start(self) -> int:
        return self._count


class Schedule1F1B(PipelineScheduleSingle):
    """Alternates the two once the pipeline is full, so a stage keeps fewer activations."""

    def _head_start(self) -> int:
        return self._stages[0].num_stages - self._stages[0].stage_index


class ScheduleLoopedBFS(PipelineScheduleMulti):
    """As GPipe, with all micro-batches through one stage before the next."""

    def _head_start(self) -> int:
        return self._count * len(self._stages)


class ScheduleInterleaved1F1B(PipelineScheduleMulti):
    """As 1F1B, in rounds of about as many micro-batches as there are ranks."""

    def _round_length(self) -> int:
        rounds = max(self._count // self._stages[0].group_size, 1)
        if self._count % rounds:
            raise ValueError(f"{self._count} micro-batches do not make {rounds} equal rounds")
        return self._count // rounds

    def _head_start(self) -> int:
        later_ranks = self._stages[0].group_size - 1 - self._stages[0].group_rank
        return (len(self._stages) - 1) * self._round + 2 * later_ranks + 1


def get_schedule_class(schedule_name: str) -> type[_PipelineSchedule]:
    """By its name without "Schedule", in any case."""
    for kind in ScheduleGPipe, Schedule1F1B, ScheduleLoopedBFS, ScheduleInterleaved1F1B:
        if kind.__name__.lower() == f"schedule{schedule_name.lower()}":
            return kind
    if schedule_name.lower() in ("dualpipev", "interleavedzerobubble", "zbvzerobubble"):
        refuse(f"the pipeline schedule {schedule_name}")
    raise ValueError(f"there is no pipeline schedule called {schedule_name!r}")
