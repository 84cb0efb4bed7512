"""There is no backend for Apple GPUs."""


def is_available() -> bool:
    return False


def is_built() -> bool:
    return False
