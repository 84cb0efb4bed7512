"""Sharded training exists only so that imports succeed."""

from rushlight._unsupported import unsupported

CPUOffloadPolicy = unsupported("distributed.fsdp.CPUOffloadPolicy")
FSDPModule = unsupported("distributed.fsdp.FSDPModule")
FullyShardedDataParallel = unsupported("distributed.fsdp.FullyShardedDataParallel")
MixedPrecisionPolicy = unsupported("distributed.fsdp.MixedPrecisionPolicy")
fully_shard = unsupported("distributed.fsdp.fully_shard")
