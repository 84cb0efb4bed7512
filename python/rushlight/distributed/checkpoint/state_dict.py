"""State dicts whose keys are the names of parameters, however the model is wrapped or sharded."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import rushlight
from rushlight import Tensor, nn
from rushlight import distributed as dist
from rushlight._unsupported import refuse
from rushlight.distributed.algorithms._checkpoint.checkpoint_wrapper import _CHECKPOINT_PREFIX
from rushlight.distributed.tensor import DTensor, distribute_tensor
from rushlight.optim import SGD, Optimizer
from rushlight.optim._first_order import FirstOrder
from rushlight.utils._pytree import tree_map_only

_Optimizers: TypeAlias = Optimizer | Iterable[Optimizer]


@dataclass
class StateDictOptions:
    """With both `full_state_dict` and `cpu_offload`, only rank 0 gets the state."""

    full_state_dict: bool = False
    cpu_offload: bool = False
    ignore_frozen_params: bool = False
    keep_submodule_prefixes: bool = True
    strict: bool = True
    broadcast_from_rank0: bool = False
    flatten_optimizer_state_dict: bool = False


def _checked(options: StateDictOptions | None, submodules: object = None) -> StateDictOptions:
    options = options or StateDictOptions()
    if submodules:
        refuse("submodules in a distributed state dict")
    if options.broadcast_from_rank0 and not options.full_state_dict:
        raise ValueError("broadcast_from_rank0 needs full_state_dict")
    return options


def _plain_names(model: nn.Module, names: Iterable[str]) -> dict[str, str]:
    """Each name without what DistributedDataParallel and checkpoint wrappers put in it."""
    wrappers = [
        f"{path}.".lstrip(".").replace(_CHECKPOINT_PREFIX, "")
        for path, each in model.named_modules()
        if isinstance(each, nn.parallel.DistributedDataParallel)
    ]
    plain = {}
    for name in names:
        plain[name] = name.replace(_CHECKPOINT_PREFIX, "")
        for prefix in reversed(wrappers):
            if plain[name].startswith(prefix + "module."):
                plain[name] = prefix + plain[name][len(prefix + "module.") :]
    return plain


def _exported(state: dict[str, Any], options: StateDictOptions) -> dict[str, Any]:
    is_kept = not (options.full_state_dict and options.cpu_offload and dist.is_initialized())
    is_kept = is_kept or dist.get_rank() == 0

    def export(tensor: Tensor) -> Tensor | None:
        if options.full_state_dict and isinstance(tensor, DTensor):
            tensor = tensor.full_tensor()
        return None if not is_kept else tensor.cpu() if options.cpu_offload else tensor

    state = tree_map_only(Tensor, export, state)
    return state if is_kept else {}


def _from_first_rank(state: dict[str, Any], options: StateDictOptions) -> dict[str, Any]:
    if not (options.broadcast_from_rank0 and dist.is_initialized()):
        return state
    dist.broadcast_object_list(given := [tree_map_only(Tensor, lambda x: x.cpu(), state)])
    return given[0]


def _placed_like(value: Any, model: Any) -> Any:
    """A whole tensor that belongs to a sharded one is sharded too."""
    if isinstance(value, DTensor) or not isinstance(value, Tensor):
        return value
    if not isinstance(model, DTensor) or value.shape != model.shape:
        return value
    return distribute_tensor(
        value.detach(), model.device_mesh, model.placements, src_data_rank=None
    )


def _frozen(model: nn.Module, options: StateDictOptions) -> set[str]:
    named = model.named_parameters(remove_duplicate=False) if options.ignore_frozen_params else ()
    return {name.replace(_CHECKPOINT_PREFIX, "") for name, each in named if not each.requires_grad}


def get_model_state_dict(
    model: nn.Module, *, submodules: object = None, options: StateDictOptions | None = None
) -> dict[str, Any]:
    options, state = _checked(options, submodules), model.state_dict()
    names, frozen = _plain_names(model, state), _frozen(model, options)
    return _exported(
        {names[key]: each for key, each in state.items() if key not in frozen}, options
    )


def set_model_state_dict(
    model: nn.Module, model_state_dict: dict[str, Any], *, options: StateDictOptions | None = None
) -> Any:
    options, current = _checked(options), model.state_dict()
    keys = {plain: key for key, plain in _plain_names(model, current).items()}
    state = {key: current[key] for key in _frozen(model, options)}
    for name, value in _from_first_rank(model_state_dict, options).items():
        key = keys.get(name, name)
        state[key] = _placed_like(value, current.get(key))
    is_meta = any(isinstance(each, Tensor) and each.is_meta for each in current.values())
    return model.load_state_dict(state, strict=options.strict, assign=is_meta)


def _listed(optimizers: _Optimizers) -> list[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else list(optimizers)


def _parameter_names(model: nn.Module, optimizer: Optimizer) -> list[tuple[str, Tensor]]:
    """In the order in which the optimiser's state dict numbers them."""
    named = dict(model.named_parameters())
    names = {named[key]: plain for key, plain in _plain_names(model, named).items()}
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    if not all(each in names for each in parameters):
        raise ValueError("the optimiser has a parameter that is not the model's")
    return [(names[each], each) for each in parameters]


