"""Replicated and pipelined training on two ranks, against the same training in one process."""

import copy
import functools

from on_ranks import close, on_ranks
from pytest import raises
from small_models import Branches, batch, loss, network, same_gradients, same_parameters, train

import rushlight as torch
from rushlight import distributed as dist
from rushlight import nn
from rushlight.distributed.algorithms.ddp_comm_hooks import default_hooks
from rushlight.distributed.fsdp import fully_shard
from rushlight.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from rushlight.nn.parallel import DistributedDataParallel as DDP
from rushlight.utils.checkpoint import checkpoint

on_two = on_ranks(2)


@on_two
def test_training(rank, world):
    reference = train(network())
    for options in {}, {"bucket_cap_mb": 1e-4}, {"static_graph": True}:
        same_parameters(train(DDP(network(seed=rank), **options), rank, world), reference)
    same_parameters(train(copy.deepcopy(DDP(network())), rank, world), reference)


@on_two
def test_a_gradient_of_none_counts_as_zero(rank, world):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, first, second):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient, torch.ones(2) if rank == 0 else None, None

    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network()
            self.first, self.second = (nn.Parameter(torch.ones(2)) for _ in range(2))

        def forward(self, x):
            return Scale.apply(self.network(x), self.first, self.second)

    for finds_unused in False, True:
        model, reference = DDP(Scaled(), find_unused_parameters=finds_unused), network()
        for step in range(2):
            loss(model, step, rank, world).backward()
            loss(reference, step).backward()
        same_gradients(model.module.network, reference)
        close(model.module.first.grad, [1, 1])
        unused = model.module.second.grad
        assert unused is None if finds_unused else unused.tolist() == [0, 0]


@on_two
def test_two_ranks_swap_what_they_reduce(rank, world):
    for size in 20_000, 1 << 19, (1 << 19) + 1:
        dist.all_reduce(x := torch.arange(size) % 1000 * (rank + 1.0), dist.ReduceOp.AVG)
        close(x, torch.arange(size) % 1000 * 1.5)


@on_two
def test_buckets_leave_while_backward_runs(rank, world):
    model, events = DDP(network(), bucket_cap_mb=1e-6), []

    def hook(group, bucket):
        events.append([tuple(each.shape) for each in bucket.gradients()])
        return default_hooks.allreduce_hook(group, bucket)

    def watch(module, inputs, output):
        output.register_hook(lambda _: events.append("first layer"))

    model.register_comm_hook(None, hook)
    model.module[0].register_forward_hook(watch)
    loss(model, 0, rank, world).backward()
    assert (events.index("first layer"), len(events)) == (4, 7)
    loss(reference := network(), 0).backward()
    same_gradients(model, reference)

    model = DDP(network())
    model.register_comm_hook(None, default_hooks.bf16_compress_hook)
    loss(model, 0, rank, world).backward()
    same_gradients(model, reference, 2**-6)


@on_two
def test_no_sync_and_what_users_keep(rank, world):
    model, alone, reference, seen = DDP(network()), network(), network(), []
    loss(model, 5, rank, world).backward()
    kept = model.module[0].weight.grad
    before = kept.clone()
    model.zero_grad()
    with model.no_sync():
        loss(model, 0, rank, world).backward()
    loss(alone, 0, rank, world).backward()
    same_gradients(model, alone)
    own = model.module[2].bias.grad
    loss(model, 1, rank, world).backward()
    (loss(reference, 0) + loss(reference, 1)).backward()
    same_gradients(model, reference)
    assert model.module[2].bias.grad is own

    model.zero_grad()
    model.module[0].bias.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone()))
    loss(model, 0, rank, world).backward()
    close(seen[0], alone[0].bias.grad)
    close(kept, before)


@on_two
def test_what_a_hook_does_to_grad_is_averaged(rank, world):
    def triple(parameter):
        parameter.grad.mul_(3)

    model, reference = DDP(network()), network()
    for each in model.module, reference:
        each[0].bias.register_post_accumulate_grad_hook(triple)
    for step in range(2):
        loss(model, step, rank, world).backward()
        loss(reference, step).backward()
    same_gradients(model, reference)


@on_two
def test_unused_parameters(rank, world):
    model, reference = DDP(Branches(), find_unused_parameters=True, bucket_cap_mb=1e-4), Branches()
    for step in range(3):
        loss(functools.partial(model, branch=rank * step % 2), step, rank, world).backward()
        for other in range(world):
            (loss(reference.branches[other * step % 2], step, other, world) / world).backward()
        same_gradients(model, reference)

    strict = functools.partial(DDP(Branches()), branch=0)
    loss(strict, 0).backward()
    with raises(RuntimeError, match="branches.1.0.weight.*find_unused_parameters"):
        loss(strict, 0)


