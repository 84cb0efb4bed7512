"""`triton.autotune` and `triton.heuristics`."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from types import FunctionType
from typing import Any

from rushlight import _C
from rushlight.triton import knobs
from rushlight.triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from rushlight.triton.runtime import driver
from rushlight.triton.runtime._arguments import memory_of
from rushlight.triton.runtime._timing import quantile, time_calls
from rushlight.triton.runtime._trials import Sandbox, replace_arrays
from rushlight.triton.runtime.errors import AutotunerError, OutOfResources
from rushlight.triton.runtime.jit import JITFunction, KernelInterface

_QUANTILES = (0.5, 0.2, 0.8)
_WARMUP_MS, _REPEAT_MS = 5, 25
_CANNOT_RUN = (OutOfResources, CompileTimeAssertionFailure)
_PLAIN = frozenset((int, float, bool, str, tuple, type(None), FunctionType))

_dtype_name: Callable[[Any], str] = cache(str)
# One tuning at a time, since two would disturb each other's times.
_tuning = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_tuning=threading.RLock()))


class Config:
    """One choice of constants and launch options. `pre_hook` is given the arguments by name."""

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], object] | None = None,
        ir_override: str | None = None,
    ) -> None:
        self.kwargs, self.num_warps, self.num_stages = kwargs, num_warps, num_stages
        self.num_ctas, self.maxnreg = num_ctas, maxnreg
        self.pre_hook, self.ir_override = pre_hook, ir_override

    def all_kwargs(self) -> dict[str, Any]:
        merged = dict(self.kwargs)
        if self.num_warps is not None:
            merged["num_warps"] = self.num_warps
        if self.num_ctas is not None:
            merged["num_ctas"] = self.num_ctas
        if self.num_stages is not None:
            merged["num_stages"] = self.num_stages
        if self.maxnreg is not None:
            merged["maxnreg"] = self.maxnreg
        if self.ir_override is not None:
            merged["ir_override"] = self.ir_override
        return merged

    def __str__(self) -> str:
        options = {
            name: getattr(self, name) for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")
        }
        return ", ".join(f"{name}: {value}" for name, value in (self.kwargs | options).items())

    def __repr__(self) -> str:
        return f"Config({self})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (
            other.all_kwargs(),
            other.pre_hook,
        )

    def __hash__(self) -> int:
        return hash(
            frozenset(
                (name, value) for name, value in self.all_kwargs().items() if isinstance(value, int)
            )
        )


class _Call(threading.local):
    """What a thread's current call of a tuner knows."""

    nargs: dict[str, Any] | None = None
    sandbox: Sandbox | None = None
    refusal: Exception | None = None


def _host_timed() -> tuple[str, ...]:
    """The types of device other than CUDA. A tuning key ends with the name of such a one."""
    return "cpu", *_C.plugin_device_types()


def _device_among(values: Iterable[Any]) -> _C.device:
    arrays: list[Any] = []
    replace_arrays(tuple(values), arrays.append)
    return (
        next((each.device for each in map(memory_of, arrays) if each.numel()), None)
        or driver.active_device()
    )


