"""There is no backend for Apple GPUs."""


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0
