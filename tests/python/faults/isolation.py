"""Runs a test in a process of its own, which it may crash, fork, starve or signal."""

import ast
import functools
import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PREAMBLE = """
import contextlib, signal, types

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.

@contextlib.contextmanager
def raises(kind, match=""):
    try:
        yield
    except kind as error:
        assert match in str(error), error
    else:
        raise AssertionError(f"expected {kind}")

pytest = types.SimpleNamespace(raises=raises)  # The real one is slow to import.
"""
AFTERWARDS = "assert (torch.arange(3.0) * 2 + 1).tolist() == [1, 3, 5]"


def program_of(test, arguments):
    """A call of the test, after the functions and imports of its file that it needs."""
    defined = {}
    for node in ast.parse(Path(inspect.getfile(test)).read_text()).body:
        if isinstance(node, ast.FunctionDef):
            defined[node.name] = node
        elif isinstance(node, ast.Import | ast.ImportFrom):
            defined |= {name.asname or name.name: node for name in node.names}
    defined[test.__name__].decorator_list = []
    needed = [test.__name__, "torch"]
    for name in needed:
        named = {node.id for node in ast.walk(defined[name]) if isinstance(node, ast.Name)}
        needed += sorted(named & defined.keys() - {"pytest", *needed})
    sources = [ast.unparse(node) for name, node in defined.items() if name in needed]
    return "\n".join([PREAMBLE, *sources, f"{test.__name__}(**{arguments!r})", AFTERWARDS])


def alone(test=None, *, cold=False):
    """The process must end with status 0 and print no error. `cold` gives it an empty cache."""
    if test is None:
        return functools.partial(alone, cold=cold)

    @functools.wraps(test)
    def run(**arguments):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "program.py").write_text(program_of(test, arguments))
            paths = [os.path.abspath(path) for path in sys.path if path]
            variables = {"RUSHLIGHT_NUM_THREADS": "2", "PYTHONPATH": os.pathsep.join(paths)}
            if cold:
                variables["RUSHLIGHT_CACHE_DIR"] = os.path.join(folder, "cache")
            done = subprocess.run(
                [sys.executable, "-Xfaulthandler", "-Wignore::DeprecationWarning", "program.py"],
                cwd=folder,
                env=os.environ | variables,
                capture_output=True,
                text=True,
                timeout=120,
                check=False,
            )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr

    return run
