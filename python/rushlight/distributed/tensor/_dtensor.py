"""DTensor, and the two differentiable steps between it and its local tensor.

Every op is one step down, the op on local tensors, and one step up. So autograd differentiates
plain tensors, and no derivative needs a sharding rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

import rushlight
from rushlight import _C, Tensor
from rushlight import distributed as dist
from rushlight._unsupported import refuse
from rushlight.autograd import Function
from rushlight.distributed.device_mesh import DeviceMesh, current_mesh
from rushlight.distributed.tensor._utils import (
    Placements,
    checked,
    compute_local_shape_and_global_offset,
    moved,
    pieces_along,
)
from rushlight.distributed.tensor.placement_types import Partial, Placement, Replicate


def of_gradient(placements: Placements) -> Placements:
    """Every term of a sum has the gradient of the whole."""
    return tuple(Replicate() if each.is_partial() else each for each in placements)


def is_recorded(tensor: Tensor) -> bool:
    return tensor.requires_grad and rushlight.is_grad_enabled()


class _Down(Function):
    @staticmethod
    def forward(ctx: Any, whole: DTensor, wanted: Placements, returning: Placements) -> Tensor:
        ctx.source, ctx.returning = (whole.device_mesh, whole.placements, whole.shape), returning
        return whole._moved(wanted).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        mesh, placements, shape = ctx.source
        return (
            wrap(gradient, mesh, ctx.returning, shape)._placed(of_gradient(placements)),
            None,
            None,
        )


class _Up(Function):
    @staticmethod
    def forward(
        ctx: Any, local: Tensor, layout: tuple[DeviceMesh, Placements, Any], returning: Placements
    ) -> DTensor:
        ctx.layout, ctx.returning = layout, returning
        return DTensor(local.detach(), *layout)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        mesh, placements, shape = ctx.layout
        if not isinstance(gradient, DTensor):  # As the 1 that starts a backward pass is.
            gradient = wrap(gradient, mesh, checked(None, mesh, 0), shape)
        local = gradient._local(ctx.returning)
        for placement, count in zip(placements, mesh.shape):
            if placement.is_partial("avg"):
                local = local / count
            elif placement.is_partial() and placement != Partial():
                refuse(f"the derivative of a DTensor that is {placement!r}")
        return local, None, None


def wrap(
    local: Tensor,
    mesh: DeviceMesh,
    placements: Placements,
    shape: Sequence[int],
    returning: Placements | None = None,
) -> DTensor:
    if not is_recorded(local):
        return DTensor(local.detach() if local.requires_grad else local, mesh, placements, shape)
    return _Up.apply(local, (mesh, placements, shape), returning or of_gradient(placements))


class DTensor(Tensor):
    """Has the shape of the whole, and holds this rank's part. All ranks of its mesh must apply the
    same ops to it."""

    _local_tensor: Tensor
    device_mesh: DeviceMesh
    placements: Placements
    # Whether it has or is a view, and whether it is a view that had to be gathered into a copy.
    _is_aliased = _is_cut_off = False
    _has_gradient_hooks = False

    def __new__(
        cls, local: Tensor, mesh: DeviceMesh, placements: Placements, shape: Sequence[int]
    ) -> DTensor:
        self = _C._make_wrapper_subclass(cls, shape, dtype=local.dtype, device=local.device)
        self._local_tensor, self.device_mesh, self.placements = local, mesh, placements
        return self

    def __init__(self, *args: object) -> None:
        pass

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        from rushlight.distributed.tensor._dispatch import dispatch

        if type(func) is _C.overridable:  # It is written in Python, and made of ops.
            return func.__wrapped__(*args, **(kwargs or {}))
        name = func.__qualname__ + "()" if isinstance(func, FunctionType) else func.__name__
        return dispatch(name, func, args, kwargs or {}, is_users=True)

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        """What the core calls for itself, as when it adds up gradients."""
        from rushlight.distributed.tensor._dispatch import dispatch

        return dispatch(func.__name__.partition(".")[0], func, args, kwargs or {}, is_users=False)

    @staticmethod
    def from_local(
        local_tensor: Tensor,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        run_check: bool = False,
        shape: Sequence[int] | None = None,
        stride: Sequence[int] | None = None,
        grad_placements: Sequence[Placement] | None = None,
    ) -> DTensor:
        """Without `shape`, all shards must be equal. `run_check` replicates the first rank's."""
        if isinstance(local_tensor, DTensor):
            raise RuntimeError("from_local takes a plain tensor; a DTensor can be redistributed")
        mesh, local = current_mesh(device_mesh), on_device_of(device_mesh, local_tensor)
        placed = checked(placements, mesh, local.ndim)
        if shape is None:
            shape = [n * pieces_along(dim, placed, mesh.shape) for dim, n in enumerate(local.shape)]
        own = compute_local_shape_and_global_offset(shape, mesh, placed)[0]
        if own != tuple(local.shape):
            raise ValueError(
                f"this rank's part of {list(shape)} is {own}, not {tuple(local.shape)}"
            )
        for dim, placement in enumerate(placed if run_check else ()):
            if placement.is_replicate():
                dist.broadcast(local, group=mesh.get_group(dim), group_src=0)
        returning = checked(grad_placements, mesh, local.ndim) if grad_placements else None
        return wrap(local, mesh, placed, shape, returning)

    def _moved(self, wanted: Placements) -> Tensor:
        return moved(self._local_tensor, self.shape, self.device_mesh, self.placements, wanted)

    def _local(self, wanted: Placements, returning: Placements | None = None) -> Tensor:
        """This rank's part under `wanted`, whose gradient will be placed as `returning`."""
        if not is_recorded(self):
            return self._moved(wanted)
        if any(each.is_partial() and each != Partial() for each in wanted):
            refuse(f"the derivative of the local part of a DTensor placed as {wanted}")
        return _Down.apply(self, wanted, returning or of_gradient(wanted))

    def _placed(self, wanted: Placements) -> DTensor:
        if wanted == self.placements:
            return self
        return wrap(self._local(wanted), self.device_mesh, wanted, self.shape)

    def to_local(self, *, grad_placements: Sequence[Placement] | None = None) -> Tensor:
        returning = (
            checked(grad_placements, self.device_mesh, self.ndim) if grad_placements else None
        )
        return self._local(self.placements, returning)

    def full_tensor(self, *, grad_placements: Sequence[Placement] | None = None) -> Tensor:
        returning = (
            checked(grad_placements, self.device_mesh, self.ndim) if grad_placements else None
        )
        return self._local(checked(None, self.device_mesh, 0), returning)

    def redistribute(
        self,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        async_op: bool = False,
        forward_dtype: rushlight.dtype | None = None,
        backward_dtype: rushlight.dtype | None = None,
    ) -> DTensor:
        if placements is None:
            raise RuntimeError("redistribute needs placements")
        if device_mesh not in (None, self.device_mesh):
            refuse("redistributing a DTensor to another mesh")
        if backward_dtype not in (None, forward_dtype or self.dtype):
            refuse("a backward_dtype other than the forward one in DTensor.redistribute")
        source = self if forward_dtype is None else self.to(forward_dtype)
        return source._placed(checked(placements, self.device_mesh, self.ndim))

    @property
    def data(self) -> DTensor:
        return DTensor(self._local_tensor.data, self.device_mesh, self.placements, self.shape)

    @data.setter
    def data(self, source: Tensor) -> None:
        if not isinstance(source, DTensor):
            raise RuntimeError("the data of a DTensor must be a DTensor")
        vars(Tensor)["data"].__set__(self, source)
        self._local_tensor, self._is_cut_off = source._local_tensor.data, source._is_cut_off
        self.device_mesh, self.placements = source.device_mesh, source.placements

    @property
    def _spec(self) -> Any:
        """Private in PyTorch, and yet libraries read the layout from it."""
        mesh = self.device_mesh
        return SimpleNamespace(
            mesh=mesh, device_mesh=mesh, placements=self.placements, shape=self.shape
        )

    @property
    def T(self) -> Tensor:
        return self.permute([*range(self.ndim)][::-1])

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def register_post_accumulate_grad_hook(self, hook: Any) -> Any:
        self._has_gradient_hooks = True  # `fully_shard` otherwise sets `grad` without autograd.
        return super().register_post_accumulate_grad_hook(hook)  # type: ignore[misc]

    def _gathered(self) -> Tensor:
        return self._moved(checked(None, self.device_mesh, 0))

    def item(self) -> Any:
        return self._gathered().item()

    def __bool__(self) -> bool:
        return bool(self._gathered())

    def __float__(self) -> float:
        return float(self._gathered())

    def __int__(self) -> int:
        return int(self._gathered())

    def __index__(self) -> int:
        return self._gathered().__index__()

    def __format__(self, spec: str) -> str:
        return format(self.item() if spec else repr(self), spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> DTensor:
        if not self.is_leaf:
            raise RuntimeError("only a DTensor that is a leaf can be deep-copied")
        twin = DTensor(self._local_tensor.clone(), self.device_mesh, self.placements, self.shape)
        own = ("_local_tensor", "_is_aliased", "_is_cut_off")
        vars(twin).update({name: each for name, each in vars(self).items() if name not in own})
        return memo.setdefault(id(self), twin.requires_grad_(self.requires_grad))

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise NotImplementedError(
            "pickling a DTensor is not supported by rushlight; save its full_tensor(), or use "
            "torch.distributed.checkpoint"
        )

    def __repr__(self) -> str:
        return (
            f"DTensor(local_tensor={self._local_tensor}, device_mesh={self.device_mesh}, "
            f"placements={self.placements})"
        )


def on_device_of(mesh: DeviceMesh | None, tensor: Tensor) -> Tensor:
    kind = current_mesh(mesh).device_type
    return tensor if tensor.is_meta or tensor.device.type == kind else tensor.to(kind)
