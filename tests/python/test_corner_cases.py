"""Small cases of the faults that the fuzzers in tests/fuzz are good at finding."""

import io
import pickle
import pickletools
import socket
import threading
import zipfile

import numpy as np
import pytest
from capsules import handmade
from side_by_side import like_pytorch, outcome

import rushlight
from rushlight import distributed, triton
from rushlight.distributed._table import encode
from rushlight.triton import language as tl

GREETING = b"rushlight store 1\n"


def grid(torch, *shape):
    return torch.arange(np.prod(shape), dtype=torch.float32).view(shape)


@pytest.mark.parametrize("dtype", [rushlight.int64, rushlight.float64, rushlight.float32])
def test_a_mask_that_is_constant_for_half_a_vector(dtype):
    @triton.jit
    def copy(source, target):
        rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
        mask = (columns - 4 < 24) & (rows != 5)
        tl.store(target + 32 * rows + columns, tl.load(source + columns + 0 * rows, mask, 3))

    copy[(1,)](rushlight.arange(32, dtype=dtype), out := rushlight.empty(16, 32, dtype=dtype))
    expected = np.full((16, 32), 3)
    expected[np.arange(16) != 5, :28] = np.arange(28)
    np.testing.assert_array_equal(out.numpy(), expected)


@like_pytorch
def test_a_condition_may_be_uint8(torch):
    x = grid(torch, 3).requires_grad_()
    with pytest.warns(UserWarning, match="uint8"):
        picked = torch.where(torch.tensor([0, 1, 2], dtype=torch.uint8), x, -3)
        yield picked, torch.autograd.grad(picked.sum(), x)


@like_pytorch
def test_the_error_of_a_bad_index_to_add_at(torch):
    x = grid(torch, 2, 2, 2)
    for dim in range(3):
        for dtype in (torch.int32, torch.int64):
            with pytest.raises((IndexError, RuntimeError)) as raised:
                x.index_add(dim, torch.tensor([0, 2], dtype=dtype), x)
            yield raised.type.__name__


@like_pytorch
def test_floats_wrap_when_they_are_summed_as_small_integers(torch):
    x = torch.tensor([-1.0, 300, -200, 2])
    for dtype in (torch.uint8, torch.int8):
        yield x.sum(dtype=dtype), x.prod(dtype=dtype), x.cumsum(0, dtype=dtype)


@like_pytorch
def test_out_takes_a_result_without_a_history(torch):
    x = grid(torch, 3).requires_grad_()
    yield torch.lt(x, 1, out=torch.empty(3))
    yield outcome(lambda: torch.neg(x, out=torch.empty(3)))


@like_pytorch
def test_an_expanded_tensor_can_be_filled(torch):
    x = grid(torch, 3, 1)
    yield x.expand(3, 4).fill_(2).clone(), x[1:].expand(2, 2).zero_(), x
    yield outcome(lambda: x.expand(3, 4).add_(1))


@like_pytorch
def test_a_mask_takes_one_value_of_any_dtype(torch):
    x = grid(torch, 4)
    x[x > 1] = torch.tensor(7)
    yield x


@like_pytorch
def test_an_assigned_number_may_overflow_a_narrow_float(torch):
    x = torch.zeros(5, dtype=torch.float16)
    x[0], x[[1]], x[2:3], x[torch.arange(5) == 3] = -1e9, 1e5, 10**6, -1e9
    yield x, outcome(lambda: x.fill_(1e5))


