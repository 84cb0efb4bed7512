"""Layers, and the modules that models are built from."""

from rushlight._lazy import lazy_attributes as _lazy_attributes
from rushlight.nn import functional as functional
from rushlight.nn import init as init
from rushlight.nn.modules import *  # noqa: F403
from rushlight.nn.parameter import Buffer as Buffer
from rushlight.nn.parameter import Parameter as Parameter
from rushlight.nn.parameter import UninitializedBuffer as UninitializedBuffer
from rushlight.nn.parameter import UninitializedParameter as UninitializedParameter

__getattr__, __dir__ = _lazy_attributes(
    __name__, "attention grad parallel utils", {"parallel": "DataParallel"}
)
