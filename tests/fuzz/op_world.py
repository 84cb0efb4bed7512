"""Runs the steps of a random tensor program in one library."""

import functools
import math
from random import Random

import numpy as np


class World:
    """`variables` holds the program's tensors, and the helpers that its lines call."""

    def __init__(self, torch, device="cpu"):
        self.torch, self.device, self.leaves = torch, device, []
        helpers = "new at leaf assign increase without_grad restride_base gradient backward leaves"
        self.variables = {name: getattr(self, name) for name in [*helpers.split(), "torch"]}
        self.variables |= {"S": np.s_, "inf": math.inf, "nan": math.nan, "F": torch.nn.functional}

    def run(self, line):
        """Returns the error that the line raised, if any."""
        try:
            try:
                exec(_compiled(line), self.variables)
            finally:
                if self.device != "cpu":
                    self.torch.cuda.synchronize()
        except Exception as error:
            self.variables.pop(line.partition(" ")[0], None)
            return error
        return None

    def tensors(self):
        kind = self.torch.Tensor
        return {name: each for name, each in self.variables.items() if isinstance(each, kind)}

    def new(self, shape, dtype, seed, order=None):
        """Small whole numbers, so that most results are exact. `order` permutes the strides."""
        random, count = Random(seed), math.prod(shape)
        if dtype == self.torch.bool:
            values = random.choices([False, True], k=count)
        else:
            values = random.choices(range(-4 if dtype.is_signed else 0, 6), k=count)
        if dtype.is_complex:
            values = [complex(each, random.randint(-2, 2)) for each in values]
        strides, step = [0] * len(shape), 1
        for dim in reversed(order or range(len(shape))):
            strides[dim], step = step, step * max(shape[dim], 1)
        flat = self.torch.tensor(values, dtype=dtype, device=self.device)
        return flat.new_empty(0).set_(flat.untyped_storage(), 0, shape, strides)

    def at(self, positions, dtype=None):
        return self.torch.tensor(positions, dtype=dtype or self.torch.int64, device=self.device)

    def leaf(self, tensor):
        self.leaves.append(tensor.requires_grad_())
        return tensor

    def assign(self, tensor, index, value):
        tensor[index] = value
        return tensor

    def increase(self, tensor, index, value):
        tensor[index] += value
        return tensor

    def without_grad(self, action):
        with self.torch.no_grad():
            return action()

    def restride_base(self, tensor, shape, strides, offset):
        """`as_strided`, with the gradient that PyTorch drops for what lies outside `tensor`."""
        offset = tensor.storage_offset() if offset is None else offset
        base = tensor._base
        if base is None or base.dtype != tensor.dtype or tensor.is_leaf or not base.requires_grad:
            return tensor.as_strided(shape, strides, offset)
        result = base.as_strided(shape, strides, offset)
        return result.conj() if base.is_conj() != tensor.is_conj() else result

    def backward(self, output, seed, which):
        """The `grad` of one leaf, which later steps may write to. PyTorch may keep a view of the
        seed as that, and then add to it, so it gets a copy."""
        is_reference = self.torch.__name__ == "torch"
        output.backward(seed.detach().clone() if is_reference else seed, retain_graph=True)
        grad = self.leaves[which].grad if self.leaves else None
        return seed.clone() if grad is None else grad

    def gradient(self, output, inputs, create_graph):
        """All of them in one vector."""
        seed = self.new(output.shape, output.dtype, 7)
        parts = self.torch.autograd.grad(
            output, inputs, seed, retain_graph=True, create_graph=create_graph, allow_unused=True
        )
        parts = [x.new_zeros(x.shape) if part is None else part for x, part in zip(inputs, parts)]
        return self.torch.cat([part.reshape(-1) for part in parts])


@functools.lru_cache(256)
def _compiled(line):
    return compile(line, "<step>", "exec")
