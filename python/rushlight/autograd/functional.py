"""Derivatives of a function of one tensor or a tuple of them. `rushlight.func` is more general.

Results have no history unless `create_graph` is set. With `strict`, an output that does not depend
on an input is an error; otherwise that derivative is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight import func as transforms
from rushlight._C import Tensor
from rushlight.autograd import grad
from rushlight.autograd.grad_mode import enable_grad

Function = Callable[..., Any]
Tensors = tuple[Tensor, ...]


def _as_tuple(value: Any, role: str) -> Tensors:
    parts = value if isinstance(value, tuple) else (value,)
    for part in parts:
        if not isinstance(part, Tensor):
            raise TypeError(
                f"the {role} must be a tensor or a tuple of them, not {type(part).__name__}"
            )
    return parts


def _like(parts: Sequence[Any], model: Any) -> Any:
    return tuple(parts) if isinstance(model, tuple) else parts[0]


def _finished(parts: Tensors, model: Any, create_graph: bool) -> Any:
    return _like([part if create_graph else part.detach() for part in parts], model)


def _own_inputs(inputs: Any, create_graph: bool) -> Tensors:
    return tuple(
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _as_tuple(inputs, "inputs")
    )


def _vector(v: Any, models: Tensors) -> Tensors:
    if v is None:
        if len(models) != 1 or models[0].numel() != 1:
            raise RuntimeError("v may be left out only where it would have a single element")
        return (_C.functions["ones_like"](models[0]),)
    parts = _as_tuple(v, "vector")
    given, needed = ([tuple(x.shape) for x in each] for each in (parts, models))
    if given != needed:
        raise RuntimeError(f"v has shapes {given}, but needs {needed}")
    return parts


def _pull_back(
    outputs: Tensors, inputs: Tensors, seeds: Tensors, create_graph: bool, strict: bool
) -> Tensors:
    live = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
    found = grad(
        [y for y, _ in live],
        inputs,
        [seed for _, seed in live],
        True,
        create_graph,
        allow_unused=True,
    )
    if strict and (len(live) < len(outputs) or any(g is None for g in found)):
        raise RuntimeError("an output is independent of an input, which strict=True does not allow")
    zeros_like = _C.functions["zeros_like"]
    return tuple(zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True))


def _push_forward(
    outputs: Tensors, inputs: Tensors, tangents: Tensors, create_graph: bool, strict: bool
) -> Tensors:
    seeds = tuple(_C.functions["ones_like"](y, requires_grad=True) for y in outputs)
    pulled = _pull_back(outputs, inputs, seeds, True, strict)
    return _pull_back(pulled, seeds, tangents, create_graph, strict)


def _scalar(func: Function, inputs: Tensors) -> Tensor:
    value = func(*inputs)
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise RuntimeError("the function must return a single tensor of one element")
    return value


def _gradient(value: Tensor, inputs: Tensors, strict: bool) -> Tensors:
    return _pull_back((value,), inputs, _vector(None, (value,)), True, strict)


@enable_grad()
def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The result of `func`, and `v` times its Jacobian."""
    own = _own_inputs(inputs, create_graph)
    outputs = _as_tuple(result := func(*own), "outputs")
    pulled = _pull_back(outputs, own, _vector(v, outputs), create_graph, strict)
    return _finished(outputs, result, create_graph), _finished(pulled, inputs, create_graph)


@enable_grad()
def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The result of `func`, and its Jacobian times `v`."""
    own = _own_inputs(inputs, create_graph)
    outputs = _as_tuple(result := func(*own), "outputs")
    pushed = _push_forward(outputs, own, _vector(v, own), create_graph, strict)
    return _finished(outputs, result, create_graph), _finished(pushed, result, create_graph)


@enable_grad()
def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar result of `func`, and `v` times its Hessian."""
    own = _own_inputs(inputs, create_graph)
    value = _scalar(func, own)
    product = _pull_back(_gradient(value, own, strict), own, _vector(v, own), create_graph, strict)
    return _finished((value,), value, create_graph), _finished(product, inputs, create_graph)


@enable_grad()
def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar result of `func`, and its Hessian times `v`."""
    own = _own_inputs(inputs, create_graph)
    value = _scalar(func, own)
    product = _push_forward(
        _gradient(value, own, strict), own, _vector(v, own), create_graph, strict
    )
    return _finished((value,), value, create_graph), _finished(product, inputs, create_graph)


def _rows(
    output: Tensor, inputs: Tensors, create_graph: bool, strict: bool, vectorize: bool
) -> Tensors:
    """The Jacobian of one output for each input."""
    count = output.numel()
    if count == 0:
        return tuple(x.new_zeros(output.shape + x.shape) for x in inputs)

    def row(seed: Tensor) -> Tensors:
        return _pull_back((output,), inputs, (seed.view(output.shape),), create_graph, strict)

    if vectorize:
        stacked = transforms.vmap(row)(
            _C.functions["eye"](count, dtype=output.dtype, device=output.device)
        )
    else:
        places = _C.functions["arange"](count, device=output.device)
        rows = [row((places == place).to(output.dtype)) for place in range(count)]
        stacked = [_C.functions["stack"](column) for column in zip(*rows, strict=True)]
    return tuple(
        block.reshape(output.shape + x.shape) for block, x in zip(stacked, inputs, strict=True)
    )


@enable_grad()
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output, for each input, a tensor with the shape of the one and then of the other."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(f"strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}")
    if vectorize and strict:
        raise RuntimeError("strict and vectorize cannot be combined")
    own = _own_inputs(inputs, create_graph)
    if strategy == "forward-mode":
        argnums = tuple(range(len(own))) if isinstance(inputs, tuple) else 0
        return transforms.jacfwd(func, argnums)(*(x if create_graph else x.detach() for x in own))
    outputs = _as_tuple(result := func(*own), "outputs")
    blocks = [_rows(y, own, create_graph, strict, vectorize) for y in outputs]
    return _like([_finished(row, inputs, create_graph) for row in blocks], result)


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of the gradient of `func`, which returns a scalar."""

    def gradient(*given: Tensor) -> Any:
        own = tuple(x if x.requires_grad else _C.without_history(x).requires_grad_() for x in given)
        return _like(_gradient(_scalar(func, own), own, strict), inputs)

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)
