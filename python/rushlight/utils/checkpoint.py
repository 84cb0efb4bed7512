"""Recomputation exists only so that imports succeed."""

from rushlight._unsupported import unsupported

checkpoint = unsupported("utils.checkpoint.checkpoint")
checkpoint_sequential = unsupported("utils.checkpoint.checkpoint_sequential")
