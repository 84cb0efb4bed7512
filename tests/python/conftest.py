"""Tests of `cuda` run on the GPU where there is one, and on the simulator elsewhere."""

import os

os.environ.setdefault("RUSHLIGHT_SIMULATOR", "0" if os.path.exists("/dev/nvidiactl") else "1")
