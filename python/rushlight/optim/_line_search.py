"""A search for a step that meets the strong Wolfe conditions (Nocedal and Wright, chapter 3)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from rushlight import Tensor

_DECREASE = 1e-4
_CURVATURE = 0.9
_SHORTEST_MOVE = 1e-9


class Probe(NamedTuple):
    """The objective at distance `step` along the search direction."""

    step: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Probe, b: Probe, low: float, high: float) -> float:
    """Where, within the bounds, the cubic that fits both probes is least."""
    left, right = (a, b) if a.step <= b.step else (b, a)
    width = right.step - left.step
    try:
        mixed = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        root = math.sqrt(mixed * mixed - left.slope * right.slope)
        back = (right.slope + root - mixed) / (right.slope - left.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        back = math.nan
    if math.isnan(back):
        return (low + high) / 2
    return min(max(right.step - width * back, low), high)


class WolfeSearch:
    """`reach` is the largest element of the direction, and `budget` limits the further probes."""

    def __init__(
        self, probe: Callable[[float], Probe], origin: Probe, reach: float, budget: int
    ) -> None:
        self._probe, self._origin, self._reach, self._budget = probe, origin, reach, budget

    def run(self, step: float) -> Probe:
        """Lengthens `step` until a minimum lies behind it, and then closes in."""
        previous, current = self._origin, self._probe(step)
        for tries in range(self._budget):
            if self._is_too_high(current) or (tries > 1 and current.loss >= previous.loss):
                return self._narrow(previous, current, self._budget - tries)
            if self._is_flat(current):
                return current
            if current.slope >= 0:
                return self._narrow(previous, current, self._budget - tries)
            least = current.step + (current.step - previous.step) / 100
            further = _cubic_minimum(previous, current, least, 10 * current.step)
            previous, current = current, self._probe(further)
        return self._narrow(self._origin, current, 0)

    def _is_too_high(self, probe: Probe) -> bool:
        return probe.loss > self._origin.loss + _DECREASE * probe.step * self._origin.slope

    def _is_flat(self, probe: Probe) -> bool:
        return abs(probe.slope) <= -_CURVATURE * self._origin.slope

    def _narrow(self, first: Probe, second: Probe, budget: int) -> Probe:
        best, other = (first, second) if first.loss <= second.loss else (second, first)
        was_near_an_end = False
        for _ in range(budget):
            low, high = sorted((best.step, other.step))
            if (high - low) * self._reach < _SHORTEST_MOVE:
                break
            step, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
            is_near_an_end = min(step - low, high - step) < margin
            if is_near_an_end and (was_near_an_end or not low < step < high):
                step = high - margin if high - step < step - low else low + margin
                is_near_an_end = False
            was_near_an_end = is_near_an_end

            found = self._probe(step)
            if self._is_too_high(found) or found.loss >= best.loss:
                best, other = (best, found) if best.loss <= found.loss else (found, best)
            elif self._is_flat(found):
                return found
            elif found.slope * (other.step - best.step) >= 0:
                best, other = found, best
            else:
                best = found
        return best
