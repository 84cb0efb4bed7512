"""Schedules that rise as well as fall, and that ignore the present rates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.optim.lr_scheduler._base import (
    LRScheduler,
    for_each_group,
    half_cosine,
    one_of,
    set_rate,
)
from rushlight.optim.lr_scheduler._functions import restore_attributes, saved_attributes
from rushlight.optim.optimizer import Optimizer

PerGroup = float | list[float]


def _check_count(name: str, value: Any) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a positive integer, but is {value!r}")
    return value


class _WithMomentum(LRScheduler):
    """Can move momentum, or Adam's first beta, against the rate."""

    use_beta1: bool

    def _find_momentum(self, optimizer: Optimizer) -> None:
        if not {"momentum", "betas"} & set(optimizer.defaults):
            raise ValueError("cycle_momentum needs an optimizer that has momentum or betas")
        self.use_beta1 = "betas" in optimizer.defaults

    def _set_momentum(self, group: dict[str, Any], momentum: float) -> None:
        if self.use_beta1:
            group["betas"] = (momentum, *group["betas"][1:])
        else:
            group["momentum"] = momentum

    def _start_momentum(self, optimizer: Optimizer, lows: list[float], highs: list[float]) -> None:
        for group, low, high in zip(optimizer.param_groups, lows, highs):
            self._set_momentum(group, high)
            group.update(max_momentum=high, base_momentum=low)


class CyclicLR(_WithMomentum):
    """Zigzags between `base_lr` and `max_lr` (Smith, 2015), with peaks scaled as `mode` says."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        lows = for_each_group(optimizer, "base_lr", base_lr)
        self.max_lrs = for_each_group(optimizer, "max_lr", max_lr)
        falling = step_size_up if step_size_down is None else step_size_down
        self.total_size = float(step_size_up + falling)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        if scale_fn is None:
            one_of("mode", mode, "triangular", "triangular2", "exp_range")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.scale_mode, self.cycle_momentum = scale_mode, cycle_momentum
        if cycle_momentum:
            self._find_momentum(optimizer)
            self.base_momentums = for_each_group(optimizer, "base_momentum", base_momentum)
            self.max_momentums = for_each_group(optimizer, "max_momentum", max_momentum)
            if last_epoch == -1:
                self._start_momentum(optimizer, self.base_momentums, self.max_momentums)
        if last_epoch == -1:
            for group, low in zip(optimizer.param_groups, lows):
                set_rate(group, low)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = lows

    def scale_fn(self, x: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return self.gamma**x
        return 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[Any]:
        """Sets the momenta too."""
        finished, phase = divmod(self.last_epoch / self.total_size, 1)
        peak = self.step_ratio
        height = phase / peak if phase <= peak else (1 - phase) / (1 - peak)
        height *= self.scale_fn(
            int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch
        )
        if self.cycle_momentum:
            groups = self.optimizer.param_groups
            for group, low, high in zip(groups, self.base_momentums, self.max_momentums):
                self._set_momentum(group, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["_scale_fn_custom"] = saved_attributes(state.pop("_scale_fn_custom"))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        restore_attributes(self._scale_fn_custom, state_dict.get("_scale_fn_custom"))
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})


class OneCycleLR(_WithMomentum):
    """Rises to `max_lr` once, then falls far below the start (Smith and Topin, 2017)."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        peaks = for_each_group(optimizer, "max_lr", max_lr)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("give either total_steps, or both epochs and steps_per_epoch")
            total_steps = _check_count("epochs", epochs) * _check_count(
                "steps_per_epoch", steps_per_epoch
            )
        if not isinstance(pct_start, float) or not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be a float between 0 and 1, but is {pct_start!r}")
        self.total_steps = _check_count("total_steps", total_steps)
        self._schedule_phases = self._plan(pct_start * total_steps - 1, three_phase)
        self._anneal_func_type = one_of("anneal_strategy", anneal_strategy, "cos", "linear")
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._find_momentum(optimizer)
        if last_epoch == -1:
            for group, peak in zip(optimizer.param_groups, peaks):
                start = peak / div_factor
                group.update(initial_lr=start, max_lr=peak, min_lr=start / final_div_factor)
            if cycle_momentum:
                lows = for_each_group(optimizer, "base_momentum", base_momentum)
                highs = for_each_group(optimizer, "max_momentum", max_momentum)
                self._start_momentum(optimizer, lows, highs)
        super().__init__(optimizer, last_epoch)

    def _plan(self, peak_step: float, three_phase: bool) -> list[dict[str, Any]]:
        """Each phase names the entries of a group that it moves between."""
        corners = [(0.0, "initial_lr", "max_momentum"), (peak_step, "max_lr", "base_momentum")]
        if three_phase:
            corners.append((2 * peak_step, "initial_lr", "max_momentum"))
        corners.append((self.total_steps - 1, "min_lr", "max_momentum"))
        keys = "end_step", "start_lr", "end_lr", "start_momentum", "end_momentum"
        return [
            dict(zip(keys, (end[0], start[1], end[1], start[2], end[2])))
            for start, end in zip(corners, corners[1:])
        ]

    def get_lr(self) -> list[Any]:
        """Sets the momenta too."""
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"Tried to step {self.last_epoch} times, but total_steps is {self.total_steps}"
            )
        begin, (phase, *later) = 0.0, self._schedule_phases
        while later and self.last_epoch > phase["end_step"]:
            begin, phase = phase["end_step"], later.pop(0)
        progress = (self.last_epoch - begin) / (phase["end_step"] - begin)

        def between(group: dict[str, Any], quantity: str) -> Any:
            start, end = group[phase[f"start_{quantity}"]], group[phase[f"end_{quantity}"]]
            if self._anneal_func_type == "cos":
                return half_cosine(start, end, progress)
            return start + (end - start) * progress

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, between(group, "momentum"))
        return [between(group, "lr") for group in self.optimizer.param_groups]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine and starts over, each period `T_mult` times as long as the last."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if not isinstance(eta_min, (int, float)):
            raise ValueError(f"eta_min must be a number, but is {eta_min!r}")
        self.T_0 = self.T_i = _check_count("T_0", T_0)
        self.T_mult, self.eta_min = _check_count("T_mult", T_mult), eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [half_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        """`epoch` may have a fraction, to step once for each batch."""
        if epoch is None and self.last_epoch >= 0:
            epoch = self.last_epoch + 1
            self.T_cur += 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            epoch = epoch or 0
            self._seek(epoch)
        self._update_lr(math.floor(epoch))

    def _seek(self, epoch: float) -> None:
        if not 0 <= epoch < math.inf:
            raise ValueError(f"the epoch must be finite and not negative, but is {epoch}")
        self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
