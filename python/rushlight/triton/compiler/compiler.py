"""One compiled variant of a kernel, and the options that it is compiled with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from rushlight import _C
from rushlight.triton import knobs
from rushlight.triton.backends.compiler import GPUTarget
from rushlight.triton.compiler import frontend
from rushlight.triton.compiler.signature import Argument, Constant, Group, Options, Pointer, Scalar
from rushlight.triton.language import str_to_ty
from rushlight.triton.runtime import driver
from rushlight.triton.runtime._arguments import dtype_of
from rushlight.triton.runtime.jit import JITFunction

_DEFAULTS: dict[str, Any] = {"num_warps": 4, "num_stages": 3, "num_ctas": 1, "maxnreg": None}
# Advice to another compiler, which cannot change what a kernel computes.
_HINTS = """
    enable_reflect_ftz launch_pdl max_num_imprecise_acc_default ptx_options ptx_version
    sanitize_overflow instrumentation_mode
""".split()
_UNSUPPORTED = ("extern_libs", "ir_override", "launch_cooperative_grid")
_MOST_WARPS = 32


def _options(kernel: JITFunction, keywords: Mapping[str, Any]) -> SimpleNamespace:
    defaults = _DEFAULTS | {
        "debug": kernel.debug,
        "enable_fp_fusion": knobs.language.default_fp_fusion,
    }
    for name, value in keywords.items():
        if name in _UNSUPPORTED and value:
            raise NotImplementedError(f"the launch option {name} is not supported by rushlight")
        if name not in (*defaults, *_HINTS, *_UNSUPPORTED, *kernel.arg_names):
            raise KeyError(
                f"{kernel.__name__}: '{name}' is neither a parameter nor a launch option"
            )
    given = {name: keywords[name] for name in defaults if keywords.get(name) is not None}
    options = SimpleNamespace(**defaults | given)
    options.debug = bool(options.debug or knobs.runtime.debug)
    for name, least in (("num_warps", 1), ("num_stages", 0), ("num_ctas", 1)):
        value = getattr(options, name)
        if not hasattr(value, "__index__") or value < least:
            raise ValueError(f"{name} must be an integer of at least {least}, but is {value!r}")
        setattr(options, name, int(value))
    if options.num_warps & options.num_warps - 1 or options.num_warps > _MOST_WARPS:
        raise ValueError(
            f"num_warps must be a power of 2 up to {_MOST_WARPS}, but is {options.num_warps}"
        )
    return options


class _Listings(Mapping[str, str]):
    """A kernel's code at each stage. Each is made when it is asked for."""

    def __init__(self, stages: dict[str, Callable[[], str]]) -> None:
        self._stages = stages

    def __getitem__(self, stage: str) -> str:
        if stage not in self._stages:
            raise KeyError(f"there is no stage {stage!r}; rushlight has {', '.join(self)}")
        return self._stages[stage]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._stages)

    def __len__(self) -> int:
        return len(self._stages)


