"""TorchScript. Scripted code runs eagerly, as the Python that it is; nothing can be traced."""

from __future__ import annotations

from typing import Any
from typing import Final as Final

from rushlight._unsupported import unsupported

ScriptFunction = unsupported("jit.ScriptFunction")
ScriptModule = unsupported("jit.ScriptModule")
load = unsupported("jit.load")
save = unsupported("jit.save")
trace = unsupported("jit.trace")


def script(obj: Any, *options: Any, **named_options: Any) -> Any:
    return obj


script_if_tracing = _script_if_tracing = _overload_method = export = unused = script


def ignore(drop: Any = False, **options: Any) -> Any:
    return drop if callable(drop) else script


def annotate(the_type: object, the_value: Any) -> Any:
    return the_value


def is_scripting() -> bool:
    return False


def is_tracing() -> bool:
    return False
