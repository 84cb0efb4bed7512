"""NCCL groups of two ranks, which can share one GPU only if NCCL_HOSTID makes them strangers."""

import os
from unittest.mock import patch

import numpy as np
import pytest
from on_ranks import close, on_ranks
from small_models import batch, network, same_gradients

import rushlight as torch
from rushlight import distributed as dist
from rushlight.distributed.fsdp import fully_shard

on_two = on_ranks(2)
needs_nccl = pytest.mark.skipif(not dist.is_nccl_available(), reason="needs a GPU and NCCL")


def nccl_group(rank):
    os.environ["NCCL_HOSTID"] = f"host-{rank}"
    torch.cuda.set_device(rank % torch.cuda.device_count())
    return dist.new_group(backend="nccl")


def check_messages(rank, group):
    other = 1 - rank

    def values(sender, size, device="cuda"):
        return torch.tensor(np.arange(size, dtype="f4") * (1 + sender), device=device)

    # Both send first, and receive in another order.
    sizes = [0, 3, 5000]
    sends = [dist.isend(values(rank, size), other, group, tag=size) for size in sizes]
    for size in reversed(sizes):
        assert (
            dist.recv(room := torch.empty(2 * size, device="cuda")[::2], None, group, size) == other
        )
        close(room, values(other, size))
    for work in sends:
        work.wait()

    # A message follows its stream's work, and the memory may be used again once it is waited for.
    sent, room = torch.zeros(5000, device="cuda"), torch.empty(5000, device="cuda")
    ready = values(rank, 5000)
    torch.cuda._sleep(10**7)
    ops = [dist.P2POp(dist.isend, sent.copy_(ready), other, group)]
    for work in dist.batch_isend_irecv([*ops, dist.P2POp(dist.irecv, room, other, group)]):
        work.wait()
    sent.zero_()
    close(room, values(other, 5000))

    for size in 3, 5000:
        for source, target in ("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda"):
            if rank == 0:
                dist.send(values(0, size + 1, source), 1, group)
                dist.send(values(0, size, source), 1, group)
                continue
            with pytest.raises(RuntimeError, match="expected"):
                dist.recv(room := torch.empty(size, device=target), 0, group)
            dist.recv(room, 0, group)
            close(room, values(0, size))


@on_two
def test_messages_within_one_gpu_go_through_the_host(rank, world):
    with patch("rushlight.distributed._backends.load_nccl"):
        check_messages(rank, dist.new_group(backend="nccl"))


@needs_nccl
@on_two
def test_messages_between_gpus(rank, world):
    check_messages(rank, nccl_group(rank))


@needs_nccl
@on_two
def test_collectives_and_sharded_training(rank, world):
    group, both = nccl_group(rank), np.arange(12, dtype="f4").reshape(2, 6)
    x = torch.tensor(both[rank], device="cuda")
    dist.all_reduce(total := x.clone(), group=group)
    close(total, both.sum(0))
    dist.broadcast(copy := x.clone(), 1, group)
    close(copy, both[1])
    dist.all_gather_into_tensor(whole := x.new_empty(2, 6), x, group)
    close(whole, both)
    dist.reduce_scatter_tensor(part := x.new_empty(3), x, dist.ReduceOp.MAX, group)
    close(part, both[1, 3 * rank :][:3])
    dist.all_to_all_single(
        part := x.new_empty([2, 10][rank]), x, [[1, 1], [5, 5]][rank], [1, 5], group
    )
    close(part, np.split(both, [1], 1)[rank].ravel())

    mesh, sharded, reference = dist.DeviceMesh.from_group(group, "cuda"), network(), network()
    for module in sharded[0], sharded[2], sharded:
        fully_shard(module, mesh=mesh)
    replicated = torch.nn.parallel.DistributedDataParallel(network().cuda(), process_group=group)
    for step in range(2):
        (reference(batch(step)[0]).square().sum() / world).backward()
        for model in sharded, replicated:
            model(batch(step, rank, world)[0].cuda()).square().sum().backward()
            same_gradients(model, reference, 1e-4)
