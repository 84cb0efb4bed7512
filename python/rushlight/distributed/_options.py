"""The options that the methods of a ProcessGroup take."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from datetime import timedelta


class ReduceOp(enum.Enum):
    SUM = 0
    AVG = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4
    BAND = 5
    BOR = 6
    BXOR = 7
    PREMUL_SUM = 8


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]
reduce_op = ReduceOp


@dataclass
class Options:
    """One class serves all the collectives, each of which reads what concerns it."""

    reduceOp: ReduceOp = ReduceOp.SUM
    rootRank: int = 0
    timeout: timedelta | None = None


AllgatherOptions = AllreduceOptions = AllToAllOptions = BarrierOptions = BroadcastOptions = Options
GatherOptions = ReduceOptions = ReduceScatterOptions = ScatterOptions = Options
