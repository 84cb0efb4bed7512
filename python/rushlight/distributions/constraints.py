"""Constraints exist only so that imports succeed."""

from rushlight._unsupported import unsupported

Constraint = unsupported("distributions.constraints.Constraint")
