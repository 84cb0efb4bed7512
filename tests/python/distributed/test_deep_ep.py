"""`deep_ep.Buffer` on two ranks, against the same mixture of experts in NumPy."""

import os
import subprocess
import time
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
from on_ranks import TORCHRUN, close, on_ranks
from pytest import raises, warns

import rushlight as torch
from rushlight import deep_ep
from rushlight import distributed as dist

on_two = on_ranks(2)
EXPERTS, LOCAL, TOP, MOST = 6, 3, 3, 8


class Tokens:
    """All ranks' tokens, which bfloat16 holds exactly, and their routes."""

    def __init__(self, rank, counts, width=1536, device="cpu", used=EXPERTS):
        random, total = np.random.default_rng(0), sum(counts)
        self.x = random.integers(-100, 100, (total, width)).astype("f4") / 16
        self.weights = random.uniform(0.2, 1, (total, TOP)).astype("f4")
        self.ids = random.random((total, used)).argsort()[:, :TOP].copy()
        self.ids[random.random(self.ids.shape) < 0.2] = self.ids[0] = -1
        self.mine = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
        x, *routes = (
            torch.tensor(a[self.mine], device=device) for a in (self.x, self.ids, self.weights)
        )
        self.inputs = x.bfloat16(), *routes

    def dispatch(self, buffer, x=None, **options):
        tokens, ids, weights = self.inputs
        per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, EXPERTS)
        given = (per_rank, None, in_rank, per_expert, ids, weights)
        return buffer.dispatch(tokens if x is None else x, None, *given, **options)


