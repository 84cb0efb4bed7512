"""What training scripts use around the parallel models, on two ranks and against one process."""

import functools

import numpy as np
from on_ranks import close, on_ranks
from pytest import raises
from rushlight.distributed._tensor.experimental import implicit_replication, local_map
from small_models import adam, batch, loss, network, same_gradients, same_parameters, train

import rushlight as torch
from rushlight import distributed as dist
from rushlight import nn
from rushlight.distributed import _functional_collectives as functional
from rushlight.distributed import checkpoint as dcp
from rushlight.distributed import pipelining
from rushlight.distributed._composable import replicate
from rushlight.distributed.algorithms._checkpoint import checkpoint_wrapper as wrappers
from rushlight.distributed.algorithms.join import Join
from rushlight.distributed.checkpoint import format_utils
from rushlight.distributed.checkpoint import state_dict as states
from rushlight.distributed.fsdp import fully_shard
from rushlight.distributed.optim import ZeroRedundancyOptimizer
from rushlight.distributed.pipelining.microbatch import TensorChunkSpec
from rushlight.distributed.tensor import Replicate, Shard, distribute_tensor
from rushlight.distributed.tensor.parallel import loss_parallel
from rushlight.nn import functional as F
from rushlight.nn.parallel import DistributedDataParallel as DDP

on_two = on_ranks(2)


def line():
    return dist.init_device_mesh("cpu", (2,))


def zero(model):
    return ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.01)


@on_two
def test_ranks_with_different_numbers_of_steps(rank, world):
    for counts, divides_by_all, is_sharded, finds_unused in [
        ([1, 3], True, False, False),
        ([3, 0], False, False, True),
        ([0, 2], True, True, False),
    ]:
        model, reference = DDP(network(), find_unused_parameters=finds_unused), network()
        optimizer = zero(model) if is_sharded else adam(model)
        joinables = [model, optimizer][: 1 + is_sharded]
        with Join(joinables, divide_by_initial_world_size=divides_by_all):
            for step in range(counts[rank]):
                optimizer.zero_grad()
                loss(model, step, rank, world).backward()
                optimizer.step()
        optimizer = torch.optim.AdamW(reference.parameters(), lr=0.01)
        for step in range(max(counts)):
            optimizer.zero_grad()
            losses = [loss(reference, step, i, world) for i in range(world) if step < counts[i]]
            (sum(losses) / (world if divides_by_all else len(losses))).backward()
            optimizer.step()
        same_parameters(model, reference, 1e-4)

    model = DDP(nn.Sequential(nn.BatchNorm1d(6), network()))
    with model.join(divide_by_initial_world_size=False):
        for step in range(1 + 2 * rank):
            loss(model, step).backward()
    assert model.module[0].num_batches_tracked == 3
    model.zero_grad()
    loss(model, 0).backward()  # Afterwards, sums are divided by all ranks again.
    loss(reference := nn.Sequential(nn.BatchNorm1d(6), network()), 0).backward()
    same_gradients(model, reference)
    with raises(RuntimeError, match="run out"), model.join(throw_on_early_termination=True):
        for step in range(rank):
            loss(model, step).backward()


@on_two
def test_an_optimiser_whose_state_is_shared_out(rank, world):
    model, reference = replicate(network(seed=rank)), network()
    train(model, rank, world, range(2), optimizer := zero(model))
    train(reference, steps=range(2), optimizer=(whole := adam(reference)))
    assert 0 < len(optimizer.optim.state) < len(whole.state)
    optimizer.consolidate_state_dict(to=1)
    if rank == 0:
        with raises(RuntimeError, match="consolidate"):
            optimizer.state_dict()
    dist.broadcast_object_list(saved := [rank and optimizer.state_dict()], src=1)
    for number, state in whole.state_dict()["state"].items():
        close(saved[0]["state"][number]["exp_avg"], state["exp_avg"], 1e-4)
    (optimizer := zero(model)).load_state_dict(saved[0])
    for each in optimizer, whole:
        each.param_groups[0]["lr"] = 0.1
    train(reference, steps=[3], optimizer=whole)
    same_parameters(train(model, rank, world, [3], optimizer), reference, 1e-4)


@on_two
def test_a_scaler_unscales_every_shard_and_all_ranks_skip_an_overflow(rank, world):
    model, reference = fully_shard(network(), mesh=line()), network()
    scaler, optimizer = torch.amp.GradScaler("cpu"), torch.optim.SGD(model.parameters(), 0.1)
    for overflows in False, True:
        optimizer.zero_grad()
        scaler.scale(loss(model, 0, rank, world)).backward()
        if overflows and rank == 1:
            model[2].bias.grad.to_local().fill_(float("inf"))
        scaler.step(optimizer)
        scaler.update()
    loss(reference, 0).backward()
    torch.optim.SGD(reference.parameters(), 0.1).step()
    same_parameters(model, reference)
    assert scaler.get_scale() == 2**15


