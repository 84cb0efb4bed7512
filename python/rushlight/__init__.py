"""A small, fast drop-in for PyTorch.

This file loads the extension and little else: whatever can wait for its first use does.
"""

from __future__ import annotations

import sys
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from rushlight import _C, _lazy, _tensor, _unsupported
from rushlight._C import Generator as Generator
from rushlight._C import Size as Size
from rushlight._C import Tensor as Tensor
from rushlight._C import UntypedStorage as UntypedStorage
from rushlight._C import device as device
from rushlight._C import dtype as dtype
from rushlight._C import layout as layout
from rushlight._C import memory_format as memory_format
from rushlight._defaults import get_default_device as get_default_device
from rushlight._defaults import set_default_device as set_default_device
from rushlight.torch_version import __version__ as __version__

newaxis = None
torch = sys.modules[__name__]  # PyTorch has this by accident, and some models use it.
legacy_contiguous_format = _C.contiguous_format

_FROM_EXTENSION = """
    tensor as_tensor asarray from_numpy frombuffer from_dlpack to_dlpack
    strided contiguous_format preserve_format channels_last channels_last_3d
    is_grad_enabled is_inference_mode_enabled get_default_dtype set_default_dtype
    get_num_threads set_num_threads OutOfMemoryError
    numel is_floating_point is_complex promote_types can_cast result_type
    sparse_coo sparse_csr sparse_csc sparse_bsr sparse_bsc jagged
"""
_DTYPE_ALIASES = {
    "float": "float32", "double": "float64", "half": "float16",
    "long": "int64", "int": "int32", "short": "int16",
    "cfloat": "complex64", "cdouble": "complex128", "chalf": "complex32",
}  # fmt: skip
_FOREACH_BOTH_FORMS = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1
    floor frac lerp lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt
    sigmoid sign sin sinh sqrt sub tan tanh trunc
"""

_tensor.complete_types()
sys.meta_path.append(_unsupported.ImportOnlyFinder)
globals().update({name: getattr(_C, name) for name in _FROM_EXTENSION.split()})
globals().update({alias: _C.dtypes[name] for alias, name in _DTYPE_ALIASES.items()})
globals().update(_C.dtypes | _C.functions)


def _plugin_module(name: str) -> object:
    from rushlight._plugins.discovery import device_module

    return device_module(name)


__getattr__, __dir__ = _lazy.lazy_attributes(
    __name__,
    """
    _dynamo _subclasses _utils accelerator amp ao autograd backends compiler cpu cuda distributed
    distributions export fft func functional futures fx hub jit library linalg masked memory_saver
    mps multiprocessing nn onnx optim overrides profiler random return_types serialization signal
    special storage testing types utils version xpu nested quantization quasirandom sparse serving
    """,
    {
        "_checks": """
            is_tensor is_storage typename _assert _check _check_with _check_tensor_all
            _check_tensor_all_with is_inference is_nonzero is_same_size is_signed get_device
            is_distributed detach_ resize_as_ zero_ _assert_async is_conj is_neg
        """,
        "_control_flow": "cond while_loop",
        "_factorisations": """
            chain_matmul frobenius_norm lobpcg lu nuclear_norm pca_lowrank svd_lowrank
        """,
        "_foreach": "_foreach_clone _foreach_copy_ _foreach_max _foreach_norm _foreach_zero_ "
        + " ".join(f"_foreach_{op} _foreach_{op}_" for op in _FOREACH_BOTH_FORMS.split()),
        "_layer_ops": """
            adaptive_max_pool1d affine_grid_generator alpha_dropout alpha_dropout_
            cosine_embedding_loss embedding_bag embedding_renorm_ feature_alpha_dropout
            feature_alpha_dropout_ feature_dropout feature_dropout_ grid_sampler grid_sampler_2d
            grid_sampler_3d hinge_embedding_loss instance_norm margin_ranking_loss native_batch_norm
            native_dropout native_group_norm poisson_nll_loss triplet_margin_loss
        """,
        "_legacy_types": """
            BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor
            IntTensor LongTensor ShortTensor set_default_tensor_type
        """,
        "_limits": "finfo iinfo",
        "_missing": "qint8 qint32 quint8 SymBool SymFloat SymInt",
        "sparse": """
            sparse_coo_tensor sparse_csr_tensor sparse_csc_tensor sparse_bsr_tensor
            sparse_bsc_tensor sparse_compressed_tensor hspmm smm sspaddmm
        """,
        "ao.quantization": """
            quantize_per_tensor quantize_per_channel quantize_per_tensor_dynamic
        """,
        "_numerical": "gradient histogram histogramdd segment_reduce",
        "_ops": "ops",
        "_policies": """
            get_float32_matmul_precision set_float32_matmul_precision use_deterministic_algorithms
            are_deterministic_algorithms_enabled is_deterministic_algorithms_warn_only_enabled
            get_deterministic_debug_mode set_deterministic_debug_mode set_flush_denormal
            is_warn_always_enabled set_warn_always get_num_interop_threads set_num_interop_threads
        """,
        "_symbolic": "_shape_as_tensor sym_float sym_int sym_ite sym_max sym_min sym_not sym_sum",
        "_spectral": """
            bartlett_window blackman_window hamming_window hann_window istft kaiser_window stft
        """,
        "_streams": "Event Stream",
        "_recurrent_ops": """
            gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell
        """,
        "_tensor_str": "set_printoptions",
        "accelerator": "get_device_module",
        "amp.grad_scaler": "GradScaler",
        "amp.autocast_mode": """
            autocast clear_autocast_cache get_autocast_cpu_dtype get_autocast_dtype
            get_autocast_gpu_dtype is_autocast_cpu_enabled is_autocast_enabled set_autocast_dtype
            set_autocast_enabled is_autocast_cache_enabled set_autocast_cache_enabled
            set_autocast_cpu_dtype set_autocast_cpu_enabled set_autocast_gpu_dtype
        """,
        "autograd.anomaly_mode": """
            is_anomaly_check_nan_enabled is_anomaly_enabled set_anomaly_enabled
        """,
        "autograd.grad_mode": "enable_grad inference_mode no_grad set_grad_enabled",
        "compiler": "compile",
        "distributions.utils": "_sample_dirichlet",
        "func": "vmap",
        "functional": """
            atleast_1d atleast_2d atleast_3d broadcast_shapes broadcast_tensors einsum meshgrid norm
            nonzero tensordot unique unique_consecutive
            block_diag cartesian_prod cdist unravel_index
        """,
        "nn.functional": """
            channel_shuffle conv_tbc native_channel_shuffle pairwise_distance pdist pixel_shuffle
            pixel_unshuffle rrelu rrelu_
        """,
        "random": "default_generator get_rng_state initial_seed manual_seed seed set_rng_state",
        "serialization": "load save",
        "storage": """
            from_file Storage TypedStorage
            BFloat16Storage BoolStorage ByteStorage CharStorage ComplexDoubleStorage
            ComplexFloatStorage DoubleStorage FloatStorage HalfStorage IntStorage LongStorage
            ShortStorage
        """,
    },
    _plugin_module,
)

# Libraries take these from the extension.
vars(_C)["__getattr__"] = _lazy.lazy_attributes(
    _C.__name__,
    "",
    {
        ".accelerator": "_get_accelerator",
        ".overrides": "DisableTorchFunctionSubclass",
        "._dispatch_keys": "DispatchKey DispatchKeySet",
        "._missing": "Graph Value",
        "._symbolic": "_get_tracing_state _log_api_usage_once",
        "._conversion": "_nn",
    },
)[0]
