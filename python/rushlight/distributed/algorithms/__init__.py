"""What plugs into DistributedDataParallel."""

from rushlight._lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(
    __name__, "ddp_comm_hooks join", {"join": "Join JoinHook Joinable"}
)
