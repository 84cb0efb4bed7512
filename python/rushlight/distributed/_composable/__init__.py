"""Parallelism that changes a module in place, rather than wrapping it."""

from rushlight.distributed._composable.replicate import replicate as replicate
