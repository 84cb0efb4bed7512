"""Masks for weights. A pruned `<name>` is the parameter `<name>_orig` times `<name>_mask`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.utils._derived import DerivingHook
from rushlight.nn.utils.convert_parameters import parameters_to_vector


def _checked_amount(amount: Any) -> Any:
    """An integer is a count, and any other number a share."""
    if not isinstance(amount, Real):
        raise TypeError(f"the amount to prune must be a number, but is {amount!r}")
    if float(amount) < 0 or (float(amount) > 1 and not isinstance(amount, Integral)):
        raise ValueError(f"the amount to prune must be a count or a share, but is {amount}")
    return amount


def _count(amount: Any, total: int) -> int:
    count = int(amount) if isinstance(amount, Integral) else round(amount * total)
    if count > total:
        raise ValueError(f"cannot prune {count} of {total}")
    return count


def _scores(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise AssertionError(f"importance_scores must have the shape {list(tensor.shape)}")
    return (tensor if importance_scores is None else importance_scores).detach()


def _channels(tensor: Tensor, dim: int) -> Tensor:
    """One row for each slice along `dim`."""
    if tensor.ndim < 2:
        raise ValueError(f"structured pruning needs 2 or more dimensions: {list(tensor.shape)}")
    return tensor.movedim(dim, 0).flatten(1)


def _without_lowest(mask: Tensor, dim: int, scores: Tensor, amount: Any) -> Tensor:
    """`mask`, with zeros in the slices along `dim` that have the lowest of the `scores`."""
    lowest = scores.topk(_count(amount, len(scores)), largest=False).indices
    return mask.index_fill(dim, lowest.to(mask.device), 0)


class BasePruningMethod(DerivingHook, ABC):
    """A subclass defines `compute_mask`, and a `PRUNING_TYPE` that says what a later pruning sees:

    the remaining entries ("unstructured"), the remaining slices ("structured") or all ("global").
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._tensor_name

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` with more zeros, chosen by the scores `t`."""

    def compute_weight(self, module: Module) -> Tensor:
        return self.apply_mask(module)

    def apply_mask(self, module: Module) -> Tensor:
        original = getattr(module, f"{self.name}_orig")
        return original * getattr(module, f"{self.name}_mask").to(original.dtype)

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prunes on top of any earlier pruning. The other arguments are the constructor's."""
        method, weight = cls(*args, **kwargs), getattr(module, name)
        method._tensor_name = name
        scores, key = _scores(weight, importance_scores), BasePruningMethod._key_in(module, name)
        if key is None:
            original = module.get_parameter(name)
            mask = method.compute_mask(scores, rushlight.ones_like(original))
            delattr(module, name)
            module.register_parameter(f"{name}_orig", original)
        else:
            earlier = module._forward_pre_hooks[key]
            history = earlier if isinstance(earlier, PruningContainer) else [earlier]
            method = PruningContainer(*history, method)
            mask = method.compute_mask(scores, getattr(module, f"{name}_mask").clone())
            del module._forward_pre_hooks[key]
        module.register_buffer(f"{name}_mask", mask)
        module.register_forward_pre_hook(method)
        method(module, ())
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of `t`."""
        start = rushlight.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), start)

    def remove(self, module: Module) -> None:
        """Writes the zeros into the parameter, which gets its name back."""
        original = module.get_parameter(f"{self.name}_orig")
        original.data = self.apply_mask(module).detach()
        for part in ("orig", "mask"):
            delattr(module, f"{self.name}_{part}")
        setattr(module, self.name, original)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order. The last one makes the next mask."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"a {type(method).__name__} is not a pruning method")
        if vars(self).setdefault("_tensor_name", method.name) != method.name:
            raise ValueError(f"a method for '{method.name}' cannot join those for '{self.name}'")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return _mask_of_remainder(self[-1], t, default_mask)


def _mask_of_remainder(method: Any, scores: Tensor, mask: Tensor) -> Tensor:
    remainder: Any = ...
    if method.PRUNING_TYPE == "unstructured":
        remainder = mask == 1
    elif method.PRUNING_TYPE == "structured":
        remainder = (
            *[slice(None)] * (method.dim % mask.ndim),
            _channels(mask, method.dim).any(1).bool(),
        )
    elif method.PRUNING_TYPE != "global":
        raise ValueError(f"there is no PRUNING_TYPE {method.PRUNING_TYPE!r}")
    result = mask.to(scores.dtype, copy=True)
    result[remainder] = method.compute_mask(scores[remainder], mask[remainder]).to(result.dtype)
    return result


class Identity(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class _Unstructured(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked_amount(amount)

    def _cut(self, mask: Tensor, scores: Tensor) -> Tensor:
        return _without_lowest(mask.flatten(), 0, scores.flatten(), self.amount).view(mask.shape)


class RandomUnstructured(_Unstructured):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if not _count(self.amount, t.numel()):
            return default_mask.clone()
        return self._cut(default_mask, -rushlight.rand_like(t))


class L1Unstructured(_Unstructured):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._cut(default_mask, t.abs())


class RandomStructured(BasePruningMethod):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        self.amount, self.dim = _checked_amount(amount), dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if not _count(self.amount, slices := len(_channels(t, self.dim))):
            return default_mask
        return _without_lowest(default_mask, self.dim, rushlight.rand(slices), self.amount)


class LnStructured(BasePruningMethod):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        self.amount, self.n, self.dim = _checked_amount(amount), n, dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        lengths = _channels(t, self.dim).norm(self.n, 1)
        return _without_lowest(default_mask, self.dim, lengths, self.amount)


class CustomFromMask(BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != t.shape:
            raise AssertionError(f"the mask has shape {list(self.mask.shape)}, not {list(t.shape)}")
        return self.mask.to(default_mask.dtype) * default_mask


def identity(module: Module, name: str) -> Module:
    """Sets pruning up with a mask of ones."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: Module, name: str, amount: float) -> Module:
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(
    module: Module, name: str, amount: float, importance_scores: Tensor | None = None
) -> Module:
    """Prunes the entries nearest to zero."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: Module, name: str, amount: float, dim: int) -> Module:
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: Module, name: str, amount: float, n: Any, dim: int, importance_scores: Any = None
) -> Module:
    """Prunes the slices along `dim` that have the smallest `n`-norm."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: Module, name: str, mask: Tensor) -> Module:
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prunes several tensors as if they were one."""
    method, places = pruning_method(**kwargs), [(module, name) for module, name in parameters]
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global pruning needs an unstructured method: {pruning_method.__name__}")
    given: dict[Any, Tensor] = importance_scores or {}
    scores = [_scores(getattr(*place), given.get(place)) for place in places]
    masks = [
        getattr(module, f"{name}_mask", rushlight.ones_like(score))
        for (module, name), score in zip(places, scores)
    ]
    joined = _mask_of_remainder(method, *map(parameters_to_vector, (scores, masks)))
    parts = joined.split([score.numel() for score in scores])
    for (module, name), part, score in zip(places, parts, scores):
        custom_from_mask(module, name, part.view(score.shape))


def remove(module: Module, name: str) -> Module:
    """Makes the pruning permanent."""
    BasePruningMethod._unhook(module, name).remove(module)
    return module


def is_pruned(module: Module) -> bool:
    hooks = (hook for part in module.modules() for hook in part._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
