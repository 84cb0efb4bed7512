"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import rushlight
from rushlight import Tensor, no_grad
from rushlight._aten import aten

_SETTINGS = ("growth_factor", "backoff_factor", "growth_interval")


class _Unscaled:
    """What is known of an optimiser whose gradients have been unscaled since the last update."""

    def __init__(self, overflows: list[Tensor]) -> None:
        self.overflows = overflows  # For each device, 1 if a gradient there was not finite.
        self.has_stepped = False


class GradScaler:
    """Scales the loss up and the gradients back down, and skips any step in which they overflow.

    The scale is multiplied by `backoff_factor` after an overflow, and by `growth_factor` after
    `growth_interval` updates without one.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not rushlight.cuda.is_available():
            warnings.warn("GradScaler is turned off, since CUDA is not available", stacklevel=2)
            enabled = False
        if enabled and not backoff_factor < 1 < growth_factor:
            raise AssertionError(
                f"backoff_factor must be below 1 and growth_factor above, but they are "
                f"{backoff_factor} and {growth_factor}"
            )
        self._device, self._enabled = device, enabled
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        # `step` must learn of an overflow on the host anyway, so the scale is kept there too.
        self._scale = rushlight.full((), init_scale, dtype=rushlight.float32, device="cpu")
        self._growth_tracker = 0
        self._per_optimizer_states: dict[int, _Unscaled] = {}

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of a collection of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self._scale.clone()
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError(f"scale takes tensors, but got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, (list, tuple)) else scaled

    def unscale_(self, optimizer: Any) -> None:
        """Divides the gradients by the scale ahead of `step`, so that they can be clipped."""
        if not self._enabled:
            return
        if known := self._per_optimizer_states.get(id(optimizer)):
            earlier = "step()" if known.has_stepped else "unscale_()"
            raise RuntimeError(
                f"{earlier} has already been called on this optimizer since the last update()"
            )
        grads = [p.grad for group in optimizer.param_groups for p in group["params"]]
        by_device: dict[Any, list[Tensor]] = {}
        for grad in grads:
            if grad is None:
                continue
            if grad.dtype == rushlight.float16:
                raise ValueError("Attempting to unscale FP16 gradients; keep parameters in float32")
            by_device.setdefault(grad.device, []).append(grad)
        overflows = [self._unscale(device, own) for device, own in by_device.items()]
        self._per_optimizer_states[id(optimizer)] = _Unscaled(overflows)

    @no_grad()
    def _unscale(self, device: Any, grads: list[Tensor]) -> Tensor:
        found = self._scale.new_zeros((), device=device)
        factor = rushlight.full_like(found, self._scale.double().reciprocal().item())
        aten._amp_foreach_non_finite_check_and_unscale_(grads, found, factor)
        return found

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscales if need be, and steps the optimiser unless a gradient overflowed."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler cannot step with a closure")
        known = self._per_optimizer_states.get(id(optimizer))
        if known is None or known.has_stepped:
            self.unscale_(optimizer)
            known = self._per_optimizer_states[id(optimizer)]
        if not known.overflows:
            raise AssertionError("No inf checks were recorded: the optimizer has no gradients")
        known.overflows = [found.cpu() for found in known.overflows]
        result = None if any(known.overflows) else optimizer.step(*args, **kwargs)
        known.has_stepped = True
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends an iteration: adapts the scale to what the steps found, or sets it."""
        if not self._enabled:
            return
        checks = [
            found for known in self._per_optimizer_states.values() for found in known.overflows
        ]
        if new_scale is not None:
            self._scale.fill_(float(new_scale))
        elif not checks:
            raise AssertionError("No inf checks were recorded: call step() before update()")
        elif any(checks):
            self._scale.mul_(self._backoff_factor)
            self._growth_tracker = 0
        else:
            self._count_success()
        self._per_optimizer_states.clear()

    def _count_success(self) -> None:
        self._growth_tracker += 1
        if self._growth_tracker == self._growth_interval:
            self._growth_tracker = 0
            if (grown := self._scale * self._growth_factor).isfinite():
                self._scale = grown

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale.item() if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def _get_growth_tracker(self) -> int:
        return self._growth_tracker if self._enabled else 0

    def state_dict(self) -> dict[str, Any]:
        """Empty if the scaler is turned off."""
        if not self._enabled:
            return {}
        settings = {name: getattr(self, f"_{name}") for name in _SETTINGS}
        return {"scale": self.get_scale(), **settings, "_growth_tracker": self._growth_tracker}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("the state dict is empty, as that of a disabled GradScaler is")
        self._scale.fill_(state_dict["scale"])
        self._growth_tracker = state_dict["_growth_tracker"]
        for name in _SETTINGS:
            setattr(self, f"_{name}", state_dict[name])


class CudaGradScaler(GradScaler):
    """`torch.cuda.amp.GradScaler`"""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


class CpuGradScaler(GradScaler):
    """`torch.cpu.amp.GradScaler`"""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cpu", *args, **kwargs)
