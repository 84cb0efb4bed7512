"""Transforms of functions on tensors. They nest in any order."""

from rushlight.func._derivatives import grad, grad_and_value, jvp, linearize, vjp
from rushlight.func._jacobians import hessian, jacfwd, jacrev
from rushlight.func._modules import (
    functional_call,
    replace_all_batch_norm_modules_,
    stack_module_state,
)
from rushlight.func._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]
