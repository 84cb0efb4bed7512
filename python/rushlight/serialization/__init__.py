"""`torch.save` and `torch.load`, in PyTorch's own format."""

from rushlight.serialization._allowed import add_safe_globals as add_safe_globals
from rushlight.serialization._allowed import clear_safe_globals as clear_safe_globals
from rushlight.serialization._allowed import get_safe_globals as get_safe_globals
from rushlight.serialization._allowed import safe_globals as safe_globals
from rushlight.serialization._format import _get_layout as _get_layout
from rushlight.serialization._load import default_restore_location as default_restore_location
from rushlight.serialization._load import (
    get_unsafe_globals_in_checkpoint as get_unsafe_globals_in_checkpoint,
)
from rushlight.serialization._load import load as load
from rushlight.serialization._save import DEFAULT_PROTOCOL as DEFAULT_PROTOCOL
from rushlight.serialization._save import save as save
