"""Parametrisations exist only so that imports succeed."""

from rushlight._unsupported import unsupported

orthogonal = unsupported("nn.utils.parametrizations.orthogonal")
spectral_norm = unsupported("nn.utils.parametrizations.spectral_norm")
weight_norm = unsupported("nn.utils.parametrizations.weight_norm")
