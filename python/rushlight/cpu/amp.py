"""The older spelling of `torch.amp`."""

from rushlight import _C, amp
from rushlight.amp.grad_scaler import CpuGradScaler

GradScaler = CpuGradScaler


class autocast(amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: _C.dtype | None = None, cache_enabled: bool = True
    ) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)
