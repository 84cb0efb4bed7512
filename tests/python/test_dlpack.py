"""Exchanging memory with PyTorch, NumPy and hand-made capsules."""

import ctypes
import gc
import threading
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_void_p, py_object
from types import SimpleNamespace

import numpy as np
import pytest
import torch as pytorch
from capsules import NAME, Managed, handmade, numbers, open_capsule

import rushlight as torch
from rushlight.utils.packing import pack, unpack

SHARED_DTYPES = [name for name in torch._C.dtypes if hasattr(pytorch, name)]
# dtype: DLPack's code, bits of exponent and of mantissa, bias
SMALL_FLOATS = {
    "float8_e3m4": (7, 3, 4, 3), "float8_e4m3": (8, 4, 3, 7), "float8_e4m3b11fnuz": (9, 4, 3, 11),
    "float6_e2m3fn_packed": (15, 2, 3, 1), "float6_e3m2fn_packed": (16, 3, 2, 3),
    "float4_e2m1fn_x2": (17, 2, 1, 1),
}  # fmt: skip


class Table(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("older", c_void_p),
        ("allocate", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p)),
        ("export", ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)),
        ("adopt", ctypes.PYFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("view", ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)),
        ("stream", ctypes.PYFUNCTYPE(c_int, c_int, c_int, c_void_p)),
    )  # fmt: skip


def exchange_table(lib):
    capsule = lib.Tensor.__dlpack_c_exchange_api__
    return Table.from_address(open_capsule(capsule, b"dlpack_exchange_api"))


def exported(tensor, **options):
    capsule = tensor.__dlpack__(max_version=(1, 3), **options)
    managed = Managed.from_address(open_capsule(capsule, NAME))
    managed.capsule = capsule
    return managed


def geometry(tensor):
    return str(tensor.dtype), tuple(tensor.shape), tensor.stride(), tensor.data_ptr()


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", SHARED_DTYPES)
def test_every_dtype_is_shared_with_pytorch(name):
    for source, target in [(pytorch, torch), (torch, pytorch)]:
        tensor = source.empty(4, 6, dtype=getattr(source, name))[1:, ::2]
        assert geometry(target.from_dlpack(tensor)) == geometry(tensor)
        assert geometry(target.from_dlpack(source.to_dlpack(tensor))) == geometry(tensor)


