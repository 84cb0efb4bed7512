"""Checkpoints travel both ways between rushlight and PyTorch."""

import fractions
import io
import os
import pickle
import threading
import zipfile
import zlib

import numpy as np
import pytest
import torch
from side_by_side import assert_same

import rushlight


def contents(lib):
    base = lib.arange(12.0).reshape(3, 4)
    tagged = lib.ones(1)
    tagged.note = "kept"
    return {
        "base": base,
        "view": base[1:, 1].detach(),
        "kinds": [base.to(kind) for kind in (lib.bfloat16, lib.int8, lib.bool, lib.uint16)],
        "others": (lib.tensor(3), lib.empty(0, 2), lib.empty(2, device="meta"), tagged),
        "parameter": lib.nn.Parameter(lib.ones(2)),
        "plain": [lib.float16, lib.device("cpu"), lib.Size([2, 3]), {1, 2}, b"\xff", 1j],
    }


def check_loaded(lib, loaded):
    if lib is torch:
        assert_same(contents(rushlight), loaded)
    else:
        assert_same(loaded, contents(torch))
    assert isinstance(loaded["parameter"], lib.nn.Parameter)
    assert loaded["others"][-1].note == "kept"
    loaded["base"][1, 1] = -1
    assert loaded["view"].tolist() == [-1, 9]


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    ("writer", "reader"), [(torch, rushlight), (rushlight, torch), (rushlight, rushlight)]
)
def test_round_trip(writer, reader, mmap, tmp_path):
    writer.save(contents(writer), tmp_path / "a.pt")
    loaded = reader.load(tmp_path / "a.pt", mmap=mmap)
    assert loaded["base"].data_ptr() % 64 == 0
    check_loaded(reader, loaded)


def test_legacy_format():
    file = io.BytesIO()
    base = torch.arange(6.0)
    torch.save([base, base[2:].long(), base[3:]], file, _use_new_zipfile_serialization=False)
    assert_same(rushlight.load(io.BytesIO(file.getvalue())), [base, base[2:].long(), base[3:]])
    with pytest.raises(RuntimeError, match="truncated"):
        rushlight.load(io.BytesIO(file.getvalue()[:-3]))


@pytest.mark.parametrize(("writer", "reader"), [(torch, rushlight), (rushlight, torch)])
def test_whole_modules(writer, reader, tmp_path):
    model = writer.nn.Sequential(writer.nn.Linear(2, 3), writer.nn.GELU(), writer.nn.LayerNorm(3))
    writer.save(model, tmp_path / "a.pt")
    with pytest.raises(pickle.UnpicklingError, match="Sequential"):
        reader.load(tmp_path / "a.pt")
    loaded = reader.load(tmp_path / "a.pt", weights_only=False)
    assert loaded(reader.ones(2)).tolist() == pytest.approx(
        model(writer.ones(2)).tolist(), abs=1e-5
    )


@pytest.mark.parametrize(("writer", "reader"), [(torch, rushlight), (rushlight, torch)])
def test_a_whole_recurrent_layer(writer, reader):
    writer.save(layer := writer.nn.GRU(2, 3), file := io.BytesIO())
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    expected = layer(writer.ones(2, 2))[0][-1].tolist()
    assert loaded(reader.ones(2, 2))[0][-1].tolist() == pytest.approx(expected, abs=1e-5)


def saved(value):
    file = io.BytesIO()
    rushlight.save(value, file)
    return file.getvalue()


def edited(content, record, edit):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith(record) else old.read(name))
    return result.getvalue()


def test_map_location():
    content = saved(rushlight.ones(2))
    for place in ("meta", {"cpu": "meta"}, lambda storage, _: storage.to(device="meta")):
        assert rushlight.load(io.BytesIO(content), map_location=place).is_meta


def test_only_allowed_names_are_loaded():
    content = saved(fractions.Fraction(1, 3))
    with rushlight.serialization.safe_globals([fractions.Fraction]):
        assert rushlight.load(io.BytesIO(content)) == fractions.Fraction(1, 3)
    with pytest.raises(pickle.UnpicklingError, match=r"fractions\.Fraction"):
        rushlight.load(io.BytesIO(content))
    set_class_attribute = b"ctorch\nTensor\n(N}Vplanted\nK\x01stb."
    with pytest.raises(pickle.UnpicklingError, match="alter a class"):
        rushlight.load(io.BytesIO(edited(content, "data.pkl", lambda _: set_class_attribute)))


def test_damage_is_reported():
    good = saved(rushlight.full((100,), 1.5))
    flipped = bytearray(good)
    flipped[good.index(b"\x00\x00\xc0\x3f")] ^= 1
    for bad in (
        good[:-10],
        bytes(flipped),
        edited(good, "data/0", lambda data: data[:8]),
        edited(good, "data.pkl", lambda data: b"\xff" * 9),
        edited(good, "data.pkl", lambda data: data.replace(b"Kd\x85", b"Ke\x85")),
    ):
        with pytest.raises((RuntimeError, pickle.UnpicklingError)):
            rushlight.load(io.BytesIO(bad))


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    rushlight.save(1, tmp_path / "a.pt")
    with pytest.raises(TypeError):
        rushlight.save([rushlight.ones(2), threading.Lock()], tmp_path / "a.pt")
    assert os.listdir(tmp_path) == ["a.pt"]
    assert rushlight.load(tmp_path / "a.pt") == 1


def test_pytorch_reads_our_legacy_format_and_mixed_dtypes():
    ones = rushlight.ones(3)
    for is_zip in (False, True):
        file, values = io.BytesIO(), [ones, ones[1:], ones.view(rushlight.int32)]
        rushlight.save([values, rushlight.strided], file, _use_new_zipfile_serialization=is_zip)
        loaded, layout = torch.load(io.BytesIO(file.getvalue()))
        assert_same(values, loaded)
        assert loaded[1].data_ptr() == loaded[0][1:].data_ptr() and layout is torch.strided
        assert rushlight.load(io.BytesIO(file.getvalue()))[1] is rushlight.strided


