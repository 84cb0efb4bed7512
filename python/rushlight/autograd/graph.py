"""The backward graph, and what it saves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rushlight import _C
from rushlight._C import Tensor

Node = _C.Node


class GradientEdge(NamedTuple):
    node: Any
    output_nr: int


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    if not tensor.requires_grad:
        raise RuntimeError("a tensor that does not require grad has no gradient edge")
    return GradientEdge(*_C.gradient_edge(tensor))


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tells autograd of a write that it could not see."""
    tensors: Any = [tensor] if isinstance(tensor, Tensor) else tensor
    for each in tensors:
        if not each.is_inference():
            _C.increment_version(each)


class saved_tensors_hooks:
    """Within the block, the graph keeps `pack_hook(tensor)`, and unpacks it when it is needed."""

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        _C.push_saved_tensors_hooks(self.pack_hook, self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        _C.pop_saved_tensors_hooks()


class save_on_cpu(saved_tensors_hooks):
    """Keeps what is saved in host memory, which spares the GPU's."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(tensor: Tensor) -> tuple[Tensor, _C.device]:
            moved = tensor.detach().cpu()
            return moved.pin_memory() if pin_memory and tensor.is_cuda else moved, tensor.device

        super().__init__(pack, lambda packed: packed[0].to(packed[1]))


class _Handles:
    def __init__(self, handles: list[Any]) -> None:
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all"
) -> _Handles:
    """Calls `fn` once in each backward pass.

    With "any" it gets the first gradient of `tensors` to be computed. With "all" it gets a list of
    them, with None for those that the pass does not compute.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"mode must be 'all' or 'any', but is {mode!r}")
    edges = [get_gradient_edge(x) if x.requires_grad else None for x in tensors]
    nodes = [edge.node if edge else None for edge in edges]
    passes: dict[int, list[Tensor | None]] = {}

    def observe(index: int, gradient: Tensor) -> None:
        current = _C.current_backward_pass()
        is_first = current not in passes
        if is_first:
            _C.queue_callback(lambda: passes.pop(current))
        found = passes.setdefault(current, [None] * len(nodes))
        if mode == "any":
            if is_first:
                fn(gradient)
            return
        found[index] = gradient
        awaited = (
            g is None and n is not None and _C.will_execute(n)
            for g, n in zip(found, nodes, strict=True)
        )
        if not any(awaited):
            fn(list(found))

    return _Handles(
        [
            x.register_hook(lambda gradient, index=index: observe(index, gradient))
            for index, x in enumerate(tensors)
            if x.requires_grad
        ]
    )
