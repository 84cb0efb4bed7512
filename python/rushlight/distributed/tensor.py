"""Distributed tensors exist only so that imports succeed."""

from rushlight._unsupported import unsupported

DTensor = unsupported("distributed.tensor.DTensor")
Partial = unsupported("distributed.tensor.Partial")
Replicate = unsupported("distributed.tensor.Replicate")
Shard = unsupported("distributed.tensor.Shard")
distribute_tensor = unsupported("distributed.tensor.distribute_tensor")
