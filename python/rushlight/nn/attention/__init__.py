"""Attention has one implementation; the choice of another exists only so that imports succeed."""

from rushlight._unsupported import unsupported

SDPBackend = unsupported("nn.attention.SDPBackend")
sdpa_kernel = unsupported("nn.attention.sdpa_kernel")
