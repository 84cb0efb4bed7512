"""Schedules that scale the present rates, and so can be chained; and `LambdaLR`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from rushlight.optim.lr_scheduler._base import LRScheduler, for_each_group, half_cosine
from rushlight.optim.lr_scheduler._functions import restore_attributes, saved_attributes
from rushlight.optim.optimizer import Optimizer


def _check_factor(name: str, factor: float) -> float:
    if not 0 <= factor <= 1:
        raise ValueError(f"{name} must be between 0 and 1, but is {factor}")
    return factor


class _FromFunctions(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | list[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = for_each_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["lr_lambdas"] = [saved_attributes(each) for each in state.pop("lr_lambdas")]
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, saved in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            restore_attributes(function, saved)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})

    def _times_functions(self, rates: list[Any]) -> list[Any]:
        return [rate * function(self.last_epoch) for rate, function in zip(rates, self.lr_lambdas)]


class LambdaLR(_FromFunctions):
    """The initial rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[Any]:
        return self._times_functions(self.base_lrs)


class MultiplicativeLR(_FromFunctions):
    """The previous rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> list[Any]:
        return self._rates() if self._is_initial else self._times_functions(self._rates())


class _Scaling(LRScheduler):
    """Scales all groups alike."""

    def _ratio(self, epoch: int) -> float:
        """The rate at `epoch` over the one before."""
        raise NotImplementedError

    def _factor(self, epoch: int) -> float:
        """The rate at `epoch` over the initial one."""
        raise NotImplementedError

    def get_lr(self) -> list[Any]:
        ratio = self._ratio(self.last_epoch)
        return [rate * ratio for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        factor = self._factor(self.last_epoch)
        return [rate * factor for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma if epoch != 0 and epoch % self.step_size == 0 else 1

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaling):
    """Multiplies by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for at, count in self.milestones.items() if at <= epoch)


class ConstantLR(_Scaling):
    """Holds the rate at `factor` of itself for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1.0 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.factor, self.total_iters = _check_factor("factor", factor), total_iters
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        if epoch == 0:
            return self.factor
        return 1 / self.factor if epoch == self.total_iters else 1

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Scaling):
    """Scales the rate by a factor that moves evenly from `start_factor` to `end_factor`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if start_factor == 0:
            raise ValueError("start_factor must be above 0, since later rates are multiples of it")
        self.start_factor = _check_factor("start_factor", start_factor)
        self.end_factor = _check_factor("end_factor", end_factor)
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        if epoch == 0:
            return self.start_factor
        if self._is_initial or epoch > self.total_iters:
            return 1
        return self._factor(epoch) / self._factor(epoch - 1)

    def _factor(self, epoch: int) -> float:
        progress = min(epoch, self.total_iters) / self.total_iters
        return self.start_factor + (self.end_factor - self.start_factor) * progress


class ExponentialLR(_Scaling):
    """Multiplies by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch


class PolynomialLR(_Scaling):
    """Falls to zero over `total_iters` epochs, as the remaining share to the `power`."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        if self._is_initial or epoch > self.total_iters:
            return 1
        return ((self.total_iters - epoch) / (self.total_iters - epoch + 1)) ** self.power

    def _factor(self, epoch: int) -> float:
        return max(0.0, 1 - epoch / self.total_iters) ** self.power


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine down to `eta_min` at epoch `T_max`, and back up after that."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> float:
        return 1 + math.cos(math.pi * epoch / self.T_max)

    def get_lr(self) -> list[Any]:
        epoch, floor, rates = self.last_epoch, self.eta_min, self._rates()
        if self._is_initial:
            return rates
        if self._step_count == 1 and epoch > 0:
            return self._get_closed_form_lr()
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:
            # No multiple of the height at the very bottom leads up again.
            rise = self._height(epoch) / 2
            return [rate + (base - floor) * rise for rate, base in zip(rates, self.base_lrs)]
        ratio = self._height(epoch) / self._height(epoch - 1)
        return [floor + (rate - floor) * ratio for rate in rates]

    def _get_closed_form_lr(self) -> list[Any]:
        progress = self.last_epoch / self.T_max
        return [half_cosine(base, self.eta_min, progress) for base in self.base_lrs]
