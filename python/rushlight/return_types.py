"""The named tuples that ops such as `max` and `sort` return."""

from rushlight import _C

globals().update(_C.return_types())
