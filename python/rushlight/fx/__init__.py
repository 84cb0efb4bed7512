"""Graph capture exists only so that imports succeed."""

from rushlight._unsupported import unsupported

Graph = unsupported("fx.Graph")
GraphModule = unsupported("fx.GraphModule")
Node = unsupported("fx.Node")
Proxy = unsupported("fx.Proxy")
Tracer = unsupported("fx.Tracer")
symbolic_trace = unsupported("fx.symbolic_trace")


def wrap(fn_or_name: object) -> object:
    """Marks a function that tracing should not enter; nothing is traced."""
    return fn_or_name
