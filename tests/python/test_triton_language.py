"""Our kernel language beside real Triton's: its names, its signatures and its types."""

import importlib
import inspect
import itertools
import os
import subprocess
import sys
import types

import numpy as np
import pytest
import triton

import rushlight
import rushlight.triton

assert triton is not rushlight.triton, "these tests need the real Triton"

# What these modules import for their own use.
INCIDENTAL = {
    "core",
    "tl",
    "jit",
    "driver",
    "constexpr_function",
    "wraps",
    "List",
    "T",
    "gdc",
    "utils",
}
# docs/kernels.md gives the reason for each of these.
ABSENT = {"to_ir", "mangle", "convert_custom_float8_sm70", "convert_custom_float8_sm80"}
MODULES = ["", ".math", ".random", ".target_info", ".extra.libdevice", ".extra.cuda"]


def both(module):
    return [
        importlib.import_module(f"{top}.language{module}") for top in ("triton", "rushlight.triton")
    ]


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_exists(module):
    theirs, ours = both(module)
    assert public(theirs) - public(ours) - ABSENT - (INCIDENTAL if module else set()) == set()


@pytest.mark.parametrize(
    "name", ["tensor", "dtype", "block_type", "constexpr", "tensor_descriptor"]
)
def test_every_public_member_exists(name):
    theirs, ours = (getattr(module, name) for module in both(""))
    set_on_instances = {"block_shape"}
    assert public(theirs) - public(ours) - ABSENT <= set_on_instances


def test_the_docs_explain_what_is_absent(pytestconfig):
    text = (pytestconfig.rootpath / "docs/kernels.md").read_text()
    assert [name for name in ABSENT if f"{name}`" not in text] == []


def test_functions_take_the_same_arguments():
    def names(function):
        parameters = inspect.signature(getattr(function, "fn", function)).parameters
        return [name for name in parameters if not name.startswith("_")]

    theirs, ours = both("")
    for name in sorted(public(theirs)):
        function = getattr(theirs, name)
        if isinstance(function, types.FunctionType | triton.JITFunction):
            wanted = names(function)
            assert names(getattr(ours, name))[: len(wanted)] == wanted, name


def define(library, path, body, parameters="p"):
    source = f"def kernel({parameters}):\n" + "".join(f"    {line}\n" for line in body)
    path.write_text(source)
    scope = {"tl": importlib.import_module(library.__name__ + ".language"), "__name__": path.stem}
    exec(compile(source, str(path), "exec"), scope)
    return library.jit(scope["kernel"])


def translate_in_triton(kernel):
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import ASTSource, make_backend

    target, context = GPUTarget("cuda", 90, 32), ir.context()
    backend = make_backend(target)
    options = backend.parse_options({})
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(options)
    ASTSource(kernel, {"p": "*fp32"}).make_ir(
        target, options, functions, backend.get_module_map(), context
    )


def test_results_have_the_same_types(tmp_path, capsys):
    names = (
        "int1 int8 uint8 int16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64".split()
    )
    whole, real = names[:8], names[8:]
    formulas = []
    for a, b in itertools.product(names, [*names, "1", "2.5", "True"]):
        formulas += [f"{a} + {b}", f"{b} * {a}", f"{a} < {b}", f"tl.maximum({a}, {b})"]
        formulas += [f"tl.where(int1, {a}, {b})"]
        if a in real or b in real or b == "2.5":
            formulas += [f"{a} / {b}", f"{b} % {a}"]
        else:
            formulas += [f"{a} & {b}", f"{a} << {b}"]
    for a in names:
        formulas += [
            f"tl.{f}({a})" for f in ("sum", "max", "cumsum", "cumprod", "abs", "zeros_like")
        ]
        formulas += [f"tl.min({a}, 0, return_indices=True)[{i}]" for i in (0, 1)]
    formulas += [f"{a} {op} {a}" for a in whole for op in ("/", "//", "%", ">>")]
    formulas += [f"tl.to_tensor({x})" for x in (1, 2**31, 2**32, 2**63, -(2**31) - 1, 1e-50, 0.5)]
    body = [f"{name} = tl.full([2], 1, tl.{name})" for name in names]
    body += [f"tl.static_print(({formula}).dtype)" for formula in formulas]

    translate_in_triton(define(triton, tmp_path / "theirs.py", body))
    theirs = dict(zip(formulas, capsys.readouterr().out.split(), strict=True))
    define(rushlight.triton, tmp_path / "ours.py", body)[(1,)](rushlight.zeros(1))
    assert dict(zip(formulas, capsys.readouterr().out.split(), strict=True)) == theirs


def test_random_numbers_are_those_of_tritons_interpreter(tmp_path):
    program = tmp_path / "draw.py"
    program.write_text(
        """
import sys, numpy, torch, triton, triton.language as tl
@triton.jit
def draw(out, seed):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.rand(seed, i))
    tl.store(out + 64 + i, tl.rand4x(seed, i.to(tl.int64) << 30)[3])
    tl.store(out + 128 + i, tl.randint(seed, i, 7) >> 8)
    wide = i.to(tl.int64)
    tl.store(out + 192 + i, tl.uint_to_uniform_float(tl.philox(seed, wide, wide, wide, wide)[2]))
    tl.store(out + 256 + i, tl.randn(seed, i))
    tl.store(out + 320 + i, tl.randn4x(seed, i)[3])
out = torch.zeros(2, 6, 64)
draw[(1,)](out[0], -5), draw[(1,)](out[1], 2**40 + 3)
numpy.save(sys.argv[1], out.numpy())
"""
    )
    for name, settings in [("theirs", {"TRITON_INTERPRET": "1"}), ("ours", {"USE_RUSHLIGHT": "1"})]:
        subprocess.run(
            [sys.executable, program, tmp_path / name], env=os.environ | settings, check=True
        )
    theirs, ours = (np.load(tmp_path / f"{name}.npy") for name in ("theirs", "ours"))
    np.testing.assert_array_equal(ours[:, :4], theirs[:, :4])
    np.testing.assert_allclose(ours[:, 4:], theirs[:, 4:], atol=2e-6)