@on_two
def test_functional_collectives_and_the_methods_of_a_group(rank, world):
    both, group = np.arange(8, dtype="f4").reshape(2, 2, 2), dist.group.WORLD
    x = torch.tensor(both[rank], requires_grad=True)
    close(functional.all_reduce(x, "max", group).wait(), both[1])
    close(functional.broadcast(x, 1, line()), both[1])
    close(functional.reduce_scatter_tensor(x, "sum", 1, (line(), 0)), both.sum(0)[:, [rank]])
    close(gathered := functional.all_gather_tensor(x, 1, group), np.concatenate(both, 1))
    swapped = functional.all_to_all_single_autograd(x, [2 * rank] * 2, [0, 2], group)
    close(functional.wait_tensor(swapped), both.reshape(4, 2)[: 4 * rank])
    (gathered.sum() + swapped.sum()).backward()
    close(x.grad, np.full((2, 2), 3))

    options = dist.ReduceOptions()
    options.reduceOp, options.rootRank = dist.ReduceOp.MIN, 1
    low, copy, parts = x.detach().clone(), x.detach().clone(), [*torch.empty(2, 2, 2)]
    with dist._coalescing_manager(async_ops=True) as together:
        group.reduce([low], options)
        group.broadcast(copy, root=1)
        group.allgather([parts], [x])
    together.wait()
    close(torch.stack([low, copy, *parts]), both[[0, 1, 0, 1]])
    (group.recv if rank else group.send)([copy.add_(rank)], 1 - rank, 5).wait()
    close(copy, both[1])


@on_two
def test_dtensors_among_plain_code(rank, world):
    class Identity(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, gradient: 2 * gradient)

    mesh, whole = line(), batch(0)[0]
    x = distribute_tensor(whole, mesh, [Shard(0)]).requires_grad_()
    with implicit_replication():
        (Identity.apply(x) * whole[0]).sum().backward()
    close(x.grad, 2 * whole[:1].expand(8, 6))
    row_sums = functools.partial(local_map, lambda x: x.sum(1), [Replicate()], ([Replicate()],))
    close(row_sums(redistribute_inputs=True)(x), whole.sum(1), 1e-6)
    with raises(ValueError, match="redistribute_inputs"):
        row_sums()(x)

    grid = dist.init_device_mesh("cpu", (2,), mesh_dim_names=["all"])._unflatten(
        0, (1, 2, 1), "abc"
    )
    grid["b", "c"]._flatten("bc")
    assert grid["a", "bc"].mesh.tolist() == [[0, 1]] and grid["b"].get_local_rank() == rank
    with raises(ValueError, match="another flattened mesh"):
        grid["a", "c"]._flatten("bc")


@on_two
def test_random_ops_on_dtensors_draw_what_the_first_rank_would(rank, world):
    whole = batch(0)[0].abs().view(2, 4, 6)
    for op in [
        lambda x, seed: torch._standard_gamma(x),
        lambda x, seed: torch.binomial((x * 9).ceil(), x.sigmoid()),
        lambda x, seed: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
        lambda x, seed: x.clone().normal_(generator=torch.Generator().manual_seed(seed)),
    ]:
        torch.manual_seed(0)
        expected = op(whole, 0)
        torch.manual_seed(rank)
        close(op(distribute_tensor(whole, line(), [Shard(0)]), rank), expected)


@on_two
def test_what_an_op_on_dtensors_writes_to_its_arguments(rank, world):
    def written(x):
        mean, variance = x[0].clone(), x[1].abs()
        F.batch_norm(x, mean, variance, training=True)
        top, places = torch.max(x, 0, out=(x[0].clone(), x[0].long()))
        return mean, variance, top, places

    whole = batch(0)[0]
    x = distribute_tensor(whole, line(), [Shard(1)])
    for actual, expected in zip(written(x), written(whole), strict=True):
        assert actual.placements == (Shard(0),)
        close(actual, expected, 1e-6)


@on_two
def test_integers_that_are_not_pythons_among_dtensors(rank, world):
    whole, (first, second) = batch(0)[0], np.arange(2)
    x = distribute_tensor(whole, line(), [Shard(0)])
    close(x.permute(second, first).mean(second), whole.mean(0), 1e-6)
    assert range(99)[(x > 0).sum()] == (whole.numpy() > 0).sum()


