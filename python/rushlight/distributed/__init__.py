"""Collectives are not available; their names exist only so that imports succeed."""

from rushlight._unsupported import unsupported

ReduceOp = unsupported("distributed.ReduceOp")
ProcessGroup = unsupported("distributed.ProcessGroup")
all_gather = unsupported("distributed.all_gather")
all_reduce = unsupported("distributed.all_reduce")
barrier = unsupported("distributed.barrier")
broadcast = unsupported("distributed.broadcast")
get_rank = unsupported("distributed.get_rank")
get_world_size = unsupported("distributed.get_world_size")
init_process_group = unsupported("distributed.init_process_group")


def is_available() -> bool:
    return False


def is_initialized() -> bool:
    return False
