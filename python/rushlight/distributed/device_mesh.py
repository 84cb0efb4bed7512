"""Ranks arranged in a grid, with a process group along each of its dimensions."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import rushlight
from rushlight import distributed as dist
from rushlight._unsupported import refuse

__all__ = ["DeviceMesh", "init_device_mesh"]


class _Entered(threading.local):
    def __init__(self) -> None:
        self.meshes: list[DeviceMesh] = []


_entered = _Entered()


def current_mesh(given: DeviceMesh | None) -> DeviceMesh:
    if given is None and not _entered.meshes:
        raise RuntimeError("give a device mesh, or enter one with a `with` statement")
    return _entered.meshes[-1] if given is None else given


def _start(device_type: str) -> None:
    if not device_type.isalpha():
        raise RuntimeError(f"a mesh takes a type of device, such as 'cuda', not {device_type!r}")
    if not dist.is_initialized():
        dist.init_process_group()
    if device_type == "cuda" and not rushlight.cuda.is_initialized():
        local_rank = int(os.environ.get("LOCAL_RANK", dist.get_rank()))
        rushlight.cuda.set_device(local_rank % max(rushlight.cuda.device_count(), 1))


class DeviceMesh:
    """All ranks of a mesh must make it, and in the same order as their other meshes and groups."""

    _coordinate: tuple[int, ...] | None

    def __init__(
        self,
        device_type: str,
        mesh: Any,
        *,
        mesh_dim_names: Sequence[str] | None = None,
        backend_override: Any = None,
    ) -> None:
        if backend_override:
            refuse("backend_override of DeviceMesh")
        _start(device_type)
        grid = rushlight.as_tensor(mesh, device="cpu")
        self._arrange(device_type, grid.shape or (1,), grid.flatten().tolist(), mesh_dim_names)
        if self._coordinate is not None:
            self._groups = [self._group_of(self._ranks_along([dim])) for dim in range(self.ndim)]

    def _arrange(
        self, kind: str, shape: Sequence[int], ranks: Sequence[int], names: Sequence[str] | None
    ) -> Self:
        if len(set(ranks)) < len(ranks) or not set(ranks) <= set(range(dist.get_world_size())):
            raise RuntimeError(
                f"a mesh needs distinct ranks below {dist.get_world_size()}: {ranks}"
            )
        if names is not None and not len(set(names)) == len(names) == len(shape):
            raise RuntimeError(f"a mesh of shape {tuple(shape)} cannot have the names {names}")
        self.device_type, self.shape, self.ndim = kind, tuple(shape), len(shape)
        self.mesh_dim_names = None if names is None else tuple(names)
        self._ranks, self._groups = tuple(ranks), list[Any]()
        self._rank_at = dict(zip(product(*map(range, shape)), ranks))
        own = dist.get_rank()
        self._coordinate = next((at for at, rank in self._rank_at.items() if rank == own), None)
        self._root = self
        self._flattened: dict[str, DeviceMesh] = {}
        return self

    @classmethod
    def _over(
        cls, kind: str, shape: Sequence[int], ranks: Sequence[int], names: Any, groups: list[Any]
    ) -> Self:
        made = cls.__new__(cls)._arrange(kind, shape, ranks, names)
        made._groups = groups
        return made

    @staticmethod
    def _group_of(ranks: list[int]) -> Any:
        if ranks == dist.get_process_group_ranks(None):
            return dist.group.WORLD
        return dist.new_group(ranks, sort_ranks=False)

    @staticmethod
    def from_group(
        group: Any,
        device_type: str,
        mesh: Any = None,
        *,
        mesh_dim_names: Sequence[str] | None = None,
    ) -> DeviceMesh:
        """A mesh over one existing group, or over one for each dimension of `mesh`."""
        groups = list(group) if isinstance(group, list | tuple) else [group]
        if mesh is None and len(groups) != 1:
            raise ValueError("from_group needs the mesh that several groups belong to")
        given = dist.get_process_group_ranks(groups[0]) if mesh is None else mesh
        grid = rushlight.as_tensor(given, device="cpu")
        ranks = grid.flatten().tolist()
        made = DeviceMesh._over(device_type, grid.shape, ranks, mesh_dim_names, groups)
        lines = [made._ranks_along([dim]) for dim in range(made.ndim)]
        if lines != [*map(dist.get_process_group_ranks, groups)]:
            raise ValueError(f"the groups must have the ranks {lines}")
        return made

    def _position(self) -> tuple[int, ...]:
        if self._coordinate is None:
            raise RuntimeError(f"rank {dist.get_rank()} is not in {self}")
        return self._coordinate

    def _ranks_along(self, dims: Sequence[int]) -> list[int]:
        """Those that differ from this one only in `dims`."""
        own = dict(enumerate(self._position()))
        moves = product(*(range(self.shape[dim]) for dim in dims))
        return [self._rank_at[tuple((own | dict(zip(dims, move))).values())] for move in moves]

    def _dim(self, dim: int | str | None) -> int:
        if dim is None and self.ndim > 1:
            raise RuntimeError(f"name one of the {self.ndim} dimensions of {self}")
        if not isinstance(dim, str):
            return range(self.ndim)[dim or 0]
        if dim not in (self.mesh_dim_names or ()):
            raise KeyError(f"{self} has no dimension {dim!r}")
        return (self.mesh_dim_names or ()).index(dim)

    @property
    def mesh(self) -> rushlight.Tensor:
        return rushlight.tensor(self._ranks, dtype=rushlight.int32, device="cpu").view(self.shape)

    def size(self, mesh_dim: int | None = None) -> int:
        return len(self._ranks) if mesh_dim is None else self.shape[self._dim(mesh_dim)]

    def get_rank(self) -> int:
        return dist.get_rank()

    def get_coordinate(self) -> tuple[int, ...] | None:
        return self._coordinate

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        return self._position()[self._dim(mesh_dim)]

    def get_group(self, mesh_dim: int | str | None = None) -> Any:
        self._position()
        if mesh_dim in self._root._flattened:
            return self[str(mesh_dim)].get_group()
        return self._groups[self._dim(mesh_dim)]

    def get_all_groups(self) -> list[Any]:
        return [self.get_group(dim) for dim in range(self.ndim)]

    def __getitem__(self, mesh_dim_names: str | Sequence[str]) -> DeviceMesh:
        """The smaller mesh along these dimensions that holds this rank."""
        if self.mesh_dim_names is None:
            raise RuntimeError("only a mesh with mesh_dim_names can be sliced")
        names = (mesh_dim_names,) if isinstance(mesh_dim_names, str) else tuple(mesh_dim_names)
        if len(names) == 1 and names[0] in self._root._flattened:
            return self._root._flattened[names[0]]
        if any(name in self._root._flattened and name not in self.mesh_dim_names for name in names):
            return self._concatenate([self[name] for name in names])
        dims = [*map(self._dim, names)]
        if dims != sorted(set(dims)):
            raise KeyError(f"{names} are not in the order of {self.mesh_dim_names}")
        shape, groups = [self.shape[dim] for dim in dims], [*map(self.get_group, dims)]
        part = self._over(self.device_type, shape, self._ranks_along(dims), names, groups)
        part._root = self._root
        return part

    def _flatten(self, mesh_dim_name: str | None = None) -> DeviceMesh:
        """The same ranks in one dimension, which the whole mesh then knows by that name."""
        name = mesh_dim_name or "_".join(self.mesh_dim_names or ())
        if (name,) == self.mesh_dim_names:
            return self
        known = self._root._flattened
        if name not in known:
            group = self._groups[0] if self.ndim == 1 else self._group_of([*self._ranks])
            known[name] = self._over(self.device_type, [self.size()], self._ranks, [name], [group])
            known[name]._root = self._root
        elif known[name]._ranks != self._ranks:
            raise ValueError(f"{name!r} is the name of another flattened mesh, {known[name]}")
        return known[name]

    def _unflatten(
        self,
        dim: int | str,
        mesh_sizes: Sequence[int],
        mesh_dim_names: Sequence[str],
        backend_override: Any = None,
    ) -> DeviceMesh:
        """The same ranks, with one dimension divided into several."""
        at, names = self._dim(dim), [*(self.mesh_dim_names or ())]
        names[at : at + 1] = mesh_dim_names
        grid = self.mesh.unflatten(at, tuple(mesh_sizes))
        made = DeviceMesh(
            self.device_type, grid, mesh_dim_names=names, backend_override=backend_override
        )
        made._root = self._root
        return made

    @staticmethod
    def _concatenate(meshes: Sequence[DeviceMesh]) -> DeviceMesh:
        """One mesh with the dimensions of several slices of the same mesh, in that order."""
        root = meshes[0]._root
        if any(each._root != root or each.mesh_dim_names is None for each in meshes):
            raise AssertionError(f"these must be named slices of one mesh: {[*meshes]}")
        place_of, own = {rank: at for at, rank in root._rank_at.items()}, root._position()
        ranks = []
        for choice in product(*(each._ranks for each in meshes)):
            moves = zip(own, *(place_of[rank] for rank in choice))
            ranks.append(
                root._rank_at.get(tuple(a + sum(b - a for b in to) for a, *to in moves), -1)
            )
        shape = [size for each in meshes for size in each.shape]
        names = [name for each in meshes for name in each.mesh_dim_names or ()]
        groups = [group for each in meshes for group in each.get_all_groups()]
        made = root._over(root.device_type, shape, ranks, names, groups)
        made._root = root
        return made

    def _identity(self) -> tuple[Any, ...]:
        return self.device_type, self.shape, self._ranks, self.mesh_dim_names

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceMesh) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __enter__(self) -> Self:
        _entered.meshes.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.meshes.pop()

    def __repr__(self) -> str:
        names = f", mesh_dim_names={self.mesh_dim_names}" if self.mesh_dim_names else ""
        return f"DeviceMesh({self.device_type!r}, {self.mesh.tolist()}{names})"


def init_device_mesh(
    device_type: str,
    mesh_shape: Sequence[int],
    *,
    mesh_dim_names: Sequence[str] | None = None,
    backend_override: Any = None,
) -> DeviceMesh:
    """The first ranks, in row-major order. Starts the default process group if need be."""
    ranks = rushlight.arange(math.prod(mesh_shape), device="cpu").view(tuple(mesh_shape))
    return DeviceMesh(
        device_type, ranks, mesh_dim_names=mesh_dim_names, backend_override=backend_override
    )