class Autotuner(KernelInterface[Any]):
    """Launches a kernel with the fastest of `configs`, chosen once for each value of `key`."""

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Iterable[Config],
        key: Iterable[str],
        reset_to_zero: Iterable[str] | None,
        restore_value: Iterable[str] | None,
        pre_hook: Callable[..., object] | None = None,
        post_hook: Callable[..., object] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = False,
    ) -> None:
        self.fn, self.arg_names, self.keys = fn, arg_names, list(key)
        self.configs = list(configs or ()) or [Config({})]
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.cache_results = cache_results or knobs.autotuning.cache
        self.reset_to_zero, self.restore_value = (
            list(reset_to_zero or ()),
            list(restore_value or ()),
        )
        self.user_defined_pre_hook = pre_hook is not None
        self.user_defined_post_hook = post_hook is not None
        self.pre_hook = pre_hook or self._zero
        self.post_hook = post_hook or (lambda kwargs, exception: None)
        pruning = prune_configs_by or {}
        self.perf_model, self.configs_top_k = pruning.get("perf_model"), pruning.get("top_k", 1.0)
        self.early_config_prune = pruning.get("early_config_prune")
        self.num_warmups, self.num_reps, self.use_cuda_graph = warmup, rep, use_cuda_graph
        self._do_bench = do_bench
        self._call = _Call()
        while not isinstance(fn, JITFunction) and hasattr(fn, "fn"):
            fn = fn.fn
        if not isinstance(fn, JITFunction):
            raise TypeError("autotune must stand above @triton.jit")
        self._kernel, self.base_fn = fn, fn.fn

    @property
    def nargs(self) -> Any:
        """The positional arguments of this thread's call, by name."""
        return self._call.nargs

    @nargs.setter
    def nargs(self, named: dict[str, Any] | None) -> None:
        self._call.nargs = named

    @cached_property
    def do_bench(self) -> Callable[..., Any]:
        return self._do_bench or driver.active.get_benchmarker()

    def run(self, *args: Any, **kwargs: Any) -> Any:
        config = self.configs[0]
        if len(self.configs) > 1:
            key = self._key(args, kwargs)
            config = self.cache.get(key) or self._choose(key, args, kwargs)
        self.best_config = config
        chosen = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(self._named(args) | kwargs | chosen)
        return self.fn.run(*args, **kwargs, **chosen)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles every configuration that is not pruned."""
        self.nargs = self._named(args)
        try:
            return [
                self.fn.warmup(*args, **kwargs, **each.all_kwargs())
                for each in self.prune_configs(kwargs)
            ]
        finally:
            self.nargs = None

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        configs = self.configs
        if self.early_config_prune is not None:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs) or ())
            if not configs:
                raise AutotunerError("early_config_prune must leave at least one configuration")
        if (model := self.perf_model) is None:
            return configs
        count = self.configs_top_k
        if isinstance(count, float) and count <= 1:
            count = max(1, int(len(self.configs) * count))
        elif not isinstance(count, int):
            raise TypeError(f"top_k must be an int, or a float of at most 1, but is {count!r}")
        if len(configs) <= count:
            return configs
        return sorted(configs, key=lambda each: model(**self.nargs, **kwargs, **each.all_kwargs()))[
            :count
        ]

    def _named(self, args: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.arg_names, args))

    def _key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        named = self._named(args) | kwargs
        key = [named[name] for name in self.keys if name in named]
        kinds = {"cpu"}
        for value in named.values():
            kind = type(value)
            if kind is _C.Tensor:
                key.append(_dtype_name(value.dtype))
                kinds.add("cuda" if value.is_cuda else value.device.type)
            elif kind not in _PLAIN:
                array = value.base if hasattr(value, "block_shape") else value
                if hasattr(array, "dtype"):
                    key.append(_dtype_name(array.dtype))
                    place = str(getattr(array, "device", "cpu")).partition(":")[0]
                    kinds.add(place if place in _host_timed() else "cuda")
        return tuple(key) if "cuda" in kinds else (*key, min(kinds - {"cpu"}, default="cpu"))

    def _zero(self, named: dict[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            replace_arrays(
                named[name],
                lambda array: (array if hasattr(array, "zero_") else memory_of(array)).data.zero_(),
            )

    def _choose(self, key: tuple[Any, ...], args: Sequence[Any], kwargs: dict[str, Any]) -> Config:
        with _tuning:
            if key in self.cache:
                return self.cache[key]
            self.nargs = named = self._named(args)
            try:
                configs = self.prune_configs(kwargs)
                if kwargs.get("warmup"):  # Its tensors may be mock ones, and must not be run on.
                    return configs[0]
                if self.cache_results and not knobs.runtime.interpret and not knobs.runtime.check:
                    self.check_disk_cache(
                        key, configs, lambda: self._tune(key, configs, args, kwargs)
                    )
                else:
                    self._tune(key, configs, args, kwargs)
                self.pre_hook(named | kwargs | self.cache[key].all_kwargs(), reset_only=True)
                return self.cache[key]
            finally:
                self.nargs = None

    def check_disk_cache(
        self, tuning_key: tuple[Any, ...], configs: list[Config], bench_fn: Callable[[], object]
    ) -> bool:
        """Takes the choice from the kernel cache, or else calls `bench_fn` and saves its choice."""
        named = [kind for kind in _host_timed() if tuning_key[-1:] == (kind,)]
        device = _C.device(named[0]) if named else driver.active_device()
        chip = _C.chip(device)
        threads = _C.get_num_threads() if device.type == "cpu" else chip["processors"]
        where = chip["name"], chip["architecture"], threads
        name = repr((self._kernel.cache_key, where, tuning_key, list(map(str, configs))))
        with suppress(ValueError, IndexError):  # A note that is absent or makes no sense is a miss.
            best, *times = (_C.saved_note(name) or "").split()
            self.configs_timings = {
                config: list(map(float, text.split(",")))
                for config, text in zip(configs, times, strict=True)
            }
            self.cache[tuning_key] = configs[int(best)]
            return True
        bench_fn()
        times = [",".join(map(str, _as_list(self.configs_timings[each]))) for each in configs]
        _C.save_note(name, " ".join([str(configs.index(self.cache[tuning_key])), *times]))
        return False

    def _at_risk(
        self, configs: list[Config], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> set[str] | None:
        """The arguments that trials may change; None if they write to computed addresses."""
        names = {*self.reset_to_zero, *self.restore_value}
        hooked = (
            self.user_defined_pre_hook
            or self.user_defined_post_hook
            or any(each.pre_hook for each in configs)
        )
        if hooked:
            names.update(self.arg_names)
        for config in configs:
            try:
                compiled = self.fn.run(*args, **kwargs | {"warmup": True}, **config.all_kwargs())
            except (OutOfResources, CompilationError):
                continue  # Its hook may be needed first. If not, its trial fails likewise.
            if (written := compiled._written_arguments()) is None:
                return None
            names |= written
        return names

    def _tune(
        self,
        key: tuple[Any, ...],
        configs: list[Config],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        start = time.perf_counter()
        for config in configs:
            if clashes := sorted(config.kwargs.keys() & {*kwargs, *self._named(args)}):
                raise ValueError(
                    f"{', '.join(clashes)}: autotune chooses this, so the launch must not give it"
                )
        at_risk = self._at_risk(configs, args, kwargs)
        self._call.sandbox = sandbox = Sandbox(in_place=at_risk is None)
        try:
            named = {
                name: replace_arrays(value, sandbox.protect)
                if at_risk is None or name in at_risk
                else value
                for name, value in (self._named(args) | kwargs).items()
            }
            trial_args = [named.pop(name) for name in self.arg_names[: len(args)]]
            self.nargs = self._named(trial_args)
            timings = {each: self._bench(*trial_args, config=each, **named) for each in configs}
        finally:
            self._call.sandbox = None
            sandbox.close()
        best = min(configs, key=lambda each: _as_list(timings[each]))
        refusal, self._call.refusal = self._call.refusal, None
        if refusal is not None and _as_list(timings[best])[0] == math.inf:
            raise refusal
        self.cache[key], self.configs_timings = best, timings
        self.bench_time = time.perf_counter() - start
        if knobs.autotuning.print:
            print(
                f"tuned {self.base_fn.__name__} for {key} in {self.bench_time:.2f} s; "
                f"best config selected: {best}"
            )

    def _bench(self, *args: Any, config: Config, **meta: Any) -> Any:
        """The median and two other quantiles of the time that `config` takes, in milliseconds."""
        keywords = meta | config.all_kwargs()
        named = self._named(args) | keywords
        sandbox = self._call.sandbox

        def prepare() -> None:
            if sandbox is not None:
                sandbox.refresh()
            self.pre_hook(named)

        def launch() -> None:
            if config.pre_hook is not None:
                config.pre_hook(named)
            try:
                self.fn.run(*args, **keywords)
            except Exception as error:
                self.post_hook(named, exception=error)
                raise
            self.post_hook(named, exception=None)

        def prepare_and_launch() -> None:
            prepare()
            launch()

        try:
            if self._do_bench is not None:
                return self._do_bench(prepare_and_launch, quantiles=_QUANTILES)
            device = _device_among(named.values())
            with driver.using_device(device):
                times = time_calls(
                    launch,
                    prepare,
                    self.num_warmups or _WARMUP_MS,
                    self.num_reps or _REPEAT_MS,
                    device.type == "cuda",
                )
            return [quantile(times, fraction) for fraction in _QUANTILES]
        except _CANNOT_RUN as error:
            self._call.refusal = error
            return [math.inf] * len(_QUANTILES)


def _as_list(timing: Any) -> list[float]:
    return [float(each) for each in timing] if isinstance(timing, Iterable) else [float(timing)]


def autotune(
    configs: Iterable[Config],
    key: Iterable[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    """Times each of `configs` when the arguments named in `key`, or any dtype, take new values.

    Trials run on copies of the tensors that the kernel writes. The choice is saved on disk.
    """

    def decorate(fn: Any) -> Autotuner:
        return Autotuner(
            fn, getattr(fn, "arg_names", ()), configs, key, reset_to_zero, restore_value, pre_hook,
            post_hook, prune_configs_by, warmup, rep, use_cuda_graph, do_bench, cache_results,
        )  # fmt: skip

    return decorate


class Heuristics(KernelInterface[Any]):
    """Launches a kernel with constants that are computed from its other arguments."""

    def __init__(
        self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args), **kwargs)
        for name, compute in self.values.items():
            named[name] = kwargs[name] = compute(named)
        return self.fn.run(*args, **kwargs)


def heuristics(values: Mapping[str, Callable[..., Any]]) -> Callable[[Any], Heuristics]:
    """Each function is given the arguments by name, and the values before its own."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
