"""Saves memory by running a part of the forward pass again during the backward pass."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._unsupported import refuse
from rushlight.amp import autocast
from rushlight.autograd import Function, backward, enable_grad
from rushlight.autograd.graph import saved_tensors_hooks
from rushlight.utils._pytree import tree_leaves

Contexts = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]

_stops_early = True


class CheckpointError(RuntimeError):
    pass


def noop_context_fn() -> Contexts:
    return nullcontext(), nullcontext()


@contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Whether a second run ends as soon as it has made all that the backward pass needs."""
    global _stops_early
    outer, _stops_early = _stops_early, enable
    try:
        yield
    finally:
        _stops_early = outer


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs
    )


def _accelerators(arguments: Any) -> list[_C.device]:
    devices = [x.device for x in tree_leaves(arguments) if isinstance(x, Tensor)]
    return [device for device in devices if device.type not in ("cpu", "meta")]


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The GPUs that the tensors among `args` are on, and the state of each one's generator."""
    devices = _accelerators(args)
    return [each.index for each in devices], [_C.default_generator(d).get_state() for d in devices]


def set_device_states(
    devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None
) -> None:
    for index, state in zip(devices, states):
        _C.default_generator(_C.device(device_type or "cuda", index)).set_state(state)


class _Conditions:
    """The random streams and the autocast settings of the first run."""

    def __init__(self, arguments: Any, preserve_rng_state: bool) -> None:
        devices = set(_accelerators(arguments))
        generators = map(_C.default_generator, ["cpu", *devices]) if preserve_rng_state else ()
        self._streams = [(generator, generator.get_state()) for generator in generators]
        kinds = "cpu", "cuda", *_C.plugin_device_types()
        self._autocasts: list[Any] = [(kind, *_C.get_autocast(kind)) for kind in kinds]

    @contextmanager
    def restored(self) -> Iterator[None]:
        with ExitStack() as stack:
            for generator, state in self._streams:
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            for kind, enabled, dtype in self._autocasts:
                stack.enter_context(autocast(kind, dtype, enabled))
            stack.enter_context(enable_grad())
            yield


class CheckpointFunction(Function):
    """The reentrant form: one node, whose backward step is a whole pass of its own."""

    @staticmethod
    def forward(
        ctx: Any, function: Callable[..., Any], preserve_rng_state: bool, *args: Any
    ) -> Any:
        ctx.function, ctx.conditions = function, _Conditions(args, preserve_rng_state)
        ctx.others = [None if isinstance(x, Tensor) else x for x in args]
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in args))
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if not _C.backward_pass_accumulates_all():
            raise RuntimeError(
                "a checkpoint with use_reentrant=True cannot serve autograd.grad or "
                "backward(inputs=...); pass use_reentrant=False"
            )
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        inputs = detach_variable(tuple(other if x is None else x for x, other in pairs))
        with ctx.conditions.restored():
            result = ctx.function(*inputs)
        outputs = zip(result if isinstance(result, tuple) else (result,), gradients, strict=True)
        live = [(y, seed) for y, seed in outputs if isinstance(y, Tensor) and y.requires_grad]
        if not live:
            raise RuntimeError("no output of the checkpointed function requires grad")
        backward([y for y, _ in live], [seed for _, seed in live])
        return None, None, *(x.grad if isinstance(x, Tensor) else None for x in inputs)


class _Slot:
    """Stands in the graph for one saved tensor, which dies with it."""

    def __init__(self, tensor: Tensor) -> None:
        self.description = tensor.shape, tensor.dtype, tensor.device
        self.tensor: Tensor | None = None


class _Complete(BaseException):
    """Ends a second run early. The checkpointed code's own handlers must not catch it."""


class _Region:
    """The other form: the graph is the usual one, but has slots in place of its saved tensors."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        conditions: _Conditions,
        context: AbstractContextManager[Any],
        stops_early: bool,
    ) -> None:
        self._function, self._conditions, self._context = function, conditions, context
        self._stops_early = stops_early
        self._slots: list[weakref.ref[_Slot]] = []
        # Saved as any op saves them, so that outer hooks see them and changes are noticed.
        self._arguments = [_C.SavedTensor(x) if isinstance(x, Tensor) else x for x in args]

    def pack(self, tensor: Tensor) -> _Slot:
        slot = _Slot(tensor)
        self._slots.append(weakref.ref(slot))
        return slot

    def unpack(self, slot: _Slot) -> Tensor:
        if slot.tensor is None:
            self._run_again()
        if slot.tensor is None:
            raise CheckpointError("the checkpointed function saved fewer tensors when it ran again")
        return slot.tensor

    def _run_again(self) -> None:
        waiting = self._slots[::-1]

        def fill(tensor: Tensor) -> Tensor:
            if not waiting:
                raise CheckpointError(
                    "the checkpointed function saved more tensors when it ran again"
                )
            kept = tensor.detach()
            if (slot := waiting.pop()()) is not None:
                if (found := (kept.shape, kept.dtype, kept.device)) != slot.description:
                    raise CheckpointError(
                        f"the checkpointed function first saved a tensor of {slot.description}, "
                        f"and then one of {found}"
                    )
                slot.tensor = kept
            if self._stops_early and not waiting:
                raise _Complete
            return kept

        args = [x.unpack() if isinstance(x, _C.SavedTensor) else x for x in self._arguments]
        with (
            suppress(_Complete),
            self._conditions.restored(),
            self._context,
            saved_tensors_hooks(fill, lambda kept: kept),
        ):
            self._function(*args)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], Contexts] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, without keeping what it computes on the way.

    `function` must do the same both times. Prefer `use_reentrant=False`, which works with keyword
    arguments, `autograd.grad` and inputs that do not require grad. `context_fn` gives a context for
    each of the two runs. What they save is compared even if `determinism_check` is "none".
    """
    if use_reentrant is None:
        warnings.warn("checkpoint: pass use_reentrant; False is recommended", stacklevel=2)
    if determinism_check not in ("default", "none"):
        raise ValueError(f"determinism_check cannot be {determinism_check!r}")
    if debug:
        refuse("checkpoint with debug=True")
    if use_reentrant or use_reentrant is None:
        if kwargs or context_fn is not noop_context_fn:
            raise ValueError("keyword arguments and context_fn need use_reentrant=False")
        if not any(isinstance(x, Tensor) and x.requires_grad for x in args):
            warnings.warn(
                "None of the inputs require grad, so the checkpoint gives no gradients",
                stacklevel=2,
            )
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    first_context, second_context = context_fn()
    if not _C.is_grad_enabled():
        with first_context:
            return function(*args, **kwargs)
    conditions = _Conditions((args, kwargs), preserve_rng_state)
    region = _Region(
        lambda *given: function(*given, **kwargs),
        args,
        conditions,
        second_context,
        early_stop and _stops_early,
    )
    with saved_tensors_hooks(region.pack, region.unpack), first_context:
        return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Applies `functions` in turn, in `segments` parts. All but the last are checkpointed."""
    steps = list(functions)
    length = len(steps) // segments

    def apply(start: int, stop: int, value: Any) -> Any:
        for step in steps[start:stop]:
            value = step(value)
        return value

    for start in range(0, length * (segments - 1), length):
        input = checkpoint(
            apply, start, start + length, input, use_reentrant=use_reentrant, **kwargs
        )
    return apply(length * (segments - 1), len(steps), input)
