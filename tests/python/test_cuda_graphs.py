"""Capturing and replaying CUDA graphs."""

import copy
import gc
import threading

import pytest
from cuda_support import MIB, SIMULATED, both_libraries, run_alone

import rushlight


def captured(torch, work, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = work()
    return graph, result


@both_libraries
def test_a_capture_runs_nothing_and_a_replay_reads_the_present_inputs(torch):
    x, count = torch.ones(8, device="cuda"), torch.zeros((), device="cuda")
    graph, (y, _, inside) = captured(
        torch, lambda: (x * 2 + 1, count.add_(1), torch.cuda.is_current_stream_capturing())
    )
    assert inside and not torch.cuda.is_current_stream_capturing() and count.item() == 0
    for value in (1, 5):
        x.fill_(value)
        graph.replay()
        assert y.tolist() == [2 * value + 1] * 8
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        graph.replay()
    side.synchronize()
    assert count.item() == 3


def test_kernels_are_compiled_and_loaded_during_a_capture(tmp_path):
    program = """
        x, graph = torch.arange(4.0).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = (x * x).cumsum(0) + torch.tensor([1, 0, 0, 2], device="cuda") + x[[3, 2, 1, 0]]
            noise = torch.rand(2, device="cuda")
        graph.replay()
        print(y.tolist(), bool(((0 <= noise) & (noise < 1)).all()))
    """
    for _ in ("compiled", "loaded from the cache"):
        assert run_alone(program, RUSHLIGHT_CACHE_DIR=str(tmp_path)) == "[4.0, 3.0, 6.0, 16.0] True"


@both_libraries
def test_a_private_pool_is_kept_shared_and_freed(torch):
    def work():
        scratch = torch.empty(30 * MIB, dtype=torch.uint8, device="cuda")
        return scratch[:4].fill_(3) + 1, scratch.data_ptr()

    work()
    gc.collect(), torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    first, (a, address) = captured(torch, work)
    second, (b, again) = captured(torch, work, pool=first.pool())
    assert again == address
    torch.cuda.empty_cache()
    bystander = torch.empty(30 * MIB, dtype=torch.uint8, device="cuda")[:4].zero_()
    first.replay(), second.replay()
    assert (a.tolist(), b.tolist(), bystander.tolist()) == ([4] * 4, [4] * 4, [0] * 4)
    del first, second, a, b, bystander
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= reserved + 2 * MIB


def test_a_graph_keeps_its_inputs():
    torch = rushlight
    inputs = [torch.empty(30 * MIB, dtype=torch.uint8, device="cuda")[:4].fill_(3)]
    graph, y = captured(torch, lambda: inputs[0].add_(1) * 2)
    inputs.clear()
    torch.cuda.empty_cache()
    bystander = torch.empty(30 * MIB, dtype=torch.uint8, device="cuda")[:4].zero_()
    graph.replay()
    assert (y.tolist(), bystander.tolist()) == ([8] * 4, [0] * 4)


def test_a_graph_whose_input_has_moved_refuses_to_replay():
    x, other = rushlight.ones(4, device="cuda"), rushlight.ones(4, device="cuda")
    graph, _ = captured(rushlight, lambda: x.add_(1))
    other.resize_(1000)
    graph.replay()
    x.resize_(1000)
    with pytest.raises(RuntimeError, match="resized"):
        graph.replay()
    assert x[:4].tolist() == [2] * 4


@both_libraries
def test_replays_draw_what_the_same_ops_would(torch):
    own, ones = torch.Generator("cuda"), torch.ones(40, device="cuda")

    def draw():
        kept = torch.nn.functional.dropout(ones, 0.5)
        return torch.cat(
            [torch.rand_like(ones), kept, torch.randn(40, generator=own, device="cuda")]
        )

    torch.manual_seed(1), own.manual_seed(2)
    expected = [draw().tolist() for _ in range(4)]
    torch.manual_seed(1), own.manual_seed(2)
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(own)
    with torch.cuda.graph(graph):
        drawn = draw()

    def replayed():
        graph.replay()
        return drawn.tolist()

    assert [replayed(), replayed(), draw().tolist(), replayed()] == expected
    torch.manual_seed(1), own.manual_seed(2)
    assert replayed() == expected[0] != expected[1]


def test_checkpointing_in_a_capture_draws_the_same_numbers_again():
    from rushlight.utils.checkpoint import checkpoint

    torch = rushlight
    x = torch.ones(64, device="cuda", requires_grad=True)

    def step():
        y = checkpoint(lambda x: torch.nn.functional.dropout(x, 0.5), x, use_reentrant=False)
        return y, torch.autograd.grad(y.sum(), x)[0]

    graph, (y, grad) = captured(torch, step)
    seen = set()
    for _ in range(3):
        graph.replay()
        assert y.tolist() == grad.tolist()
        seen.add(tuple(y.tolist()))
    assert len(seen) == 3


@both_libraries
def test_streams_fork_and_join_and_pinned_copies_are_replayed(torch):
    source, target = torch.ones(8).pin_memory(), torch.zeros(8).pin_memory()
    side = torch.cuda.Stream()

    def work():
        main, x = torch.cuda.current_stream(), source.to("cuda", non_blocking=True)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            assert torch.cuda.is_current_stream_capturing()
            tripled = x * 3
        doubled = x * 2
        main.wait_stream(side)
        target.copy_(tripled + doubled, non_blocking=True)

    graph, _ = captured(torch, work, stream=torch.cuda.Stream())
    for value in (2, 3):
        source.fill_(value)
        graph.replay()
        torch.cuda.synchronize()
        assert target.tolist() == [5 * value] * 8


@both_libraries
def test_external_events_time_a_replay(torch):
    start, end = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))
    graph, _ = captured(torch, lambda: (start.record(), torch.cuda._sleep(10**8), end.record()))
    graph.replay()
    end.synchronize()
    assert start.elapsed_time(end) > 10


