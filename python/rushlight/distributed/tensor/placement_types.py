"""How a tensor is spread along one dimension of a device mesh."""

from __future__ import annotations

from dataclasses import dataclass, field

__all__ = ["Partial", "Placement", "Replicate", "Shard"]


class Placement:
    def is_shard(self, dim: int | None = None) -> bool:
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicate(self) -> bool:
        return isinstance(self, Replicate)

    def is_partial(self, reduce_op: str | None = None) -> bool:
        return isinstance(self, Partial) and reduce_op in (None, self.reduce_op)


@dataclass(frozen=True)
class Shard(Placement):
    """Each rank has one chunk of dimension `dim`. The last chunks may be short, or empty."""

    dim: int

    @staticmethod
    def local_shard_size_and_offset(size: int, chunks: int, rank: int) -> tuple[int, int]:
        longest = -(-size // chunks)
        start = min(longest * rank, size)
        return min(longest, size - start), start

    def __str__(self) -> str:
        return f"S({self.dim})"


@dataclass(frozen=True)
class Replicate(Placement):
    """Each rank has all of it."""

    def __str__(self) -> str:
        return "R"


@dataclass(frozen=True)
class Partial(Placement):
    """It is the reduction of the ranks' tensors."""

    reduce_op: str = "sum"

    def __post_init__(self) -> None:
        if self.reduce_op not in ("sum", "avg", "max", "min", "product"):
            raise ValueError(
                f"Partial knows sum, avg, max, min and product, not {self.reduce_op!r}"
            )

    def __repr__(self) -> str:
        return f"Partial({self.reduce_op})"

    def __str__(self) -> str:
        return f"P({self.reduce_op})"


@dataclass(frozen=True)
class _StridedShard(Placement):
    """Each rank has one chunk of the chunk that later dimensions of the mesh leave it. Those cut
    `dim` into `split_factor` pieces. `fully_shard` places a tensor-parallel parameter so."""

    dim: int
    split_factor: int = field(kw_only=True)

    def __repr__(self) -> str:
        return f"_StridedShard(dim={self.dim}, sf={self.split_factor})"

    def __str__(self) -> str:
        return f"_S({self.dim}, {self.split_factor})"
