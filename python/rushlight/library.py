"""Operators that users define in Python. They appear under `torch.ops`."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rushlight import Tensor, _ops, is_grad_enabled, no_grad
from rushlight._unsupported import refuse, unsupported
from rushlight.autograd.function import Function
from rushlight.autograd.graph import increment_version
from rushlight.utils._pytree import tree_leaves

Kernel = Callable[..., Any]
DeviceTypes = str | Iterable[str] | None

# What a dispatch key means: the device that a kernel serves, None for any, or that autograd looks
# inside it.
_COMPOSITE = "composite"
_KEYS = {
    "CPU": "cpu", "CUDA": "cuda", "Meta": "meta", "cpu": "cpu", "cuda": "cuda", "meta": "meta",
    "CompositeExplicitAutograd": None, "default": None,
    "": _COMPOSITE, "CompositeImplicitAutograd": _COMPOSITE, "Autograd": _COMPOSITE,
}  # fmt: skip

opcheck = unsupported("library.opcheck")
triton_op = unsupported("library.triton_op")


def _tensors_in(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _device_type(args: tuple[Any, ...]) -> str:
    kinds = {x.device.type for x in _tensors_in(args)} - {"cpu"}
    return "meta" if "meta" in kinds else next(iter(kinds), "cpu")


class _Recorded(Function):
    """A call of a custom operator, as a step of the backward graph."""

    @staticmethod
    def forward(ctx: Any, operator: CustomOpDef, keywords: dict[str, Any], *args: Any) -> Any:
        output = operator._run(args, keywords)
        ctx._operator, needs = operator, ctx.needs_input_grad
        ctx.needs_input_grad = needs[2:]
        if operator._setup_context is not None:
            extra = {"keyword_only_inputs": keywords} if keywords else {}
            operator._setup_context(ctx=ctx, inputs=args, output=output, **extra)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        operator = ctx._operator
        if operator._backward is None:
            raise RuntimeError(f"{operator._qualname} has no derivative; use register_autograd")
        result = operator._backward(ctx, *gradients)
        return None, None, *(result if isinstance(result, tuple) else (result,))


class CustomOpDef:
    """An operator with a kernel for each kind of device. Autograd does not look inside it."""

    def __init__(self, name: str, signature: inspect.Signature) -> None:
        self._qualname, self._signature = name, signature
        self._kernels: dict[str | None, Kernel] = {}
        self._mutated: Iterable[str] = ()  # The names of the parameters that it writes to.
        self._backward: Kernel | None = None
        self._setup_context: Kernel | None = None
        self.default = self

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    def register_kernel(self, device_types: DeviceTypes, fn: Kernel | None = None, /) -> Any:
        """With None for `device_types`, `fn` serves every device that holds data."""
        if fn is None:
            return partial(self.register_kernel, device_types)
        if device_types is None or isinstance(device_types, str):
            self._kernels[device_types] = fn
        else:
            self._kernels |= dict.fromkeys(device_types, fn)
        return fn

    def register_fake(self, fn: Kernel, /) -> Kernel:
        """`fn` gives the shape of the result for tensors on the meta device."""
        return self.register_kernel("meta", fn)

    def register_autograd(
        self, backward: Kernel, /, *, setup_context: Kernel | None = None
    ) -> None:
        self._backward, self._setup_context = backward, setup_context

    def _kernel_for(self, kind: str) -> Kernel | None:
        return self._kernels.get(kind) or (None if kind == "meta" else self._kernels.get(None))

    def _run(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        kind = _device_type(args)
        kernel = self._kernel_for(kind) or self._kernels.get(_COMPOSITE)
        if kernel is None:
            raise NotImplementedError(f"{self._qualname} has no kernel for the {kind} device")
        with no_grad():
            return kernel(*args, **keywords)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name in self._mutated:  # The kernel may write by other means than ops.
            increment_version(_tensors_in(bound.arguments.get(name)))
        inputs = _tensors_in((bound.args, bound.kwargs)) if is_grad_enabled() else []
        tracked = [x for x in inputs if x.requires_grad]
        composite = self._kernels.get(_COMPOSITE) if self._backward is None else None
        if composite and (tracked or self._kernel_for(_device_type(bound.args)) is None):
            return composite(*bound.args, **bound.kwargs)
        if not tracked:
            return self._run(bound.args, bound.kwargs)
        if not set(map(id, tracked)) <= set(map(id, bound.args)):
            refuse(f"a gradient for a list or keyword-only argument of {self._qualname}")
        return _Recorded.apply(self, bound.kwargs, *bound.args)


def _split(name: str) -> tuple[str, str]:
    namespace, _, short_name = name.partition("::")
    if not namespace or not short_name or "::" in short_name:
        raise ValueError(f"an operator is named 'namespace::name', not {name!r}")
    return namespace, short_name


def _find(op: str | CustomOpDef) -> CustomOpDef | None:
    if isinstance(op, CustomOpDef):
        return op
    namespace, name = _split(op)
    found = _ops.registry.get(namespace, {}).get(name)
    if found is not None and not isinstance(found, CustomOpDef):
        refuse(f"changing the built-in operator {op}")
    return found


def _existing(op: str | CustomOpDef) -> CustomOpDef:
    if (found := _find(op)) is None:
        raise RuntimeError(f"there is no operator {op}")
    return found


def _add(name: str, signature: inspect.Signature) -> CustomOpDef:
    _find(name)  # Refuses the name of a built-in operator.
    namespace, short_name = _split(name)
    operator = _ops.registry.setdefault(namespace, {})[short_name] = CustomOpDef(name, signature)
    return operator


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: DeviceTypes = None,
    schema: str | None = None,
    tags: object = None,
) -> Any:
    """Defines an operator with the signature of `fn`. Without `fn` it is a decorator."""
    if fn is None:
        return partial(custom_op, name, mutates_args=mutates_args, device_types=device_types)
    operator = _add(name, inspect.signature(fn))
    unknown = mutates_args == "unknown"
    operator._mutated = tuple(operator._signature.parameters if unknown else mutates_args or ())
    operator.register_kernel(device_types, fn)
    return operator


def _signature_of(schema: str) -> inspect.Signature:
    """From text such as "(Tensor x, *, float scale=2.0) -> Tensor"."""
    if not (match := re.fullmatch(r"\s*\((.*?)\)\s*->.+", schema, re.DOTALL)):
        raise ValueError(f"expected a schema such as '(Tensor x) -> Tensor', but got {schema!r}")
    parameters = []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for item in filter(None, map(str.strip, re.split(r",(?![^\[]*\])", match[1]))):
        if item == "*":
            kind = inspect.Parameter.KEYWORD_ONLY
            continue
        declared, _, default = item.partition("=")
        value = ast.literal_eval(default.strip()) if default else inspect.Parameter.empty
        parameters.append(inspect.Parameter(declared.split()[-1], kind, default=value))
    return inspect.Signature(parameters)


def define(qualname: str, schema: str, *, lib: Library | None = None, tags: object = ()) -> None:
    """Declares an operator. Give it kernels with `impl`."""
    if _find(qualname) is not None:
        raise RuntimeError(f"the operator {qualname} is already defined")
    _add(qualname, _signature_of(schema))


def impl(
    qualname: str | Library,
    types: str | Iterable[str],
    func: Kernel | str | None = None,
    *,
    lib: Library | None = None,
) -> Any:
    """Registers `func` for device types or dispatch keys. Without `func` it is a decorator.

    So is the older form, `impl(library, name, key)`.
    """
    if isinstance(qualname, Library):
        return partial(impl, qualname._qualified(str(types)), str(func or qualname.dispatch_key))
    if func is None:
        return partial(impl, qualname, types)
    if isinstance(func, str):
        raise TypeError(f"impl: expected a function, but got {func!r}")
    for key in [types] if isinstance(types, str) else types:
        if key not in _KEYS:
            refuse(f"the dispatch key {key!r}")
        _existing(qualname).register_kernel(_KEYS[key], func)
    return func


class Library:
    """`define` and `impl` for the operators of one namespace."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "IMPL", "FRAGMENT"):
            raise ValueError(f"kind must be 'DEF', 'IMPL' or 'FRAGMENT', but is {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key

    def _qualified(self, name: str | CustomOpDef) -> str:
        if isinstance(name, CustomOpDef):
            return name._qualname
        return name if "::" in name else f"{self.ns}::{name}"

    def define(self, schema: str, alias_analysis: str = "", *, tags: object = ()) -> str:
        name, bracket, rest = schema.partition("(")
        if "." in name:
            refuse(f"the named overload {name} of a custom operator")
        define(self._qualified(name), bracket + rest)
        return name

    def impl(self, op_name: str | CustomOpDef, fn: Kernel, dispatch_key: str = "") -> None:
        impl(self._qualified(op_name), dispatch_key or self.dispatch_key, fn)


def register_kernel(
    op: str | CustomOpDef, device_types: DeviceTypes, func: Kernel | None = None, /
) -> Any:
    return _existing(op).register_kernel(device_types, func)


def register_fake(op: str | CustomOpDef, func: Kernel | None = None, /, **options: Any) -> Any:
    """`op` need not exist: libraries register these even when their extension did not load."""
    if func is None:
        return partial(register_fake, op)
    if (found := _find(op)) is not None:
        found.register_fake(func)
    return func


def register_autograd(
    op: str | CustomOpDef, backward: Kernel, /, *, setup_context: Kernel | None = None
) -> None:
    _existing(op).register_autograd(backward, setup_context=setup_context)