def unjoined(torch, x):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with side:
        x.add_(1)


def waiting_for_outside_work(torch, x):
    torch.cuda.current_stream().wait_stream(torch.cuda.Stream())


MISTAKES = {
    "item": (lambda torch, x: x.sum().item(), "values on the CPU"),
    "nonzero": (lambda torch, x: x.nonzero(), "values on the CPU"),
    "synchronize": (lambda torch, x: torch.cuda.synchronize(), "synchronising the device"),
    "stream": (lambda torch, x: torch.cuda.current_stream().synchronize(), "the stream"),
    "query": (lambda torch, x: torch.cuda.current_stream().record_event().query(), "external"),
    "upload": (lambda torch, x: x.copy_(torch.ones(4)), "pinned"),
    "seed": (lambda torch, x: torch.manual_seed(0), "seeded"),
    "default": (
        lambda torch, x: torch.cuda.default_stream().wait_stream(torch.cuda.current_stream()),
        "default stream",
    ),
    "nested": (lambda torch, x: torch.cuda.CUDAGraph().capture_begin(), "another capture"),
    "outside": (waiting_for_outside_work, "missing from the graph"),
    "unjoined": (unjoined, "unjoined"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_what_cannot_be_captured_raises_and_leaves_the_device_usable(name):
    torch, (mistake, message) = rushlight, MISTAKES[name]
    x, graph, stream = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with pytest.raises(RuntimeError, match=message), torch.cuda.graph(graph, stream=stream):
        x.add_(1)
        mistake(torch, x)
    with pytest.raises(RuntimeError, match="no preceding successful capture"):
        graph.replay()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    for _ in range(32):
        with torch.cuda.Stream():
            assert x.tolist() == [1] * 4
    with torch.cuda.graph(graph, stream=stream):
        x.mul_(3)
    graph.replay()
    assert x.tolist() == [3] * 4


def test_misuse_of_a_graph_is_refused(tmp_path):
    torch = rushlight
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph(keep_graph=True)
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()
    with pytest.raises(RuntimeError, match="not capturing"):
        graph.capture_end()
    with pytest.raises(TypeError, match="pool"), torch.cuda.graph(graph, pool="mine"):
        pass
    with pytest.warns(UserWarning, match="empty"), torch.cuda.graph(graph):
        pass
    with pytest.raises(RuntimeError, match="already"), torch.cuda.graph(graph):
        pass
    graph.reset()
    with torch.cuda.graph(graph):
        x.add_(1)
    graph.debug_dump(tmp_path / "graph.dot")
    assert (tmp_path / "graph.dot").read_text().startswith("digraph")
    with pytest.raises(RuntimeError, match="replaying"):
        captured(torch, graph.replay)
    graph.replay()
    assert x.tolist() == [2] * 4 and graph.raw_cuda_graph_exec() != 0
    with torch.cuda.Stream():
        torch.cuda.CUDAGraph().capture_begin()  # Dropping the graph ends its capture.
        assert x.tolist() == [2] * 4


def test_other_threads_go_on_during_a_capture():
    torch, sums = rushlight, []
    x = torch.ones(4, device="cuda")

    def elsewhere():
        big = torch.empty(70 * MIB, dtype=torch.uint8, device="cuda")
        sums.append(big[:4].copy_(torch.ones(4).pin_memory()).sum().item())
        del big
        torch.cuda.empty_cache()

    def work():
        thread = threading.Thread(target=elsewhere)
        thread.start(), thread.join()
        return x + 1

    graph, y = captured(torch, work)
    graph.replay()
    assert (sums, y.tolist()) == ([4], [2] * 4)


def test_a_failed_check_in_a_replay_raises_at_the_next_synchronisation():
    torch = rushlight
    x, index = torch.arange(4.0, device="cuda"), torch.tensor([1], device="cuda")
    graph, y = captured(torch, lambda: x[index])
    for _ in range(2):
        index.fill_(9)
        graph.replay()
        with pytest.raises((IndexError, RuntimeError), match="9"):
            torch.cuda.synchronize()
        index.fill_(2)
        graph.replay()
        assert y.tolist() == [2]


def test_a_replay_casts_the_present_weights_under_autocast():
    torch = rushlight
    layer, x = torch.nn.Linear(4, 4, bias=False).cuda(), torch.ones(1, 4, device="cuda")
    with torch.autocast("cuda"):
        layer(x)
        graph, y = captured(torch, lambda: layer(x))
    layer.weight.data.fill_(2)
    graph.replay()
    assert y.tolist() == [[8] * 4]


def small_model(torch):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))