@like_pytorch
def test_strides_of_results(torch):
    x, index = grid(torch, 3, 3).t(), torch.tensor([[0, 2, 1]])
    cube = grid(torch, 2, 3, 4).permute(0, 2, 1)
    for result in (
        torch.where(grid(torch, 4, 3) > 0, cube, 0),
        grid(torch, 4, 3) * cube,
        grid(torch, 3).expand(3, 3) + x,
        x.scatter(0, index, 1.0),
        x.scatter_add(0, index, x),
        x.scatter_reduce(0, index, x, "amax"),
        x.index_add(0, index[0], x),
        x.index_copy(0, index[0], x),
        x.masked_scatter(x > 2, x),
        torch.stack([grid(torch, 2, 4, 3).permute(2, 0, 1)] * 2),
        torch.nn.functional.scaled_dot_product_attention(*[cube.permute(2, 0, 1) / 20] * 3),
        torch.nn.functional.batch_norm(cube, torch.zeros(4), torch.ones(4)),
    ):
        yield result, result.stride()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_indices_are_read_before_their_own_memory_is_written(device):
    x = rushlight.arange(2, 4002, device=device) % 4000
    x[x[::2]] = 2**40
    assert x[::2].tolist() == [2**40] * 2000
    assert x[1::2].tolist() == [*range(3, 4000, 2), 1]


@like_pytorch
def test_a_view_does_not_skip_a_write_to_a_base_that_is_then_detached(torch):
    x = grid(torch, 3).requires_grad_()
    base = x * 2
    view = base[:]
    base[0] = 5
    base.detach_()
    (view.sum() + x.sum()).backward()
    yield x.grad


@like_pytorch
def test_a_reshaped_copy_is_the_base_of_its_views(torch):
    weight = torch.ones(4, requires_grad=True)
    for source in (grid(torch, 2, 2), grid(torch, 2, 2).requires_grad_()):
        flat = source.t().flatten()
        flat.add_(weight)
        yield flat._base, torch.autograd.grad(flat[1:].square().sum(), flat)


@like_pytorch
def test_the_gradient_of_a_product_with_zeros_and_huge_factors(torch):
    x = torch.tensor([0, 1e30, 0, 1e30], requires_grad=True)
    yield torch.autograd.grad(x.prod(), x)


@pytest.mark.parametrize(
    "change", ["t_()", "as_strided_([2, 2], [0, 1])", "resize_(1, 2)", "set_(x.t().clone())"]
)
@like_pytorch
def test_reshaping_a_saved_tensor_in_place_is_noticed(torch, change):
    weight, x = torch.ones(2, 2, requires_grad=True), grid(torch, 2, 2)
    total = (weight * x).sum()
    eval(f"x.{change}")
    yield outcome(total.backward)
    hidden = weight * x.clone()
    total = hidden.square().sum()
    hidden.t_()
    yield outcome(total.backward)


