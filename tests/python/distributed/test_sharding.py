"""DTensors and sharded training on four ranks, against plain tensors in one process."""

import copy
import functools
import itertools
import os
import typing

import numpy as np
from on_ranks import close, on_ranks
from pytest import raises
from small_models import (
    Branches,
    adam,
    batch,
    loss,
    network,
    same_gradients,
    same_parameters,
    train,
)

import rushlight as torch
from rushlight import distributed as dist
from rushlight import nn
from rushlight.distributed import checkpoint as dcp
from rushlight.distributed.checkpoint import state_dict as states
from rushlight.distributed.device_mesh import init_device_mesh
from rushlight.distributed.fsdp import (
    CPUOffloadPolicy,
    FSDPModule,
    MixedPrecisionPolicy,
    fully_shard,
)
from rushlight.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from rushlight.distributed.tensor import parallel as tp
from rushlight.distributed.tensor.placement_types import _StridedShard
from rushlight.nn import functional as F
from rushlight.utils.checkpoint import checkpoint

on_four = on_ranks(4)
PLACEMENTS = Shard(0), Shard(1), Replicate(), Partial()


def numbers(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).uniform(0.5, 2, shape).astype("f4"))


def spread(whole, mesh, placements):
    """Of a sum, every rank gets a different share."""
    own = whole
    for dim, placement in enumerate(placements):
        count, index = mesh.size(dim), mesh.get_local_rank(dim)
        if placement.is_partial():
            own = own * ((index + 1) / (count * (count + 1) / 2))
        elif placement.is_shard():
            chunks = own.chunk(count, placement.dim)
            own = chunks[index] if index < len(chunks) else own.narrow(placement.dim, 0, 0)
    return DTensor.from_local(own.clone(), mesh, placements, shape=whole.shape)


