"""Exchanging GPU memory with PyTorch, CuPy and JAX while the producer's stream is still busy.

No dependency group has CuPy or JAX, so their tests run only where they were installed by hand.
"""

import os

import numpy as np
import pytest
import torch as pytorch

import rushlight as torch

pytestmark = pytest.mark.skipif(not pytorch.cuda.is_available(), reason="there is no GPU")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
SIZE, CYCLES = 1000, 200_000_000


def late_sixes(library):
    """A tensor of ones that the current stream will overwrite, after a long wait."""
    tensor = library.zeros(SIZE, device="cuda").fill_(1)
    library.cuda._sleep(1)
    library.cuda.synchronize()
    library.cuda._sleep(CYCLES)
    return tensor.fill_(6)


def twice(exchange):
    """The first time compiles the consumer's kernels, which would hide a race."""
    for _ in range(2):
        assert exchange() == [7] * SIZE


@pytest.mark.parametrize(("source", "target"), [(pytorch, torch), (torch, pytorch)])
def test_side_streams_are_ordered_with_pytorchs(source, target):
    def exchange():
        with source.cuda.stream(source.cuda.Stream()):
            tensor = late_sixes(source)
            with target.cuda.stream(target.cuda.Stream()):
                shared = target.from_dlpack(tensor)
                assert shared.data_ptr() == tensor.data_ptr()
                return (shared + 1).tolist()

    twice(exchange)


@pytest.mark.parametrize("entry", ["from_dlpack", "asarray"])
def test_cupy_waits_for_our_side_stream(entry):
    cupy = pytest.importorskip("cupy")

    def exchange():
        with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
            tensor = late_sixes(torch)
            shared = getattr(cupy, entry)(tensor)
            assert shared.data.ptr == tensor.data_ptr()
            return (shared + 1).tolist()

    twice(exchange)


@pytest.mark.parametrize("entry", ["from_dlpack", "as_tensor"])
def test_we_wait_for_cupys_side_stream(entry):
    cupy = pytest.importorskip("cupy")
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        "  for (long long start = clock64(); clock64() - start < cycles;) {} }",
        "spin",
    )

    def exchange():
        with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as stream:
            array = cupy.ones(SIZE, cupy.float32)
            stream.synchronize()
            spin((1,), (1,), (np.int64(CYCLES),))
            array += 5
            shared = getattr(torch, entry)(array)
            assert shared.data_ptr() == array.data.ptr
            return (shared + 1).tolist()

    twice(exchange)


def test_jax_waits_for_our_side_stream():
    jnp = pytest.importorskip("jax.numpy")

    def exchange():
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = late_sixes(torch)
            shared = jnp.from_dlpack(tensor)
            result = (shared + 1).tolist()
            assert shared.unsafe_buffer_pointer() == tensor.data_ptr()
            return result

    twice(exchange)


def test_we_wait_for_jaxs_stream():
    jax = pytest.importorskip("jax")

    @jax.jit
    def slow_sixes(identity):
        power = jax.lax.fori_loop(0, 100, lambda _, m: m @ identity, identity, unroll=True)
        return power.diagonal()[:SIZE] * 6

    def exchange():
        with torch.cuda.stream(torch.cuda.Stream()):
            array = slow_sixes(jax.numpy.eye(4096))
            shared = torch.from_dlpack(array)
            result = (shared + 1).tolist()
            assert shared.data_ptr() == array.unsafe_buffer_pointer()
            return result

    twice(exchange)
