"""Streams, events, copies that do not wait, and several devices."""

import threading

import pytest
from cuda_support import SIMULATED, both_libraries, run_alone, simulator_only, stall

import rushlight


def ready(torch, size=64):
    """Zeros, with the kernels of these tests loaded: loading one may wait for the whole GPU."""
    x = torch.zeros(size, device="cuda")
    x.add_(0).fill_(0)
    (x + 1).clone().cpu()
    torch.cuda.synchronize()
    return x


@both_libraries
def test_the_current_stream_nests_and_belongs_to_its_thread(torch):
    default, first, second = torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()
    assert torch.cuda.current_stream() == default and default.cuda_stream == 0
    assert len({default, first, second, torch.cuda.current_stream()}) == 3
    seen = []
    with torch.cuda.stream(first):
        with second, torch.cuda.stream(None):
            assert torch.cuda.current_stream() == second
        thread = threading.Thread(target=lambda: seen.append(torch.cuda.current_stream()))
        thread.start(), thread.join()
        assert torch.accelerator.current_stream().stream_id == first.stream_id
    assert seen == [default] and torch.cuda.current_stream() == default
    assert isinstance(first, torch.Stream) and first.device == torch.device("cuda", 0)


@both_libraries
def test_priorities_and_other_names_of_a_stream(torch):
    least, most = torch.cuda.Stream.priority_range()
    assert least == 0 > most
    assert [torch.cuda.Stream(priority=p).priority for p in (0, -1, 9, -99)] == [0, -1, 0, most]
    stream = torch.cuda.Stream()
    parts = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    assert torch.cuda.Stream(**parts) == stream
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.cuda_stream)):
        assert torch.cuda.current_stream().cuda_stream == stream.cuda_stream
    assert len({torch.cuda.Stream().cuda_stream for _ in range(100)}) == 32
    assert torch.Stream("cuda").device.type == "cuda" and torch.Stream("cpu").query()


@both_libraries
def test_a_negative_index_means_the_current_device(torch):
    with torch.cuda.stream(side := torch.cuda.Stream()):
        assert torch.cuda.current_stream(-1) == side
        stall(torch)
    torch.cuda.synchronize(-1)
    assert side.query()


def test_bad_streams_are_refused():
    cuda = rushlight.cuda
    with pytest.raises(RuntimeError, match="no stream with the id 9999"):
        cuda.Stream(stream_id=9999, device_index=0, device_type=1)
    with pytest.raises(RuntimeError, match="no device cuda:15"):
        cuda.Stream(15)
    with pytest.raises(ValueError, match="cuda device"):
        cuda.Stream("cpu")
    with pytest.raises(TypeError, match="expected a stream"):
        cuda.Event().record(3)
    with pytest.raises(NotImplementedError, match="CUDA tensor"):
        rushlight.ones(2).record_stream(cuda.Stream())


@both_libraries
def test_waits_order_work_both_ways(torch):
    x, side, main = ready(torch), torch.cuda.Stream(), torch.cuda.current_stream()
    stall(torch)
    x.add_(1)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        stall(torch)
        y = x + 1
    assert not side.query() and not main.query()
    main.wait_event(side.record_event())
    assert (y + 1).tolist() == [3] * 64 and side.query()


@simulator_only
def test_the_simulator_exposes_a_missing_wait():
    torch = rushlight
    x, side = ready(torch), torch.cuda.Stream()
    with torch.cuda.stream(side):
        x.add_(1)
    assert x.tolist() == [0] * 64
    side.synchronize()

    stall()
    x.add_(1)
    with torch.cuda.stream(side):
        y = x + 1
    torch.cuda.current_stream().wait_stream(side)
    assert (x.tolist(), y.tolist()) == ([2] * 64, [2] * 64)


@both_libraries
def test_events_time_and_report_work(torch):
    start, end, plain = torch.cuda.Event(True), torch.cuda.Event(True), torch.cuda.Event()
    assert start.query() and start.device is None
    start.synchronize(), start.wait()
    with pytest.raises((ValueError, RuntimeError), match="recorded"):
        start.elapsed_time(end)
    stall(torch), torch.cuda.synchronize()
    start.record()
    stall(torch)
    end.record(), plain.record()
    assert not end.query()
    with pytest.raises(RuntimeError, match="completed"):
        start.elapsed_time(end)
    end.synchronize()
    # No chip runs the stall's 10⁹ cycles, or more, at 10 GHz.
    assert start.elapsed_time(end) > 100 and end.device == torch.device("cuda", 0)
    with pytest.raises((ValueError, RuntimeError), match="enable_timing"):
        start.elapsed_time(plain)


def test_polling_an_event_ends():
    x, side = ready(rushlight), rushlight.cuda.Stream()
    with side:
        rushlight.cuda._sleep(10**6)
        x.add_(1)
        done = side.record_event(rushlight.Event("cuda"))
    while not done.query():
        pass
    assert x.tolist() == [1] * 64


@pytest.mark.parametrize("wait", ["stream", "event", "device", "download"])
def test_a_failed_check_on_a_side_stream_raises_once(wait):
    torch = rushlight
    x, index, side = ready(torch), torch.tensor([64], device="cuda"), torch.cuda.Stream()
    with side:
        host = x[index].to("cpu", non_blocking=True)
    waits = {
        "stream": side.synchronize,
        "event": side.record_event().synchronize,
        "device": torch.cuda.synchronize,
        "download": host.tolist,
    }
    with pytest.raises((IndexError, RuntimeError), match="64"):
        waits[wait]()
    torch.cuda.synchronize()
    assert (x + 1).tolist() == [1] * 64


