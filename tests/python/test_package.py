"""The top level of the package, and the methods that Tensor gets from Python."""

import collections
import copy
import importlib
import pickle
import pkgutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from cuda_support import run_alone
from side_by_side import like_pytorch, outcome, submodule

import rushlight
from rushlight import _import_only

MODULES = ["rushlight"] + [
    module.name
    for module in pkgutil.walk_packages(rushlight.__path__, "rushlight.")
    if not module.name.endswith("__main__")
]
MODULES += [f"rushlight.{path}" for path in _import_only._NAMES]


def test_the_import_loads_little():
    program = "import sys; old = set(sys.modules); import rushlight; print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "rushlight._C" in loaded
    assert not {"numpy", "typing", "torch", "inspect", "rushlight.nn"} & set(loaded)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_has_the_names_that_it_lists_and_no_others(name):
    module = importlib.import_module(name)
    assert [each for each in dir(module) if not hasattr(module, each)] == []
    assert not hasattr(module, "no_such_name")


def test_a_star_import_brings_the_lazy_names():
    names = {}
    exec("from rushlight import *", names)
    assert {"Tensor", "no_grad", "nn", "add"} <= set(names)


@pytest.mark.parametrize(
    "use",
    [
        lambda: rushlight.jit.trace(abs, ()),
        lambda: rushlight.ao.quantization.QuantStub(),
        lambda: rushlight.nn.DataParallel(rushlight.nn.ReLU()),
        lambda: rushlight.optim.SparseAdam(),
        lambda: rushlight.distributed.init_process_group("mpi"),
        lambda: rushlight.utils.data.IterDataPipe(),
        lambda: rushlight._aten.aten.no_such_op(),
    ],
)
def test_what_is_absent_says_so(use):
    with pytest.raises(NotImplementedError, match="not supported by rushlight"):
        use()


def test_the_version_compares_as_one():
    version = rushlight.__version__
    assert version == "2.13.0" and version == (2, 13) and str(version) == "2.13.0"
    assert "2.9.1" < version < "2.100" and version >= (2, 5) and version != "2.1.3"
    assert "2.13.0a0" < version < "2.13.0+cu130" and version != "nightly"


@like_pytorch
def test_limits(lib):
    for name in "float16 bfloat16 float32 float64 float8_e4m3fn float8_e5m2 complex64".split():
        info = lib.finfo(getattr(lib, name))
        yield repr(info), info.bits, info.max, info.min, info.eps, info.tiny, info.resolution
    for name in "uint8 int8 int16 int32 int64 uint64".split():
        info = lib.iinfo(getattr(lib, name))
        yield repr(info), info.bits, info.min, info.max
    yield lib.finfo() == lib.finfo(lib.float), lib.finfo(float).bits, lib.iinfo(int).bits
    yield outcome(lambda: lib.finfo(lib.int32)), outcome(lambda: lib.iinfo(lib.bool))


@like_pytorch
def test_default_device(lib):
    seen = []
    with lib.device("meta"):
        with lib.device("cpu"):
            yield lib.ones(1).device
        yield lib.ones(1).device, lib.get_default_device(), lib.ones(1, device="cpu").device
        other = threading.Thread(target=lambda: seen.append(lib.ones(1).device))
        other.start()
        other.join()
    lib.set_default_device("meta")
    try:
        yield lib.arange(2).device
    finally:
        lib.set_default_device(None)
    yield seen, lib.ones(1).device


@like_pytorch
def test_legacy_types_and_casts(lib):
    x = lib.FloatTensor([[1.5, 0]])
    yield x, lib.LongTensor([3]), lib.BoolTensor(2, 3).shape, lib.IntTensor().shape
    yield isinstance(x, lib.FloatTensor), isinstance(x, lib.LongTensor), x.type(), lib.typename(x)
    yield [x.type(kind) for kind in (lib.int8, lib.DoubleTensor, "torch.ByteTensor")]
    yield outcome(lambda: x.type("torch.Nothing")), outcome(lambda: lib.LongTensor(x))
    yield [
        getattr(x, name)() for name in "half bfloat16 double long int short char byte bool".split()
    ]
    yield x.float() is x, x.cpu() is x, x.long().new([1.0]), x.new(2, 3).shape, x.new_tensor([1])


@like_pytorch
def test_python_protocols(lib):
    x = lib.arange(6.0).reshape(3, 2)
    yield list(x), reversed(x), 4 in x, 9 in x, complex(x[1, 1])
    yield outcome(lambda: list(x[0, 0])), outcome(lambda: "a" in x)
    yield np.asarray(x).tolist(), str(np.asarray(x, "int8").dtype)
    yield np.shares_memory(np.asarray(x), x.numpy())
    yield [
        outcome(lambda s=shapes: lib.broadcast_shapes(*s))
        for shapes in ([(2, 1), 3, ()], [2, 3], [0, 1])
    ]


def test_numpy_functions_give_tensors():
    assert np.negative(rushlight.ones(2)).tolist() == [-1, -1]
    assert isinstance(np.sin(rushlight.ones(2)), rushlight.Tensor)


@like_pytorch
def test_copies(lib):
    x = lib.arange(6.0)
    tracked = lib.ones(2, requires_grad=True)
    tracked.grad, tracked.tag = lib.zeros(2), ["tag"]
    whole, part, twin = copy.deepcopy([x, x[1::2], tracked])
    whole.zero_()
    yield x, part, part.stride(), twin, twin.grad, twin.tag, twin.tag is tracked.tag
    yield outcome(lambda: copy.deepcopy(tracked * 2)), copy.copy(x).data_ptr() == x.data_ptr()
    yield pickle.loads(pickle.dumps([x[1::2], tracked, x.bfloat16(), x.to("meta")]))
    yield copy.deepcopy(x.to("meta"))


