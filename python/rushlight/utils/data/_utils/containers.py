"""Containers like a given one, with other contents."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from copy import copy
from typing import Any


def mapping_like(model: Any, contents: dict[Any, Any]) -> Any:
    """Keeps the type of `model`, and its attributes, as far as that type allows."""
    if type(model) is dict:
        return contents
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(contents)
        (twin := copy(model)).update(contents)
        return twin
    except TypeError:
        return contents


def sequence_like(model: Any, contents: list[Any]) -> Any:
    """The same for a sequence, except that a plain tuple gives a list, as in PyTorch."""
    if isinstance(model, tuple) and hasattr(model, "_fields"):
        return type(model)(*contents)
    if type(model) is list or isinstance(model, tuple):
        return contents
    try:
        if not isinstance(model, MutableSequence):
            return type(model)(contents)
        twin = copy(model)
        for place, value in enumerate(contents):
            twin[place] = value
        return twin
    except TypeError:
        return contents


def map_members(function: Callable[[Any], Any], data: Any) -> Any:
    """Applies `function` to each member of a container. Returns anything else as it is."""
    if isinstance(data, Mapping):
        return mapping_like(data, {key: function(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return sequence_like(data, [function(member) for member in data])
    return data
