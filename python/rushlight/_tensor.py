"""The methods of `Tensor` that are naturally Python."""

from __future__ import annotations

import sys

from rushlight import _C
from rushlight._C import Tensor
from rushlight._conversion import cuda_device
from rushlight._defaults import DeviceMethods
from rushlight._layouts import LayoutMethods
from rushlight._storage_methods import StorageMethods

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    _Tensor = Tensor
else:
    _Tensor = object

_CASTS = {
    "float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16",
    "long": "int64", "int": "int32", "short": "int16", "char": "int8", "byte": "uint8",
    "bool": "bool", "cfloat": "complex64", "cdouble": "complex128", "chalf": "complex32",
}  # fmt: skip


def _cast_to(dtype: _C.dtype) -> Callable[..., Tensor]:
    def cast(self: Tensor, memory_format: _C.memory_format | None = None) -> Tensor:
        if memory_format is None:
            return self.to(dtype)
        return self.to(dtype, memory_format=memory_format)

    return cast


def _map_elements(function: Callable[..., Any], target: Tensor, *others: Tensor) -> Tensor:
    tensors = (target, *others)
    if any(tensor.requires_grad for tensor in tensors):
        raise RuntimeError("a Python function of each element has no derivative; detach first")
    if any(not tensor.is_cpu or tensor.dtype != target.dtype for tensor in tensors):
        raise TypeError("a Python function of each element needs CPU tensors of one dtype")
    elements = [tensor.expand_as(target).reshape(-1).tolist() for tensor in tensors]
    return target.copy_(target.new_tensor(list(map(function, *elements))).view(target.shape))


