"""The name under which libraries import `no_dispatch`."""

from rushlight.utils._python_dispatch import no_dispatch

__all__ = ["no_dispatch"]
