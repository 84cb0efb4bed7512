"""Training in which ranks run out of batches at different times."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import rushlight
from rushlight import distributed as dist

__all__ = ["Join", "JoinHook", "Joinable"]


class JoinHook:
    def main_hook(self) -> None:
        """On a rank that has finished: takes part in the collectives of the others' next step."""

    def post_hook(self, is_last_joiner: bool) -> None:
        """Runs on every rank once all have finished."""


class Joinable(ABC):
    """It calls `Join.notify_join_context` before the collectives of each step."""

    _join: Join | None = None

    @abstractmethod
    def join_hook(self, **kwargs: Any) -> JoinHook: ...

    @property
    @abstractmethod
    def join_device(self) -> rushlight.device: ...

    @property
    @abstractmethod
    def join_process_group(self) -> Any: ...


class Join:
    """At the end of the `with` statement, a rank answers the others' collectives until they end
    too. List the joinables in the order in which a step uses them."""

    def __init__(
        self,
        joinables: Sequence[Joinable],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        **kwargs: Any,
    ) -> None:
        if len({id(each.join_process_group) for each in joinables}) != 1:
            raise ValueError("Join needs at least one joinable, and all in one process group")
        self._joinables = [*joinables] if enable else []
        self._hooks = [each.join_hook(**kwargs) for each in joinables]
        self._group, self._throws = joinables[0].join_process_group, throw_on_early_termination

    def __enter__(self) -> None:
        for each in self._joinables:
            each._join = self

    def _count(self, is_active: bool) -> Any:
        """Starts counting the ranks that still train."""
        count = rushlight.tensor([float(is_active)], device="cpu")
        work: Any = dist.all_reduce(count, group=self._group, async_op=True)
        if self._throws and 0 < work.result()[0].item() < dist.get_world_size(self._group):
            raise RuntimeError(
                "a rank has run out of inputs before the others, and throw_on_early_termination "
                "is set"
            )
        return work

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is not None or not self._joinables:
                return
            is_last = True
            while self._count(False).result()[0].item():
                is_last = False
                for hook in self._hooks:
                    hook.main_hook()
            for hook in self._hooks:
                hook.post_hook(is_last)
        finally:
            for each in self._joinables:
                each._join = None

    @staticmethod
    def notify_join_context(joinable: Joinable) -> Any:
        """For the first joinable of an open Join, returns the Work that counts the active ranks."""
        join = joinable._join
        return join._count(True) if join and join._joinables[0] is joinable else None
