"""Evaluates a kernel's expressions. What is known at compile time stays a plain Python value."""

from __future__ import annotations

import ast
import builtins
import enum
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import MethodType, ModuleType
from typing import Any

from rushlight.triton import language as tl
from rushlight.triton.compiler import source
from rushlight.triton.compiler.errors import CompilationError, Site, UnsupportedLanguageConstruct
from rushlight.triton.compiler.variables import Unusable
from rushlight.triton.language._builder import current
from rushlight.triton.language._casts import truth
from rushlight.triton.language._tensor import tensor
from rushlight.triton.language._types import bare
from rushlight.triton.runtime._dependencies import Reads, is_ours
from rushlight.triton.runtime.jit import JITFunction

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: operator.pow, ast.MatMult: tl.dot, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_,
    ast.BitXor: operator.xor, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_,
    ast.IsNot: operator.is_not, ast.In: lambda x, xs: x in xs, ast.NotIn: lambda x, xs: x not in xs,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Not: lambda x: ~truth(x) if isinstance(x, tensor) else not x,
}  # fmt: skip


def _extreme(of_numbers: Callable[..., Any], of_tensors: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        values = values[0] if len(values) == 1 else values
        if any(isinstance(value, tensor) for value in values):
            return functools.reduce(functools.partial(of_tensors, **options), values)
        options.pop("propagate_nan", None)
        return of_numbers(values, **options)

    return extreme


def _is_instance(value: Any, kinds: Any) -> bool:
    if kinds is tl.constexpr:
        return not isinstance(value, tensor | tuple | tl.tensor_descriptor)
    return isinstance(value, tuple if kinds is list else kinds)


_BUILTINS = vars(builtins) | {
    "abs": lambda x: tl.abs(x) if isinstance(x, tensor) else abs(x),
    "isinstance": _is_instance,
    "max": _extreme(max, tl.maximum),
    "min": _extreme(min, tl.minimum),
    "print": tl.device_print,
    "range": tl.range,
}
_UNCHANGING = (int, float, str, tuple, type(None), tl.constexpr, tl.dtype, ModuleType, enum.Enum)


class Evaluator:
    """One call of a `@triton.jit` function."""

    def __init__(self, fn: Any, variables: dict[str, Any], reads: Reads) -> None:
        self.fn, self.variables, self.reads = fn, variables, reads
        self.definition = source.definition(fn)

    def visit(self, node: Any) -> Any:
        """Evaluates or runs `node`. An error gains the place of the innermost node in this call."""
        builder = current()
        outer = builder.place
        builder.place = self.fn.__code__.co_filename, node.lineno, node.col_offset + 1
        try:
            handler = getattr(self, "on_" + type(node).__name__, None)
            if handler is None:
                shown = ast.unparse(node).partition("\n")[0]
                raise UnsupportedLanguageConstruct(f"kernels do not support `{shown}`")
            return handler(node)
        except CompilationError as error:
            if getattr(error, "_placed_by", None) != id(self):
                self._place(error, node)
            raise
        except RecursionError:
            message = "calls are nested too deeply; recursion must end at compile time"
            raise self._place(CompilationError(message), node) from None
        except Exception as error:
            raise self._place(CompilationError(str(error) or repr(error)), node) from error
        finally:
            builder.place = outer

    def _place(self, error: CompilationError, node: Any) -> CompilationError:
        code, lines = self.fn.__code__, self.definition.lines
        text = lines[node.lineno - 1].rstrip() if lines else ""
        last = node.end_col_offset if node.end_lineno == node.lineno else None
        # The tree counts bytes.
        start, end = (
            len(text.encode()[:at].decode(errors="ignore")) for at in (node.col_offset, last)
        )
        site = Site(code.co_filename, code.co_name, node.lineno, start, end, text)
        if site not in error.sites:
            error.sites = (site, *error.sites)
        error._placed_by = id(self)  # type: ignore[attr-defined]
        return error

    def call(self, function: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def on_Name(self, node: ast.Name) -> Any:
        name = node.id
        if name in self.variables:
            value = self.variables[name]
            if isinstance(value, Unusable):
                raise TypeError(value.reason)
            return value
        try:
            value = self.reads.lookup(self.fn, name)
        except KeyError:
            if name in _BUILTINS:
                return _BUILTINS[name]
            raise NameError(f"name '{name}' is not defined") from None
        if not isinstance(value, _UNCHANGING) and not callable(value):
            raise TypeError(
                f"the global '{name}' is a {type(value).__name__}, which may change unseen. "
                "Pass it as an argument, or wrap it in tl.constexpr."
            )
        return bare(value)

    def on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.visit(node.value)
        self.assign(node.target, value)
        return value

    def on_Attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.visit(node.value), node.attr
        if not hasattr(owner, name):
            # Triton wraps what is known at compile time, and some kernels unwrap it.
            if name == ("values" if isinstance(owner, tuple) else "value"):
                return owner
        value = getattr(owner, name)
        if isinstance(owner, ModuleType):
            if name in vars(owner) and not is_ours(owner.__name__):
                self.reads.add(vars(owner), name, value)
        elif isinstance(value, JITFunction) and hasattr(type(owner), name):
            return MethodType(value, owner)
        return bare(value)

    def _items(self, nodes: Iterable[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from self.visit(node.value)
            else:
                yield self.visit(node)

    def on_Tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    on_List = on_Tuple

    def on_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> tuple[Any, ...]:
        def items(loops: list[ast.comprehension]) -> Iterator[Any]:
            if not loops:
                yield self.visit(node.elt)
                return
            rounds = iter(self.visit(loops[0].iter))
            with current().unrolling(operator.length_hint(rounds, 1)):
                for item in rounds:
                    current().count_instruction()
                    self.assign(loops[0].target, item)
                    if all(self.visit(test) for test in loops[0].ifs):
                        yield from items(loops[1:])

        outer, self.variables = self.variables, dict(self.variables)
        try:
            return tuple(items(node.generators))
        finally:
            self.variables = outer

    on_GeneratorExp = on_ListComp

    def on_Subscript(self, node: ast.Subscript) -> Any:
        return bare(self.visit(node.value)[self.visit(node.slice)])

    def on_Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return OPERATORS[type(node.op)](self.visit(node.operand))

    def on_BinOp(self, node: ast.BinOp) -> Any:
        return OPERATORS[type(node.op)](self.visit(node.left), self.visit(node.right))

    def on_Compare(self, node: ast.Compare) -> Any:
        def links() -> Iterator[Any]:
            left = self.visit(node.left)
            for op, right in zip(node.ops, map(self.visit, node.comparators)):
                yield OPERATORS[type(op)](left, right)
                left = right

        return _connect(links(), conjunction=True)

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        return _connect(map(self.visit, node.values), isinstance(node.op, ast.And))

    def on_JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.visit, node.values))

    def on_FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.visit(node.value)
        if node.conversion >= 0:
            value = {"r": repr, "s": str, "a": ascii}[chr(node.conversion)](value)
        return format(value, self.visit(node.format_spec) if node.format_spec else "")

    def on_Call(self, node: ast.Call) -> Any:
        function, args = self.visit(node.func), list(self._items(node.args))
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.visit(keyword.value)
            kwargs.update({keyword.arg: value} if keyword.arg else value)
        return self.call(function, args, kwargs)


def _connect(values: Iterable[Any], conjunction: bool) -> Any:
    """`and` or `or`. A compile-time value may cut it short, but a tensor never does."""
    so_far = last = None
    for last in values:
        if not isinstance(last, tensor):
            if bool(last) != conjunction:
                return last
        elif so_far is None:
            so_far = last
        else:
            so_far = so_far.logical_and(last) if conjunction else so_far.logical_or(last)
    return last if so_far is None else so_far
