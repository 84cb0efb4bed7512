"""Times collectives, a data-parallel step and an exchange of tokens beside real PyTorch on Gloo.

Each rank runs both libraries in turn, on one thread, and their results are compared first.

usage: USE_RUSHLIGHT=0 python benchmarks/collectives.py [--ranks N] [--rounds N] [--only GLOB]
       [--device cuda]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

Step = Callable[[], Any]
HIDDEN, TOP, EXPERTS = 7168, 8, 64


def all_reduce(lib: Any, rank: int, size: int) -> Step:
    x = lib.full([size // 4], rank + 1.0)

    def step() -> Any:
        lib.distributed.all_reduce(x, lib.distributed.ReduceOp.SUM)
        return x

    return step


def replicated(lib: Any, model: Any) -> Any:
    return lib.nn.parallel.DistributedDataParallel(model)


def sharded(lib: Any, model: Any) -> Any:
    dist = lib.distributed
    mesh = dist.init_device_mesh(next(model.parameters()).device.type, (dist.get_world_size(),))
    for module in [*(each for each in model if [*each.parameters()]), model]:
        import_module(f"{dist.__name__}.fsdp").fully_shard(module, mesh=mesh)
    return model


def train(
    lib: Any, rank: int, wrap: Callable[..., Any], model: Callable[[Any], Any], shape: list[int]
) -> Step:
    lib.manual_seed(0)
    wrapped = wrap(lib, model(lib.nn))
    optimizer = lib.optim.SGD(wrapped.parameters(), lr=1e-3, momentum=0.9)
    x = lib.tensor(np.random.default_rng(rank).normal(size=shape).astype("f4"))

    def step() -> Any:
        optimizer.zero_grad()
        wrapped(x).square().mean().backward()
        optimizer.step()
        gradient = next(wrapped.parameters()).grad
        return gradient.to_local() if wrap is sharded else gradient

    return step


def perceptron(nn: Any) -> Any:
    return nn.Sequential(*(each for _ in range(8) for each in (nn.Linear(1024, 1024), nn.GELU())))


def transformer(nn: Any) -> Any:
    block = partial(nn.TransformerEncoderLayer, 256, 4, 1024, 0.0, "gelu", batch_first=True)
    return nn.Sequential(*(block(norm_first=True) for _ in range(4)))


def exchange_tokens(lib: Any, rank: int, tokens: int) -> Step:
    """Dispatch and then combine: `deep_ep` for rushlight, and `all_to_all_single` for PyTorch."""
    dist, random = lib.distributed, np.random.default_rng(rank)
    world = dist.get_world_size()
    x = lib.tensor(random.integers(-8, 8, (tokens, HIDDEN)).astype("f4")).bfloat16()
    ids = lib.tensor(random.random((tokens, EXPERTS)).argsort()[:, :TOP].copy())
    weights = lib.ones(tokens, TOP)

    def by_hand() -> Any:
        in_rank = ((ids // (EXPERTS // world))[:, :, None] == lib.arange(world)).any(1)
        rows, counts = in_rank.t().nonzero()[:, 1], in_rank.sum(0)
        dist.all_to_all_single(arriving := lib.empty_like(counts), counts)
        sent, received = counts.tolist(), arriving.tolist()
        for each in ids, weights, x:
            arrived = each.new_empty(sum(received), each.shape[1])
            dist.all_to_all_single(arrived, each.index_select(0, rows), received, sent)
        dist.all_to_all_single(answers := x.new_empty(len(rows), HIDDEN), arrived, sent, received)
        return lib.zeros_like(x).index_add_(0, rows, answers)

    if lib.__name__ == "torch":
        return by_hand
    from rushlight import deep_ep

    buffer = deep_ep.Buffer(dist.group.WORLD)

    def step() -> Any:
        per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, EXPERTS)
        arrived = buffer.dispatch(x, None, per_rank, None, in_rank, per_expert, ids, weights)
        return buffer.combine(arrived[0], arrived[4])[0]

    return step


# For each, how many calls make one timing.
WORKLOADS: dict[str, tuple[Callable[[Any, int], Step], int]] = {
    "all_reduce 4 KB": (partial(all_reduce, size=4 << 10), 50),
    "all_reduce 1 MB": (partial(all_reduce, size=1 << 20), 10),
    "all_reduce 64 MB": (partial(all_reduce, size=64 << 20), 1),
    **{
        f"{name} step, {model.__name__}": (partial(train, wrap=wrap, model=model, shape=shape), 1)
        for name, wrap in [("DDP", replicated), ("fully_shard", sharded)]
        for model, shape in [(perceptron, [64, 1024]), (transformer, [4, 64, 256])]
    },
    "dispatch+combine, 128 tokens": (partial(exchange_tokens, tokens=128), 10),
    "dispatch+combine, 1024 tokens": (partial(exchange_tokens, tokens=1024), 1),
}


def bytes_in_training(is_sharded: bool) -> tuple[int, int]:
    """What rushlight's allocator holds after two steps of Adam, and held at most during them."""
    import rushlight

    before = rushlight._C.memory_statistics("cpu")["allocated"]
    model = perceptron(rushlight.nn)
    model = sharded(rushlight, model) if is_sharded else model
    optimizer = rushlight.optim.Adam(model.parameters())
    rushlight._C.reset_peak_memory("cpu")
    for _ in range(2):
        model(rushlight.ones(8, 1024)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    after = rushlight._C.memory_statistics("cpu")
    return after["allocated"] - before, after["peak_allocated"] - before


def run_rank(args: argparse.Namespace) -> None:
    import torch

    import rushlight

    libraries: list[Any] = [rushlight, torch]
    for lib in libraries:
        if args.device == "cuda":
            lib.cuda.set_device(args.rank % lib.cuda.device_count())
            lib.set_default_device("cuda")
        store = f"file://{args.folder}/{lib.__name__}"
        lib.distributed.init_process_group("gloo", store, rank=args.rank, world_size=args.ranks)

    def seconds(step: Step, calls: int) -> float:
        rushlight.distributed.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        if args.device == "cuda":
            torch.cuda.synchronize()  # Both libraries work in one context.
        slowest = rushlight.tensor((time.perf_counter() - start) / calls, device="cpu")
        rushlight.distributed.all_reduce(slowest, rushlight.distributed.ReduceOp.MAX)
        return slowest.item()

    for name, (make, calls) in WORKLOADS.items():
        if not fnmatch(name, args.only):
            continue
        steps = [make(lib, args.rank) for lib in libraries]
        for _ in range(2):
            ours, theirs = (step().float().cpu().numpy() for step in steps)
            assert np.abs(ours - theirs).max() <= 1e-3 * np.abs(theirs).max(), name
        rounds = [[seconds(step, calls) for step in steps] for _ in range(args.rounds)]
        mine, peers = (1e3 * statistics.median(column) for column in zip(*rounds, strict=True))
        if args.rank == 0:
            print(f"{name:32} {mine:9.3f} {peers:9.3f} {peers / mine:8.2f}", flush=True)
    if fnmatch("fully_shard memory", args.only) and args.device == "cpu":
        whole, sharded = bytes_in_training(False), bytes_in_training(True)
        held, peak = (part / total for part, total in zip(sharded, whole, strict=True))
        if args.rank == 0:
            print(f"fully_shard memory, of our unsharded: {held:.1%} held, {peak:.1%} at the peak")
    for lib in libraries:
        lib.distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="*")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rank is not None:
        return run_rank(args)
    print(f"{'median ms':32} {'ours':>9} {'PyTorch':>9} {'speed-up':>8}", flush=True)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *sys.argv, f"--folder={folder}"]
        ranks = [
            subprocess.Popen([*command, f"--rank={i}"], env=environment) for i in range(args.ranks)
        ]
        sys.exit(max(abs(each.wait()) for each in ranks))


if __name__ == "__main__":
    main()
