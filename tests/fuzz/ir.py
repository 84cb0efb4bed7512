"""Changed IR text. What passes the parser and the verifier must round-trip, and then compile."""

import os
import re
import subprocess

from fuzz.mutations import damaged, number, rearranged
from rushlight import _C

KERNELS = subprocess.check_output([os.environ["COMPILER_FUZZ"], "80"], text=True).split("\n\n")
KERNELS = [each for each in KERNELS if 0 < each.count("\n") < 150]
KERNELS.append(r"""kernel "rare \"parts\"" streaming (%out: *f32, %n: i32) {
  // Neither is in a random kernel.
  %x: i32[4] = arange @"file.py":3:7
  print[0] %x, %n "x\n"
  %y: i32[4] = inline_asm[1, 1] %x "=r,r\nmov.b32 $0, $1;"
  %z: f32 = constant[0x7fc00000]
}""")
# Tokens of one class take one another's place.
CLASSES = [
    r"%\w+", r"(?<== )[a-z_]+", r"\b(?:[iuf]\d+\w*|bf16)\b", r"\[[\d, ]+\]", r"(?<=\w\[)[a-z]\w+",
    r"(?<![%\w])-?\d+\b",
]  # fmt: skip
TOKENS = {each: sorted({*re.findall(each, "\n".join(KERNELS))}) for each in CLASSES}
TOKENS[CLASSES[2]] += ["f8e8m0fnu", "f8e4m3fnuz", "c64", "f4e2m1fn_x2"]
TARGETS = [
    ("llvm", _C.export_targets().split()[0]),
    ("ptx", "sm_80"),
    ("ptx", "sm_90"),
    ("linalg", ""),
]


def changed(random, text):
    choice = random.random()
    if choice < 0.1:
        return damaged(random, text.encode()).decode(errors="replace")
    if choice < 0.2:
        return "\n".join(rearranged(random, text.split("\n")))
    if choice < 0.22:
        opening = random.choice(["if %0 {\n", "{", "(", "%0, ", "["])
        return text.replace("{\n", "{\n" + opening * random.choice([99, 101, 10**5]), 1)
    pattern = random.choice(CLASSES)
    if not (found := [*re.finditer(pattern, text)]):
        return text
    old = random.choice(found)
    new = random.choice([random.choice(found)[0], random.choice(TOKENS[pattern])])
    if pattern == CLASSES[-1]:
        new = str(random.choice([number(random, int(old[0])), "1e39", "nan", "0x", 1, 2, 4]))
    if random.random() < 0.4:  # A change made everywhere often leaves the kernel valid.
        return re.sub(pattern, lambda each: new if each[0] == old[0] else each[0], text)
    return text[: old.start()] + new + text[old.end() :]


def case(random, reach):
    text = original = random.choice(KERNELS)
    for _ in range(random.choice([1, 1, 2, 3])):
        text = changed(random, text)
    print(text[:20000])
    try:
        printed = _C.export_kernel(text, "ir", "")
    except ValueError as error:
        assert re.match(r"cannot parse the IR at line \d+", str(error))
        return reach("refused by the parser")
    except RuntimeError as error:
        assert "invalid kernel" in str(error) or isinstance(error, NotImplementedError)
        return reach("refused by the verifier")
    assert _C.export_kernel(printed, "ir", "") == printed, "the text does not round-trip"
    if text == original or random.random() < 0.5:
        return reach("round-trips")
    form, target = random.choice(TARGETS)
    print("as", form, target)
    try:
        assert _C.export_kernel(text, form, target)
    except (RuntimeError, ValueError) as error:
        assert not re.search("internal error|invalid kernel|LLVM", str(error))
        return reach(f"round-trips, and is refused as {form}")
    reach(f"round-trips, and compiles to {form}")