@on_four
def test_meshes(rank, world):
    mesh = init_device_mesh("cpu", (2, 1, 2), mesh_dim_names=("a", "b", "c"))
    assert mesh.get_coordinate() == (rank // 2, 0, rank % 2)
    assert dist.get_process_group_ranks(mesh.get_group("a")) == [rank % 2, rank % 2 + 2]
    assert mesh["b", "c"].mesh.tolist() == [[rank // 2 * 2, rank // 2 * 2 + 1]]
    assert mesh["a", "c"]._flatten("both") == mesh["both"] and mesh["both"].get_local_rank() == rank
    assert (
        dist.DeviceMesh.from_group(mesh.get_group(2), "cpu").mesh.tolist()
        == mesh["c"].mesh.tolist()
    )
    assert dist.DeviceMesh("cpu", [3, 1]).get_coordinate() == [None, (1,), None, (0,)][rank]
    with raises(KeyError):
        mesh["c", "a"]
    with raises(RuntimeError):
        init_device_mesh("cpu", (5,))


@on_four
def test_every_redistribution(rank, world):
    whole = numbers(5, 3)
    for mesh in init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2)):
        layouts = list(itertools.product(PLACEMENTS, repeat=mesh.ndim))
        for source, target in itertools.product(layouts, repeat=2):
            moved = spread(whole, mesh, source).redistribute(mesh, target)
            if Partial() in target:
                close(moved, whole, 1e-6)
            else:
                close(moved.to_local(), spread(whole, mesh, target).to_local(), 1e-6)


def overwritten(x, y):
    z = x * 2
    z += y
    return z.tanh_()


OPS = [
    (lambda x, y: x * y - x + y.tanh(), (5, 3), (5, 3)),
    (lambda x, y: 2 / (x + y), (5, 3), (1, 3)),
    (lambda x, y: x @ y, (5, 3), (3, 6)),
    (lambda x, y: x.t() @ y.unsqueeze(0), (5, 3), (5, 2)),
    (lambda x, y: F.linear(x, y, y.sum(1)), (5, 3), (6, 3)),
    (lambda x, y: torch.addmm(y.mean(0, keepdim=True), x, y), (5, 3), (3, 6)),
    (lambda x, y: torch.cat([x, y], 1).chunk(2, 1)[1][:, 1:], (5, 3), (5, 2)),
    (lambda x, y: x.view(4, 2, 3).permute(2, 0, 1).flatten(1) + y.reshape(3, 8), (8, 3), (6, 4)),
    (lambda x, y: F.layer_norm(x.softmax(0), (3,), y[0]) + y[1:].mean(), (5, 3), (2, 3)),
    (lambda x, y: x.flip(0) * torch.linalg.vector_norm(y), (5, 3), (3, 2)),
    (overwritten, (5, 3), (5, 3)),
]


@on_four
def test_ops_and_their_gradients_under_any_placement(rank, world):
    line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    random = np.random.default_rng(0)
    for number, (op, *shapes) in enumerate(OPS):
        wholes = [(numbers(*shape, seed=i) / 4).requires_grad_() for i, shape in enumerate(shapes)]
        expected = op(*wholes)
        expected.backward(seed := numbers(*expected.shape, seed=5))
        layouts = [[[a], [b]] for a, b in itertools.product(PLACEMENTS, repeat=2)]
        layouts += [
            [[PLACEMENTS[i] for i in row] for row in random.integers(0, 4, (2, 2))]
            for _ in range(4)
        ]
        for layout in layouts:
            mesh = line if len(layout[0]) == 1 else square
            given = [spread(x.detach(), mesh, p).requires_grad_() for x, p in zip(wholes, layout)]
            (result := op(*given).full_tensor()).backward(seed)
            try:
                close(result, expected, 1e-5)
                for actual, whole in zip(given, wholes):
                    close(actual.grad, whole.grad, 1e-4)
            except AssertionError as error:
                raise AssertionError(f"op {number} under {layout}") from error


@on_four
def test_writes_randomness_and_refusals(rank, world):
    mesh, whole = init_device_mesh("cpu", (4,)), numbers(5, 3)
    for placement in PLACEMENTS:
        x, expected = spread(whole, mesh, [placement]), whole.clone()
        for each in x, expected:
            each.add_(1).mul_(each)
            each[1] = 7
        assert x.placements == (placement,)
        close(copy.deepcopy(x), expected, 1e-6)
        torch.manual_seed(rank)
        x.uniform_()
        close(x, torch.rand(5, 3, generator=torch.Generator().manual_seed(0)))
    x = distribute_tensor(whole + rank, mesh, [Shard(0)])
    x[:, 1].zero_()
    close(x, whole * torch.tensor([1.0, 0, 1]))
    assert (x @ distribute_tensor(numbers(3, 2), mesh)).placements == (Shard(0),)
    assert x.sum().placements == (Partial(),) and abs(x.sum().item() - whole[:, ::2].sum()) < 1e-4
    with raises(NotImplementedError, match="cuts across"):
        x[0].zero_()
    with raises(RuntimeError, match="mixed"):
        x + whole
    with raises(RuntimeError):
        x @ x
    with raises(RuntimeError, match="leaf"):
        x.requires_grad_().add_(1)


@on_four
def test_tensor_parallel(rank, world):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.embed, self.norm = nn.Embedding(5, 6, padding_idx=2), nn.LayerNorm(6)
            self.feed = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 6))

        def forward(self, ids):
            return self.feed(self.norm(self.embed(ids)))

    mesh, ids = init_device_mesh("cpu", (4,)), torch.tensor([[0, 4, 2, 3], [1, 1, 4, 0]])
    (expected := (reference := Block())(ids)).square().sum().backward()
    for plan in [
        {
            "embed": tp.ColwiseParallel(output_layouts=Replicate()),
            "feed.0": tp.ColwiseParallel(),
            "feed.2": tp.RowwiseParallel(),
        },
        {
            "embed": tp.RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
            "n*": tp.SequenceParallel(),
            "feed": tp.PrepareModuleInput(
                input_layouts=Shard(1), desired_input_layouts=Replicate()
            ),
            "feed.0": tp.ColwiseParallel(),
            "feed.2": tp.RowwiseParallel(),
        },
    ]:
        model = tp.parallelize_module(Block(), mesh, plan)
        assert [model.feed[i].weight.to_local().shape for i in (0, 2)] == [(2, 6), (6, 2)]
        (output := model(ids)).square().sum().backward()
        close(output, expected, 1e-5)
        same_gradients(model, reference, 1e-4)
    with raises(IndexError):
        model(ids + 1)