@pytest.mark.parametrize("name", SMALL_FLOATS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_floats_that_pytorch_lacks(name, device):
    code, exponent_bits, mantissa_bits, bias = SMALL_FLOATS[name]
    bits, dtype = 1 + exponent_bits + mantissa_bits, getattr(torch, name)
    codes = np.arange(2 ** (bits - 1) - (2**mantissa_bits if code < 9 else 0))
    exponents, fractions = codes >> mantissa_bits, codes % 2**mantissa_bits / 2**mantissa_bits
    values = (fractions + (exponents > 0)) * 2.0 ** (np.maximum(exponents, 1) - bias)
    stream = sum(int(each) << bits * i for i, each in enumerate(codes))
    memory = np.frombuffer(stream.to_bytes(len(codes) * bits // 8, "little"), "u1")
    tensor = torch.from_dlpack(handmade(memory, [len(codes)], code=code, bits=bits)[0]).to(device)
    widen, narrow = (torch.Tensor.float, torch.Tensor.to) if bits == 8 else (unpack, pack)
    assert tensor.dtype == dtype
    assert widen(tensor).tolist() == values.tolist()

    middles = np.append((values[:-1] + values[1:]) / 2, values[-1])
    for nudge, expected in [(0.999, codes), (1, codes + codes % 2), (1.001, codes + 1)]:
        inputs = torch.tensor(-middles * nudge, dtype=torch.float32, device=device)
        rounded = values[np.minimum(expected, codes[-1])]
        assert widen(narrow(inputs, dtype)).tolist() == (-rounded).tolist()
    managed = exported(tensor)
    assert (managed.code, managed.bits, managed.shape[0] * managed.lanes) == (
        code,
        bits,
        len(codes),
    )


def test_packed_floats_move_but_do_not_compute():
    packed = pack(torch.tensor([[1.0, -6], [100, 0.5]]), torch.float4_e2m1fn_x2)
    assert unpack(packed.expand(2, 2).contiguous()).tolist() == [[1, -6] * 2, [6, 0.5] * 2]
    assert repr(torch.zeros_like(packed)) == repr(pytorch.zeros_like(pytorch.from_dlpack(packed)))
    for compute in (packed.float, packed.sum, packed.tolist, lambda: packed + packed):
        with pytest.raises(NotImplementedError, match="pack"):
            compute()
    with pytest.raises(ValueError, match="multiple of 4"):
        pack(torch.ones(6), torch.float6_e2m3fn_packed)
    with pytest.raises(BufferError, match="whole bytes"):
        pack(torch.ones(4), torch.float6_e2m3fn_packed)[:2].__dlpack__()
    padded = handmade(np.uint8([2, 15]), [2], code=17, bits=4, flags=4)[0]
    assert unpack(torch.from_dlpack(padded)).tolist() == [1, -6]
    padded = handmade(np.uint8([2, 15]), [1] * 63 + [2], code=17, bits=4, flags=4)[0]
    assert unpack(torch.from_dlpack(padded)).flatten().tolist() == [1, -6]


@pytest.mark.parametrize(
    ("sizes", "fields"),
    [
        ([2], {"major": 2}), ([2], {"rank": -1}), ([2], {"rank": 1000}), ([-2], {}),
        ([2], {"device_id": -1}), ([2], {"device_type": 7}), ([2], {"shape": None}),
        ([2], {"strides": None}), ([2], {"data": None}), ([2**32, 2**32], {}), ([2**62], {}),
        ([2], {"offset": 2**64 - 4}), ([2], {"offset": 2}), ([2], {"strides": numbers(-1)}),
        ([3], {"strides": numbers(2**62)}), ([2], {"lanes": 2}), ([2], {"code": 3}),
        ([2], {"code": 17, "bits": 8}), ([3], {"code": 17, "bits": 4}),
        ([2, 4], {"code": 15, "bits": 6, "strides": numbers(5, 1)}),
    ],
)  # fmt: skip
def test_a_malformed_tensor_is_refused_and_freed_once(sizes, fields):
    capsule, calls = handmade(np.zeros(8, "f4"), sizes, **fields)
    with pytest.raises(BufferError):
        torch.from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="only once"):
        torch.from_dlpack(capsule)
    assert len(calls) == 1


def test_memory_lives_as_long_as_any_user():
    capsule, calls = handmade(np.arange(8, dtype="f4"), [2], offset=8)
    theirs = pytorch.from_dlpack(torch.from_dlpack(capsule)[1:])
    assert (theirs.tolist(), calls) == ([3], [])
    del theirs
    assert len(calls) == 1

    tensor = torch.ones(2)
    unused = tensor.__dlpack__()
    with pytest.raises(RuntimeError, match="shared"):
        tensor.resize_(100)
    del unused
    tensor.resize_(100)


def test_a_deleter_may_run_on_a_thread_without_the_interpreter():
    array = np.ones(3)
    alive, managed = weakref.ref(array), POINTER(Managed)()
    exchange_table(torch).export(torch.from_numpy(array), byref(managed))
    del array
    assert alive() is not None
    thread = threading.Thread(target=managed.contents.deleter, args=(managed,))
    thread.start()
    thread.join()
    assert alive() is None


def test_exchange_tables_work_with_each_other():
    ours, theirs = exchange_table(torch), exchange_table(pytorch)
    assert (ours.major, ours.minor) == (1, 3)

    def adopted(table, managed):
        result = py_object()
        assert table.adopt(managed, byref(result)) == 0
        return result.value

    managed = POINTER(Managed)()
    for source, target, lib in [(ours, theirs, torch), (theirs, ours, pytorch)]:
        tensor = lib.ones(2, 3).T
        source.export(tensor, byref(managed))
        assert geometry(adopted(target, managed)) == geometry(tensor)

    view, tensor = Managed(), torch.ones(2, 3).T
    ours.view(tensor, byref(view, Managed.data.offset))
    assert (view.data, view.shape[:2], view.strides[:2]) == (tensor.data_ptr(), [3, 2], [1, 3])
    errors = []
    report = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)(
        lambda *parts: errors.append(parts[2])
    )
    assert ours.allocate(byref(view, Managed.data.offset), byref(managed), None, report) == 0
    assert geometry(adopted(theirs, managed))[:3] == ("torch.float32", (3, 2), (2, 1))
    view.code = 99
    assert ours.allocate(byref(view, Managed.data.offset), byref(managed), None, report) != 0
    assert b"code 99" in errors[0]
    with pytest.raises(TypeError):
        ours.export("text", byref(managed))


def test_flags_copies_and_refusals():
    array = np.arange(3.0)
    array.flags.writeable = False
    frozen = torch.from_dlpack(array)
    assert (exported(frozen).flags, exported(frozen, copy=True).flags) == (1, 2)
    with pytest.raises(RuntimeError, match="read-only"):
        frozen.zero_()
    assert torch.from_dlpack(array[::-1], copy=True).add_(1).tolist() == [3, 2, 1]
    for tensor in (
        frozen,
        torch.ones(1, requires_grad=True),
        torch.tensor([1j]).conj(),
        torch.ones(1, device="meta"),
    ):
        with pytest.raises(BufferError):
            tensor.__dlpack__()
    with pytest.raises(ValueError, match="stream"):
        torch.ones(1).__dlpack__(stream=1)


def test_only_a_missing_keyword_is_retried():
    calls = []

    def faulty(**options):
        calls.append(options)
        raise TypeError("my own fault")

    def producer(export):
        return SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (1, 0))

    with pytest.raises(TypeError, match="my own fault"):
        torch.from_dlpack(producer(faulty))
    assert calls == [{"max_version": (1, 3)}]
    array = np.ones(2)
    old = producer(lambda stream=None: array.__dlpack__())
    assert torch.from_dlpack(old).data_ptr() == array.ctypes.data
    assert torch.from_dlpack(old, copy=True).data_ptr() != array.ctypes.data


