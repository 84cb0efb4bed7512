"""Optimisers exist only so that imports succeed."""

from rushlight._unsupported import unsupported
from rushlight.optim import lr_scheduler as lr_scheduler

SGD = unsupported("optim.SGD")
Adam = unsupported("optim.Adam")
AdamW = unsupported("optim.AdamW")
Optimizer = unsupported("optim.Optimizer")