def sharded(model, mesh, **options):
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh, **options)
    return model


@on_four
def test_fully_shard(rank, world):
    line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    reference = network()
    train(reference, optimizer=adam(reference))
    for mesh, options in [
        (line, {}),
        (square, {"reshard_after_forward": False}),
        (line, {"shard_placement_fn": lambda parameter: Shard(parameter.ndim - 1)}),
    ]:
        model = sharded(network(), mesh, **options)
        same_parameters(train(model, rank, world, optimizer=adam(model)), reference, 1e-4)

    with torch.device("meta"):
        model = network()
    sharded(model, line).to_empty(device="cpu")
    torch.manual_seed(0)
    for layer in model[::2]:
        layer.reset_parameters()
    same_parameters(model, network())
    assert typing.get_type_hints(FSDPModule) and isinstance(model, FSDPModule)

    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32, torch.float32)
    model = fully_shard(network(), mesh=line, mp_policy=policy)
    loss(model, 0, rank, world).backward()
    loss(reference := network(), 0).backward()
    assert {(each.dtype, each.grad.dtype) for each in model.parameters()} == {(torch.float32,) * 2}
    same_gradients(model, reference, 2**-5)


@on_four
def test_fully_shard_holds_one_layer_and_the_next(rank, world):
    model, wholes, held = sharded(network(), init_device_mesh("cpu", (4,))), {}, []

    def look(*_):
        held.append([i for i, each in wholes.items() if each.untyped_storage().nbytes()])

    def watch(i, module, inputs):
        if i not in wholes:
            wholes[i] = module.weight
            module.weight.register_hook(look)
        look()

    for i in 0, 2:
        model[i].register_forward_pre_hook(functools.partial(watch, i))
    loss(model, 0).backward()
    look()
    loss(model, 1).backward()
    # The backward pass prefetches, and so does a forward pass that knows the order.
    assert held == [[0], [2], [0, 2], [0], [], [0, 2], [2], [0, 2], [0]]
    assert model[0].weight.grad.to_local().shape == ([3, 3, 3, 1][rank], 6)


@on_four
def test_fully_shard_with_accumulation_checkpoints_and_unused_parameters(rank, world):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            x = self[1](self[0](x))
            return self[4](self[3](checkpoint(self[2], x, use_reentrant=self.reentrant)))

    mesh, reference = init_device_mesh("cpu", (4,)), network()
    (loss(reference, 0) + loss(reference, 1)).backward()
    for reentrant in False, True:
        model = sharded(Checkpointed(*network()), mesh)
        model.reentrant = reentrant
        for step in range(2):
            model.set_requires_gradient_sync(step == 1)
            assert model[0].weight.grad is None
            loss(model, step, rank, world).backward()
        same_gradients(model, reference)

    model, reference = fully_shard(nn.Sequential(network(), nn.Flatten(0)), mesh=mesh), network()
    for each in model, reference:
        each(batch(0)[0]).mul_(2).sum().backward()
    same_gradients(model, reference)

    model, reference = (nn.Sequential(*network(), nn.Linear(3, 3), nn.Linear(3, 3)) for _ in "ab")
    for each in model, reference:
        each[6].weight = each[5].weight
    for group in [model[5], model[6]], [model[0], model[2]], model:
        fully_shard(group, mesh=mesh)
    loss(model, 0, rank, world).backward()
    loss(reference, 0).backward()
    same_gradients(model, reference)

    model, reference = fully_shard(Branches(), mesh=mesh), Branches()
    loss(functools.partial(model, branch=rank % 2), 0, rank, world).backward()
    for other in range(world):
        (loss(reference.branches[other % 2], 0, other, world) / world).backward()
    same_gradients(model, reference)


