"""Fake tensors exist only so that imports succeed."""

from rushlight._unsupported import unsupported

FakeTensor = unsupported("_subclasses.FakeTensor")
FakeTensorMode = unsupported("_subclasses.FakeTensorMode")
