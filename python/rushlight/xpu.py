"""There is no backend for Intel GPUs."""


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def is_initialized() -> bool:
    return False


def is_current_stream_capturing() -> bool:
    return False
