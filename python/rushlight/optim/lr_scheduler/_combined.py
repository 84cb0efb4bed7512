"""Schedules that are made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from rushlight.optim.lr_scheduler._base import LRScheduler
from rushlight.optim.lr_scheduler._plateau import ReduceLROnPlateau
from rushlight.optim.optimizer import Optimizer


def _rewind(scheduler: LRScheduler) -> None:
    """Takes back the step that constructing a scheduler has taken."""
    if isinstance(scheduler, _Combined):
        for part in scheduler._schedulers:
            _rewind(part)
    else:
        scheduler.last_epoch -= 1


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name} needs at least one scheduler")
        for index, part in enumerate(schedulers):
            if not hasattr(part, "optimizer"):
                raise TypeError(f"{name}: item {index} is a {type(part).__name__}, not a scheduler")
            if isinstance(part, ReduceLROnPlateau):
                raise ValueError(f"{name} cannot hold ReduceLROnPlateau, whose step needs a metric")
            if part.optimizer is not (optimizer or schedulers[0].optimizer):
                raise ValueError(f"{name}: scheduler {index} belongs to another optimizer")
        self.optimizer, self._schedulers = schedulers[0].optimizer, schedulers

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["_schedulers"] = [part.state_dict() for part in state.pop("_schedulers")]
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for part, saved in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            part.load_state_dict(saved)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ChainedScheduler(_Combined):
    """Steps all of its schedulers, one after another."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(schedulers, optimizer)
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        for part in self._schedulers:
            part.step()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Steps one scheduler at a time, and starts the next from its epoch 0 at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: list[LRScheduler],
        milestones: list[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) + 1 != len(schedulers):
            raise ValueError(
                f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, but got "
                f"{len(milestones)}"
            )
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        self._set_rates(group["initial_lr"] for group in optimizer.param_groups)
        _rewind(self)
        schedulers[0]._initial_step()
        self._last_lr = schedulers[0].get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        active = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            active._update_lr(0)
        else:
            active.step()
        self._last_lr = active.get_last_lr()
