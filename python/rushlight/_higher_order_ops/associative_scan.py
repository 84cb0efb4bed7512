"""This exists only so that imports succeed."""

from rushlight._unsupported import unsupported

associative_scan = unsupported("_higher_order_ops.associative_scan.associative_scan")
