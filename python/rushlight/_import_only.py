"""The modules of PyTorch that libraries import, and of which we implement nothing.

Each of the names raises when called. A real module of the same path takes precedence, so to
implement one, write it and delete its entry.
"""

from __future__ import annotations

from importlib.machinery import ModuleSpec
from types import ModuleType

from rushlight._lazy import lazy_attributes
from rushlight._unsupported import unsupported

# A package that is only a parent of these needs no entry.
_NAMES = {
    "_custom_ops": "get_ctx",
    "_dynamo.eval_frame": "OptimizedModule",
    "_higher_order_ops.associative_scan": "associative_scan",
    "_subclasses": "FakeTensor FakeTensorMode",
    "ao.quantization": """
        DeQuantStub QuantStub quantize_dynamic quantize_per_channel quantize_per_tensor
        quantize_per_tensor_dynamic
    """,
    "distributed.algorithms.ddp_comm_hooks.powerSGD_hook": """
        PowerSGDState batched_powerSGD_hook powerSGD_hook
    """,
    "distributed.fsdp.fully_sharded_data_parallel": """
        BackwardPrefetch CPUOffload FullOptimStateDictConfig FullStateDictConfig
        FullyShardedDataParallel MixedPrecision ShardingStrategy StateDictType
    """,
    "distributed.fsdp.wrap": """
        lambda_auto_wrap_policy size_based_auto_wrap_policy transformer_auto_wrap_policy
    """,
    "distributed.rpc": "RRef init_rpc remote rpc_async rpc_sync shutdown",
    "export": "ExportedProgram export",
    "nested": "as_nested_tensor nested_tensor nested_tensor_from_jagged to_padded_tensor",
    "onnx.symbolic_opset11": "unsqueeze",
    "quantization": "DeQuantStub QuantStub quantize_dynamic",
    "quasirandom": "SobolEngine",
    "sparse": """
        addmm hspmm log_softmax mm sampled_addmm smm softmax sparse_bsc_tensor sparse_bsr_tensor
        sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor spdiags
        spsolve sspaddmm sum
    """,
    "triton.runtime.interpreter": "InterpretedFunction",
    "utils.cpp_extension": "BuildExtension CppExtension CUDAExtension load load_inline",
}


def _children(path: str) -> set[str]:
    prefix = path + "."
    return {name[len(prefix) :].partition(".")[0] for name in _NAMES if name.startswith(prefix)}


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__.removeprefix("rushlight.")
        for name in _NAMES.get(path, "").split():
            setattr(module, name, unsupported(f"{path}.{name}"))
        hooks = lazy_attributes(module.__name__, " ".join(_children(path)))
        vars(module).update(__getattr__=hooks[0], __dir__=hooks[1])


def find_spec(name: str) -> ModuleSpec | None:
    path = name.removeprefix("rushlight.")
    if path not in _NAMES and not _children(path):
        return None
    return ModuleSpec(name, _Loader(), is_package=True)  # type: ignore[arg-type]
