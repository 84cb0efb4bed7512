"""What the matrix, norm, loss and window ops do on the meta device and across devices."""

import pytest
import torch as reference

import rushlight


def classes(torch, x):
    return torch.zeros(x.shape[0], dtype=torch.int64, device=x.device)


# Each takes `torch.nn.functional`, the library, and tensors of the shapes that follow it.
CALLS = {
    "linear": (lambda f, t, x, w: f.linear(x, w), (2, 3, 4), (5, 4)),
    "softmax": (lambda f, t, x, y: f.softmax(x + y, 0), (3, 4), (4,)),
    "layer_norm": (lambda f, t, x, w: f.layer_norm(x, (4,), w), (3, 4), (4,)),
    "group_norm": (lambda f, t, x, w: f.group_norm(x, 2, w), (3, 4, 5), (4,)),
    "cross_entropy": (lambda f, t, x, y: f.cross_entropy(x, classes(t, y)) + y, (3, 4), (3,)),
    "attention": (
        lambda f, t, q, k: f.scaled_dot_product_attention(q, k, k),
        (1, 2, 3, 8),
        (1, 2, 5, 8),
    ),
    "conv2d": (lambda f, t, x, w: f.max_pool2d(f.conv2d(x, w), 2), (1, 2, 7, 7), (3, 2, 2, 2)),
}


def call(torch, name, *devices):
    function, *shapes = CALLS[name]
    inputs = [
        torch.ones(s, device=d, requires_grad=True) for s, d in zip(shapes, devices, strict=True)
    ]
    return function(torch.nn.functional, torch, *inputs), inputs


@pytest.mark.parametrize("name", CALLS)
def test_meta_tensors_get_shapes(name):
    result, inputs = call(rushlight, name, "meta", "meta")
    assert result.is_meta
    assert tuple(result.shape) == tuple(call(reference, name, "cpu", "cpu")[0].shape)
    result.sum().backward()
    assert all(x.grad.is_meta and x.grad.shape == x.shape for x in inputs)


@pytest.mark.parametrize("name", CALLS)
def test_mixed_devices_are_refused(name):
    with pytest.raises(RuntimeError, match="same device"):
        call(rushlight, name, "cuda", "cpu")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_bad_target_is_named(device):
    logits = rushlight.zeros(2, 5, device=device)
    with pytest.raises(IndexError, match="Target 77 is out of bounds for 5 classes"):
        rushlight.nn.functional.cross_entropy(
            logits, rushlight.tensor([1, 77], device=device)
        ).item()