@on_two
def test_an_optimiser_loads_the_state_that_there_is_unless_strict(rank, world):
    train(saved := network(), optimizer=(source := adam(saved)))
    state = states.get_optimizer_state_dict(saved, source)
    model = nn.Sequential(*network(), nn.Linear(3, 3))
    optimizer = torch.optim.AdamW([*model.parameters()][::-1], lr=0.5)
    with raises(RuntimeError, match="5.weight"):
        states.set_optimizer_state_dict(model, optimizer, state)
    options = states.StateDictOptions(strict=False)
    states.set_optimizer_state_dict(model, optimizer, state, options=options)
    close(optimizer.state[model[2].bias]["exp_avg"], source.state[saved[2].bias]["exp_avg"])
    assert optimizer.param_groups[0]["lr"] == 0.01 and model[5].bias not in optimizer.state


@on_two
def test_cross_entropy_of_sharded_classes(rank, world):
    random = np.random.default_rng(0)
    whole = torch.tensor(random.normal(0, 30, (4, 5, 3)).astype("f4"), requires_grad=True)
    target, weight = torch.tensor(random.integers(0, 5, (4, 3))), torch.arange(1.0, 6)
    target[0, 0] = -100
    for options in {"weight": weight}, {"reduction": "none"}, {"label_smoothing": 0.1}:
        x, whole.grad = distribute_tensor(whole.detach(), line(), [Shard(1)]).requires_grad_(), None
        with loss_parallel():
            (actual := F.cross_entropy(x, target, **options)).sum().backward()
        (expected := F.cross_entropy(whole, target, **options)).sum().backward()
        close(actual, expected, 1e-5)
        close(x.grad, whole.grad, 1e-5)
    with raises(IndexError), loss_parallel():
        F.cross_entropy(x, target + 5)


@on_two
def test_saving_in_the_background_from_wrapped_layers(rank, world):
    model, reference = network(), network()
    for layer, kind in zip([0, 2], wrappers.CheckpointImpl):
        model[layer + 2] = wrappers.checkpoint_wrapper(model[layer + 2], kind)
    wrappers.apply_activation_checkpointing(model, check_fn=lambda each: each is model[0])
    for module in model[2], model:
        fully_shard(module, mesh=line())
    train(model, rank, world, range(2), optimizer := adam(model))
    flat = states.StateDictOptions(flatten_optimizer_state_dict=True)
    state = dict(zip("mo", states.get_state_dict(model, optimizer, options=flat)))
    assert [*state["m"]] == [*reference.state_dict()] and "state.2.bias.step" in state["o"]
    saving = dcp.async_save(state | {"extra": [torch.ones(1), {"a": 1}]}, checkpoint_id="saved")
    train(model, rank, world, [7], optimizer)
    saving.result()

    state["absent"], planner = 5, dcp.DefaultLoadPlanner(allow_partial_load=True)
    dcp.load(state, checkpoint_id="saved", planner=planner)
    given = {"model_state_dict": state["m"], "optim_state_dict": state["o"]}
    states.set_state_dict(model, optimizer := adam(model), **given, options=flat)
    train(reference, steps=range(2), optimizer=(whole := adam(reference)))

    format_utils.dcp_to_torch_save("saved", f"{rank}.pt")
    format_utils.torch_save_to_dcp(f"{rank}.pt", f"again {rank}")
    format_utils.dcp_to_torch_save(f"again {rank}", f"{rank}.pt")
    converted = torch.load(f"{rank}.pt")
    close(converted["m"]["2.weight"], reference[2].weight, 1e-4)
    assert converted["extra"][1] == {"a": 1} and state["absent"] == 5
    train(reference, steps=[3], optimizer=whole)
    same_parameters(train(model, rank, world, [3], optimizer), reference, 1e-4)


@on_two
def test_pipelines_of_several_stages_on_a_rank(rank, world):
    cuts, (x, y) = [slice(0, 1), slice(1, 3), slice(3, 4), slice(4, 5)], batch(0)
    loss(reference := network(), 0).backward()
    for name, count in ("Interleaved1F1B", 4), ("interleaved1f1b", 1), ("LoopedBFS", 2):
        model, own = network(), [rank, rank + 2]
        stages = [pipelining.PipelineStage(model[cuts[i]], i, 4, "cpu") for i in own]
        schedule = pipelining.schedules.get_schedule_class(name)(stages, count, F.mse_loss)
        output = schedule.step(target=y) if rank else schedule.step(x)
        assert output is None if rank == 0 else torch.allclose(output, reference(x), atol=1e-6)
        for i in own:
            same_gradients(model[cuts[i]], reference[cuts[i]])
    with raises(ValueError, match="needs the stages"):
        pipelining.ScheduleGPipe(stages[0], 2)

    stage, spec = pipelining.PipelineStage(nn.Tanh(), rank, 2, "cpu"), TensorChunkSpec(1)
    schedule = pipelining.ScheduleGPipe(stage, 3, args_chunk_spec=(spec,), output_merge_spec=spec)
    if (output := schedule.step(*[x[:1]][rank:])) is not None:
        close(output, x[:1].tanh().tanh(), 1e-6)