def test_graphed_callables_train_as_the_plain_ones_do():
    torch = rushlight
    plain = small_model(torch).cuda()
    first, second = copy.deepcopy(plain[:2]), copy.deepcopy(plain[2])
    samples = (
        (torch.ones(3, 4, device="cuda"),),
        (torch.ones(3, 8, device="cuda").requires_grad_(),),
    )
    first, second = torch.cuda.make_graphed_callables((first, second), samples)
    for _ in range(2):
        x = torch.randn(3, 4).cuda()
        losses = [plain(x).square().sum(), second(first(x)).square().sum()]
        losses[0].backward(), losses[1].backward()
        torch.testing.assert_close(*losses)
    for ours, theirs in zip([*first.parameters(), *second.parameters()], plain.parameters()):
        torch.testing.assert_close(ours.grad, theirs.grad)
    assert first.eval()(x[:1]).shape == (1, 8)


def test_a_graphed_callable_takes_its_own_samples_in_any_arrangement():
    a, b = rushlight.arange(8.0, device="cuda").view(2, 2, 2) ** 2
    graphed = rushlight.cuda.make_graphed_callables(lambda x, y: x - 2 * y, (a, b))
    for x, y in (a, b), (b, a), (a.T, b), (b.T, a):
        expected = x.cpu() - 2 * y.cpu()
        assert graphed(x, y).tolist() == expected.tolist()