@pytest.mark.filterwarnings("ignore:TypedStorage")
@like_pytorch
def test_storages(lib):
    storage = lib.tensor([1, 2], dtype=lib.int16).untyped_storage()
    twin = storage.clone().fill_(7)
    yield repr(storage), twin.tolist(), twin.copy_(storage).tolist(), storage.cpu() is storage
    yield lib.is_storage(storage), lib.ones(3).storage().size()


@like_pytorch
def test_assert_close(lib):
    x = lib.tensor([1.0, lib.inf])
    for other in (x + 1e-6, x + 1e-3, -x, x.double(), x[:1], x.clamp(max=5), x * lib.nan):
        yield outcome(lambda y=other: lib.testing.assert_close({"a": [x]}, {"a": [y]}))
        yield outcome(lambda y=other: lib.testing.assert_close(y, x, rtol=0.1, atol=0))
    yield lib.testing.assert_close(x * lib.nan, x * lib.nan, equal_nan=True)
    yield outcome(lambda: lib.testing.assert_close(1 + 0j, 1 + 1e-6j))


Point = collections.namedtuple("Point", "x y")


@like_pytorch
def test_pytrees(lib):
    trees = submodule(lib, "utils._pytree")

    class Box:
        def __init__(self, item):
            self.item = item

    trees.register_pytree_node(Box, lambda box: ([box.item], None), lambda items, _: Box(*items))
    tree = {"b": [1, (2, None)], "a": Point(3, collections.OrderedDict(k=collections.deque([4])))}
    leaves, spec = trees.tree_flatten(tree)
    yield leaves, spec.num_leaves, spec.num_nodes, repr(trees.tree_unflatten(leaves, spec))
    yield [trees.keystr(path) for path, _ in trees.tree_flatten_with_path(tree)[0]]
    yield repr(trees.tree_map_only(int, lambda n: -n, tree)), trees.tree_map(str, Box(1)).item
    yield trees.tree_map(lambda a, b: (a, b), {"p": 1, "q": 2}, {"q": [3], "p": 4})
    yield outcome(lambda: trees.tree_map(max, [1], [1, 2])), outcome(lambda: spec.unflatten([]))
    yield trees.tree_map(lambda t: t + 1, lib.ones(2).max(0)).values


def test_branches_and_loops_run_at_once():
    x = rushlight.ones(2)
    assert rushlight.cond(x.sum() > 0, rushlight.neg, rushlight.exp, (x,)).tolist() == [-1, -1]
    assert rushlight.while_loop(lambda y: y[0] < 5, lambda y: (y * 2,), (x,))[0].tolist() == [8, 8]


def test_cuda_on_the_simulator():
    printed = run_alone(
        """
        assert torch.cuda.is_available() and not torch.cuda.is_initialized()
        before = torch.cuda.memory_allocated()
        x = torch.ones(1000).cuda()
        assert torch.cuda.memory_allocated() >= before + 4000 and x.cuda() is x
        assert isinstance(x, torch.cuda.FloatTensor)
        assert torch.cuda.get_device_capability() >= (8, 0)
        draws = [torch.manual_seed(3) and torch.rand(4, device="cuda") for _ in range(2)]
        assert torch.equal(*draws)
        with torch.cuda.device(0), torch.device("cuda"):
            print(torch.get_default_device(), torch.nn.LayerNorm(2).bias.data)
        del x, draws
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0 < torch.cuda.max_memory_allocated()
        """,
        RUSHLIGHT_SIMULATOR="1",
    )
    assert printed == "cuda:0 tensor([0., 0.], device='cuda:0')"


def test_free_and_pinned_memory_on_the_simulator():
    run_alone(
        """
        free, total = torch.cuda.mem_get_info()
        large = torch.empty(1 << 24, dtype=torch.uint8, device="cuda")
        assert torch.cuda.mem_get_info()[0] <= free - (1 << 24) < total
        x = torch.arange(6.0, requires_grad=True)
        pinned = x[1::2].pin_memory()
        assert pinned.is_pinned() and pinned[1:].is_pinned() and not x.is_pinned()
        assert pinned.pin_memory() is pinned and pinned.cuda().tolist() == [1, 3, 5]
        pinned.sum().backward()
        assert x.grad.tolist() == [0, 1, 0, 1, 0, 1]
        for made in (torch.ones(2, pin_memory=True), torch.tensor([1, 1], pin_memory=True)):
            assert made.is_pinned() and made.tolist() == [1, 1]
        assert torch.empty(0, pin_memory=True).is_pinned() and not large.is_pinned()
        """,
        RUSHLIGHT_SIMULATOR="1",
    )


def test_without_a_gpu():
    printed = run_alone(
        """
        torch.manual_seed(0), torch.cuda.empty_cache()
        print(torch.cuda.is_available(), torch.cuda.memory_allocated())
        try:
            torch.nn.Linear(1, 1).cuda()
        except RuntimeError as error:
            print(error)
        """,
        RUSHLIGHT_SIMULATOR="0",
        CUDA_VISIBLE_DEVICES="",
    )
    assert printed.startswith("False 0") and "CUDA" in printed
