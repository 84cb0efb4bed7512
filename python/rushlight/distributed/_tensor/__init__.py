"""An older path to `distributed.tensor`."""

import sys as _sys

from rushlight.distributed import tensor as _tensor
from rushlight.distributed.tensor import *  # noqa: F403
from rushlight.distributed.tensor import experimental, placement_types

for _module in experimental, placement_types:
    _sys.modules[_module.__name__.replace(_tensor.__name__, __name__)] = _module
