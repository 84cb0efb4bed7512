"""The Tensor type itself: identity, lifetime, construction, and memory shared with others."""

import copy
import gc
import pickle
import warnings
import weakref

import numpy as np
import pytest
import torch as reference
from side_by_side import like_pytorch, outcome

import rushlight as rl


def test_each_tensor_has_one_python_object():
    x = rl.ones(3)
    assert x.contiguous() is x
    assert x.to(rl.float32) is x
    assert x.add_(1) is x
    assert x[1:]._base is x


def test_subclass_and_attributes_survive_while_only_the_core_holds_the_tensor():
    class Tagged(rl.Tensor):
        pass

    owner, tagged = rl.ones(2), rl.Tensor._make_subclass(Tagged, rl.zeros(2))
    tagged.note = "kept"
    owner.grad = tagged
    alive = weakref.ref(tagged)
    del tagged
    gc.collect()
    assert type(owner.grad) is Tagged
    assert owner.grad.note == "kept"
    owner.grad = None
    assert alive() is None


def test_a_cycle_through_attributes_is_collected():
    x = rl.ones(2)
    x.itself = x
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_views_share_a_version_and_data_does_not():
    x = rl.zeros(4)
    x[:2].add_(1)
    x.detach().mul_(2)
    x.data.add_(1)
    assert x._version == x[1:]._version == 2
    assert x.tolist() == [3, 3, 1, 1]


