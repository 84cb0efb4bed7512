"""Pipeline parallelism: each rank has some layers, and micro-batches flow through."""

from rushlight._unsupported import unsupported as _unsupported
from rushlight.distributed.pipelining.schedules import Schedule1F1B as Schedule1F1B
from rushlight.distributed.pipelining.schedules import ScheduleGPipe as ScheduleGPipe
from rushlight.distributed.pipelining.schedules import (
    ScheduleInterleaved1F1B as ScheduleInterleaved1F1B,
)
from rushlight.distributed.pipelining.schedules import ScheduleLoopedBFS as ScheduleLoopedBFS
from rushlight.distributed.pipelining.stage import PipelineStage as PipelineStage

Pipe = _unsupported("distributed.pipelining.Pipe")
SplitPoint = _unsupported("distributed.pipelining.SplitPoint")
build_stage = _unsupported("distributed.pipelining.build_stage")
pipe_split = _unsupported("distributed.pipelining.pipe_split")
pipeline = _unsupported("distributed.pipelining.pipeline")
ScheduleDualPipeV = _unsupported("distributed.pipelining.ScheduleDualPipeV")
ScheduleInterleavedZeroBubble = _unsupported("distributed.pipelining.ScheduleInterleavedZeroBubble")
ScheduleZBVZeroBubble = _unsupported("distributed.pipelining.ScheduleZBVZeroBubble")
