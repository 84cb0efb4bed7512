"""Data parallelism: each rank has the whole model, and the ranks average their gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight import distributed as dist
from rushlight._unsupported import refuse
from rushlight.autograd import Function
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import UninitializedParameter
from rushlight.utils._pytree import tree_leaves, tree_map_only

# Tensors smaller than this are broadcast together.
_SMALL_BYTES = 1 << 16


class GradBucket:
    """What a communication hook gets: the flattened gradients of some parameters."""

    def __init__(self, index: int, is_last: bool, flat: Tensor, parameters: list[Tensor]) -> None:
        self._index, self._is_last, self._flat, self._parameters = index, is_last, flat, parameters

    def index(self) -> int:
        return self._index

    def is_last(self) -> bool:
        return self._is_last

    def buffer(self) -> Tensor:
        return self._flat

    def set_buffer(self, buffer: Tensor) -> None:
        self._flat = buffer

    def parameters(self) -> list[Tensor]:
        return self._parameters

    def gradients(self) -> list[Tensor]:
        parts = self._flat.split([each.numel() for each in self._parameters])
        layouts = [rushlight.empty_like(each, device="meta") for each in self._parameters]
        return [part.as_strided(each.shape, each.stride()) for part, each in zip(parts, layouts)]


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Those in containers and dataclasses too."""
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            yield leaf
        elif isinstance(leaf, Mapping | list | tuple):
            yield from tensors_in([*(leaf.values() if isinstance(leaf, Mapping) else leaf)])
        elif dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            yield from tensors_in([getattr(leaf, each.name) for each in dataclasses.fields(leaf)])


def copy_from_rank(
    tensors: Sequence[Tensor], group: Any, root: int = 0, counts_writes: bool = False
) -> None:
    """Unless `counts_writes`, autograd sees nothing, so two forward passes may precede a backward
    one; but nor does autocast, which keeps copies of weights."""
    small: dict[object, list[Tensor]] = {}
    for tensor in tensors:
        if tensor.nbytes < _SMALL_BYTES:
            small.setdefault((tensor.dtype, tensor.device), []).append(tensor.data)
        else:
            dist.broadcast(tensor, group=group, group_src=root)
    for alike in small.values():
        flat = rushlight.cat([each.reshape(-1) for each in alike])
        dist.broadcast(flat, group=group, group_src=root)
        if group.rank() != root:
            for each, part in zip(alike, flat.split([each.numel() for each in alike])):
                each.copy_(part.view(each.shape))
    for tensor in tensors if counts_writes else ():
        _C.increment_version(tensor)


class _NoGradients(Function):
    @staticmethod
    def forward(ctx: Any, buckets: Any, *parameters: Tensor) -> Tensor:
        ctx.buckets = buckets
        return rushlight.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, ...]:
        ctx.buckets.expect_gradients()
        return (None,) * len(ctx.needs_input_grad)


class _AddZeros(JoinHook):
    """A rank that has finished goes through the others' steps, without gradients of its own. It
    gets their averages, which a sharded optimiser needs, until all have finished."""

    def __init__(self, model: DistributedDataParallel) -> None:
        self._model, self._kept = model, list[Tensor | None]()

    def main_hook(self) -> None:
        model = self._model
        if model._agree_on_step(False, False, False):
            self._kept = self._kept or [each.grad for each in model._trained]
            for each in model._trained:
                each.grad = None
            model._buckets.prepare()
            model._buckets.arm(True)
            with rushlight.enable_grad():
                _NoGradients.apply(model._buckets, *model._trained).backward()

    def post_hook(self, is_last_joiner: bool) -> None:
        model, group = self._model, self._model.process_group
        for parameter, gradient in zip(model._trained, self._kept):
            parameter.grad = gradient
        root = rushlight.tensor(group.rank() if is_last_joiner else -1, device="cpu")
        dist.all_reduce(root, dist.ReduceOp.MAX, group)
        named = model.module.named_parameters(), model.module.named_buffers()
        tensors = [
            each
            for part in named[: 1 + model.broadcast_buffers]
            for each in model._shared(part).values()
        ]
        copy_from_rank(tensors, group, int(root), counts_writes=True)
        model.require_forward_param_sync = True


