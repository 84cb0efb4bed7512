"""Entering a hook in a table, and the receipt for that."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, Self

_ids = count()


class RemovableHandle:
    """Removes the entry `id` from `hooks_dict` and from each `extra_dict`, all held weakly."""

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        self.id = next(_ids)
        self._refer_to(hooks_dict, [extra_dict] if isinstance(extra_dict, dict) else extra_dict)

    def _refer_to(self, hooks: Any, extras: Any) -> None:
        self.hooks_dict_ref = weakref.ref(hooks)
        self.extra_dict_ref = tuple(map(weakref.ref, extras or ()))

    def remove(self) -> None:
        for reference in (self.hooks_dict_ref, *self.extra_dict_ref):
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.hooks_dict_ref(), self.id, tuple(extra() for extra in self.extra_dict_ref)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        global _ids
        hooks, self.id, *rest = state
        extras = [extra for extra in (rest[0] if rest else ()) if extra is not None]
        self._refer_to(OrderedDict() if hooks is None else hooks, extras)
        _ids = count(max(next(_ids), self.id + 1))


def _add_hook(
    table: OrderedDict[int, Any],
    hook: Callable[..., Any],
    prepend: bool = False,
    options: Iterable[tuple[OrderedDict[int, Any], bool]] = (),
) -> RemovableHandle:
    """Enters `hook` in `table`, and its id in the table of each option that is chosen."""
    chosen = [option for option, is_chosen in options if is_chosen]
    handle = RemovableHandle(table, extra_dict=chosen)
    table[handle.id] = hook
    table.move_to_end(handle.id, last=not prepend)
    for option in chosen:
        option[handle.id] = True
    return handle
