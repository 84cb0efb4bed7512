"""Automatic mixed precision."""

from rushlight._lazy import lazy_attributes
from rushlight.amp.autocast_mode import autocast as autocast
from rushlight.amp.autocast_mode import custom_bwd as custom_bwd
from rushlight.amp.autocast_mode import custom_fwd as custom_fwd
from rushlight.amp.autocast_mode import is_autocast_available as is_autocast_available

__getattr__, __dir__ = lazy_attributes(__name__, "grad_scaler", {"grad_scaler": "GradScaler"})
