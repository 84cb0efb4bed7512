"""The older spelling of `torch.amp`."""

from functools import partial

from rushlight import _C, amp
from rushlight.amp.grad_scaler import CudaGradScaler

GradScaler = CudaGradScaler
custom_fwd = partial(amp.custom_fwd, device_type="cuda")
custom_bwd = partial(amp.custom_bwd, device_type="cuda")


class autocast(amp.autocast):
    def __init__(
        self, enabled: bool = True, dtype: _C.dtype | None = None, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)
