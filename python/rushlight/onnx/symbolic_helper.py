"""Decorators for functions that only an export would call."""

from collections.abc import Callable


def parse_args(*arg_descriptors: str) -> Callable[[object], object]:
    return lambda function: function