def test_devices():
    tensor = torch.arange(3.0, device="cuda")
    assert tensor.__dlpack_device__() == (2, 0)
    assert geometry(torch.from_dlpack(tensor)) == geometry(tensor)
    assert np.from_dlpack(tensor, device="cpu").tolist() == [0, 1, 2]
    assert torch.from_dlpack(np.ones(2), device="cuda").is_cuda
    with pytest.raises(BufferError, match="without a copy"):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="without a copy"):
        torch.from_dlpack(tensor, device="cpu", copy=False)
    with pytest.raises(ValueError, match="stream 0"):
        tensor.__dlpack__(stream=0)


@pytest.mark.parametrize("protocol", ["dlpack", "cuda_array_interface"])
def test_the_consumers_stream_waits_for_the_producers(protocol):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(producer):
        tensor = torch.full((64,), 2.0, device="cuda") * 3
        if protocol == "dlpack":
            offer = tensor.__dlpack__(stream=consumer.cuda_stream)
        else:
            offer = SimpleNamespace(__cuda_array_interface__=tensor.__cuda_array_interface__)
    with torch.cuda.stream(consumer):
        assert (torch.as_tensor(offer) + 1).tolist() == [7] * 64


def test_cuda_array_interface():
    class Array:
        def __init__(self, tensor):
            self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__

    tensor = torch.arange(6, device="cuda").view(2, 3).T[1:]
    assert tensor.__cuda_array_interface__ == {
        "version": 3, "shape": (2, 2), "strides": (8, 24), "typestr": "<i8",
        "data": (tensor.data_ptr(), False), "stream": 1,
    }  # fmt: skip
    array = Array(tensor)
    alive, shared = weakref.ref(array), torch.as_tensor(array)
    assert torch.tensor(array).data_ptr() != tensor.data_ptr()
    del array
    gc.collect()
    assert (geometry(shared), alive() is None) == (geometry(tensor), False)
    assert not hasattr(torch.ones(1), "__cuda_array_interface__")


def test_a_storage_is_a_buffer():
    tensor = torch.zeros(2, dtype=torch.int32)
    with memoryview(tensor.untyped_storage()).cast("i") as view:
        view[1] = 7
        with pytest.raises(RuntimeError, match="shared"):
            tensor.resize_(100)
    assert tensor.resize_(100)[:2].tolist() == [0, 7]
    with pytest.raises(BufferError):
        memoryview(tensor.cuda().untyped_storage())
