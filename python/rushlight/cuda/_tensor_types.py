"""`torch.cuda.FloatTensor` and its kin."""

from rushlight._legacy_types import types_of

globals().update(types_of("torch.cuda"))