class CompiledKernel:
    """What a launch returns. `compiled[grid](...)` launches it with its constants and options."""

    def __init__(
        self,
        kernel: JITFunction,
        arguments: Sequence[Argument],
        keywords: Mapping[str, Any],
        device: _C.device,
    ) -> None:
        options = _options(kernel, keywords)
        translation = frontend.translate(
            kernel,
            arguments,
            Options(device.type, options.num_warps, options.num_stages, options.debug),
        )
        self.name: str = kernel.__name__
        self._kernel, self._arguments, self._translation = kernel, arguments, translation
        self._device, self._options = device, vars(options)
        self._reads = translation.reads
        self._loaded = _C.LoadedKernel(
            translation.text,
            translation.parameter_names,
            device,
            knobs.runtime.check,
            knobs.runtime.interpret,
        )
        shared, self.n_regs, spilled_bytes = self._loaded.resources()
        self.n_spills = spilled_bytes // 4
        self.metadata = SimpleNamespace(
            name=self.name, shared=shared, target=driver.target_of(device), **self._options
        )
        machine = {"cuda": ["ptx"], "cpu": ["asm"]}.get(device.type, [])
        self.asm = _Listings(
            {"ttir": self._loaded.ir} | dict.fromkeys(machine, self._loaded.assembly)
        )

    @cached_property
    def hash(self) -> str:
        import hashlib

        return hashlib.sha256(f"{self.metadata.target}{self._loaded.ir()}".encode()).hexdigest()

    def _init_handles(self) -> None:
        """Loads the kernel, which compiling has already done."""

    def _written_arguments(self) -> set[str] | None:
        """The parameters through which the kernel may write; None if it computes addresses."""
        names, written = self._translation.parameter_names, self._loaded.written()
        return None if -1 in written else {names[index].partition("[")[0] for index in written}

    @cached_property
    def _twin(self) -> JITFunction:
        """The kernel, with numbers fixed to their compiled types. Should the arguments break what
        this variant assumes, such as an alignment, the twin compiles another.
        """
        twin: JITFunction[Any] = JITFunction(self._kernel.fn)
        for parameter, own, argument in zip(
            twin.params, self._kernel.params, self._arguments, strict=True
        ):
            vars(parameter).update(vars(own))
            parameter.is_constexpr = isinstance(argument, Constant)
            if isinstance(argument, Scalar):
                parameter.number_type = dtype_of(argument.element)
        twin._declare_parameters()
        return twin

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        twin, arguments = self._twin, self._arguments
        options = {
            name: value for name, value in self._options.items() if name not in twin.arg_names
        }

        def launch(*args: Any, stream: int | None = None) -> None:
            varying = [i for i, each in enumerate(arguments) if not isinstance(each, Constant)]
            if len(args) not in (len(arguments), len(varying)):
                raise TypeError(
                    f"{self.name} takes {len(arguments)} arguments, or {len(varying)} without "
                    f"its constants, but got {len(args)}"
                )
            rest = iter([args[i] for i in varying] if len(args) == len(arguments) else args)
            values = [
                each.value if isinstance(each, Constant) else next(rest) for each in arguments
            ]
            with driver.using_stream(self._device, stream):
                twin[grid](**dict(zip(twin.arg_names, values, strict=True)), **options)

        return launch


class ASTSource:
    """A kernel with the types of its arguments, such as {"x": "*fp32", "n": "i32"}."""

    def __init__(
        self,
        fn: JITFunction,
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[tuple[int, ...], Any] | None = None,
    ) -> None:
        self.fn, self.name, self.signature = fn, fn.__name__, dict(signature)
        self.attrs = dict(attrs or {})
        self.constants = {
            (fn.arg_names.index(key),) if isinstance(key, str) else key: value
            for key, value in (constexprs or {}).items()
        }

    def _arguments(self) -> list[Argument]:
        names = self.fn.arg_names
        return [self._argument((i,), self.signature.get(name)) for i, name in enumerate(names)]

    def _argument(self, path: tuple[int, ...], spelled: Any) -> Argument:
        if path in self.constants:
            return Constant(self.constants[path])
        if isinstance(spelled, tuple):
            items = tuple(self._argument((*path, i), item) for i, item in enumerate(spelled))
            return Group(items, getattr(spelled, "_fields", None))
        if spelled in (None, "constexpr"):
            parameter = self.fn.params[path[0]]
            if len(path) > 1 or not parameter.has_default:
                raise ValueError(f"{self.name}: '{parameter.name}' has neither a type nor a value")
            return Constant(parameter.default)
        multiple = dict(self.attrs.get(path, ())).get("tt.divisibility", 1)
        kind: Any = str_to_ty(spelled)
        if kind.is_ptr() and kind.element_ty.is_ptr():
            raise NotImplementedError(f"{self.name}: pointers to pointers, as in '{spelled}'")
        return (
            Pointer(kind.element_ty.ir_name, multiple)
            if kind.is_ptr()
            else Scalar(kind.ir_name, multiple)
        )


def compile(
    src: ASTSource, target: GPUTarget | None = None, options: Mapping[str, Any] | None = None
) -> CompiledKernel:
    """Compiles for the CPU or for the current GPU, without tensors."""
    if not isinstance(src, ASTSource):
        raise NotImplementedError("rushlight compiles an ASTSource, not files of Triton's IR")
    device = driver.active_device() if target is None else _C.device(target.backend)
    if target is not None and device.type != "cpu" and target != driver.target_of(device):
        raise ValueError(f"cannot compile for {target}: the GPU is {driver.target_of(device)}")
    return CompiledKernel(src.fn, src._arguments(), options or {}, device)


def max_shared_mem(device: int) -> int:
    return int(driver.active.utils.get_device_properties(device)["max_shared_mem"])
