"""Saving and loading: which rank writes which chunk, and which chunks each rank reads."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import rushlight
from rushlight import Size, Tensor
from rushlight import distributed as dist
from rushlight._unsupported import refuse
from rushlight.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from rushlight.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from rushlight.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)
from rushlight.distributed.checkpoint.stateful import Stateful
from rushlight.distributed.tensor import DTensor
from rushlight.distributed.tensor._utils import compute_local_shape_and_global_offset

T = TypeVar("T")


class CheckpointException(BaseException):
    """Raised on every rank. `failures` has the error of each rank that failed."""

    def __init__(self, msg: str, failures: dict[int, Any]) -> None:
        super().__init__(msg, failures)
        self.failures = failures

    def __str__(self) -> str:
        return "\n".join([self.args[0], *(f"rank {r}: {e}" for r, e in self.failures.items())])


class _Ranks:
    def __init__(self, group: Any, is_alone: bool) -> None:
        self.group, self.is_alone = group, is_alone or not dist.is_initialized()
        self.rank = 0 if self.is_alone else dist.get_rank(group)

    def each(self, doing: str, step: Callable[[], T]) -> list[T]:
        """Every rank's result of `step`. If one raises, all do."""
        cause = None
        try:
            own: Any = step(), None
        except Exception as error:
            own, cause = (None, f"{type(error).__name__}: {error}"), error
        outcomes = [own] * (1 if self.is_alone else dist.get_world_size(self.group))
        if not self.is_alone:
            dist.all_gather_object(outcomes, own, self.group)
        if failures := {rank: error for rank, (_, error) in enumerate(outcomes) if error}:
            raise CheckpointException(f"could not {doing}", failures) from cause
        return [result for result, _ in outcomes]


class _Entry(NamedTuple):
    path: tuple[Any, ...]
    container: Any
    key: Any

    @property
    def value(self) -> Any:
        return self.container[self.key]


def _is_nested(value: Any) -> bool:
    """A list of plain values is one entry."""
    if isinstance(value, list):
        return any(isinstance(each, Tensor) or _is_nested(each) for each in value)
    return isinstance(value, Mapping)


def _walk(container: Any, path: tuple[Any, ...]) -> Iterator[_Entry]:
    is_list = isinstance(container, list)
    for key, value in enumerate(container) if is_list else container.items():
        own = (*path, key if is_list else str(key))
        yield from _walk(value, own) if _is_nested(value) else [_Entry(own, container, key)]


def _flattened(state: Mapping[str, Any]) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for entry in _walk(state, ()):
        name = ".".join(map(str, entry.path))
        if entries.setdefault(name, entry) is not entry:
            raise ValueError(f"two entries of the state dict are both called {name}")
    return entries


def _own_chunk(name: str, tensor: Tensor) -> tuple[Tensor, ChunkStorageMetadata]:
    offsets: Any = [0] * tensor.ndim
    if isinstance(tensor, DTensor):
        if any(each.is_partial() for each in tensor.placements):
            raise ValueError(f"{name} is a Partial DTensor; redistribute it first")
        layout = tensor.shape, tensor.device_mesh, tensor.placements
        offsets, tensor = compute_local_shape_and_global_offset(*layout)[1], tensor._local_tensor
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no data")
    return tensor.detach(), ChunkStorageMetadata(Size(offsets), tensor.shape)


