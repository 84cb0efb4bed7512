"""The release of PyTorch whose behaviour we follow."""

from __future__ import annotations


def _rank(version: object) -> tuple[tuple[int, ...], int] | None:
    """A key that orders versions, or None for what is not one."""
    text = ".".join(map(str, version)) if isinstance(version, (tuple, list)) else str(version)
    public, _, local = text.partition("+")
    suffix = public.lstrip("0123456789.")
    parts = public.removesuffix(suffix).rstrip(".").split(".")
    if not all(map(str.isdigit, parts)):
        return None
    numbers = [int(part) for part in parts]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    is_early = suffix != "" and not suffix.startswith("post")
    return tuple(numbers), -1 if is_early else int(bool(suffix or local))


class TorchVersion(str):
    """A string that compares as a version, with strings, tuples and `packaging` versions."""

    __slots__ = ()
    __hash__ = str.__hash__

    def _compare(self, other: object, method: str) -> bool:
        ours, theirs = _rank(self), _rank(other)
        if ours is None or theirs is None:
            return getattr(str, method)(self, other)
        return getattr(ours, method)(theirs)

    def __eq__(self, other: object) -> bool:
        return self._compare(other, "__eq__")

    def __ne__(self, other: object) -> bool:
        return self._compare(other, "__ne__")

    def __lt__(self, other: object) -> bool:
        return self._compare(other, "__lt__")

    def __le__(self, other: object) -> bool:
        return self._compare(other, "__le__")

    def __gt__(self, other: object) -> bool:
        return self._compare(other, "__gt__")

    def __ge__(self, other: object) -> bool:
        return self._compare(other, "__ge__")


__version__ = TorchVersion("2.13.0")
