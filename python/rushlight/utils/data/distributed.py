"""Sampling across processes exists only so that imports succeed."""

from rushlight.utils.data import DistributedSampler as DistributedSampler
