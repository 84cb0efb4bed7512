"""Runs a kernel's statements, and turns its control flow into the IR's regions.

Helpers are inlined. The IR has no jumps, so a `return` that depends on the launch sets a flag, and
what follows it goes into a branch on that flag.
"""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

from rushlight.triton import language as tl
from rushlight.triton.compiler.errors import UnsupportedLanguageConstruct
from rushlight.triton.compiler.expressions import OPERATORS, Evaluator
from rushlight.triton.compiler.variables import (
    Mismatch,
    Unusable,
    filled_like,
    map_tensors,
    tensors_in,
    unify,
    unknown_like,
)
from rushlight.triton.language._arithmetic import common_type
from rushlight.triton.language._blocks import BlockPointer
from rushlight.triton.language._builder import Region, current
from rushlight.triton.language._casts import convert, truth
from rushlight.triton.language._tensor import is_number, tensor, to_tensor
from rushlight.triton.language._types import bare, same_kind_of_tuple, static_int
from rushlight.triton.runtime._dependencies import Reads
from rushlight.triton.runtime.jit import JITFunction

# Variables that no program can name.
_RETURNED, _RESULT, _CHOICE, _TEST = "the flag", "the returned value", "the value", "the condition"

Step = Callable[[], object]


def call(function: Any, args: Iterable[Any], kwargs: dict[str, Any], reads: Reads) -> Any:
    if inspect.ismethod(function) and isinstance(function.__func__, JITFunction):
        function, args = function.__func__, (function.__self__, *args)
    if not isinstance(function, JITFunction):
        reads.add_function(function)
        return bare(function(*args, **kwargs))
    try:
        bound = function.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{function.fn.__name__}(): {error}") from None
    bound.apply_defaults()
    return Frame(function.fn, {k: bare(v) for k, v in bound.arguments.items()}, reads).run()


def _numbers_as_tensors(value: Any) -> Any:
    """A plain assignment makes a number a tensor, which then promotes as one."""
    if isinstance(value, tuple):
        return same_kind_of_tuple(value, map(_numbers_as_tensors, value))
    return to_tensor(value) if is_number(value) else value


def _assigned_names(body: Iterable[ast.AST]) -> list[str]:
    names = (node for each in body for node in ast.walk(each) if isinstance(node, ast.Name))
    return list(dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store)))


def _condition(value: Any) -> Any:
    """A Python bool if it is known, and else a tensor of int1."""
    if not isinstance(value, tensor) or value.known is not None:
        return bool(value)
    if current().selecting:
        return truth(value)
    if value.numel != 1:
        raise ValueError(
            f"a condition must be one value, but is {value}; use tl.where or reduce it"
        )
    return truth(tl.core.item(value))


