"""The older spelling of `rushlight.profiler`."""

from __future__ import annotations

from typing import Any, Self

from rushlight import profiler
from rushlight.profiler import ProfilerActivity
from rushlight.profiler import record_function as record_function


class profile(profiler.profile):
    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        **options: Any,
    ) -> None:
        on_gpu = [ProfilerActivity.CUDA] if use_cuda or use_device == "cuda" else []
        super().__init__(activities=[ProfilerActivity.CPU, *on_gpu], **options)
        self.enabled = enabled

    def __enter__(self) -> Self:
        return super().__enter__() if self.enabled else self

    @property
    def function_events(self) -> profiler.EventList:
        return self.events()

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.events().table(*args, **kwargs)

    def __str__(self) -> str:
        return self.table()
