"""Converts between a distributed checkpoint and a file of `torch.save`, in one process."""

from __future__ import annotations

import argparse
import os
from typing import Any

import rushlight
from rushlight.distributed.checkpoint._transfer import load, save
from rushlight.distributed.checkpoint.filesystem import FileSystemReader
from rushlight.distributed.checkpoint.metadata import TensorStorageMetadata

_Path = str | os.PathLike[str]


def _with_lists(node: Any) -> Any:
    """Only the items of a list have numbers in their paths."""
    if not isinstance(node, _Branch):
        return node
    if node and all(isinstance(key, int) for key in node):
        return [_with_lists(node.get(index)) for index in range(max(node) + 1)]
    return {key: _with_lists(each) for key, each in node.items()}


class _Branch(dict[Any, Any]):
    pass


def dcp_to_torch_save(dcp_checkpoint_dir: _Path, torch_save_path: _Path) -> None:
    metadata = FileSystemReader(dcp_checkpoint_dir).read_metadata()
    flat = {
        name: rushlight.empty(stored.size, dtype=stored.properties.dtype, device="cpu")
        if isinstance(stored, TensorStorageMetadata)
        else None
        for name, stored in metadata.state_dict_metadata.items()
    }
    load(flat, checkpoint_id=dcp_checkpoint_dir, no_dist=True)
    root = _Branch()
    for name, value in flat.items():
        node, (*parents, last) = root, (metadata.planner_data or {}).get(name, [name])
        for key in parents:
            node = node.setdefault(key, _Branch())
        node[last] = value
    rushlight.save(_with_lists(root), torch_save_path)


def torch_save_to_dcp(torch_save_path: _Path, dcp_checkpoint_dir: _Path) -> None:
    """Unpickles the file without restrictions, so convert only what you trust."""
    state = rushlight.load(torch_save_path, "cpu", weights_only=False)
    save(state, checkpoint_id=dcp_checkpoint_dir, no_dist=True)


def main() -> None:
    modes = {"dcp_to_torch": dcp_to_torch_save, "torch_to_dcp": torch_save_to_dcp}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("src")
    parser.add_argument("dst")
    args = parser.parse_args()
    modes[args.mode](args.src, args.dst)


if __name__ == "__main__":
    main()
