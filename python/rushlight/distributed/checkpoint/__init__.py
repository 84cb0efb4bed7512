"""Checkpoints that each rank writes a part of, and that any number of ranks can read."""

from rushlight._lazy import lazy_attributes as _lazy_attributes

__getattr__, __dir__ = _lazy_attributes(
    __name__,
    "default_planner filesystem format_utils metadata state_dict stateful",
    {
        "_background": "async_save",
        "_transfer": "CheckpointException load save",
        "default_planner": "DefaultLoadPlanner DefaultSavePlanner",
        "filesystem": "FileSystemReader FileSystemWriter",
        "metadata": "BytesStorageMetadata ChunkStorageMetadata Metadata TensorStorageMetadata",
    },
)
