"""What the checks share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import rushlight

# Raises if the device is wrong. Gives a text if the device lacks an optional feature.
Check = Callable[[Any], str | None]


def require(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


def noise(*shape: int, seed: int = 0) -> Any:
    return rushlight.randn(shape, generator=rushlight.Generator().manual_seed(seed))


def difference(
    actual: Any, expected: Any, rtol: float = 0, atol: float = 0, inputs: Sequence[Any] = ()
) -> str:
    """Describes the first element that is wrong; empty if none is. The CPU compares them."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"got {actual.dtype} {actual.shape}, but expected {expected.dtype} {expected.shape}"
    actual, expected = actual.detach().cpu().flatten(), expected.detach().flatten()
    if actual.dtype.is_floating_point or actual.dtype.is_complex:
        wide = rushlight.complex128 if actual.dtype.is_complex else rushlight.float64
        right = rushlight.isclose(actual.to(wide), expected.to(wide), rtol, atol, equal_nan=True)
    else:
        right = actual == expected
    if right.all():
        return ""
    at = right.tolist().index(False)
    given = f" for {', '.join(str(x.flatten()[at].item()) for x in inputs)}" if inputs else ""
    return f"element {at} is {actual[at].item()}{given}, but should be {expected[at].item()}"


def require_none(differences: Iterable[tuple[str, str]]) -> None:
    problems = [f"{name}: {problem}" for name, problem in differences if problem]
    require(not problems, "; ".join(problems))
