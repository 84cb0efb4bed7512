"""`torch.FloatTensor` and its kin, each of which names a dtype on a kind of device."""

from __future__ import annotations

from typing import Any

from rushlight import _C
from rushlight._C import Tensor

_PREFIXES = {
    "float32": "Float", "float64": "Double", "float16": "Half", "bfloat16": "BFloat16",
    "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long",
    "uint16": "UInt16", "uint32": "UInt32", "uint64": "UInt64",
    "complex32": "ComplexHalf", "complex64": "ComplexFloat", "complex128": "ComplexDouble",
}  # fmt: skip
PREFIXES = {dtype: _PREFIXES.get(name, name.capitalize()) for name, dtype in _C.dtypes.items()}


def type_name(dtype: _C.dtype, device_type: str) -> str:
    package = "torch" if device_type == "cpu" else f"torch.{device_type}"
    return f"{package}.{PREFIXES[dtype]}Tensor"


def construct(dtype: _C.dtype, device: Any, args: tuple[Any, ...]) -> Tensor:
    """Integers are the sizes of an uninitialised tensor; anything else is data."""
    if len(args) == 1 and isinstance(args[0], Tensor):
        if (args[0].dtype, args[0].device.type) != (dtype, _C.device(device).type):
            raise TypeError(f"expected a tensor of {dtype} on {device}, but got {args[0].type()}")
        return args[0][...]
    if len(args) == 1 and isinstance(args[0], _C.UntypedStorage):
        return construct(dtype, args[0].device, ()).set_(args[0])
    if len(args) == 1 and hasattr(args[0], "__len__") and not isinstance(args[0], _C.Size):
        return _C.tensor(args[0], dtype=dtype, device=device)
    return _C.functions["empty"](*args or (0,), dtype=dtype, device=device)


class TensorType(type):
    dtype: _C.dtype
    is_cuda: bool
    layout = _C.strided
    is_sparse = False

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        own = "cuda" if cls.is_cuda else "cpu"
        if device is not None and _C.device(device).type != own:
            raise RuntimeError(f"{cls.__name__} makes tensors on {own}, but was given {device}")
        return construct(cls.dtype, own if device is None else device, args)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and _BY_NAME.get(instance.type()) is cls


def _new_type(dtype: _C.dtype, device_type: str) -> TensorType:
    package, _, name = type_name(dtype, device_type).rpartition(".")
    members = {"__module__": package, "dtype": dtype, "is_cuda": device_type == "cuda"}
    return TensorType(name, (), members)


_BY_NAME = {
    type_name(dtype, device_type): _new_type(dtype, device_type)
    for dtype in PREFIXES
    for device_type in ("cpu", "cuda")
}


def types_of(package: str) -> dict[str, TensorType]:
    """The types of "torch" or "torch.cuda", by their short names."""
    return {kind.__name__: kind for kind in _BY_NAME.values() if kind.__module__ == package}


def convert(tensor: Tensor, target: Any, non_blocking: bool) -> Tensor:
    """`tensor` as a dtype, a tensor type, or the name of one."""
    if target is Tensor or target == "torch.Tensor":
        target = type_name(_C.get_default_dtype(), "cpu")
    kind = _BY_NAME.get(target) if isinstance(target, str) else target
    if not isinstance(kind, TensorType):
        error = ValueError if isinstance(target, str) else TypeError
        raise error(f"{target!r} is not a dtype or a type of tensor")
    device_type = "cuda" if kind.is_cuda else "cpu"
    device = tensor.device if tensor.device.type == device_type else device_type
    return tensor.to(device, kind.dtype, non_blocking)


globals().update(types_of("torch"))


def set_default_tensor_type(t: TensorType | str, /) -> None:
    """The old way to set both the default dtype and the default device."""
    kind = _BY_NAME.get(t) if isinstance(t, str) else t
    if not isinstance(kind, TensorType):
        raise TypeError(f"expected a tensor type such as torch.FloatTensor, but got {t!r}")
    _C.set_default_dtype(kind.dtype)
    _C.set_default_device(_C.device("cuda" if kind.is_cuda else "cpu"))
