"""Operations whose derivative the user writes."""

from __future__ import annotations

from functools import wraps

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd.grad_mode import no_grad

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class FunctionCtx:
    """What one call of a `Function` passes from `forward` to `backward`. It takes any attribute."""

    _saved: tuple[Tensor | None, ...] = ()
    _saved_for_forward: tuple[Tensor | None, ...] = ()
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _materialize = True
    needs_input_grad: tuple[bool, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Unlike attributes, these are checked for changes, and freed by the backward pass."""
        for index, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"only tensors can be saved, but argument {index} is {tensor!r}")
        self._saved = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """These are the `saved_tensors` that `jvp` sees."""
        self._saved_for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return self._saved

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declares the inputs that `forward` changes in place."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None in place of a gradient of zeros."""
        self._materialize = value


def _transforms() -> Any:
    from rushlight.autograd import _function_transforms

    return _function_transforms


def _tensors_among(values: tuple[Any, ...]) -> list[Tensor | None]:
    return [value if isinstance(value, Tensor) else None for value in values]


def _record(function: type[Function], ctx: FunctionCtx, args: tuple[Any, ...], result: Any) -> Any:
    """Puts a call into the graph, and returns its result with that history."""

    derivative = function.vjp if function.backward is Function.backward else function.backward

    def backward(saved: tuple[Tensor | None, ...], gradients: tuple[Tensor | None, ...]) -> Any:
        ctx._saved = saved
        try:
            returned = derivative(ctx, *gradients)
        finally:
            ctx._saved = ()
        return returned if isinstance(returned, tuple) else (returned,)

    outputs = result if isinstance(result, tuple) else (result,)
    if not set(map(id, ctx._dirty)) <= set(map(id, outputs)):
        raise RuntimeError(f"{function.__name__} must return each tensor that it marks as dirty")
    # The graph holds `ctx`, so `ctx` must let go of tensors that hold the graph.
    marks = (ctx._dirty, ctx._constant, ctx._saved)
    ctx._dirty = ctx._constant = ctx._saved = ()
    tensors = (_tensors_among(args), _tensors_among(outputs))
    name = f"{function.__name__}Backward"
    attached = _C.record_function(name, backward, *tensors, *marks, ctx._materialize)
    for output in attached:
        if output is not None and output.grad_fn is not None and output.grad_fn.name() == name:
            output.grad_fn.metadata.setdefault("ctx", ctx)
    outputs = tuple(old if new is None else new for old, new in zip(outputs, attached))
    return outputs if isinstance(result, tuple) else outputs[0]


class Function:
    """A subclass defines the static methods `forward` and `backward`, and is called by `apply`.

    `forward` takes a context first, unless the subclass defines `setup_context` to fill it in.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward()")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this Function does not define setup_context()")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Gets a gradient for each output, and returns one, or None, for each input."""
        raise NotImplementedError("a Function must define backward() to be differentiated")

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """Gets a tangent, or None, for each input, and returns one for each output."""
        raise NotImplementedError("a Function must define jvp() to be used in forward mode")

    # Without a static method `vmap(info, in_dims, *args)`, `forward` itself runs under vmap.
    vmap: Callable[..., Any] | None = None
    generate_vmap_rule = False

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            from inspect import signature

            bound = signature(cls.forward).bind(*[None] * takes_context, *args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args[takes_context:], bound.kwargs
        ctx = FunctionCtx()
        ctx.needs_input_grad = needs = tuple(
            isinstance(x, Tensor) and x.requires_grad for x in args
        )
        dual_levels = _C.limit_dual_levels(0)
        try:
            with no_grad():
                if takes_context:
                    result = cls.forward(ctx, *args, **kwargs)
                else:
                    result = (
                        _transforms().forward(cls, args, kwargs)
                        if cls.vmap
                        else cls.forward(*args, **kwargs)
                    )
                    cls.setup_context(ctx, args, result)
        finally:
            _C.limit_dual_levels(dual_levels)
        for changed in ctx._dirty:  # It may have been written by other means than ops.
            _C.increment_version(changed)
        returned, constant = result, ctx._constant
        if any(needs) and _C.is_grad_enabled():
            returned = _record(cls, ctx, args, result)
        if _C.visible_dual_levels():
            return _transforms().with_tangents(cls, ctx, args, result, returned, constant)
        ctx._saved_for_forward = ()
        return returned


class _Final(Function):
    """Passes gradients on, and raises if they are differentiated in turn."""

    @staticmethod
    def forward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        return gradients

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> None:
        raise RuntimeError("cannot differentiate twice through a once_differentiable backward")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `backward` whose own derivative autograd cannot follow."""

    @wraps(backward)
    def guarded(ctx: Any, *gradients: Any) -> Any:
        with no_grad():
            result = backward(ctx, *gradients)
        if not (_C.is_grad_enabled() and any(x is not None and x.requires_grad for x in gradients)):
            return result
        parts = result if isinstance(result, tuple) else (result,)
        return _Final.apply(*(x if x is None else x.detach().requires_grad_() for x in parts))

    return guarded
