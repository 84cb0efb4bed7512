"""Start-up for `PYTHONPATH=build/site`, where the build links this file beside the Python sources.

It does what installing the wheel does: turns the redirect on, and makes the extension, which is in
build/lib, part of the package.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

import _rushlight_redirect

LIBRARIES = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "lib")


class ExtensionFinder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [LIBRARIES]) if name == "rushlight._C" else None


sys.meta_path.insert(0, ExtensionFinder())
_rushlight_redirect.install()