def test_a_compressed_record_that_is_not_where_it_is_listed(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "file.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("file/data.pkl", pickle.dumps(1, 2))
    data = path.read_bytes()
    path.write_bytes(data[:-6] + (2**20).to_bytes(4, "little") + data[-2:])
    with pytest.raises(RuntimeError, match="damaged"):
        rushlight.load(path)


@pytest.mark.parametrize(("size", "stride"), [(-(2**70), 1), (2**60, "0"), (2**60, b"0")])
def test_a_checkpoint_with_an_impossible_size_or_stride(size, stride):
    rushlight.save(rushlight.ones(7), sound := io.BytesIO())
    with zipfile.ZipFile(sound) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as target:
        for name in source.namelist():
            record = source.read(name)
            for old, new in [(b"K\1\x85", stride), (b"K\7\x85", size)]:
                pushed = pickletools.optimize(pickle.dumps(new, 3))[2:-1]
                record = record.replace(old, pushed + b"\x85")
            target.writestr(name, record)
    file.seek(0)
    with pytest.raises(pickle.UnpicklingError, match="damaged"):
        rushlight.load(file)


def test_padded_numbers_that_do_not_fill_a_byte():
    capsule, calls = handmade(np.uint8([1, 2, 3]), [3], code=17, bits=4, flags=4)
    with pytest.raises(BufferError, match="whole bytes"):
        rushlight.from_dlpack(capsule)
    assert len(calls) == 1


@pytest.mark.parametrize("reply", [[b"ok"], [b"ok", b"three"]])
def test_a_reply_that_does_not_fit_its_request(reply):
    def serve():
        with listener.accept()[0] as peer:
            peer.sendall(GREETING + encode(reply))
            answered.wait(60)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        answered = threading.Event()
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(distributed.DistNetworkError, match="does not fit"):
            distributed.TCPStore(*listener.getsockname()).add("a", 1)
        answered.set()


@pytest.mark.parametrize("record", [encode([b"wait", b"1e9", b"a"]), encode([b"?"]), bytes(8)])
def test_a_damaged_file_store(tmp_path, record):
    (tmp_path / "store").write_bytes(GREETING + bytes(8) + record)
    with pytest.raises(distributed.DistStoreError, match="damaged"):
        distributed.FileStore(tmp_path / "store").set("a", "1")


@like_pytorch
def test_overwriting_a_strided_input_of_group_norm(lib):
    leaf = lib.randn(3, 2, 4, requires_grad=True)
    x = leaf.clone().transpose(0, 1)
    y = lib.nn.functional.group_norm(x, 3)
    x.zero_()
    return y, lib.autograd.grad(y, leaf, lib.randn(y.shape))


@pytest.mark.parametrize(
    "call",
    [
        lambda lib, x: lib.where(x > 0)[1],
        lambda lib, x: x.renorm(2, 1, 0.5),
        lambda lib, x: lib.nn.functional.logsigmoid(x),
        lambda lib, x: lib.nn.functional.interpolate(x, x.shape[2:], mode="bilinear"),
        lambda lib, x: lib.nn.functional.pad(x.permute(3, 0, 2, 1), (1, 1, 1, 1), "circular"),
        lambda lib, x: lib.einsum("bchw,dc->bdhw", x[:1], lib.randn(2, 3))[0],
        lambda lib, x: lib.nn.functional.scaled_dot_product_attention(x, x, x),
    ],
)
@like_pytorch
def test_results_that_programs_take_to_be_contiguous(lib, call):
    result = call(lib, lib.randn(5, 4, 3, 2).permute(3, 2, 1, 0))
    return result, result.stride()


@pytest.mark.parametrize(
    "norm",
    [
        lambda x: rushlight.nn.functional.layer_norm(x, [4]),
        lambda x: rushlight.nn.functional.batch_norm(x, None, None, training=True),
    ],
)
def test_third_derivatives_of_norms(norm):
    rushlight.manual_seed(0)
    x, *seeds = rushlight.randn(3, 4, 4, dtype=rushlight.float64)

    def second_derivative(x):
        y = norm(x)
        for seed in seeds:
            (y,) = rushlight.autograd.grad(y, x, seed, create_graph=True)
        return y

    assert rushlight.autograd.gradcheck(second_derivative, x.clone().requires_grad_())


@pytest.mark.parametrize("shape", [(1, 4), (3, 0)])
def test_a_wider_dtype_ignores_a_stride_that_is_never_taken(shape):
    x = rushlight.arange(8, dtype=rushlight.int32).as_strided(shape, (3, 1))
    assert x.view(rushlight.int64).tolist() == x.numpy().copy().view(np.int64).tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.randn(6, 8, 3).permute(2, 0, 1)[None],
        lambda lib: lib.randn(1, 6, 8, 3).permute(0, 3, 1, 2),
        lambda lib: lib.randn(2, 8, 3).mT.unsqueeze(2),
        lambda lib: lib.randn(2, 8, 3).mT.unsqueeze(3),
        lambda lib: lib.randn(2, 4, 5, 3).permute(3, 0, 1, 2)[None],
        lambda lib: lib.randn(1, 4, 5, 3).permute(0, 3, 1, 2).unsqueeze(3),
    ],
)
@like_pytorch
def test_a_dimension_of_size_1_can_keep_the_channels_first(lib, make):
    x = make(lib)
    for result in lib.cat([x, x], 1), x.roll(1, 2), lib.nn.functional.pad(x, (1, 1)):
        yield result, result.is_contiguous()
