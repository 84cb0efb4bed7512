"""The CPU, for code that treats all devices alike."""

from rushlight._lazy import lazy_attributes

__getattr__, __dir__ = lazy_attributes(__name__, "amp")


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"


def synchronize(device: object = None) -> None:
    """An op on the CPU has finished when it returns."""
