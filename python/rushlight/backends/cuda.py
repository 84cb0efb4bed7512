"""Permissions to use coarser arithmetic. Kernels are free not to, and ours do not."""

from types import SimpleNamespace

from rushlight._unsupported import unsupported

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
    fp32_precision="none",
)

SDPAParams = unsupported("backends.cuda.SDPAParams")
can_use_flash_attention = unsupported("backends.cuda.can_use_flash_attention")


def is_built() -> bool:
    return True
