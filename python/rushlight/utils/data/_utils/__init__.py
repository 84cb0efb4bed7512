"""The parts of `DataLoader`."""

from rushlight._lazy import lazy_attributes

__getattr__, __dir__ = lazy_attributes(__name__, "collate fetch pin_memory worker")
