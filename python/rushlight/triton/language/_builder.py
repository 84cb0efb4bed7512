"""Writes the text form of the tile IR for the kernel that this thread is translating."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from rushlight.triton.language._types import Shape, dtype, float8e4b15

if TYPE_CHECKING:
    from rushlight.triton.compiler.signature import Options
    from rushlight.triton.language._tensor import tensor

MAX_INSTRUCTIONS = 1 << 17
MAX_UNROLLED = 1 << 16


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def spelled(element: dtype, shape: Shape = ()) -> str:
    """A type in the IR. What the IR lacks is held as an integer of the same width."""
    pointee = element.element_ty if element.is_ptr() else element
    name = "i64" if pointee.is_ptr() else "u8" if pointee == float8e4b15 else pointee.ir_name
    return f"{'*' if element.is_ptr() else ''}{name}{list(shape) if shape else ''}"


def declared(values: Iterable[tensor]) -> str:
    return ", ".join(f"{value.handle}: {spelled(value.dtype, value.shape)}" for value in values)


def listed(values: Iterable[tensor]) -> str:
    return ", ".join(value.handle for value in values)


class Region:
    def __init__(self, arguments: Sequence[tensor] = ()) -> None:
        self.arguments = arguments
        self.lines: list[str] = []
        self.yields: Sequence[tensor] = ()

    def __str__(self) -> str:
        head = f"({declared(self.arguments)}) {{" if self.arguments else "{"
        tail = [f"yield {listed(self.yields)}"] if self.yields else []
        return "\n".join([head, *self.lines, *tail, "}"])


class Builder:
    """`call` runs a `@triton.jit` function on a list of arguments, in place."""

    def __init__(self, options: Options, call: Callable[[Any, Sequence[Any]], Any]) -> None:
        self.options = options
        self.call = call
        self.stages = options.stages
        self.region = Region()
        self.place = ("", 0, 0)  # The file, line and column that instructions come from.
        self.selecting = False  # Whether both sides of a branch run, and their results are chosen.
        self.waiting = False  # Whether this is inside a `while`, which may wait for other programs.
        self.copies = 1  # How often the loops around this point are unrolled, all together.
        self._names = 0
        self._instructions = 0

    def count_instruction(self) -> None:
        """A call, and a round of an unrolled loop, count as one each even if they add nothing."""
        self._instructions += 1
        if self._instructions > MAX_INSTRUCTIONS:
            raise ValueError(
                f"the kernel has more than {MAX_INSTRUCTIONS} instructions once its loops are "
                "unrolled and its helpers inlined; use `range` in place of `static_range`"
            )

    def unrolling(self, rounds: int) -> AbstractContextManager[None]:
        if (copies := self.copies * rounds) > MAX_UNROLLED:
            raise ValueError(
                f"this loop's body would be unrolled {copies} times, but the limit is "
                f"{MAX_UNROLLED}; use `range` in place of `static_range`"
            )
        return self.using(copies=copies)

    def new_name(self) -> str:
        self._names += 1
        return f"%{self._names}"

    def append(
        self,
        opcode: str,
        operands: Sequence[tensor] = (),
        results: Sequence[tensor] = (),
        text: str | None = None,
        regions: Sequence[Region] = (),
    ) -> None:
        """`opcode` includes its attributes, as in "reduce[1]"."""
        self.count_instruction()
        file, line, column = self.place
        words = [
            f"{declared(results)} = {opcode}" if results else opcode,
            listed(operands),
            "" if text is None else quoted(text),
            f"@{quoted(file)}:{line}:{column}",
            *map(str, regions),
        ]
        self.region.lines.append(" ".join(words))

    @contextmanager
    def using(self, **state: Any) -> Iterator[None]:
        """Sets some attributes, such as `region`, for a while."""
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(before)

    def require_statement(self, what: str) -> None:
        if self.selecting:
            raise NotImplementedError(
                f"{what} cannot be used in a function that is given to reduce, associative_scan "
                "or map_elementwise"
            )


_thread = threading.local()


def current() -> Builder:
    builder: Builder | None = getattr(_thread, "builder", None)
    if builder is None:
        raise ValueError("this part of triton.language works only in a kernel; add @triton.jit")
    return builder


@contextmanager
def building(builder: Builder) -> Iterator[None]:
    outer, _thread.builder = getattr(_thread, "builder", None), builder
    try:
        yield
    finally:
        _thread.builder = outer
