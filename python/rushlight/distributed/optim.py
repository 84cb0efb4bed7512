"""An optimiser whose state is shared out among the ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import rushlight
from rushlight import Tensor
from rushlight import distributed as dist
from rushlight._unsupported import refuse, unsupported
from rushlight.distributed._world import joined
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook
from rushlight.nn.parallel.distributed import copy_from_rank
from rushlight.optim import Optimizer
from rushlight.utils._pytree import tree_map_only

DistributedOptimizer = unsupported("distributed.optim.DistributedOptimizer")
PostLocalSGDOptimizer = unsupported("distributed.optim.PostLocalSGDOptimizer")


def _options_of(group: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


class _StepForOthers(JoinHook):
    def __init__(self, optimizer: ZeroRedundancyOptimizer) -> None:
        self._optimizer = optimizer

    def main_hook(self) -> None:
        self._optimizer._step()


class ZeroRedundancyOptimizer(Optimizer, Joinable):
    """Each rank steps some whole parameters of a replicated model, and sends them to the others."""

    def __init__(
        self,
        params: Any,
        optimizer_class: type[Optimizer],
        process_group: Any = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            refuse("overlap_with_ddp of ZeroRedundancyOptimizer")
        self.process_group = joined(process_group)
        self.rank, self.world_size = self.process_group.rank(), self.process_group.size()
        self.parameters_as_bucket_view = parameters_as_bucket_view
        self.optim: Any = None
        self._make_optimizer = lambda groups: optimizer_class(groups, **defaults)
        self._owned: list[list[Tensor]] = [[] for _ in range(self.world_size)]
        self._consolidated: dict[int, Any] | None = None
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """The largest parameter goes first, each to the rank that has least."""
        super().add_param_group(param_group)
        loads = [sum(each.numel() for each in owned) for owned in self._owned]
        before = len(self._owned[self.rank])
        for parameter in sorted(param_group["params"], key=lambda each: -each.numel()):
            rank = loads.index(min(loads))
            self._owned[rank].append(parameter)
            loads[rank] += parameter.numel()
        own = _options_of(param_group) | {"params": self._owned[self.rank][before:]}
        if self.optim is None:
            self.optim = self._make_optimizer([own])
            self.defaults = self.optim.defaults
        else:
            self.optim.add_param_group(own)
        param_group.update(_options_of(self.optim.param_groups[-1]))

    def _step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        pairs = [*zip(self.param_groups, self.optim.param_groups)]
        for whole, own in pairs:
            own.update(_options_of(whole))
        loss = self.optim.step(**kwargs) if closure is None else self.optim.step(closure, **kwargs)
        for whole, own in pairs:
            whole.update(_options_of(own))
        for rank, owned in enumerate(self._owned):
            copy_from_rank(owned, self.process_group, rank, counts_writes=True)
        return loss

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        Join.notify_join_context(self)
        return self._step(closure, **kwargs)

    def _numbers(self) -> dict[Tensor, int]:
        parameters = (each for group in self.param_groups for each in group["params"])
        return {each: number for number, each in enumerate(parameters)}

    def consolidate_state_dict(self, to: int = 0) -> None:
        """All ranks call this, and rank `to` can then call `state_dict`."""
        numbers = self._numbers()
        own = {numbers[each]: state for each, state in self.optim.state.items()}
        parts: Any = [None] * self.world_size if self.rank == to else None
        own = tree_map_only(Tensor, lambda x: x.cpu(), own)
        dist.gather_object(own, parts, group=self.process_group, group_dst=to)
        self._consolidated = parts and dict(sorted(pair for part in parts for pair in part.items()))

    def state_dict(self) -> dict[str, Any]:
        """That of the same optimiser in one process, as of the last `consolidate_state_dict`."""
        if self._consolidated is None:
            raise RuntimeError(
                f"the state is not consolidated here; call consolidate_state_dict(to={self.rank}) "
                "on all ranks first"
            )
        return super().state_dict() | {"state": self._consolidated}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "state": {}})
        keys = [key for group in state_dict["param_groups"] for key in group["params"]]
        key_of = {each: keys[number] for each, number in self._numbers().items()}
        groups = [
            _options_of(whole) | {"params": [key_of[each] for each in own["params"]]}
            for whole, own in zip(self.param_groups, self.optim.param_groups)
        ]
        wanted = {key_of[each] for each in self._owned[self.rank]}
        state = {key: each for key, each in state_dict["state"].items() if key in wanted}
        self.optim.load_state_dict({"state": state, "param_groups": groups})

    def join_hook(self, **kwargs: Any) -> JoinHook:
        return _StepForOthers(self)

    @property
    def join_device(self) -> rushlight.device:
        return self.param_groups[0]["params"][0].device

    @property
    def join_process_group(self) -> Any:
        return self.process_group
