"""This exists only so that imports succeed."""

from rushlight._unsupported import unsupported

TransformGetItemToIndex = unsupported(
    "_dynamo._trace_wrapped_higher_order_op.TransformGetItemToIndex"
)
