"""A program to freeze. It trains a model and runs kernels, and prints what came of it as JSON."""

import json
import os
from importlib import metadata

import attentions
import torch
import triton
import triton.language as tl
from layers.polynomial import polynomial


@triton.jit
def power_sum(source, target, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(source + at, at < count)
    # Only a kernel's source can give a comprehension.
    first, second = [x * factor for factor in (1, x)]
    tl.store(target + at, first + second, at < count)


def losses():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x = torch.linspace(-1, 1, 24).view(6, 4)
    for _ in range(3):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), x[:, :1])
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    x = torch.arange(5.0)
    y = torch.empty(5, device=os.environ.get("KERNEL_DEVICE", "cpu"))
    power_sum[(1,)](x.to(y.device), y, 5, 8)
    report = {
        "names": [torch.__name__, triton.__name__, metadata.version("torch"), attentions.OWNER],
        "losses": list(losses()),
        "script": y.tolist(),
        "module": polynomial(x).tolist(),
    }
    print(json.dumps(report))
