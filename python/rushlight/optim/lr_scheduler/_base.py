"""The base of all schedulers."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from typing import Any

from rushlight import Tensor
from rushlight.optim.optimizer import Optimizer


def snapshot(value: Any) -> Any:
    """A rate that later steps will not change."""
    return value.clone() if isinstance(value, Tensor) else value


def set_rate(group: dict[str, Any], rate: Any) -> None:
    """A rate that is a tensor is overwritten, since others may hold it."""
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(float(rate))
    else:
        group["lr"] = rate


def for_each_group(optimizer: Optimizer, name: str, given: Any) -> list[Any]:
    """`given` is one value for all groups, or a list of one for each."""
    count = len(checked(optimizer).param_groups)
    if not isinstance(given, (list, tuple)):
        return [snapshot(given) for _ in range(count)]
    if len(given) != count:
        raise ValueError(f"{name} has {len(given)} values, but there are {count} parameter groups")
    return [snapshot(value) for value in given]


def checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
    return optimizer


def one_of(name: str, value: Any, *choices: str) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but is {value!r}")
    return value


def half_cosine(start: Any, end: Any, progress: float) -> Any:
    """Eases from `start` at progress 0 to `end` at 1."""
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class LRScheduler:
    """A subclass gives `get_lr`, the rates for `last_epoch`.

    One that derives them from the groups' present rates can be chained with others.
    """

    _get_lr_called_within_step = False
    _is_initial = False
    _last_lr: list[Any]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"group {index} has no 'initial_lr', which resuming at last_epoch={last_epoch} "
                    "needs; load the optimizer's state first"
                )
        self.base_lrs = [snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimiser."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def get_last_lr(self) -> list[Any]:
        """The rates that the last step set, one for each group."""
        return self._last_lr

    def get_lr(self) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def step(self, epoch: Any = None) -> None:
        if self._step_count == 1 and not getattr(self.optimizer, "_opt_called", True):
            warnings.warn(
                "`lr_scheduler.step()` came before `optimizer.step()`, which skips the schedule's "
                "first rate",
                stacklevel=2,
            )
        if epoch is not None:
            warnings.warn("passing an epoch to `scheduler.step()` is deprecated", stacklevel=2)
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        """Moves on by one, or jumps to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._get_lr_called_within_step = True
        try:
            rates = (closed_form or self.get_lr)()
        finally:
            self._get_lr_called_within_step = False
        self._set_rates(rates)

    def _rates(self) -> list[Any]:
        return [snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            set_rate(group, rate)
        self._last_lr = self._rates()
