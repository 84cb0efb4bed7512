"""Export to ONNX is not supported. Libraries describe their ops for it at import, and may."""

from rushlight._unsupported import unsupported

export = unsupported("onnx.export")


def is_in_onnx_export() -> bool:
    return False


def register_custom_op_symbolic(
    symbolic_name: str, symbolic_fn: object, opset_version: int
) -> None:
    """Only `export` would read this."""
