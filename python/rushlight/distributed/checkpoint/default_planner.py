"""The options of saving and loading. Subclasses that plan for themselves are not supported."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class DefaultSavePlanner:
    """What several ranks have is always saved by the lowest of them, and plans are not cached."""

    flatten_state_dict: bool = True
    flatten_sharded_tensors: bool = True
    dedup_replicated_tensors: bool | None = None
    dedup_save_to_lowest_rank: bool = False
    enable_plan_caching: bool = False


@dataclass
class DefaultLoadPlanner:
    """With `allow_partial_load`, entries that the checkpoint lacks are left as they are."""

    flatten_state_dict: bool = True
    flatten_sharded_tensors: bool = True
    allow_partial_load: bool = False