def test_whole_modules_in_the_legacy_format():
    model, file = torch.nn.Linear(2, 3), io.BytesIO()
    torch.save(model, file, _use_new_zipfile_serialization=False)
    loaded = rushlight.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(("writer", "reader"), [(torch, rushlight), (rushlight, torch)])
def test_an_optimiser_resumes_under_the_other_library(writer, reader, tmp_path):
    def step(weight, optimizer):
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()
        return weight.tolist()

    weight = writer.arange(3.0).requires_grad_()
    step(weight, optimizer := writer.optim.AdamW([weight], 0.1, amsgrad=True))
    writer.save([weight, optimizer.state_dict()], tmp_path / "a.pt")
    twin, state = reader.load(tmp_path / "a.pt")
    (resumed := reader.optim.AdamW([twin])).load_state_dict(state)
    assert step(twin, resumed) == pytest.approx(step(weight, optimizer), rel=1e-6)


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpy_needs_no_trust(protocol):
    grid = np.arange(24.0).reshape(2, 3, 4)
    values = [np.float32(0.5), np.bool_(1), np.str_("ab"), np.datetime64("2020-01-02"), grid.T]
    values += [grid.astype(">i2"), grid.transpose(1, 0, 2), np.array(["a", "bc"]), np.empty((0, 2))]
    torch.save(values, file := io.BytesIO(), pickle_protocol=protocol)
    for loaded, value in zip(rushlight.load(io.BytesIO(file.getvalue())), values, strict=True):
        assert type(loaded) is type(value) and np.array_equal(loaded, value)
        assert loaded.dtype.newbyteorder("=") == value.dtype.newbyteorder("=")


def test_numpy_objects_need_trust():
    class Call:
        def __reduce__(self):
            return np.ndarray, ((1,), "f4")

    for value in (np.array([None]), np.zeros(1, "f4,O"), Call()):
        with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
            rushlight.load(io.BytesIO(saved(value)))


def test_unsafe_names_are_listed():
    file = io.BytesIO(saved([fractions.Fraction(1, 3), rushlight.ones(1), np.ones(1), {1}]))
    assert rushlight.serialization.get_unsafe_globals_in_checkpoint(file) == ["fractions.Fraction"]


@pytest.mark.parametrize("lib", [torch, rushlight])
def test_damage_is_found_though_the_directory_has_lost_the_checksum(lib):
    lib.save(lib.tensor([*b"payload"], dtype=lib.uint8), file := io.BytesIO())
    before, _, after = file.getvalue().rpartition(zlib.crc32(b"payload").to_bytes(4, "little"))
    data = before + bytes(4) + after
    assert bytes(rushlight.load(io.BytesIO(data)).tolist()) == b"payload"
    with pytest.raises(RuntimeError, match="fails its checksum"):
        rushlight.load(io.BytesIO(data.replace(b"payload", b"pAyload")))


def test_a_file_without_checksums_or_with_compression():
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(torch.arange(3), file := io.BytesIO())
    finally:
        torch.serialization.set_crc32_options(True)
    assert rushlight.load(io.BytesIO(file.getvalue())).tolist() == [0, 1, 2]
    with zipfile.ZipFile(io.BytesIO(saved(rushlight.arange(3)))) as old:
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
    assert rushlight.load(io.BytesIO(file.getvalue())).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04" + bytes(99), "truncated"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs", "Git LFS"),
        (b'\x40\0\0\0\0\0\0\0{"weight"', "safetensors"),
        (pickle.dumps([1]), "plain pickle"),
        (b"hello", "unknown format"),
    ],
)
def test_a_foreign_file_is_named(content, cause):
    with pytest.raises((EOFError, RuntimeError, pickle.UnpicklingError), match=cause):
        rushlight.load(io.BytesIO(content))


def test_any_damaged_byte_is_harmless_or_reported():
    good = saved({"w": rushlight.arange(4.0)})
    for position in range(len(good)):
        (content := bytearray(good))[position] ^= 0x41
        try:
            loaded = rushlight.load(io.BytesIO(content))
        except (RuntimeError, pickle.UnpicklingError):
            continue
        assert loaded["w"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("writer", "reader"), [(torch, rushlight), (rushlight, torch)])
def test_functions_that_a_module_may_hold(writer, reader):
    functions = [writer.tanh, writer.exp, writer.nn.functional.gelu, writer.nn.functional.relu]
    writer.save(functions, file := io.BytesIO())
    for loaded, function in zip(
        reader.load(io.BytesIO(file.getvalue()), weights_only=False), functions
    ):
        assert loaded(reader.tensor(0.5)).item() == pytest.approx(
            function(writer.tensor(0.5)).item()
        )


def test_of_several_checkpoints_in_a_row_the_last_is_not_taken_for_the_first():
    file = io.BytesIO()
    rushlight.save(rushlight.ones(1), file)
    second = file.tell()
    rushlight.save(rushlight.zeros(1), file)
    file.seek(0)
    with pytest.raises(RuntimeError, match=f"several checkpoints.* byte {second}"):
        rushlight.load(file)
    file.seek(second)
    assert rushlight.load(file).tolist() == [0]


def test_saving_reaches_an_open_temporary_file(tmp_path):
    with open(path := tmp_path / "file", "w+b") as file:
        rushlight.save(rushlight.ones(2), path)
        assert rushlight.load(file).tolist() == [1, 1]
    assert os.listdir(tmp_path) == ["file"]