@on_two
def test_checkpoints_that_share_a_parameter(rank, world):
    class Twice(nn.Module):
        def __init__(self, reentrant):
            super().__init__()
            self.rest, self.shared, self.reentrant = network(), nn.Linear(3, 3), reentrant

        def forward(self, x):
            x = self.rest(x)
            for _ in range(2):
                x = checkpoint(self.shared, x, use_reentrant=self.reentrant)
            return x

    reference = train(Twice(False))
    same_parameters(train(DDP(Twice(False)), rank, world), reference)
    same_parameters(train(DDP(Twice(True), static_graph=True), rank, world), reference)
    with raises(RuntimeError, match="shared.*after its bucket was sent"):
        train(DDP(Twice(True)), rank, world)


@on_two
def test_what_cannot_be_wrapped(rank, world):
    with raises(RuntimeError, match=r"weight is torch.float32 \[2, \d\]"):
        DDP(nn.Linear(2 + rank, 2))
    with raises(RuntimeError, match="requires grad"):
        DDP(nn.Tanh())
    with raises(ValueError, match="device_ids"):
        DDP(network(), device_ids=[0])
    with raises(RuntimeError, match="changed after it was wrapped"):
        model = DDP(nn.Linear(2, 2))
        model.module.bias.data = torch.ones(1)
        model(torch.ones(2)).sum().backward()
    DDP(plain := network())(batch(0)[0])  # A wrapper that is gone takes its hooks along.
    loss(plain, rank).backward()
    loss(reference := network(), rank).backward()
    same_gradients(plain, reference)


@on_two
def test_batch_norm_and_buffers(rank, world):
    def normalized():
        return nn.Sequential(*network()[:2], nn.BatchNorm1d(10), *network()[2:])

    x, y = batch(0)
    for split in 3, 0:
        own = slice(split) if rank == 0 else slice(split, None)
        model, reference = DDP(nn.SyncBatchNorm.convert_sync_batchnorm(normalized())), normalized()
        ((model(x[own]) - y[own]).square().sum() * world).backward()
        (reference(x) - y).square().sum().backward()
        same_gradients(model, reference, 1e-4)
        for actual, expected in zip(model.buffers(), reference.buffers(), strict=True):
            close(actual, expected, 1e-5)

    model, first = DDP(normalized()), normalized()
    (loss(model, 0, rank, world) + loss(model, 1, rank, world)).backward()
    loss(first, 0, 0, world), loss(first, 1, 0, world)
    close(model.eval()(x), first.eval()(x), 1e-5)


@on_two
def test_the_sampler_knows_its_rank(rank, world):
    sampler = torch.utils.data.DistributedSampler(range(5), shuffle=False)
    assert list(sampler) == [[0, 2, 4], [1, 3, 0]][rank]


@on_two
def test_pipelines(rank, world):
    layers, reference, (x, y) = [slice(2), slice(2, 5)][rank], network(), batch(0)
    loss(reference, 0).backward()
    alone, _ = dist.new_subgroups(1)
    for kind, expected_order, wrap in [
        (ScheduleGPipe, "FFFFBBBB", lambda part: part),
        (Schedule1F1B, ["FFBFBFBB", "FBFBFBFB"][rank], lambda part: DDP(part, process_group=alone)),
        (Schedule1F1B, None, lambda part: fully_shard(part, mesh=dist.DeviceMesh("cpu", [rank]))),
    ]:
        part, losses, order = network()[layers], [], []
        part.register_forward_pre_hook(lambda *_, order=order: order.append("F"))
        part[0].weight.register_hook(lambda _, order=order: order.append("B"))
        schedule = kind(PipelineStage(wrap(part), rank, world, "cpu"), 4, nn.functional.mse_loss)
        output = schedule.step(target=y, losses=losses) if rank else schedule.step(x)
        assert expected_order in (None, "".join(order))
        if rank == 1:
            close(output, reference(x), 1e-5)
            close(sum(losses) / 4, loss(reference, 0), 1e-5)
        output = schedule.eval(target=y) if rank else schedule.eval(x)
        assert (output is None) == (rank == 0)
        same_gradients(part, reference[layers])
    part.zero_grad()  # After an evaluation, the sharded stage still reduces gradients by itself.
    part(torch.ones(1, part[0].in_features)).sum().backward()
    assert all(each.grad is not None for each in part.parameters())
