"""Modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.nn import Module
from rushlight.nn.modules.batchnorm import _BatchNorm

State = Mapping[str, Tensor]


def _merged(states: State | Sequence[State]) -> dict[str, Tensor]:
    if isinstance(states, Mapping):
        return dict(states)
    if not isinstance(states, Sequence) or not all(isinstance(each, Mapping) for each in states):
        raise ValueError("functional_call takes a dict of tensors, or a sequence of such dicts")
    merged = {name: tensor for state in states for name, tensor in state.items()}
    if len(merged) < sum(map(len, states)):
        raise ValueError("functional_call: a name appears in more than one dict")
    return merged


def _own_state(module: Module) -> dict[str, Tensor]:
    state: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    return state | dict(module.named_buffers(remove_duplicate=False))


def _with_tied_names(given: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, Tensor]:
    """`given`, with each value under every name of the tensor that it replaces."""
    replacements: dict[int, Tensor] = {}
    for name in given.keys() & own.keys():
        if replacements.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ValueError(f"functional_call: {name!r} is tied to a name that has another value")
    return given | {name: replacements[id(x)] for name, x in own.items() if id(x) in replacements}


def _table_of(module: Module, path: str) -> tuple[dict[str, Any], str]:
    """The dict that holds the tensor at `path`, and its key there."""
    owner_path, _, key = path.rpartition(".")
    owner = module.get_submodule(owner_path)
    tables: Iterable[dict[str, Any]] = (owner._parameters, owner._buffers)
    return next((table for table in tables if key in table), vars(owner)), key


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: State | Sequence[State],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with the given tensors in place of its own, which are then put back.

    With `strict`, the names must be exactly those of the module's parameters and buffers.
    """
    given, own = _merged(parameter_and_buffer_dicts), _own_state(module)
    if tie_weights:
        given = _with_tied_names(given, own)
    if strict and given.keys() != own.keys():
        unexpected, missing = sorted(given.keys() - own.keys()), sorted(own.keys() - given.keys())
        raise RuntimeError(f"functional_call: unexpected keys {unexpected}, missing keys {missing}")
    positional = () if args is None else args if isinstance(args, tuple) else (args,)
    absent = object()
    replaced = []
    try:
        for name, tensor in given.items():
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"functional_call: {name!r} is a {type(tensor).__name__}")
            table, key = _table_of(module, name)
            replaced.append((table, key, table.get(key, absent)))
            table[key] = tensor
        return module(*positional, **(kwargs or {}))
    finally:
        for table, key, original in reversed(replaced):
            if original is absent:
                del table[key]
            else:
                table[key] = original


def _stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
    stacked = {}
    for name in states[0]:
        members = [state[name] for state in states]
        if len({member.requires_grad for member in members}) > 1:
            raise RuntimeError(f"stack_module_state: only some of the {name!r} require grad")
        whole = _C.functions["stack"]([member.detach() for member in members])
        stacked[name] = whole.requires_grad_(members[0].requires_grad)
    return stacked


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state needs modules of one class and in one training mode")
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Stops batch norms from keeping running statistics, which `vmap` cannot update."""
    for module in root.modules():
        if isinstance(module, _BatchNorm):
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
