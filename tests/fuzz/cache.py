"""A damaged kernel cache, which must cost only time.

An entry with a sound checksum is code that we run, so only notes are changed behind theirs.
"""

import os
import shutil
import tempfile
import traceback
from pathlib import Path

import numpy as np

import rushlight as torch
import rushlight.triton as triton
import rushlight.triton.language as tl
from fuzz.mutations import damaged
from rushlight import _C

CACHE, EXPORTED = Path(tempfile.mkdtemp()) / "cache", Path(tempfile.mkdtemp())
os.environ.update(RUSHLIGHT_CACHE_DIR=str(CACHE), RUSHLIGHT_CACHE_LIMIT_MB="64")
os.environ.update(RUSHLIGHT_EXPORTED_KERNELS=str(EXPORTED))
VALUES = np.arange(-20, 20, dtype="f4")
NOTE_NAME = EXPORTED / "name"


@triton.autotune(
    [triton.Config({"BLOCK": size}) for size in (64, 128)], [], do_bench=lambda *_, **__: [1.0] * 3
)
@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, i < n), i < n)


def compute():
    x, out = torch.from_numpy(VALUES), torch.empty(40)
    double[(1,)](x, out, 40)
    results = [out, x + x, x * x, x.abs(), x.sum()]
    expected = [2 * VALUES, 2 * VALUES, VALUES**2, abs(VALUES), VALUES.sum()]
    assert [each.tolist() for each in results] == [each.tolist() for each in expected]


def in_a_fork(action):
    """Where none of the kernels is loaded yet."""
    if (child := os.fork()) == 0:
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the process ended with status {status}"


def fill():
    def save_note(name, note, save=_C.save_note):
        NOTE_NAME.write_text(name)
        save(name, note)

    _C.save_note = save_note
    compute()


torch.ones(3, dtype=torch.int8)  # Loads the compiler, once for all cases.
shutil.rmtree(CACHE)
in_a_fork(fill)
SOUND = {path.name: path.read_bytes() for path in sorted(CACHE.iterdir())}
NOTE = _C.saved_note(NOTE_NAME.read_text())


def claim_a_terabyte(path):
    path.touch()
    os.truncate(path, 1 << 40)


def case(random, reach):
    shutil.rmtree(CACHE)
    CACHE.mkdir()
    # The names depend on the build, so sizes put the entries in an order that lasts.
    names = sorted(SOUND, key=lambda name: len(SOUND[name]))
    for name in names:
        (CACHE / name).write_bytes(SOUND[name])
        (EXPORTED / name).unlink(missing_ok=True)
    if random.random() < 0.3:
        note = damaged(random, NOTE.encode()).decode(errors="replace")
        print("the tuner's note is", repr(note))
        _C.save_note(NOTE_NAME.read_text(), note)
        reach("a wrong note with a sound checksum")
    for name in random.sample(names, random.choice([1, 1, 2])):
        sound, other = SOUND[name], SOUND[random.choice(names)]
        middle = random.randrange(len(sound))
        contents = {
            "changed bytes": damaged(random, sound),
            "a part": sound[:middle],
            "a run of zeros": sound[:middle].ljust(len(sound), b"\0"),
            "another entry": other,
            "two entries spliced": sound[:middle] + other[middle:],
        }
        oddities = {
            "a folder": Path.mkdir,
            "a pipe": os.mkfifo,
            "a link to itself": lambda path: path.symlink_to(path),
            "a huge sparse file": claim_a_terabyte,
        }
        kind = random.choice([*contents, *oddities, *["changed bytes"] * 5])
        print("in place of", name, "is", kind)
        (path := CACHE / name).unlink()
        oddities[kind](path) if kind in oddities else path.write_bytes(contents[kind])
        if random.random() < 0.3:
            (EXPORTED / name).write_bytes(damaged(random, sound))
            reach("a damaged exported entry")
        reach(kind)
    in_a_fork(compute)
    assert _C.cache_usage()[0] <= len(SOUND), "files were left behind"