@both_libraries
def test_a_blocking_upload_is_ready_for_every_stream(torch):
    ready(torch)
    side = torch.cuda.Stream()
    stall(torch)
    x = torch.arange(64.0).cuda()
    with torch.cuda.stream(side):
        assert (x + 1).tolist() == list(range(1, 65))


@both_libraries
def test_pinned_copies_do_not_wait(torch):
    x, host = ready(torch), torch.arange(64.0).pin_memory()
    x.to("cpu", non_blocking=True), torch.cuda.synchronize()
    stall(torch)
    x.copy_(host, non_blocking=True)
    back = (x + 1).to("cpu", non_blocking=True)
    assert back.is_pinned() and host.sum() == 2016 and not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    assert back.tolist() == list(range(1, 65))


@both_libraries
def test_freed_pinned_memory_waits_for_its_copy(torch):
    x, host = ready(torch, 3000), torch.full((3000,), 7.0).pin_memory()
    address = host.data_ptr()
    stall(torch)
    x.copy_(host, non_blocking=True)
    del host
    other = torch.full((3000,), 9.0).pin_memory()
    assert x.tolist() == [7] * 3000 and other.data_ptr() != address
    again = [torch.empty(3000, pin_memory=True) for _ in range(8)]
    assert address in [each.data_ptr() for each in again]


def test_the_host_waits_rather_than_race_with_a_copy():
    torch = rushlight
    x, host = ready(torch), torch.ones(2, 64).pin_memory()
    stall()
    x.copy_(host[0], non_blocking=True)
    host[1].fill_(5)
    assert not torch.cuda.current_stream().query()
    host[0].fill_(5)
    stall()
    assert (x + 1).to("cpu", non_blocking=True).tolist() == [2] * 64


@both_libraries
def test_copies_that_do_not_wait_convert_and_restride(torch):
    source = torch.arange(24.0).view(4, 6)
    with torch.cuda.stream(torch.cuda.Stream()):
        for host in (source, source.pin_memory(), source.pin_memory()[:, ::2], source.t()):
            there = host.to("cuda", torch.float64, non_blocking=True)
            targets = [
                torch.empty(host.shape, dtype=torch.int32, pin_memory=p) for p in (True, False)
            ]
            targets.append(torch.empty(*host.shape, 2, pin_memory=True)[..., 0])
            for target in targets:
                target.copy_(there, non_blocking=True)
            torch.cuda.current_stream().synchronize()
            assert all(target.tolist() == host.tolist() for target in targets)


@both_libraries
def test_backward_runs_on_the_streams_of_the_forward_ops(torch):
    seen = []

    class Slow(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 3

        @staticmethod
        def backward(ctx, grad):
            seen.append(torch.cuda.current_stream())
            stall(torch)
            return grad * 3

    main, streams = torch.cuda.current_stream(), [torch.cuda.Stream(), torch.cuda.Stream()]
    for accumulate in (True, True, False):
        x = torch.ones(64, device="cuda", requires_grad=True)
        shared, parts = x * 2, []
        for stream in streams:
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                parts.append(Slow.apply(shared))
        for stream in streams:
            main.wait_stream(stream)
        total = parts[0] + parts[1] + shared
        stall(torch)
        seed = torch.full_like(x, 5)
        if accumulate:
            total.backward(seed)
        grad = x.grad if accumulate else torch.autograd.grad(total, x, seed)[0]
        assert grad.tolist() == [70] * 64 and set(seen) == set(streams)
        assert torch.cuda.current_stream() == main


@pytest.mark.skipif(not SIMULATED and rushlight.cuda.device_count() < 2, reason="one GPU")
def test_several_devices():
    program = """
        cuda = torch.cuda
        with cuda.device(1):
            x = torch.arange(4.0, device="cuda")
        print(x.device, cuda.current_device(), cuda.memory_allocated(0), cuda.memory_allocated(1))
        side = cuda.Stream(1)
        side.wait_stream(cuda.current_stream(1))
        with cuda.stream(side):
            assert cuda.current_device() == 1 and cuda.current_stream(0) == cuda.default_stream(0)
            cuda._sleep(10**9)
            y = (x + 1).to("cuda:0")
        print((y * 2).tolist(), cuda.current_device())
        leaf = x.requires_grad_()
        (leaf.to(0, torch.float64) ** 2).sum().backward()
        print(leaf.grad)
        event = side.record_event()
        for mistake in (lambda: x + y, event.record):
            try:
                mistake()
            except RuntimeError as error:
                print("cuda:0" in str(error) and "cuda:1" in str(error))
    """
    assert run_alone(program, RUSHLIGHT_SIMULATED_DEVICES="2").splitlines() == [
        "cuda:1 0 0 512",
        "[2.0, 4.0, 6.0, 8.0] 0",
        "tensor([0., 2., 4., 6.], device='cuda:1')",
        "True",
        "True",
    ]


@both_libraries
def test_a_future_orders_the_streams_of_its_devices(torch):
    x, future = ready(torch), torch.futures.Future(devices=["cuda:0"])
    with torch.cuda.stream(torch.cuda.Stream()):
        stall(torch)
        future.set_result(x.add_(1))
    assert (future.wait() + 1).tolist() == [2] * 64