def states_of(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """In the same order on every rank, since asking for a state may run collectives."""
    asked = sorted((key for key, each in state_dict.items() if isinstance(each, Stateful)), key=str)
    return {**state_dict, **{key: state_dict[key].state_dict() for key in asked}}


def _storage(kind: type[T], given: Any, checkpoint_id: Any, planner: Any) -> T:
    is_default = type(planner) in (DefaultLoadPlanner, DefaultSavePlanner)
    if is_default and not planner.flatten_state_dict:
        refuse("flatten_state_dict=False in torch.distributed.checkpoint")
    if not (planner is None or is_default) or not isinstance(given, kind | None):
        refuse("a custom planner, reader or writer in torch.distributed.checkpoint")
    if given is None and not checkpoint_id:
        raise RuntimeError("a checkpoint needs a checkpoint_id, or a reader or writer")
    storage: Any = given or kind(checkpoint_id)  # type: ignore[call-arg]
    if checkpoint_id:
        storage.path = type(storage.path)(checkpoint_id)
    return storage


def _check_covered(name: str, stored: TensorStorageMetadata) -> None:
    if sum(math.prod(chunk.sizes) for chunk in stored.chunks) != math.prod(stored.size):
        raise ValueError(f"the chunks of {name} do not add up to its shape, {list(stored.size)}")


def save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: Any = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> Metadata:
    """All or nothing: unless every rank succeeds, the folder keeps the checkpoint that it had.

    What several ranks have under one name is taken from the first of them.
    """
    writer = _storage(FileSystemWriter, storage_writer, checkpoint_id, planner)
    ranks, values = _Ranks(process_group, no_dist), dict[MetadataIndex, Any]()
    states = states_of(state_dict)

    def offer() -> tuple[str, list[tuple[Any, ...]]]:
        offers: list[tuple[Any, ...]] = []
        for name, entry in _flattened(states).items():
            if not isinstance(value := entry.value, Tensor):
                values[MetadataIndex(name)] = value
                offers.append((name, entry.path, None, None))
                continue
            local, chunk = _own_chunk(name, value)
            values[MetadataIndex(name, chunk.offsets)] = local
            is_needed = local.numel() > 0 or value.numel() == 0
            offers.append(
                (name, entry.path, (value.dtype, value.shape), chunk if is_needed else None)
            )
        return os.urandom(8).hex(), offers

    save_ids, offers = zip(*ranks.each("plan the checkpoint", offer))
    metadata = Metadata({}, {}, {}, StorageMeta(str(writer.path), save_ids[0]))
    shares = ranks.each("plan the checkpoint", lambda: _share_out(offers, metadata)[ranks.rank])

    def compact(value: Any) -> Any:
        """A view would take all of its storage along."""
        if not isinstance(value, Tensor):
            return value
        return value.to("cpu", copy=True, memory_format=rushlight.contiguous_format)

    try:
        own = (compact(values[index]) for index in shares[ranks.rank])
        places = ranks.each(
            "write the checkpoint", lambda: writer.write(ranks.rank, save_ids[0], own)
        )
        for indices, written in zip(shares, places):
            metadata.storage_data.update(zip(indices, written))
        ranks.each("write the index", lambda: writer.commit(metadata) if ranks.rank == 0 else None)
    except CheckpointException:
        writer.discard(ranks.rank, save_ids[0])
        raise
    if not shares[ranks.rank]:
        writer.discard(ranks.rank, save_ids[0])
    return metadata


def _share_out(offers: Any, metadata: Metadata) -> list[list[MetadataIndex]]:
    """Describes the entries in `metadata`, and returns what each rank writes."""
    shares: list[list[MetadataIndex]] = [[] for _ in offers]
    taken: set[MetadataIndex] = set()
    kinds: dict[str, Any] = {}
    for share, offered in zip(shares, offers):
        for name, path, kind, chunk in offered:
            if kinds.setdefault(name, kind) != kind:
                raise ValueError(f"{name} is {kinds[name]} on one rank, and {kind} on another")
            blank = kind and TensorStorageMetadata(TensorProperties(kind[0]), kind[1], [])
            stored: Any = metadata.state_dict_metadata.setdefault(
                name, blank or BytesStorageMetadata()
            )
            metadata.planner_data[name] = path
            index = MetadataIndex(name, chunk and chunk.offsets, chunk and len(stored.chunks))
            if index in taken or (kind and not chunk):
                continue
            taken.add(index)
            share.append(index)
            if chunk:
                stored.chunks.append(chunk)
    for name, stored in metadata.state_dict_metadata.items():
        if isinstance(stored, TensorStorageMetadata):
            _check_covered(name, stored)
    return shares


def _overlap(a: ChunkStorageMetadata, b: ChunkStorageMetadata) -> tuple[Any, Any] | None:
    """The elements that both have, as a subscript of each."""
    in_a, in_b = [], []
    for a_start, a_size, b_start, b_size in zip(a.offsets, a.sizes, b.offsets, b.sizes):
        start, stop = max(a_start, b_start), min(a_start + a_size, b_start + b_size)
        if start >= stop:
            return None
        in_a.append(slice(start - a_start, stop - a_start))
        in_b.append(slice(start - b_start, stop - b_start))
    return tuple(in_a), tuple(in_b)


def load(
    state_dict: dict[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_reader: FileSystemReader | None = None,
    planner: Any = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> None:
    """Fills `state_dict` in place. Names, shapes and files are checked before anything changes."""
    reader = _storage(FileSystemReader, storage_reader, checkpoint_id, planner)
    ranks, states = _Ranks(process_group, no_dist), states_of(state_dict)
    reads: list[
        tuple[Any, Any, Any]
    ] = []  # (place, entry or tensor, subscript of the stored chunk)

    def plan() -> None:
        metadata = reader.read_metadata()
        for name, entry in _flattened(states).items():
            if (stored := metadata.state_dict_metadata.get(name)) is None:
                if getattr(planner, "allow_partial_load", False):
                    continue
                raise RuntimeError(f"Missing key in checkpoint state_dict: {name}")
            is_tensor = isinstance(entry.value, Tensor)
            if isinstance(stored, BytesStorageMetadata) and not is_tensor:
                reads.append((metadata.storage_data[MetadataIndex(name)], entry, None))
                continue
            if not is_tensor or isinstance(stored, BytesStorageMetadata):
                raise ValueError(f"{name} is a tensor in only one of the checkpoint and state dict")
            if stored.size != entry.value.shape:
                shapes = list(stored.size), list(entry.value.shape)
                raise ValueError("{} was saved with shape {}, not {}".format(name, *shapes))
            _check_covered(name, stored)
            local, own = _own_chunk(name, entry.value)
            for chunk in stored.chunks:
                if common := _overlap(own, chunk):
                    place = metadata.storage_data[MetadataIndex(name, chunk.offsets)]
                    reads.append((place, local[common[0]], common[1]))
        for place, _, _ in reads:
            reader.check(place)

    def read() -> None:
        for place, target, part in reads:
            if isinstance(target, _Entry):
                target.container[target.key] = reader.read(place, is_tensor=False)
            else:
                target.copy_(reader.read(place, is_tensor=True)[part])

    ranks.each("load the checkpoint", plan)
    ranks.each("read the checkpoint", read)
    for key in sorted(state_dict, key=str):
        if isinstance(state_dict[key], Stateful):
            state_dict[key].load_state_dict(states[key])
        else:
            state_dict[key] = states[key]
