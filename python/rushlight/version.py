"""What libraries ask about the build."""

from rushlight.torch_version import __version__ as _release

__version__ = str(_release)
cuda = "13.0"  # Every build can drive a CUDA device; this is the release of the bundled libdevice.
debug = False
git_version = "unknown"
hip = None
rocm = None
xpu = None