class TensorClass:
    """Is pickled in place of `Tensor`, whose own name may lead to an installed PyTorch."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _C._constant, ("Tensor",)

    def __str__(self) -> str:
        return "torch.Tensor"


def _rebuild_from_type_v2(
    rebuild: Callable[..., Tensor], kind: Any, args: tuple[Any, ...], state: Any
) -> Tensor:
    """Stored files name this function."""
    if not isinstance(tensor := rebuild(*args), Tensor):
        raise TypeError(f"expected to rebuild a tensor, but got {tensor.__class__.__name__}")
    if isinstance(kind, type) and type(tensor) is not kind:
        tensor = Tensor._make_subclass(kind, tensor, tensor.requires_grad)
    if hasattr(kind, "__setstate__"):
        tensor.__setstate__(state)
    else:
        for attributes in state if isinstance(state, tuple) else (state,):
            for name, value in (attributes or {}).items():
                setattr(tensor, name, value)
    return tensor


class TensorMethods(_Tensor):
    __array_priority__ = 1000  # So that `array * tensor` is ours to answer.

    is_mps = is_xla = is_xpu = is_ipu = is_maia = is_mtia = is_vulkan = False

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        """Unless a subclass says otherwise, ops on it give that subclass."""
        from rushlight.overrides import _as_subclass

        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        # A function of the real PyTorch would only hand our tensors back to this method.
        home = str(getattr(func, "__module__", "")).partition(".")[0]
        if home == "torch" and getattr(sys.modules.get(home), "Tensor", Tensor) is not Tensor:
            return NotImplemented
        return _as_subclass(_C._disabled_torch_function_impl(func, types, args, kwargs), cls)

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Adds the gradient of this tensor to the `grad` of each leaf that it depends on."""
        if inputs is None:
            keep = create_graph if retain_graph is None else retain_graph
            _C.run_backward((self,), (gradient,), bool(keep), bool(create_graph), (), True)
        else:
            from rushlight.autograd import backward

            backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        """What a subclass calls through `super()` to run the op's kernel."""
        from rushlight.utils._python_dispatch import no_dispatch

        with no_dispatch():
            return func(*args, **(kwargs or {}))

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], Any]) -> Any:
        """`hook` gets this leaf each time that its `grad` has been updated."""
        from weakref import ref

        if not self.requires_grad or not self.is_leaf:
            raise RuntimeError("a post-accumulate hook needs a leaf that requires grad")
        leaf = ref(self)  # The tensor owns its accumulator, which must not own it in turn.

        def run(outgoing: object, incoming: object) -> None:
            tensor = leaf()
            if tensor is not None and tensor.grad is not None and hook(tensor) is not None:
                raise RuntimeError("a post-accumulate hook must return None")

        return _C.gradient_edge(self)[0].register_hook(run)

    def norm(
        self,
        p: float | str | None = "fro",
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        dtype: _C.dtype | None = None,
    ) -> Tensor:
        from rushlight.functional import norm

        return norm(self, p, dim, keepdim, dtype=dtype)

    def lu(self, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
        from rushlight._factorisations import lu

        return lu(self, pivot, get_infos)

    def nonzero(self, *, as_tuple: bool = False) -> Any:
        from rushlight.functional import nonzero

        return nonzero(self, as_tuple=as_tuple)

    def unique(self, *args: Any, **kwargs: Any) -> Any:
        from rushlight.functional import unique

        return unique(self, *args, **kwargs)

    def unique_consecutive(self, *args: Any, **kwargs: Any) -> Any:
        from rushlight.functional import unique_consecutive

        return unique_consecutive(self, *args, **kwargs)

    def stft(self, *args: Any, **kwargs: Any) -> Tensor:
        from rushlight._spectral import stft

        return stft(self, *args, **kwargs)

    def istft(self, *args: Any, **kwargs: Any) -> Tensor:
        from rushlight._spectral import istft

        return istft(self, *args, **kwargs)

    # Views of complex numbers

    @property
    def H(self) -> Tensor:
        if self.ndim not in (0, 2):
            raise RuntimeError(f"H needs a matrix, but got shape {tuple(self.shape)}; use mH")
        return self.mH

    @property
    def mH(self) -> Tensor:
        return self.adjoint()

    @property
    def real(self) -> Tensor:
        return _C.functions["real"](self)

    @real.setter
    def real(self, value: Tensor | float) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Tensor:
        return _C.functions["imag"](self)

    @imag.setter
    def imag(self, value: Tensor | float) -> None:
        self.imag[...] = value

    # Small questions and changes

    def _is_view(self) -> bool:
        return self._base is not None

    def is_nonzero(self) -> bool:
        return bool(self)

    def is_same_size(self, other: Tensor) -> bool:
        return self.shape == other.shape

    def is_distributed(self) -> bool:
        return False

    def const_data_ptr(self) -> int:
        return self.data_ptr()

    def resize_as_(
        self, the_template: Tensor, *, memory_format: _C.memory_format | None = None
    ) -> Tensor:
        if memory_format == _C.preserve_format:
            formats = {4: _C.channels_last, 5: _C.channels_last_3d}
            memory_format = None if the_template.is_contiguous() else formats.get(the_template.ndim)
            if not the_template.is_contiguous(memory_format=memory_format):
                memory_format = None
        return self.resize_(the_template.shape, memory_format=memory_format)

    def resize(self, *sizes: Any) -> Tensor:
        return self.reshape(*sizes)

    def resize_as(self, tensor: Tensor) -> Tensor:
        return self.reshape_as(tensor)

    def module_load(self, other: Tensor, assign: bool = False) -> Tensor:
        return (other if assign else self.copy_(other)).detach()

    def apply_(self, callable: Callable[..., Any]) -> Tensor:
        """Replaces each element with what `callable` returns for it. For the CPU only."""
        return _map_elements(callable, self)

    def map_(self, tensor: Tensor, callable: Callable[..., Any]) -> Tensor:
        return _map_elements(callable, self, tensor)

    def map2_(self, x: Tensor, y: Tensor, callable: Callable[..., Any]) -> Tensor:
        return _map_elements(callable, self, x, y)

    def histogram(self, *args: Any, **kwargs: Any) -> Any:
        from rushlight._numerical import histogram

        return histogram(self, *args, **kwargs)

    def fill_diagonal_(self, fill_value: float, wrap: bool = False) -> Tensor:
        """With `wrap`, a tall matrix gets the diagonal again after each square and one row."""
        if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
            raise RuntimeError(f"a tensor of shape {tuple(self.shape)} has no diagonal to fill")
        starts = range(0, self.shape[0], self.shape[1] + 1) if wrap and self.ndim == 2 else [0]
        for start in starts:
            diagonal = self[start:]
            while diagonal.ndim > 1:
                diagonal = diagonal.diagonal()
            diagonal.fill_(fill_value)
        return self

    # Devices, types and new tensors

    def cpu(self, memory_format: _C.memory_format | None = None) -> Tensor:
        return self.to("cpu", memory_format=memory_format)

    def cuda(
        self,
        device: Any = None,
        non_blocking: bool = False,
        memory_format: _C.memory_format | None = None,
    ) -> Tensor:
        target = self.device if device is None and self.is_cuda else cuda_device(device)
        return self.to(target, non_blocking=non_blocking, memory_format=memory_format)

    def type(self, dtype: Any = None, non_blocking: bool = False) -> Any:
        """The name of the tensor's legacy type or, given one or a dtype, a conversion to it."""
        if isinstance(dtype, _C.dtype):
            return self.to(dtype)
        from rushlight import _legacy_types

        if dtype is None:
            return _legacy_types.type_name(self.dtype, self.device.type)
        return _legacy_types.convert(self, dtype, non_blocking)

    def new(self, *args: Any, device: Any = None) -> Tensor:
        from rushlight._legacy_types import construct

        return construct(self.dtype, self.device if device is None else device, args)

    def new_tensor(
        self,
        data: Any,
        dtype: _C.dtype | None = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        device = self.device if device is None else device
        return _C.tensor(data, dtype or self.dtype, device, requires_grad)

    def storage(self) -> Any:
        from rushlight.storage import TypedStorage

        return TypedStorage(wrap_storage=self.untyped_storage(), dtype=self.dtype)

    def storage_type(self) -> Any:
        import rushlight

        return getattr(rushlight, self.type().rpartition(".")[2].replace("Tensor", "Storage"))

    def is_shared(self) -> bool:
        return self.untyped_storage().is_shared()

    def share_memory_(self) -> Tensor:
        """Moves the storage, with all of its views, to memory that other processes can map."""
        self.untyped_storage().share_memory_()
        return self

    # Python's protocols

    def __repr__(self) -> str:
        from rushlight._tensor_str import _str

        return _str(self)

    def __format__(self, format_spec: str) -> str:
        if self.ndim == 0 and not self.is_meta:
            return format(self.item(), format_spec)
        return object.__format__(self, format_spec)

    def __complex__(self) -> complex:
        return complex(self.item())

    def __iter__(self) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d tensor")
        return iter(self.unbind(0))

    def __reversed__(self) -> Tensor:
        return self.flip(0) if self.ndim else self

    def __contains__(self, element: object) -> bool:
        from numbers import Number

        if not isinstance(element, (Tensor, Number)):
            raise RuntimeError(f"a tensor cannot contain a {element.__class__.__name__}")
        return self.eq(element).any().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.numpy()
        if copy is False and dtype is not None and array.dtype != dtype:
            raise ValueError(f"a tensor of {self.dtype} cannot become {dtype} without a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __array_wrap__(self, array: Any, context: object = None, scalar: bool = False) -> Tensor:
        return _C.from_numpy(array.astype("uint8") if array.dtype.kind == "b" else array)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """Tensors that share memory give copies that do."""
        from copy import deepcopy

        if not self.is_leaf:
            raise RuntimeError("only a leaf of the graph can be deep-copied; detach it first")
        storage = deepcopy(self.untyped_storage(), memo)
        data = self.data
        if data.is_inference():  # Its copy is one too only in inference mode.
            data = data.new_empty(0)
            data = _C.operators["_conj"](data) if self.is_conj() or self.is_neg() else data
        data.set_(storage, self.storage_offset(), self.shape, self.stride())
        memo[id(self)] = twin = Tensor._make_subclass(self.__class__, data, self.requires_grad)
        twin.grad = deepcopy(self.grad, memo)
        vars(twin).update(deepcopy(vars(self), memo))
        return twin

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        from rushlight._utils import reduce_tensor

        rebuild, args = reduce_tensor(self)
        state = self.__getstate__()
        if self.__class__ is not Tensor:
            return _rebuild_from_type_v2, (rebuild, self.__class__, args, state or {})
        if state:
            return _rebuild_from_type_v2, (rebuild, TensorClass(), args, state)
        return rebuild, args


def _context_attribute(node: Any, name: str) -> Any:
    """The `grad_fn` of an `autograd.Function` shows the attributes of its context."""
    if "ctx" not in node.metadata:
        raise AttributeError(f"'{node.name()}' object has no attribute '{name}'")
    return getattr(node.metadata["ctx"], name)


def complete_types() -> None:
    """Gives the extension's types their Python methods."""
    for kind, methods in [
        (Tensor, TensorMethods),
        (Tensor, LayoutMethods),
        (_C.UntypedStorage, StorageMethods),
        (_C.device, DeviceMethods),
    ]:
        for name, member in vars(methods).items():
            if name not in ("__module__", "__doc__", "__dict__", "__weakref__"):
                setattr(kind, name, member)
    _C.Node.__getattr__ = _context_attribute
    for name, dtype in _CASTS.items():
        setattr(Tensor, name, _cast_to(_C.dtypes[dtype]))