def _start_state(optimizer: Optimizer) -> None:
    """Gives a new optimiser the tensors that a checkpoint is loaded into."""
    groups = optimizer.param_groups
    trained = [(each, group) for group in groups for each in group["params"] if each.requires_grad]
    if isinstance(optimizer, FirstOrder):
        with rushlight.no_grad():
            for parameter, group in trained:
                optimizer._state_of(parameter, group)
    elif not optimizer.state and all(each.grad is None for each, _ in trained):
        # Only a step makes the state of an optimiser that we do not know.
        rates = [group["lr"] for group in groups]
        try:
            for parameter, group in trained:
                parameter.grad, group["lr"] = rushlight.zeros_like(parameter), group["lr"] * 0
            optimizer.step()
        finally:
            optimizer.zero_grad()
            for group, rate in zip(groups, rates):
                group["lr"] = rate


def get_optimizer_state_dict(
    model: nn.Module,
    optimizers: _Optimizers,
    *,
    submodules: object = None,
    options: StateDictOptions | None = None,
) -> dict[str, Any]:
    options = _checked(options, submodules)
    merged: dict[str, Any] = {"state": {}, "param_groups": []}
    for optimizer in _listed(optimizers):
        _start_state(optimizer)
        named, own = _parameter_names(model, optimizer), optimizer.state_dict()
        for number, state in own["state"].items():
            name, parameter = named[number]
            if isinstance(optimizer, SGD) and state.get("momentum_buffer") is None:
                state = {"momentum_buffer": rushlight.zeros_like(parameter)}
            merged["state"][name] = state
        for group in own["param_groups"]:
            merged["param_groups"].append(
                group | {"params": [named[i][0] for i in group["params"]]}
            )
    return _exported(_flat(merged) if options.flatten_optimizer_state_dict else merged, options)


def _flat(nested: dict[str, Any]) -> dict[str, Any]:
    """Each parameter has its own copy of its group's options, so ranks may group differently."""
    groups = {name: group for group in nested["param_groups"] for name in group["params"]}
    return {
        f"{part}.{name}.{key}": value
        for part, entries in [("state", nested["state"]), ("param_groups", groups)]
        for name, entry in entries.items()
        for key, value in entry.items()
        if key != "params"
    }


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    parts: dict[str, dict[str, Any]] = {"state": {}, "param_groups": {}}
    for path, value in flat.items():
        part, _, rest = path.partition(".")
        name, _, key = rest.rpartition(".")
        parts[part].setdefault(name, {})[key] = value
    groups = [options | {"params": [name]} for name, options in parts["param_groups"].items()]
    return {"state": parts["state"], "param_groups": groups}


def set_optimizer_state_dict(
    model: nn.Module,
    optimizers: _Optimizers,
    optim_state_dict: dict[str, Any],
    *,
    options: StateDictOptions | None = None,
) -> None:
    """Unless `strict`, a parameter that the state dict does not know starts afresh."""
    options = _checked(options)
    given = _from_first_rank(optim_state_dict, options)
    given = given if "param_groups" in given else _nested(given)
    saved_groups = {name: group for group in given["param_groups"] for name in group["params"]}
    for optimizer in _listed(optimizers):
        named = _parameter_names(model, optimizer)
        if options.strict and (missing := [name for name, _ in named if name not in saved_groups]):
            raise RuntimeError(f"the optimiser's state dict knows nothing of {missing}")
        state = {
            number: {
                key: _placed_like(each, parameter) for key, each in given["state"][name].items()
            }
            for number, (name, parameter) in enumerate(named)
            if name in given["state"]
        }
        groups = []
        for own in optimizer.state_dict()["param_groups"]:
            saved = (saved_groups.get(named[number][0]) for number in own["params"])
            groups.append(own | next(filter(None, saved), {}) | {"params": own["params"]})
        optimizer.load_state_dict({"state": state, "param_groups": groups})


def get_state_dict(
    model: nn.Module,
    optimizers: _Optimizers,
    *,
    submodules: object = None,
    options: StateDictOptions | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    return (
        get_model_state_dict(model, submodules=submodules, options=options),
        get_optimizer_state_dict(model, optimizers, options=options),
    )


def set_state_dict(
    model: nn.Module,
    optimizers: _Optimizers,
    *,
    model_state_dict: dict[str, Any],
    optim_state_dict: dict[str, Any],
    options: StateDictOptions | None = None,
) -> Any:
    set_optimizer_state_dict(model, optimizers, optim_state_dict, options=options)
    return set_model_state_dict(model, model_state_dict, options=options)
