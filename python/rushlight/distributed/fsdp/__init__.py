"""Data parallelism in which each rank keeps only a part of every parameter."""

from rushlight._lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(
    __name__,
    "fully_sharded_data_parallel wrap",
    {
        "_fully_shard": "FSDPModule UnshardHandle fully_shard register_fsdp_forward_method",
        "_policies": "CPUOffloadPolicy MixedPrecisionPolicy OffloadPolicy",
        "fully_sharded_data_parallel": """
            BackwardPrefetch CPUOffload FullOptimStateDictConfig FullStateDictConfig
            FullyShardedDataParallel MixedPrecision ShardingStrategy StateDictType
        """,
    },
)