class DistributedDataParallel(Module, Joinable):
    """Starts every rank from rank 0's parameters, and averages gradients during `backward`."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Any = None,
        param_to_hook_all_reduce: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        from rushlight.distributed._world import joined

        super().__init__()
        for name, value in [
            ("delay_all_reduce_named_params", delay_all_reduce_named_params),
            ("param_to_hook_all_reduce", param_to_hook_all_reduce),
            ("mixed_precision", mixed_precision),
            ("bucket_cap_mb_list", bucket_cap_mb_list),
        ]:
            if value is not None:
                refuse(f"the argument {name} of DistributedDataParallel")
        if device_mesh is not None:
            if process_group is not None:
                raise RuntimeError("give a process_group or a device_mesh, but not both")
            process_group = device_mesh.get_group()
        self.module, self.process_group, self.dim = module, joined(process_group), dim
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        starts_with_buffers = broadcast_buffers is not False or forward_sync_buffers is not None
        self.broadcast_buffers = (
            broadcast_buffers is not False if forward_sync_buffers is None else forward_sync_buffers
        )
        self.require_backward_grad_sync = self.require_forward_param_sync = True

        parameters = self._shared(module.named_parameters())
        if any(isinstance(each, UninitializedParameter) for each in parameters.values()):
            raise RuntimeError("run a lazy module once before DistributedDataParallel wraps it")
        if not any(each.requires_grad for each in parameters.values()):
            raise RuntimeError("DistributedDataParallel needs a parameter that requires grad")
        self._choose_devices(parameters, device_ids, output_device)
        if init_sync:
            self._check_that_ranks_match(parameters)
            buffers = self._shared(module.named_buffers()) if starts_with_buffers else {}
            copy_from_rank([*parameters.values(), *buffers.values()], self.process_group, 0, True)
        self._watch_gradients()

    def _shared(self, named: Iterator[tuple[str, Any]]) -> dict[str, Tensor]:
        return {name: each for name, each in named if name not in self.parameters_to_ignore}

    def _choose_devices(
        self, parameters: dict[str, Tensor], device_ids: Sequence[Any] | None, output_device: Any
    ) -> None:
        devices = {each.device for each in parameters.values()}
        self.device = next(iter(parameters.values())).device
        self.device_type = self.device.type
        if len({device.type for device in devices}) > 1:
            raise ValueError(f"the parameters must be on one type of device, but are on {devices}")
        is_on_one_gpu = len(devices) == 1 and self.device_type != "cpu"
        if (device_ids or output_device) and not (is_on_one_gpu and len(device_ids or ()) == 1):
            raise ValueError(
                f"device_ids must name the one GPU that a module is on, but is {device_ids} for "
                f"a module on {devices}"
            )

        def index_of(device: Any) -> int:
            index = rushlight.device(device).index
            return rushlight.cuda.current_device() if index is None else index

        self.device_ids = [index_of(device_ids[0])] if device_ids else None
        chosen = device_ids[0] if device_ids and output_device is None else output_device
        self.output_device = index_of(chosen) if device_ids else None

    def _check_that_ranks_match(self, parameters: dict[str, Tensor]) -> None:
        def describe(each: Tensor) -> str:
            steps = rushlight.empty_like(each, device="meta").stride()
            order = [step for step, size in zip(steps, each.shape) if size > 1]
            return f"{each.dtype} {list(each.shape)}, strides {order}, grad {each.requires_grad}"

        own = [describe(each) for each in parameters.values()]
        everyones: list[Any] = [None] * self.process_group.size()
        dist.all_gather_object(everyones, own, self.process_group)
        for rank, theirs in enumerate(everyones):
            if len(theirs) != len(own):
                raise RuntimeError(
                    f"this rank has {len(own)} parameters, and rank {rank} {len(theirs)}"
                )
            for name, here, there in zip(parameters, own, theirs):
                if here != there:
                    raise RuntimeError(f"{name} is {here} on this rank, but {there} on rank {rank}")

    def _watch_gradients(self) -> None:
        parameters = self._shared(self.module.named_parameters())
        trained = {name: each for name, each in parameters.items() if each.requires_grad}
        self._trained, self._has_comm_hook = [*trained.values()], False
        self._leaf_hooks: list[Any] = []
        options = self.bucket_bytes_cap, self.find_unused_parameters, self.static_graph
        self._buckets: Any = _C.GradientBuckets(
            self.process_group._core, self._trained, [*trained], *options
        )

    def _share_buffers(self, root: int) -> None:
        if self.broadcast_buffers and self.process_group.size() > 1:
            buffers = self._shared(self.module.named_buffers())
            copy_from_rank([*buffers.values()], self.process_group, root)

    def _agree_on_step(self, is_active: bool, shares_buffers: bool, averages: bool) -> bool:
        """Inside `join`, the ranks that have finished learn what the others do in this step.
        Returns whether that averages gradients."""
        own = rushlight.tensor([is_active, shares_buffers, averages], device="cpu")
        dist.all_gather_single(
            told := own.new_empty(self.process_group.size(), 3), own, self.process_group
        )
        active, sharing, averaging = told.t().tolist()
        self._buckets.divide_by(len(active) if self._divides_by_all else max(sum(active), 1))
        if any(sharing):
            self._share_buffers(active.index(True))
        return any(averaging)

    def _before_forward(self, inputs: Any, kwargs: Any) -> tuple[Any, Any]:
        if rushlight.is_grad_enabled():
            self._buckets.prepare()
        if self._join is not None:
            Join.notify_join_context(self)
            averages = rushlight.is_grad_enabled() and self.require_backward_grad_sync
            self._agree_on_step(True, self.require_forward_param_sync, averages)
        else:
            self._buckets.divide_by(self.process_group.size())
            if self.require_forward_param_sync:
                self._share_buffers(0)
        if self.device_ids:
            device = rushlight.device("cuda", self.device_ids[0])
            inputs, kwargs = tree_map_only(Tensor, lambda x: x.to(device), (inputs, kwargs))
        return inputs, kwargs

    def _after_forward(self, output: Any) -> Any:
        averages = rushlight.is_grad_enabled() and self.require_backward_grad_sync
        self.require_forward_param_sync = averages
        if averages:
            self._expect_backward(output)
        elif rushlight.is_grad_enabled():
            self._buckets.arm(False)
        return output

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        inputs, kwargs = self._before_forward(inputs, kwargs)
        return self._after_forward(self.module(*inputs, **kwargs))

    def _expect_backward(self, output: Any) -> None:
        """Has the next backward pass averaged."""
        buckets = self._buckets
        buckets.arm(True)
        if not (self.find_unused_parameters or self.static_graph):
            return

        # Which parameters were unused is known when the outermost backward pass ends.
        def notice(gradient: Tensor) -> None:
            if _C.backward_pass_accumulates_all():
                buckets.expect_gradients()

        while self._leaf_hooks:
            self._leaf_hooks.pop().remove()
        for tensor in tensors_in(output):
            if tensor.requires_grad:
                handle = tensor.register_hook(notice)
                if tensor.is_leaf:
                    self._leaf_hooks.append(handle)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of forward passes in here stay local, until the next pass outside."""
        outer, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = outer

    def register_comm_hook(self, state: object, hook: Callable[[Any, GradBucket], Any]) -> None:
        """`hook(state, bucket)` replaces the averaging, and returns a future of the flat result."""
        if not callable(hook):
            raise TypeError(f"a communication hook must be callable, not {type(hook).__name__}")
        if self._has_comm_hook:
            raise RuntimeError("register_comm_hook can be called only once")
        trained = self._trained

        def start(index: int, is_last: bool, flat: Tensor, members: Sequence[int]) -> Any:
            future = hook(state, GradBucket(index, is_last, flat, [trained[i] for i in members]))
            return lambda: next(tensors_in(future.wait()), None)

        self._buckets.reduce_with(start)
        self._has_comm_hook = True

    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Join:
        """In here ranks may take different numbers of steps. All end with the last one's model."""
        options = {"divide_by_initial_world_size": divide_by_initial_world_size}
        return Join([self], enable, throw_on_early_termination, **options)

    def join_hook(self, **kwargs: Any) -> JoinHook:
        self._divides_by_all = kwargs.get("divide_by_initial_world_size", True)
        return _AddZeros(self)

    @property
    def join_device(self) -> rushlight.device:
        return self.device

    @property
    def join_process_group(self) -> Any:
        return self.process_group

    def _set_static_graph(self) -> None:
        if self._has_comm_hook and not self.static_graph:
            raise RuntimeError("call _set_static_graph before register_comm_hook")
        if not self.static_graph:
            self.static_graph, self._buckets = True, None
            self._watch_gradients()

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(module: Module, names: Sequence[str]) -> None:
        module._ddp_params_and_buffers_to_ignore = names

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group is not dist.group.WORLD:
            raise RuntimeError("DistributedDataParallel can be copied only with the default group")
        live = ("process_group", "_buckets", "_trained", "_leaf_hooks", "_join")
        return {name: value for name, value in vars(self).items() if name not in live}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.process_group = dist._get_default_group()
        self._watch_gradients()
