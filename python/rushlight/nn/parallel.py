"""Data parallelism exists only so that imports succeed."""

from rushlight._unsupported import unsupported

DataParallel = unsupported("nn.parallel.DataParallel")
DistributedDataParallel = unsupported("nn.parallel.DistributedDataParallel")
