"""The `zero_grad` of modules and of optimisers."""

from collections.abc import Iterable

from rushlight._C import Tensor


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    """Drops each gradient, or else zeroes it in place and cuts it off from its history."""
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif (grad := parameter.grad) is not None:
            (grad.requires_grad_(False) if grad.is_leaf else grad.detach_()).zero_()