def check_both_modes(rank, counts, buffer=None, **options):
    t, buffer = Tokens(rank, counts, **options), buffer or deep_ep.Buffer(dist.group.WORLD)
    x, ids, weights = t.inputs
    here = t.ids // LOCAL == rank
    arriving, experts = here.any(1), range(rank * LOCAL, (rank + 1) * LOCAL)
    got, got_ids, got_weights, per_expert, handle, _ = t.dispatch(buffer, expert_alignment=2)
    close(got, t.x[arriving])
    close(got_ids, np.where(here, t.ids % LOCAL, -1)[arriving])
    close(got_weights, (t.weights * here)[arriving])
    assert per_expert == [((t.ids == expert).sum() + 1) // 2 * 2 for expert in experts]
    close(buffer.dispatch(x * 2, handle=handle)[0], t.x[arriving] * 2)
    total, total_weights, _ = buffer.combine(got * (1 + rank), handle, got_weights, (x, x))
    factors = 2 + sum((t.ids // LOCAL == each).any(1) * (1 + each) for each in range(2))
    close(total, torch.tensor((t.x * factors[:, None])[t.mine]).bfloat16())
    close(total_weights, (t.weights * (t.ids >= 0))[t.mine])

    got, per_expert, handle, _, hook = buffer.low_latency_dispatch(
        x, ids, MOST, EXPERTS, use_fp8=False, return_recv_hook=True
    )
    hook()
    close(per_expert, [(t.ids == expert).sum() for expert in experts])
    answers = torch.full_like(got, float("nan"))
    for slot, expert in enumerate(experts):
        sent = t.x[(t.ids == expert).any(1)]
        close(got[slot, : len(sent)], sent)
        answers[slot, : len(sent)] = got[slot, : len(sent)] * 2**expert
    gains = (t.weights * (t.ids >= 0) * 2.0**t.ids).sum(1, keepdims=True)
    close(
        buffer.low_latency_combine(answers, ids, weights, handle)[0], (t.x * gains)[t.mine], 2**-8
    )
    buffer.get_next_low_latency_combine_buffer(handle).copy_(answers * 2)
    total = buffer.low_latency_combine(answers, ids, weights, handle, zero_copy=True)[0]
    close(total, (t.x * gains * 2)[t.mine], 2**-8)
    return buffer


def windows_mapped():
    return Path("/proc/self/maps").read_text().count("rushlight-window")


def no_rows_through_the_group():
    return patch.object(dist, "all_to_all_single", side_effect=AssertionError)


def until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)


@on_two
def test_dispatch_and_combine_in_shared_memory(rank, world):
    before = os.listdir("/dev/shm")
    with no_rows_through_the_group():
        buffer = check_both_modes(rank, [2, 1], width=5)
        for counts, used in ([8, 5], EXPERTS), ([0, 4], EXPERTS), ([3, 3], LOCAL), ([1, 0], LOCAL):
            check_both_modes(rank, counts, buffer, used=used)
        check_both_modes(rank, [8, 8], buffer, width=8192)  # The windows grow.
    assert set(os.listdir("/dev/shm")) <= set(before)
    assert 0 < windows_mapped() <= world * 5  # A board, two windows, and those that they replace.
    buffer.destroy()
    until(lambda: windows_mapped() == 0)


@on_two
def test_cuda_ranks_read_each_others_memory(rank, world):
    with no_rows_through_the_group():
        buffer = check_both_modes(rank, [3, 2], width=48, device="cuda")
        # The simulator runs a side stream's work as late as it may.
        with torch.cuda.stream(buffer.get_comm_stream()):
            check_both_modes(rank, [2, 4], buffer, width=48, device="cuda")


@on_two
def test_rows_go_through_the_group_where_cuda_ipc_is_refused(rank, world):
    def open_window(device, *ticket):
        if rank == 1 and str(device).startswith("cuda"):
            raise RuntimeError("operation not permitted")
        return real(device, *ticket)

    real, said = torch._C.open_window, r"ranks \[1\] cannot share" + ".*permitted" * rank
    with patch.object(torch._C, "open_window", open_window), warns(RuntimeWarning, match=said):
        check_both_modes(rank, [3, 2], width=48, device="cuda")


def check_late_receipts(rank, buffer, device, is_shared=True):
    """Rank 1 makes each call only when rank 0's has returned, and its inputs are overwritten."""
    t = Tokens(rank, [5, 3], width=48, device=device)
    x, ids, weights = t.inputs
    arriving = (t.ids // LOCAL == rank).any(1)
    copies = sum((t.ids // LOCAL == each).any(1) for each in range(2))[t.mine, None]

    def ahead(call, *inputs):
        flag = Path(f"{device} {len(flags)}")
        flags.append(flag)
        until(lambda: rank == 0 or not is_shared or flag.exists())
        results = call(*(inputs := [each.clone() for each in inputs]))
        for each in inputs:
            each.fill_(-1)
        flag.touch()
        return results

    flags, late = [], {"async_finish": True}
    got, *_, handle, event = ahead(lambda x: t.dispatch(buffer, x, num_worst_tokens=8, **late), x)
    event.current_stream_wait()
    close(got[: arriving.sum()], t.x[arriving])
    # Two exchanges are under way, and nobody waits for the second's event.
    again = ahead(lambda x: buffer.dispatch(x, handle, **late), x * 2)
    total = ahead(lambda rows, bias: buffer.combine(rows, handle, bias=bias, **late), got, x)[0]
    close(total, torch.tensor(t.x[t.mine] * (copies + 1.0)).bfloat16())
    with again[5]:
        pass
    close(again[0][: arriving.sum()], t.x[arriving] * 2)

    stats, out = torch.ones(LOCAL, dtype=torch.int32, device=device), torch.empty_like(x)
    hooked = {"return_recv_hook": True}
    got, counts, handle, _, hook = ahead(
        lambda *two: buffer.low_latency_dispatch(*two, 8, EXPERTS, stats, use_fp8=False, **hooked),
        *(x, ids),
    )
    hook()
    hook()
    expected = np.array([(t.ids == rank * LOCAL + each).sum() for each in range(LOCAL)])
    close(torch.stack([counts, stats]), [expected, expected + 1])
    hook = ahead(
        lambda *three: buffer.low_latency_combine(*three, handle, out=out, **hooked),
        *(got, ids, weights),
    )[2]
    # Rank 0 lets go of its windows before rank 1 has read them.
    if rank == 0:
        buffer.destroy()
    dist.barrier()
    hook()
    close(out, (t.x * (t.weights * (t.ids >= 0)).sum(1, keepdims=True))[t.mine], 2**-8)


@on_two
def test_events_and_hooks_put_off_the_wait_on_cpu_and_cuda(rank, world):
    torch.cuda.init()
    for device in "cpu", "cuda":
        check_late_receipts(rank, deep_ep.Buffer(dist.group.WORLD), device)


@on_two
def test_ranks_on_different_hosts(rank, world):
    with patch("rushlight.deep_ep._meetings.network_identity", lambda: f"host {rank}"):
        buffer = check_both_modes(rank, [8, 5], width=48)
        check_late_receipts(rank, buffer, "cpu", is_shared=False)


@on_two
def test_a_silent_rank_fails_the_hook_and_the_results(rank, world):
    buffer = deep_ep.Buffer(dist.new_group(timeout=timedelta(seconds=1)))
    x, ids, _ = Tokens(rank, [2, 2], width=48).inputs
    if rank == 0:
        got, _, _, _, hook = buffer.low_latency_dispatch(
            x, ids, MOST, EXPERTS, use_fp8=False, return_recv_hook=True
        )
        with raises(RuntimeError, match="timed out"):
            hook()
        with raises(RuntimeError, match="failed"):
            got.sum()
    dist.barrier()
    with raises(RuntimeError, match="closed"):
        for _ in range(2):  # Rank 1's first call may still find the rows that were sent to it.
            buffer.low_latency_dispatch(x, ids, MOST, EXPERTS, use_fp8=False)


def test_a_killed_rank_makes_the_other_raise(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import os, signal, rushlight as torch\n"
        "from rushlight import deep_ep, distributed as dist\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "dist.init_process_group('gloo')\n"
        "buffer = deep_ep.Buffer(dist.group.WORLD)\n"
        "dist.get_rank() and os.kill(os.getpid(), signal.SIGKILL)\n"
        "try: buffer.low_latency_dispatch(torch.ones(1, 128), torch.tensor([[0]]), 1, 2)\n"
        "except RuntimeError as error: print(error)\n"
    )
    command = [*TORCHRUN, "--nproc-per-node=2", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "rank 1 has ended" in done.stdout, done.stderr


@on_two
def test_quantised_and_padded_rows(rank, world):
    t, buffer = Tokens(rank, [8, 5]), deep_ep.Buffer(dist.group.WORLD)
    x, ids, _ = t.inputs
    sent = t.x[(t.ids == rank * LOCAL).any(1)]
    groups = np.abs(sent).reshape(len(sent), -1, 128).max(2) / 448
    powers = np.ceil(np.log2(groups))
    for options, expected, step in [
        ({}, groups, 2**-4),
        ({"round_scale": True}, 2**powers, 2**-4),
        ({"round_scale": True, "use_ue8m0": True}, 2**powers, 2**-4),
        ({"use_int8": True}, np.abs(sent).max(1, keepdims=True) / 127, 2**-7),
    ]:
        got, scales = buffer.low_latency_dispatch(x, ids, MOST, EXPERTS, **options)[0]
        scales = scales[0, : len(sent)].numpy().reshape(len(sent), -1)
        scales = 2.0 ** (scales.view("u1") - 127.0) if "use_ue8m0" in options else scales
        close(scales, expected, 1e-6)
        restored = got[0, : len(sent)].float().numpy() * scales.repeat(1536 // scales.shape[1], 1)
        close(restored, sent, step)

    arriving = (t.ids // LOCAL == rank).any(1)
    pair = x.to(torch.int8), x[:, 0].float()
    (got, scales), got_ids, _, counts, handle, _ = t.dispatch(buffer, pair, num_worst_tokens=16)
    assert (len(got), counts) == (16, []) and (got_ids[arriving.sum() :] == -1).all()
    close(got[: arriving.sum()], t.x[arriving].astype("i1"))
    close(scales[: arriving.sum()], t.x[arriving, 0])
    copies = sum((t.ids // LOCAL == each).any(1) for each in range(2))
    close(buffer.combine(torch.ones(16, 1, dtype=torch.bfloat16), handle)[0][:, 0], copies[t.mine])


@on_two
def test_a_whole_layer_in_int8(rank, world):
    def quantised(rows):
        scale = np.abs(rows).max(-1, keepdims=True) / 127
        return np.round(rows / scale) * scale

    t, random = Tokens(rank, [8, 5], width=32), np.random.default_rng(1)
    up, down = (random.integers(-16, 16, (EXPERTS, 32, n)).astype("i1") for n in (256, 128))
    up_scale, down_scale = (
        random.uniform(0.01, 0.02, (EXPERTS, n)).astype("f4") for n in (256, 32)
    )
    both = np.einsum("th,ehn->ten", quantised(t.x.astype("f8")), up) * up_scale
    gates, ups = (
        both.reshape(-1, EXPERTS, 2, 2, 64).transpose(3, 0, 1, 2, 4).reshape(2, -1, EXPERTS, 128)
    )
    answers = (
        np.einsum("tei,ehi->teh", quantised(gates / (1 + np.exp(-gates)) * ups), down) * down_scale
    )
    chosen = np.take_along_axis(answers, t.ids[:, :, None], 1)
    expected = (chosen * (t.weights * (t.ids >= 0))[:, :, None]).sum(1)

    own = [torch.tensor(each[rank * LOCAL :][:LOCAL]) for each in (up, up_scale, down, down_scale)]
    buffer = deep_ep.Buffer(dist.group.WORLD)
    total, counts = buffer.fused_deep_moe(*t.inputs, *own, MOST, EXPERTS)
    close(total, expected[t.mine], 2**-7)
    got = [(part == rank * LOCAL + e).sum() for e in range(LOCAL) for part in np.split(t.ids, [8])]
    close(counts, got)


@on_two
def test_bad_input_raises_and_the_buffer_goes_on(rank, world):
    t, buffer = Tokens(rank, [8, 5], width=8), deep_ep.Buffer(dist.group.WORLD)
    x, ids, weights = t.inputs
    first, second = (t.dispatch(buffer) for _ in range(2))
    for error, call in [
        (IndexError, lambda: buffer.get_dispatch_layout(ids + EXPERTS, EXPERTS)),
        (RuntimeError, lambda: buffer.get_dispatch_layout(ids, EXPERTS + 1)),
        (RuntimeError, lambda: t.dispatch(buffer, x[:, rank:])),
        (RuntimeError, lambda: t.dispatch(buffer, x.float() if rank else x)),
        (RuntimeError, lambda: t.dispatch(buffer, num_worst_tokens=rank)),
        (RuntimeError, lambda: buffer.dispatch(x[1:], handle=first[4])),
        (RuntimeError, lambda: buffer.combine(first[0][1:], first[4])),
        (RuntimeError, lambda: buffer.combine(first[0], (first, second)[rank][4])),
        (RuntimeError, lambda: buffer.low_latency_combine(x, ids, weights, first[4])),
        (RuntimeError, lambda: buffer.low_latency_dispatch(x, ids, MOST, EXPERTS)),
        (RuntimeError, lambda: buffer.low_latency_dispatch(x, ids, 6, EXPERTS, use_fp8=False)),
        (RuntimeError, lambda: buffer.low_latency_dispatch(x, ids * 0, 8, EXPERTS, use_fp8=False)),
        (RuntimeError, lambda: buffer.low_latency_dispatch(x, ids, 8, 6 + 2 * rank, use_fp8=False)),
        (RuntimeError, lambda: buffer.combine(*second[::4]) if rank else t.dispatch(buffer)),
        (NotImplementedError, buffer.get_local_buffer_tensor),
    ]:
        with raises(error):
            call()
    check_both_modes(rank, [2, 2], buffer)
