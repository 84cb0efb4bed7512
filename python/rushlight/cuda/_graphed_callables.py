"""Functions and modules whose forward and backward passes are each one graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.autograd.function import Function, once_differentiable
from rushlight.cuda._pools import PoolHandle
from rushlight.cuda.graphs import CUDAGraph, graph, graph_pool_handle
from rushlight.nn import Module
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_unflatten


def _check_module(module: Module) -> None:
    if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks:
        raise AssertionError("a module must get its hooks after make_graphed_callables, not before")
    if any(buffer.requires_grad for buffer in module.buffers()):
        raise AssertionError("make_graphed_callables: no buffer may require grad")


def _reads_alike(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors of one shape would have the same values at the same address."""
    first, second = ((x.stride(), x.dtype, x.is_conj(), x.is_neg()) for x in (a, b))
    return first == second


class _Passes:
    """The two graphs of one callable, and the tensors that they read and write."""

    def __init__(self, function: Callable[..., Any], samples: Sequence[Any], unused: bool) -> None:
        self.function, self.samples, self.allow_unused = function, samples, unused
        self.arguments = tree_leaves(samples)
        if not all(isinstance(argument, Tensor) for argument in self.arguments):
            raise AssertionError("make_graphed_callables: sample_args must hold only tensors")
        self.parameters: list[Tensor] = []
        if isinstance(function, Module):
            _check_module(function)
            self.parameters = list(function.parameters())
        self.inputs = [*self.arguments, *self.parameters]
        self._storages = {argument.untyped_storage().data_ptr() for argument in self.arguments}
        self.forward, self.backward = CUDAGraph(), CUDAGraph()

    def _gradients(self, outputs: list[Tensor], seeds: list[Tensor | None]) -> list[Tensor | None]:
        roots = [output for output in outputs if output.requires_grad]
        if not roots:
            return [None] * len(self.inputs)
        found = iter(
            rushlight.autograd.grad(
                roots,
                [tensor for tensor in self.inputs if tensor.requires_grad],
                [seed for seed in seeds if seed is not None],
                allow_unused=self.allow_unused,
            )
        )
        return [next(found) if tensor.requires_grad else None for tensor in self.inputs]

    @staticmethod
    def _seeds_for(outputs: list[Tensor]) -> list[Tensor | None]:
        return [rushlight.zeros_like(each) if each.requires_grad else None for each in outputs]

    def warm_up(self) -> None:
        outputs = tree_leaves(self.function(*self.samples))
        self._gradients(outputs, self._seeds_for(outputs))

    def capture_forward(self, pool: PoolHandle) -> None:
        with graph(self.forward, pool):
            self.outputs, self.structure = tree_flatten(self.function(*self.samples))

    def capture_backward(self, pool: PoolHandle) -> None:
        self.seeds = self._seeds_for(self.outputs)
        self.differentiable = [output.requires_grad for output in self.outputs]
        if any(self.differentiable):
            with graph(self.backward, pool):
                self.gradients = self._gradients(self.outputs, self.seeds)
        self.outputs = [output.detach() for output in self.outputs]

    def take(self, given: Sequence[Tensor]) -> None:
        """Puts `given` where the graphs read their arguments."""
        # A sample in another's place, or a view of one, is read before any sample is overwritten.
        copies = [
            (static, new.clone() if new.untyped_storage().data_ptr() in self._storages else new)
            for static, new in zip(self.arguments, given)
            if static.data_ptr() != new.data_ptr() or not _reads_alike(static, new)
        ]
        for static, new in copies:
            static.copy_(new)

    def __call__(self, *arguments: Any) -> Any:
        given = tree_leaves(arguments)
        shapes, wanted = ([each.shape for each in some] for some in (given, self.arguments))
        if shapes != wanted:
            raise RuntimeError(
                f"the callable was graphed for the shapes {wanted}, but got {shapes}"
            )
        outputs = _Replay.apply(self, *given, *self.parameters)
        return tree_unflatten(list(outputs), self.structure)


class _Replay(Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *inputs: Tensor) -> tuple[Tensor, ...]:
        passes.take(inputs)
        passes.forward.replay()
        ctx.passes = passes
        outputs = tuple(output.detach() for output in passes.outputs)
        constant = [each for each, wanted in zip(outputs, passes.differentiable) if not wanted]
        ctx.mark_non_differentiable(*constant)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        passes: _Passes = ctx.passes
        for static, given in zip(passes.seeds, seeds):
            if static is not None:
                static.copy_(given)
        passes.backward.replay()
        return None, *(None if each is None else each.detach() for each in passes.gradients)


def _graph_module(module: Module, passes: _Passes) -> Module:
    """In the other mode, training or evaluation, the module runs as it did."""
    eager, training = module.forward, module.training

    def forward(*args: Any, **kwargs: Any) -> Any:
        return passes(*args, **kwargs) if module.training == training else eager(*args, **kwargs)

    module.forward = forward
    return module


def make_graphed_callables(
    callables: Any,
    sample_args: Any,
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: PoolHandle | None = None,
) -> Any:
    """Graphs a callable, or a tuple of them in the order in which they will run.

    The results take tensors of the shapes in `sample_args`, and overwrite their earlier outputs.
    """
    several = isinstance(callables, tuple)
    if not several:
        callables, sample_args = (callables,), (sample_args,)
    all_passes = [
        _Passes(function, samples, allow_unused_input)
        for function, samples in zip(callables, sample_args, strict=True)
    ]
    for passes in all_passes:
        for _ in range(num_warmup_iters):
            passes.warm_up()
    # Graphs can share a pool if they are captured in the order in which they run.
    pool = graph_pool_handle() if pool is None else pool
    for passes in all_passes:
        passes.capture_forward(pool)
    for passes in reversed(all_passes):
        passes.capture_backward(pool)
    graphed = tuple(
        _graph_module(passes.function, passes) if isinstance(passes.function, Module) else passes
        for passes in all_passes
    )
    return graphed if several else graphed[0]