@pytest.mark.parametrize(
    "data",
    [
        3,
        2.5,
        True,
        [],
        [[], []],
        [[1, 2], [3, 4]],
        [1, 2.5, True],
        (range(3), range(3)),
        [np.float64(1.5), 2],
        [np.int32(1), np.int32(2)],
        [np.ones(2, np.float16), np.zeros(2, np.float16)],
        [np.ones(1), np.zeros(1)],
        np.float32(2),
        np.arange(6, dtype=np.uint8).reshape(2, 3).T,
        [2**62 + 1],
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_tensor_infers_shape_and_dtype(data):
    ours, theirs = rl.tensor(data), reference.tensor(data)
    assert (ours.shape, str(ours.dtype)) == (tuple(theirs.shape), str(theirs.dtype))
    assert ours.tolist() == theirs.tolist()


def test_tensor_takes_a_list_of_tensors():
    def build(torch):
        return torch.tensor([torch.tensor(1), torch.tensor([2.5])]).tolist()

    assert build(rl) == build(reference)


BAD_CALLS = {
    "ragged list": lambda t: t.tensor([[1, 2], [3]]),
    "number among lists": lambda t: t.tensor([[1, 2], 3]),
    "list among numbers": lambda t: t.tensor([1, [2]]),
    "string": lambda t: t.tensor("ab"),
    "strings": lambda t: t.tensor(["a"]),
    "none": lambda t: t.tensor(None),
    "too large for dtype": lambda t: t.tensor([300], dtype=t.uint8),
    "integer requiring grad": lambda t: t.tensor([1], requires_grad=True),
    "object array": lambda t: t.from_numpy(np.array([None])),
    "reversed array": lambda t: t.from_numpy(np.arange(3)[::-1]),
    "swapped bytes": lambda t: t.from_numpy(np.arange(3, dtype=">i4")),
    "list for array": lambda t: t.from_numpy([1]),
    "numpy of bfloat16": lambda t: t.ones(1, dtype=t.bfloat16).numpy(),
    "numpy with grad": lambda t: t.ones(1, requires_grad=True).numpy(),
    "numpy of meta": lambda t: t.ones(1, device="meta").numpy(),
    "item of many": lambda t: t.ones(2).item(),
    "item of meta": lambda t: t.ones(1, device="meta").item(),
    "copy from meta": lambda t: t.ones(1, device="meta").to("cpu"),
    "float of many": lambda t: float(t.ones(2)),
    "bool of many": lambda t: bool(t.ones(2)),
    "index of float": lambda t: [0][t.zeros(())],
    "length of scalar": lambda t: len(t.ones(())),
    "size of missing dim": lambda t: t.ones(2).size(1),
    "unknown device": lambda t: t.device("gpu"),
    "negative device": lambda t: t.device("cuda:-1"),
    "float size": lambda t: t.zeros(2.0),
    "negative size": lambda t: t.zeros(-1),
    "overflowing size": lambda t: t.empty(2**32, 2**32),
    "unknown keyword": lambda t: t.ones(2).sum(axes=0),
    "repeated argument": lambda t: t.ones(2).sum(0, dim=0),
    "missing argument": lambda t: t.ones(2).transpose(0),
    "string operand": lambda t: t.ones(2) + "a",
    "string dtype": lambda t: t.ones(2, dtype="float32"),
    "view past storage": lambda t: t.ones(4).as_strided((5,), (1,)),
    "write to expanded": lambda t: t.ones(1).expand(3).add_(1),
    "float into integer": lambda t: t.ones(2, dtype=t.int64).add_(0.5),
    "broadcast in place": lambda t: t.ones(2).add_(t.ones(3, 2)),
    "resize of foreign": lambda t: t.from_numpy(np.ones(2)).resize_(9),
    "short buffer": lambda t: t.frombuffer(bytearray(6), dtype=t.float32),
    "missing file": lambda t: t.UntypedStorage.from_file("no such file", False, 4),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_input_raises_what_pytorch_raises(name):
    with pytest.raises(Exception) as theirs:
        BAD_CALLS[name](reference)
    with pytest.raises(theirs.type) as ours:
        BAD_CALLS[name](rl)
    assert ours.type is theirs.type


def test_errors_give_the_values_received():
    with pytest.raises(RuntimeError, match=r"\[2, 3\] and \[4\]"):
        rl.ones(2, 3) + rl.ones(4)
    with pytest.raises(IndexError, match="index 7 .* size 3"):
        rl.ones(3)[7]
    with pytest.raises(RuntimeError, match="cuda:0 and cpu"):
        rl.ones(2, device="cuda") * rl.ones(2)
    with pytest.raises(TypeError, match="'dim0' must be int, not str"):
        rl.ones(2, 2).transpose("a", 1)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint64", "float16", "float64"])
def test_numpy_exchange_shares_memory(dtype):
    array = np.zeros((4, 6), dtype)[::2, 1::2].T
    tensor = rl.from_numpy(array)
    tensor[1] = 1
    assert array.tolist() == tensor.tolist() == [[0, 0], [1, 1], [0, 0]]
    back = tensor.numpy()
    assert (back.dtype, back.strides) == (array.dtype, array.strides)
    assert back.ctypes.data == array.ctypes.data


def test_an_exported_array_keeps_its_memory_in_place():
    tensor = rl.full((3,), 2.0)
    array = tensor.numpy()
    with pytest.raises(RuntimeError, match="shared"):
        tensor.resize_(1000)
    del tensor
    assert array.tolist() == [2, 2, 2]


def test_read_only_memory_refuses_writes():
    array = np.arange(3.0)
    array.flags.writeable = False
    tensor = rl.from_numpy(array)
    for write in (
        lambda: tensor.add_(1),
        lambda: tensor[1:].zero_(),
        lambda: rl.neg(tensor, out=tensor),
    ):
        with pytest.raises(RuntimeError, match="read-only"):
            write()
    assert not tensor.numpy().flags.writeable
    assert (tensor + 1).tolist() == [1, 2, 3]


def test_misaligned_memory_computes_right():
    values = np.linspace(-1, 1, 40 * 40, dtype=np.float32).reshape(40, 40)
    tensor = rl.frombuffer(bytearray(b"x" + values.tobytes()), dtype=rl.float32, offset=1)
    tensor = tensor.view(40, 40).mul_(2)
    np.testing.assert_allclose((tensor @ tensor).numpy(), 4 * values @ values, atol=1e-4)
    np.testing.assert_array_equal(tensor.to("cuda").cpu().numpy(), 2 * values)


@pytest.mark.parametrize("shared", [False, True])
def test_a_mapped_file_is_written_only_when_shared(tmp_path, shared):
    path = tmp_path / "values"
    np.arange(4, dtype=np.int32).tofile(path)
    storage = rl.UntypedStorage.from_file(str(path), shared=shared, nbytes=16)
    tensor = rl.asarray(storage[4:12], dtype=rl.uint8).view(rl.int32)
    del storage
    assert tensor.neg_().tolist() == [-1, -2]
    assert np.fromfile(path, np.int32).tolist() == ([0, -1, -2, 3] if shared else [0, 1, 2, 3])


@like_pytorch
def test_from_file(lib, tmp_path):
    (path := tmp_path / lib.__name__).write_bytes(bytes(range(8)))
    yield lib.from_file(str(path), size=3, dtype=lib.int16).add_(1)
    lib.from_file(str(path), shared=True, size=2, dtype=lib.uint8).fill_(9)
    yield path.read_bytes(), outcome(lambda: lib.from_file(str(path), size=100))


def test_a_shrunken_storage_raises_instead_of_being_read():
    tensor = rl.ones(1000)
    tensor.untyped_storage().resize_(0)
    for use in (tensor.sum, tensor.tolist, tensor.numpy, lambda: tensor + 1):
        with pytest.raises(RuntimeError, match="out of bounds"):
            use()
    tensor.untyped_storage().resize_(4000)
    assert tensor.fill_(2).sum().item() == 2000


def test_out_is_resized_filled_and_returned():
    out = rl.empty(0)
    assert rl.add(rl.ones(2, 3), 1, out=out) is out
    assert out.tolist() == [[2, 2, 2]] * 2


@like_pytorch
def test_small_members(t):
    tall, x = t.zeros(7, 2), t.arange(6.0).view(2, 3)
    yield tall.clone().fill_diagonal_(1), tall.fill_diagonal_(2, wrap=True)
    yield t.zeros(2, 2, 2).fill_diagonal_(3), outcome(lambda: t.zeros(2).fill_diagonal_(1))
    yield x.H, x[None].mH, x.real, x.is_conj(), x._is_view(), x.is_same_size(x.T)
    yield (
        t.is_nonzero(x[0, 1]),
        x.clone().resize_as_(x[0]),
        isinstance(x.max(0), t.return_types.max),
    )


@like_pytorch
def test_layout_queries_and_rarer_members(lib):
    x = lib.arange(24.0).view(1, 2, 3, 4)
    last = x.contiguous(memory_format=lib.channels_last)
    yield x.dim_order(), last.dim_order(), x[0].permute(2, 0, 1).dim_order()
    yield x.dense_dim(), x.sparse_dim(), x.to_dense() is x, x.is_set_to(x[:]), x.is_set_to(last)
    yield lib.empty(0).resize_(1, 2, 3, 4, memory_format=lib.channels_last).stride()
    yield lib.empty(0).resize_as_(last, memory_format=lib.preserve_format).stride()
    yield lib.empty_permuted((2, 3, 4), (2, 0, 1)).stride()
    yield x.clone().apply_(lambda a: a * a), x.clone().map_(x[0, 0], lambda a, b: a - b)
    yield outcome(lambda: x.clone().requires_grad_().apply_(abs))
    yield lib.zero_(x.clone()), lib.is_same_size(x, last), lib.get_device(x), lib.is_signed(x)
    yield x.narrow(3, lib.tensor(1), 2), lib.unravel_index(lib.tensor([5, 99]), (2, 3))
    with warnings.catch_warnings(action="ignore"):
        yield lib.range(0, 1, 0.25), lib.range(3, 0, -2), x.storage_type().__name__


def test_size_stays_a_size():
    size = rl.ones(2, 3, 4).shape
    for derived in (size[1:], size + (5,), (5,) + size, size * 2, size[:0]):
        assert type(derived) is rl.Size
    assert (repr(size), size.numel(), size == (2, 3, 4)) == ("torch.Size([2, 3, 4])", 24, True)


@pytest.mark.parametrize(
    "value", [rl.bfloat16, rl.device("cuda", 1), rl.Size([2]), rl.channels_last, rl.add], ids=repr
)
def test_small_values_pickle_while_pytorch_is_imported(value):
    twin = pickle.loads(pickle.dumps(value))
    assert (type(twin), repr(twin)) == (type(value), repr(value))


def test_pytorchs_own_functions_refuse_our_tensors():
    x = rl.ones(2, requires_grad=True)
    with pytest.raises(TypeError):
        reference.autograd.grad(x.sum(), x)
    with pytest.raises(TypeError):
        reference.relu(x)


@like_pytorch
def test_lists_may_hold_integers_beyond_int64_and_arrays_that_run_backwards(lib):
    top = np.array([2**63, 1], dtype=np.uint64)
    for data in ([2**70, -(2**64), 1], [top[0]], [top], [np.arange(3)[::-1]]):
        yield lib.tensor(data, dtype=lib.float64).tolist()
    yield lib.tensor([2**64 - 1, 1], dtype=lib.uint64).tolist()
    yield lib.tensor([2**70, 0.5]), lib.tensor([2**70, 0], dtype=lib.bool)


def test_an_integer_beyond_int64_never_wraps():
    top = rl.tensor(2**63, dtype=rl.uint64)
    for action in (
        lambda: rl.tensor([2**63]),
        lambda: rl.tensor([top], dtype=rl.int64),
        lambda: rl.tensor([2**64], dtype=rl.uint64),
        lambda: rl.ones(1).add(1, alpha=top),
    ):
        with pytest.raises(OverflowError):
            action()


@like_pytorch
def test_numpy_numbers_stand_for_python_ones(lib):
    yield lib.Tensor(np.int64(3)).shape, lib.UntypedStorage(np.int64(3)).nbytes()
    yield np.int64(1) in lib.ones(2), np.float32(2) in lib.ones(2)


@like_pytorch
def test_rarer_dtypes_have_names_and_spellings(lib):
    yield [lib.empty(1, dtype=kind).type() for kind in (lib.float8_e5m2fnuz, lib.float8_e8m0fnu)]
    yield lib.zeros(1, dtype=complex).dtype, lib.ones(1).to(complex).dtype


@like_pytorch
def test_arguments_that_are_seldom_given_count(lib):
    yield lib.zeros(3, out=lib.empty(3), requires_grad=True)
    memory = lib.ones(4).untyped_storage()
    yield outcome(lambda: lib.empty(0).set_(memory, 2))
    yield outcome(lambda: lib.empty(0).set_(memory, stride=(2,)))
    x = lib.ones(1, requires_grad=True)
    x.backward(retain_graph=1, create_graph=0)
    yield lib.autograd.grad(x * x, x, create_graph=1)


@like_pytorch
def test_a_deep_copy_of_an_inference_tensor_is_an_ordinary_one(lib):
    with lib.inference_mode():
        x = lib.tensor([1j, 2])
    for original in (x, x.conj()):
        twin = copy.deepcopy(original)
        yield twin.is_inference(), twin.mul_(2).tolist()


@pytest.mark.parametrize("use", [lambda x: x.untyped_storage()[:4], lambda x: x.pin_memory()])
def test_the_memory_of_a_batched_tensor_is_out_of_reach(use):
    with pytest.raises(RuntimeError, match="vmap"):
        rl.vmap(use)(rl.ones(2, 2))
