"""What a thread's sharded modules have under way while another of them computes.

Only the order of the modules decides what is started, and that is the same on all ranks.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import rushlight

if TYPE_CHECKING:
    from rushlight.distributed.fsdp._unit import Unit


class _Lookahead(threading.local):
    def __init__(self) -> None:
        self._running: list[Unit] = []
        # Within the outermost forward pass: the last to have begun, and to have ended with a graph.
        self._begun: Unit | None = None
        self._ended: Unit | None = None
        self._guessed: Unit | None = None
        self._prefetched: list[Unit] = []
        self._reduction: Callable[[], None] | None = None

    def begin_forward(self, unit: Unit) -> None:
        self._reduction = None  # Only a backward pass that has raised leaves one.
        if unit in self._running:
            self.end_forward(unit, False)
        if self._begun is not None:
            self._begun.successor = unit
        self._begun = unit
        self._running.append(unit)

    def end_forward(self, unit: Unit, has_graph: bool) -> None:
        if unit not in self._running:
            return
        del self._running[self._running.index(unit) :]
        unit.predecessor = self._ended if has_graph else None
        self._ended = unit if has_graph else self._ended
        if not self._running and self._begun is not None:
            self._begun.successor = None
            self._begun = self._ended = None
            self.drop_prefetched()

    def prefetch(self, chosen: Sequence[Unit] | None, guess: Unit | None, refresh: bool) -> None:
        """Starts gathering what the user has chosen, or else the guess. One guess is kept."""
        guess = guess if chosen is None else None
        if self._guessed is not None and self._guessed is not guess:
            self._guessed.drop_prefetch()
        self._guessed = guess
        for unit in [guess] if guess else chosen or ():
            unit.prefetch(refresh)
            self._prefetched.append(unit)

    def drop_prefetched(self) -> None:
        self._guessed = None
        while self._prefetched:
            self._prefetched.pop().drop_prefetch()

    def reduce(self, start: Callable[[], Callable[[], None]]) -> None:
        """One reduction is under way at a time, since each holds whole gradients."""
        self.finish_reduction()
        self._reduction = start()

    def finish_reduction(self) -> None:
        wait, self._reduction = self._reduction, None
        if wait is not None:
            with rushlight.no_grad():
                wait()


lookahead = _Lookahead()
