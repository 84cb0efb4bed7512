"""Where PyTorch keeps downloads. Nothing is downloaded."""

import os

from rushlight._unsupported import unsupported

download_url_to_file = unsupported("hub.download_url_to_file")
load = unsupported("hub.load")
load_state_dict_from_url = unsupported("hub.load_state_dict_from_url")


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    return os.path.join(_get_torch_home(), "hub")