class Frame(Evaluator):
    in_loop = False

    def run(self) -> Any:
        current().count_instruction()
        self.variables[_RETURNED] = False
        self._block(self.definition.tree.body)
        result = self.variables.get(_RESULT)
        if isinstance(result, Unusable):
            raise TypeError(f"in {self.fn.__name__}, {result.reason}")
        return result

    def call(self, function: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        return call(function, args, kwargs, self.reads)

    def _block(self, body: list[ast.stmt]) -> None:
        self._steps(partial(self.visit, statement) for statement in body)

    def _steps(self, steps: Iterator[Step]) -> None:
        for step in steps:
            returned = self.variables[_RETURNED]
            if returned is False:
                step()
            elif returned is not True:
                go_on = partial(self._resume, step, steps)
                self._branch(returned, lambda: self.variables.update({_RETURNED: True}), go_on)
            if returned is not False:
                return

    def _resume(self, step: Step, steps: Iterator[Step]) -> None:
        self.variables[_RETURNED] = False
        self.variables.pop(_RESULT, None)
        step()
        self._steps(steps)

    # Simple statements.

    def on_Pass(self, node: ast.Pass) -> None:
        pass

    def on_Expr(self, node: ast.Expr) -> None:
        if isinstance(self.visit(node.value), BlockPointer):
            raise ValueError(
                "this block pointer is not used; advance gives a new one, so assign it"
            )

    def on_Assert(self, node: ast.Assert) -> None:
        tl.device_assert(self.visit(node.test), self.visit(node.msg) if node.msg else "")

    def on_Return(self, node: ast.Return) -> None:
        if self.in_loop:
            raise UnsupportedLanguageConstruct("a kernel cannot return from inside a loop")
        self.variables |= {_RESULT: node.value and self.visit(node.value), _RETURNED: True}

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            if not isinstance(value, tuple) or len(value) != len(target.elts):
                raise ValueError(f"cannot unpack {value!r} into {len(target.elts)} variables")
            for part, item in zip(target.elts, value):
                self.assign(part, item)
        else:
            raise UnsupportedLanguageConstruct(
                f"cannot assign to `{ast.unparse(target)}`: tiles and tuples do not change"
            )

    def on_Assign(self, node: ast.Assign) -> None:
        value = _numbers_as_tensors(self.visit(node.value))
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            value = self.visit(node.value)
            keeps = "constexpr" in ast.unparse(node.annotation)
            self.assign(node.target, value if keeps else _numbers_as_tensors(value))

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        value = OPERATORS[type(node.op)](self.visit(node.target), self.visit(node.value))
        self.assign(node.target, _numbers_as_tensors(value))

    # Branches.

    def on_If(self, node: ast.If) -> None:
        condition = _condition(self.visit(node.test))
        if isinstance(condition, bool):
            self._block(node.body if condition else node.orelse)
        else:
            self._branch(
                condition, partial(self._block, node.body), partial(self._block, node.orelse)
            )

    def on_IfExp(self, node: ast.IfExp) -> Any:
        test = self.visit(node.test)
        if isinstance(test, tensor) and test.numel > 1:
            return tl.where(test, self.visit(node.body), self.visit(node.orelse))
        condition = _condition(test)
        if isinstance(condition, bool):
            return self.visit(node.body if condition else node.orelse)

        def choose(side: ast.expr) -> None:
            value = self.visit(side)
            self.variables[_CHOICE] = value

        self._branch(condition, partial(choose, node.body), partial(choose, node.orelse))
        value = self.variables.pop(_CHOICE)
        if isinstance(value, Unusable):
            raise TypeError(value.reason)
        return value

    def _branch(self, condition: tensor, *sides: Step) -> None:
        builder, before = current(), self.variables
        regions, ends = [Region(), Region()], []
        for side, region in zip(sides, regions):
            self.variables = dict(before)
            with builder.using(region=builder.region if builder.selecting else region):
                side()
            ends.append(self.variables)

        only_chooses = not regions[0].lines and not regions[1].lines
        results: list[tensor] = []
        yields: list[list[tensor]] = [[], []]

        def choose(a: tensor, b: tensor) -> tensor:
            if a.handle == b.handle:
                return a
            if a.dtype.is_bool() and (a.known, b.known) == (1, 0) and only_chooses:
                return condition
            if only_chooses:
                return tl.where(condition, a, b)
            yields[0].append(a)
            yields[1].append(b)
            results.append(tensor(a.dtype, a.shape))
            return results[-1]

        self.variables = {}
        for name in ends[0] | ends[1]:
            try:
                self.variables[name] = map_tensors(choose, *_at_both_ends(name, ends, before))
            except Mismatch:
                self.variables[name] = _why_unusable(name, ends)
        if not only_chooses:
            regions[0].yields, regions[1].yields = yields
            builder.append("if", [condition], results, regions=regions)

    # Loops.

    def on_For(self, node: ast.For) -> None:
        if node.orelse:
            raise UnsupportedLanguageConstruct("a kernel's loops have no else")
        items = self.visit(node.iter)
        if isinstance(items, tl.range):
            return self._counted_loop(node, items)

        def unrolled(item: Any) -> None:
            current().count_instruction()
            self.assign(node.target, bare(item))
            self._block(node.body)

        rounds = iter(items)
        with current().unrolling(operator.length_hint(rounds, 1)):
            return self._steps(partial(unrolled, item) for item in rounds)

    def _counted_loop(self, node: ast.For, span: tl.range) -> None:
        builder = current()
        bounds = [tl.core.item(bound) for bound in (span.start, span.end, span.step)]
        if not all(bound.dtype.is_int() for bound in bounds):
            raise TypeError(f"the bounds of a loop must be integers, but are {bounds}")
        if bounds[2].known == 0:
            raise ValueError("the step of a loop cannot be 0")
        if not isinstance(node.target, ast.Name):
            raise UnsupportedLanguageConstruct("the counter of a loop must be one name")
        if span.num_stages is not None:
            builder.stages = static_int(span.num_stages, "num_stages")
        name, visible = node.target.id, reduce(common_type, (bound.dtype for bound in bounds))
        counter = tensor(tl.int32 if visible.get_int_max_value() < 1 << 31 else tl.int64)
        # Not by way of `visible`: if that is unsigned, a negative step or end would wrap.
        bounds = [convert(bound, counter.dtype) for bound in bounds]

        def body() -> None:
            self.variables[name] = convert(counter, visible)
            self._block(node.body)

        self.variables[name] = Unusable(f"the counter '{name}' has no value after its loop")
        initial, region = self._loop_region(node.body, body)
        region.arguments = [counter, *region.arguments]
        self._finish_loop("for", bounds, initial, [region])

    def on_While(self, node: ast.While) -> None:
        if node.orelse:
            raise UnsupportedLanguageConstruct("a kernel's loops have no else")
        with current().using(waiting=True):
            if _assigned_names([node.test]):
                node = self._test_in_body(node)
            initial, body = self._loop_region(node.body, partial(self._block, node.body))
            test = Region(tensors_in(tuple(self._enter(initial).values())))
            with current().using(region=test):
                test.yields = [to_tensor(_condition(self.visit(node.test)))]
        self._finish_loop("while", [], initial, [test, body])

    def _test_in_body(self, node: ast.While) -> ast.While:
        """The loop with its test run now and at the end of each round, so that what `:=` assigns
        there is carried like any other variable.
        """
        ask = ast.Assign([ast.Name(_TEST, ast.Store())], node.test)
        loop = ast.While(ast.Name(_TEST, ast.Load()), [*node.body, ask], [])
        ast.fix_missing_locations(ast.copy_location(loop, node))
        self.visit(ask)
        return loop

    def _enter(self, initial: dict[str, Any]) -> dict[str, Any]:
        """Gives the carried variables new tensors, which a region or a loop then defines."""
        fresh = {name: unknown_like(value) for name, value in initial.items()}
        self.variables = self.variables | fresh
        return fresh

    def _loop_region(self, body: list[ast.stmt], run: Step) -> tuple[dict[str, Any], Region]:
        """The values that a loop carries, by name, and its body.

        If the body changes something that was taken as known, it is translated again without
        that knowledge.
        """
        current().require_statement("a loop at run time")
        before, was_in_loop = self.variables, self.in_loop
        initial = {name: before[name] for name in _assigned_names(body) if name in before}
        settled = False
        while not settled:
            self.variables, self.in_loop = before, True
            entry = self._enter(initial)
            region = Region(tensors_in(tuple(entry.values())))
            with current().using(region=region):
                run()
            settled, yields = True, []
            for name, first in entry.items():
                if isinstance(first, Unusable):
                    continue
                last = self.variables[name]
                try:
                    widened, last = unify(first, last)
                    if len(tensors_in(widened)) > len(tensors_in(first)):
                        initial[name], settled = unify(initial[name], last)[0], False
                    yields += tensors_in(last)
                except Mismatch:
                    change = f"{first!r} before the loop and {last!r} at the end of its body"
                    reason = f"'{name}' is {change}, but must keep its type"
                    initial[name], settled = Unusable(reason), False
        region.yields = yields
        for name in self.variables.keys() - before.keys():
            before[name] = Unusable(
                f"'{name}' is defined only inside a loop; give it a value before"
            )
        self.variables, self.in_loop = before, was_in_loop
        return initial, region

    def _finish_loop(
        self, opcode: str, bounds: list[tensor], initial: dict[str, Any], regions: list[Region]
    ) -> None:
        results = tensors_in(tuple(self._enter(initial).values()))
        current().append(
            opcode, bounds + tensors_in(tuple(initial.values())), results, None, regions
        )


def _at_both_ends(name: str, ends: list[dict[str, Any]], before: dict[str, Any]) -> tuple[Any, Any]:
    """A variable's values after the two sides of a branch, in one form."""
    if name != _RETURNED:
        # The result counts only on a side that has returned, and the rest only on one that has not.
        counts = [name in end if name == _RESULT else end[_RETURNED] is not True for end in ends]
        if counts[0] != counts[1] and name in ends[counts[1]]:
            value = ends[counts[1]][name]
            if value is before.get(name):
                return value, value
            filler = map_tensors(lambda model: filled_like(model, 0), value)
            return (value, filler) if counts[0] else (filler, value)
    if name not in ends[0] or name not in ends[1]:
        raise Mismatch
    return unify(ends[0][name], ends[1][name], any_shapes=current().selecting)


def _why_unusable(name: str, ends: list[dict[str, Any]]) -> Unusable:
    shown = f"'{name}'" if name.isidentifier() else name
    if name not in ends[0] or name not in ends[1]:
        return Unusable(f"{shown} is defined on only one side of an if; give it a value before")
    a, b = ends[0][name], ends[1][name]
    for value in (a, b):
        if isinstance(value, Unusable):
            return value
    return Unusable(f"{shown} is {a!r} on one side of an if and {b!r} on the other, but must agree")