@on_four
def test_strided_shards(rank, world):
    mesh, whole = init_device_mesh("cpu", (2, 2)), numbers(7, 3)
    strided = _StridedShard(0, split_factor=2), Shard(0)
    own = whole.chunk(2)[rank % 2].chunk(2)[rank // 2]
    for layout in itertools.product(PLACEMENTS, repeat=2):
        x = spread(whole, mesh, layout).redistribute(mesh, strided)
        close(x.to_local(), own, 1e-6)
        close(x.redistribute(mesh, layout), whole, 1e-6)
    for op, *shapes in OPS:
        wholes = [(numbers(*shape, seed=i) / 4).requires_grad_() for i, shape in enumerate(shapes)]
        op(*wholes).sum().backward()
        for layouts in (
            (strided, strided),
            ([Shard(0), Shard(1)], strided),
            (strided, PLACEMENTS[2:]),
        ):
            given = [
                distribute_tensor(x.detach(), mesh, p).requires_grad_()
                for x, p in zip(wholes, layouts)
            ]
            close(result := op(*given), op(*wholes), 1e-5)
            result.sum().full_tensor().backward()
            for actual, expected in zip(given, wholes):
                close(actual.grad, expected.grad, 1e-4)
    assert (torch.zeros_like(x) + x * 2).placements == strided
    with raises(NotImplementedError, match="strided"):
        x.redistribute(mesh, [_StridedShard(0, split_factor=3), Shard(0)])


@on_four
def test_fully_shard_over_tensor_parallelism(rank, world):
    def wide(seed=0):
        model = network(seed)
        model[0], model[2] = nn.Linear(6, 12), nn.Linear(12, 7)
        return model

    def both(model, mesh, names):
        plan = {"0": tp.ColwiseParallel(), "2": tp.RowwiseParallel()}
        return sharded(tp.parallelize_module(model, mesh["tp"], plan), mesh[names])

    mesh, reference = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")), wide()
    model = both(wide(), mesh, "dp")
    assert model[0].weight.placements == (_StridedShard(0, split_factor=2), Shard(0))
    assert model[2].weight.placements == (Shard(0), Shard(1)) and model[2].bias.device_mesh == mesh
    close(model[0].weight.to_local(), reference[0].weight.chunk(4)[[0, 2, 1, 3][rank]])
    train(model, rank // 2, 2, range(2), optimizer := adam(model))
    dcp.save(dict(zip("mo", states.get_state_dict(model, optimizer))), checkpoint_id="saved")
    train(reference, steps=range(4), optimizer=adam(reference))

    # Tensor parallelism comes first in this mesh, and the data-parallel ranks are replicas.
    mesh = init_device_mesh("cpu", (2, 2, 1), mesh_dim_names=("tp", "replicas", "dp"))
    model = both(wide(1), mesh, ("replicas", "dp"))
    state = dict(zip("mo", states.get_state_dict(model, optimizer := adam(model))))
    dcp.load(state, checkpoint_id="saved")
    states.set_state_dict(
        model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"]
    )
    same_parameters(train(model, rank % 2, 2, range(2, 4), optimizer), reference, 1e-4)
    with raises(AssertionError, match="slices of one mesh"):
        split = tp.parallelize_module(nn.Linear(2, 2), mesh["tp"], tp.ColwiseParallel())
        fully_shard(split, mesh=init_device_mesh("cpu", (4,)))


@on_four
def test_a_prefetch_never_gives_stale_parameters(rank, world):
    class Fickle(nn.Sequential):
        def forward(self, x, change=None, skips=False):
            x = self[1](self[0](x))
            if change:
                change(self[2].weight)
            return x[:, :3] if skips else self[4](self[3](self[2](x)))

    def doubled(weight):
        with torch.no_grad():
            weight.mul_(2)

    def failing(_):
        raise KeyError

    model = sharded(Fickle(*network()), init_device_mesh("cpu", (4,)))
    reference, halved = Fickle(*network()), lambda weight: weight.data[:, :5].div_(2)
    for options in {}, {"change": doubled}, {"change": halved}, {"skips": True}, {}:
        for each, part in (model, (rank, world)), (reference, ()):
            each.zero_grad()
            loss(functools.partial(each, **options), 0, *part).backward()
        same_gradients(model, reference)
        for each in model, reference:
            torch.optim.SGD(each.parameters(), 0.1).step()

    # A pass that raises leaves a gather or a reduction under way.
    with raises(KeyError):
        model(batch(0)[0], failing)
    (x := batch(0)[0].requires_grad_()).register_hook(failing)
    with raises(KeyError):
        model(x).sum().backward()
    for each, part in (model, (rank, world)), (reference, ()):
        each.zero_grad()
        loss(each, 1, *part).backward()
    same_gradients(model, reference)


@on_four
def test_the_switches_of_fully_shard(rank, world):
    model, reference = sharded(network(), init_device_mesh("cpu", (2, 2))), network()
    model.set_modules_to_forward_prefetch([model[0], model[2]])
    model[2].set_modules_to_backward_prefetch([model[0]])
    model[0].set_unshard_in_backward(False)
    seen, handle = [], model.unshard(async_op=True)
    model[2].bias.register_post_accumulate_grad_hook(lambda own: seen.append(own.grad.clone()))
    assert isinstance(model[4].weight, DTensor)
    handle.wait()
    assert not isinstance(model[4].weight, DTensor)
    for step in range(2):
        for switch in model.set_requires_all_reduce, model.set_reshard_after_backward:
            switch(step == 1)
        loss(model, step, rank, world).backward()
        loss(reference, step).backward()
        assert isinstance(model[2].weight, DTensor) == (step == 1)
    same_gradients(model, reference)
    close(*seen, reference[2].bias.grad, 1e-5)


@on_four
def test_shards_of_a_cuda_model_can_stay_on_the_cpu(rank, world):
    torch.manual_seed(0)
    reference, x = nn.Linear(6, 4), batch(0)[0]
    mesh, policy = init_device_mesh("cuda", (4,)), CPUOffloadPolicy()
    model = fully_shard(copy.deepcopy(reference), mesh=mesh, offload_policy=policy)
    for each in reference, model:
        (output := each(x)).backward(torch.ones_like(output))
    assert (output.device.type, model.weight.device.type) == ("cuda", "cpu")
    same_gradients(model, reference, 1e-4)


@on_four
def test_training_resumes_under_another_layout(rank, world):
    model = sharded(network(), init_device_mesh("cpu", (2, 2)))
    train(model, rank, world, range(2), optimizer := adam(model))
    dcp.save(dict(zip("mo", states.get_state_dict(model, optimizer))), checkpoint_id="saved")
    options = states.StateDictOptions(
        full_state_dict=True, cpu_offload=True, broadcast_from_rank0=True
    )
    whole = dict(zip("mo", states.get_state_dict(model, optimizer, options=options)))
    assert bool(whole["m"]) == (rank == 0)
    reference = network()
    train(reference, steps=range(4), optimizer=adam(reference))

    line = init_device_mesh("cpu", (4,))
    for model, from_files in [
        (sharded(network(1), line), True),
        (nn.parallel.DistributedDataParallel(network(1)), True),
        (sharded(network(1), line), False),
    ]:
        optimizer, state = adam(model), whole
        if from_files:
            state = dict(zip("mo", states.get_state_dict(model, optimizer)))
            dcp.load(state, checkpoint_id="saved")
        given = {"model_state_dict": state["m"], "optim_state_dict": state["o"]}
        states.set_state_dict(model, optimizer, **given, options=None if from_files else options)
        same_parameters(train(model, rank, world, range(2, 4), optimizer), reference, 1e-4)


@on_four
def test_a_save_is_all_or_nothing(rank, world):
    mesh, x = init_device_mesh("cpu", (4,)), batch(0)[0]
    for factor in 1, 2:
        dcp.save({"x": distribute_tensor(x * factor, mesh, [Shard(0)])}, checkpoint_id="saved")
    dist.barrier()
    files = sorted(os.listdir("saved"))
    assert len(files) == 1 + world
    failing = {
        "x": distribute_tensor(x, mesh, [Shard(0)]),
        f"extra {rank}": rank == 2 and (lambda: 0),
    }
    with raises(dcp.CheckpointException, match="rank 2"):
        dcp.save(failing, checkpoint_id="saved")
    dist.barrier()
    assert sorted(os.listdir("saved")) == files

    state = {"x": distribute_tensor(x * 0, mesh, [Shard(1)])}
    for wrong in state | {"y": 0}, {"x": torch.zeros(3)}:
        with raises(dcp.CheckpointException, match="Missing key|shape"):
            dcp.load(wrong, checkpoint_id="saved")
    close(state["x"], x * 0)
    dcp.load(state, checkpoint_id="saved")
    close(state["x"], x * 2)