OPTIMIZERS = [
    ("SGD", {"momentum": 0.9}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
    ("AdamW", {"weight_decay": 0.5}),
    ("AdamW", {"betas": (0.0, 0.5), "fused": False}),
    ("Adamax", {}),
    ("NAdam", {"momentum_decay": 0.5}),
    ("RAdam", {"betas": (0.8, 0.9)}),
    ("Adadelta", {}),
    ("ASGD", {"lambd": 0.1, "t0": 2}),
    ("RMSprop", {"momentum": 0.5}),
    ("Rprop", {}),
]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_replayed_steps_of_an_optimiser_follow_pytorch_on_the_cpu(name, options):
    import torch as reference

    def trajectory(torch, device, lr, **more):
        weight = torch.linspace(-1, 2, 6).to(device).requires_grad_()
        optimizer = getattr(torch.optim, name)([weight], lr=lr, **options, **more)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        def step():
            optimizer.zero_grad()
            (weight.sin() * weight).sum().backward()
            optimizer.step()

        step()
        optimizer.load_state_dict(optimizer.state_dict())
        again = captured(torch, step)[0].replay if device == "cuda" else step
        for _ in range(8):
            schedule.step()
            again()
        return weight.tolist(), optimizer.state[weight].get("ax", weight).tolist()

    more = {} if name == "SGD" else {"capturable": True}
    ours = trajectory(rushlight, "cuda", rushlight.tensor(0.1, device="cuda"), **more)
    for mine, theirs in zip(ours, trajectory(reference, "cpu", 0.1)):
        assert mine == pytest.approx(theirs, rel=1e-5, abs=1e-6)


def test_a_step_that_would_replay_wrongly_is_refused():
    torch = rushlight
    weight = torch.ones(4, device="cuda", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    for optimizer in (torch.optim.Adam([weight]), torch.optim.SGD([weight], 0.1, momentum=0.5)):
        with pytest.raises(RuntimeError, match="first step"):
            captured(torch, optimizer.step)
    for optimizer in (torch.optim.Adam([weight]), torch.optim.Adagrad([weight])):
        optimizer.step()
        with pytest.raises(RuntimeError, match="capturable=True"):
            captured(torch, optimizer.step)


def test_a_triton_kernel_is_captured_and_refuses_paused_memory():
    from rushlight import memory_saver, triton
    from rushlight.triton import language as tl

    @triton.jit
    def double(x):
        tl.store(x + tl.arange(0, 4), 2 * tl.load(x + tl.arange(0, 4)))

    with memory_saver.region("kernel", enable_cpu_backup=True):
        x = rushlight.ones(4, device="cuda")
    graph, _ = captured(rushlight, lambda: double[(1,)](x))
    memory_saver.pause("kernel")
    for use in (graph.replay, lambda: double[(1,)](x)):
        with pytest.raises(RuntimeError, match="'kernel'"):
            use()
    memory_saver.resume("kernel")
    graph.replay()
    assert x.tolist() == [2] * 4


def test_the_accelerator_captures_its_current_stream():
    torch = rushlight
    x, graph = torch.ones(4, device="cuda"), torch.accelerator.Graph()
    with torch.Stream(), graph:
        x.add_(1)
    graph.replay(), graph.replay()
    assert x.tolist() == [3] * 4


@both_libraries
def test_an_offset_rewinds_a_generator(torch):
    generator = torch.Generator("cuda").manual_seed(3)
    torch.rand(4, generator=generator, device="cuda")
    offset = generator.get_offset()
    drawn = torch.rand(4, generator=generator, device="cuda").tolist()
    generator.set_offset(offset)
    assert torch.rand(4, generator=generator, device="cuda").tolist() == drawn
    for mistake in (lambda: generator.set_offset(3), torch.Generator().get_offset):
        with pytest.raises(RuntimeError, match="offset"):
            mistake()


def assigned(x, where, value):
    y = x.clone()
    y[where] = value
    return y


def clipped(x):
    weight = x.detach().clone().requires_grad_()
    weight.grad = x.detach().clone()
    rushlight.nn.utils.clip_grad_norm_([weight], 1.0)
    return weight.grad


F = rushlight.nn.functional
# Each takes floats of shape (4, 8) and four indices below 4.
CAPTURABLE = {
    "attention": lambda x, i: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "batch_norm": lambda x, i: F.batch_norm(x, x.new_zeros(8), x.new_ones(8), training=True),
    "cat": lambda x, i: rushlight.cat([x, x.flip(0), x.roll(1, 1)]),
    "clip_grad_norm": lambda x, i: clipped(x),
    "conv": lambda x, i: F.conv1d(x[None], x.view(2, 4, 4), padding=1),
    "cross_entropy": lambda x, i: F.cross_entropy(x, i, label_smoothing=0.1),
    "embedding": lambda x, i: F.embedding(i, x, padding_idx=0),
    "index_copy": lambda x, i: x.index_copy(0, rushlight.arange(4, device="cuda"), x * 2),
    "interpolate": lambda x, i: F.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
    "layer_norm": lambda x, i: F.layer_norm(x, (8,), x[0], x[1]),
    "masked assignment": lambda x, i: assigned(x, x > 0, 1.5),
    "indexed assignment": lambda x, i: assigned(x, i, 1.5),
    "multinomial": lambda x, i: x.softmax(1).multinomial(2),
    "one_hot": lambda x, i: F.one_hot(i, 4),
    "pad": lambda x, i: F.pad(x[None], (1, 2), mode="reflect"),
    "pool": lambda x, i: F.adaptive_avg_pool1d(F.max_pool1d(x[None], 2), 3),
    "randperm": lambda x, i: x[:, rushlight.randperm(8, device="cuda")],
    "repeat_interleave": lambda x, i: x.repeat_interleave(2, 0).repeat_interleave(
        rushlight.full((8,), 2, device="cuda"), 1, output_size=16
    ),
    "scatter": lambda x, i: x.scatter_add(1, i[:, None], x).gather(1, i[:, None]),
    "sort": lambda x, i: x.sort().values.cumsum(1) + x.topk(2).values.sum(),
}


@pytest.mark.parametrize("name", CAPTURABLE)
def test_an_op_and_its_gradient_replay_as_they_run(name):
    torch = rushlight
    x = torch.zeros(4, 8, device="cuda", requires_grad=True)
    indices = torch.zeros(4, dtype=torch.int64, device="cuda")

    def work():
        y = CAPTURABLE[name](x, indices)
        return [y, *(torch.autograd.grad(y, x, y.detach()) if y.requires_grad else ())]

    graph, replayed = captured(torch, work)
    torch.manual_seed(0)
    x.data.copy_(torch.randn(4, 8)), indices.copy_(torch.tensor([2, 0, 3, 1]))
    graph.replay()
    torch.manual_seed(0)
    torch.testing.assert_close(replayed, work())


def test_a_replayed_training_step_matches_the_plain_one():
    torch, width = rushlight, 16 if SIMULATED else 512
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(width, 2, 2 * width, batch_first=True).cuda()
    x = torch.randn(2, width // 2, width).cuda()

    def step():
        layer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = (layer(x) * x).mean()
        loss.backward()
        return [loss, *(parameter.grad for parameter in layer.parameters())]

    graph, replayed = captured(torch, step)
    for seed in (1, 2):
        x.copy_(torch.randn(x.shape))
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        torch.testing.assert_close(replayed, step())
