"""Finds the line of the forward pass behind a backward step that fails or gives NaN. It is slow."""

from __future__ import annotations

import traceback
import warnings
from contextlib import ContextDecorator
from typing import Any

from rushlight import _C
from rushlight._C import Tensor

is_anomaly_enabled = _C.is_anomaly_enabled
_checks_nan = True


def is_anomaly_check_nan_enabled() -> bool:
    return _checks_nan


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Holds for all threads."""
    global _checks_nan
    _checks_nan = check_nan
    _C.set_anomaly_enabled(enabled)


class set_detect_anomaly:
    """Takes effect at once, so that it also works as a plain call."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = is_anomaly_enabled(), _checks_nan
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(*self._outer)


class detect_anomaly(ContextDecorator):
    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan
        warnings.warn("Anomaly Detection is on, and slows the program down", stacklevel=2)

    def __enter__(self) -> None:
        self._setting = set_detect_anomaly(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        self._setting.__exit__()


# The engine calls these three.


def _remember_origin(node: Any) -> None:
    node.metadata["traceback_"] = traceback.format_stack()[:-1]


def _check_gradients(node: Any, gradients: tuple[Tensor | None, ...]) -> None:
    for index, gradient in enumerate(gradients if _checks_nan else ()):
        readable = gradient is not None and not gradient.is_meta and not _C.is_batched(gradient)
        if readable and gradient.isnan().any():  # type: ignore[union-attr]
            raise RuntimeError(
                f"Function '{node.name()}' returned nan values in its {index}th output."
            )


def _report_origin(node: Any) -> None:
    origin = "".join(node.metadata.get("traceback_", ["  (anomaly detection was off)\n"]))
    warnings.warn(
        f"Error detected in {node.name()}, which the forward pass made at:\n{origin}", stacklevel=2
    )
