"""Gradients by the backward pass."""

from __future__ import annotations

from rushlight import _C
from rushlight._C import Tensor
from rushlight._lazy import lazy_attributes
from rushlight.autograd.function import Function as Function
from rushlight.autograd.grad_mode import enable_grad as enable_grad
from rushlight.autograd.grad_mode import inference_mode as inference_mode
from rushlight.autograd.grad_mode import no_grad as no_grad
from rushlight.autograd.grad_mode import set_grad_enabled as set_grad_enabled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Tensors = Tensor | Iterable[Tensor]
    Gradients = Tensor | Iterable[Tensor | None] | None

__getattr__, __dir__ = lazy_attributes(
    __name__,
    "anomaly_mode forward_ad functional graph profiler",
    {"anomaly_mode": "detect_anomaly set_detect_anomaly"},
)


def _as_tuple(tensors: Any) -> tuple[Any, ...]:
    return (tensors,) if isinstance(tensors, Tensor) else tuple(tensors)


def _run(
    outputs: Tensors,
    seeds: Gradients,
    retain_graph: bool | None,
    create_graph: bool,
    inputs: tuple[Tensor, ...] | None,
    accumulate: bool,
) -> tuple[Tensor | None, ...]:
    roots = _as_tuple(outputs)
    given = (None,) * len(roots) if seeds is None else _as_tuple(seeds)
    if inputs is not None and not inputs:
        raise RuntimeError("`inputs` cannot be empty")
    keep = create_graph if retain_graph is None else retain_graph
    return _C.run_backward(roots, given, bool(keep), bool(create_graph), inputs or (), accumulate)


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `grad` of every leaf, or of `inputs` alone."""
    wanted = None if inputs is None else _as_tuple(inputs)
    _run(tensors, grad_tensors, retain_graph, create_graph, wanted, accumulate=True)


def _over_first_dim(run: Any, seeds: Gradients) -> list[Tensor | None]:
    """Maps `run` over the first dimension of the seeds, and keeps its results that are None."""
    from rushlight.func import vmap

    if seeds is None:
        raise RuntimeError("is_grads_batched needs grad_outputs")

    def defined(*example: Tensor) -> dict[int, Tensor]:
        results = run(example)
        slots[:] = [None] * len(results)
        return {index: result for index, result in enumerate(results) if result is not None}

    slots: list[Tensor | None] = []
    found = vmap(defined)(*_as_tuple(seeds))
    return [found.get(index) for index in range(len(slots))]


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `grad` is changed.

    An input that the outputs do not depend on is an error; it gets None with `allow_unused`, and
    zeros with `materialize_grads`.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("materialize_grads needs allow_unused, which is False")
    wanted = _as_tuple(inputs)

    def run(seeds: Gradients) -> tuple[Tensor | None, ...]:
        return _run(outputs, seeds, retain_graph, create_graph, wanted, accumulate=False)

    results = list(_over_first_dim(run, grad_outputs) if is_grads_batched else run(grad_outputs))
    for index, result in enumerate(results):
        if result is None and materialize_grads:
            zeros = _C.functions["zeros_like"](wanted[index])
            results[index] = zeros.requires_grad_(create_graph)
        elif result is None and not allow_unused:
            raise RuntimeError(f"input {index} was not used in the graph; pass allow_unused=True")
    return tuple(results)


class _Engine:
    queue_callback = _C.queue_callback


class _VariableType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """The old name of Tensor, and the old way to make a leaf."""

    _execution_engine = _Engine

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


# Last, since it uses the functions above. As in PyTorch, the function hides its module.
from rushlight.autograd.gradcheck import gradcheck as gradcheck  # noqa: E402
from rushlight.autograd.gradcheck import gradgradcheck as gradgradcheck  # noqa: E402
