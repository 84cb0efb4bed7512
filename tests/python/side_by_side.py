"""Runs one program under PyTorch and under rushlight, and compares what it returns."""

import functools
import importlib
import inspect
from collections.abc import Mapping

import numpy as np
import pytest
import torch

import rushlight


def submodule(lib, path):
    return importlib.import_module(f"{lib.__name__}.{path}")


def outcome(action):
    """The result of `action()`, or the type of the error that it raised."""
    try:
        return action()
    except Exception as error:
        return type(error).__name__


def on_a_leaf(program, lib):
    """What `program(lib, x)` returns for a leaf `x`, or the type of error that autograd raised."""
    try:
        return program(lib, lib.tensor([1.0, -2, 3, 0.5], requires_grad=True))
    except (RuntimeError, ZeroDivisionError) as error:
        return type(error).__name__


def assert_same(ours, theirs, path="result"):
    if isinstance(theirs, torch.Tensor):
        assert isinstance(ours, rushlight.Tensor), path
        assert (str(ours.dtype), ours.shape) == (str(theirs.dtype), tuple(theirs.shape)), path
        assert ours.requires_grad == theirs.requires_grad, path
        if not theirs.is_meta:
            values = np.array(ours.tolist()), np.array(theirs.tolist())
            np.testing.assert_allclose(*values, rtol=1e-5, atol=1e-6, err_msg=path)
    elif isinstance(theirs, Mapping):
        assert list(ours) == list(theirs), path
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{path}[{key!r}]")
    elif isinstance(theirs, (list, tuple)):
        assert isinstance(ours, (list, tuple)) and len(ours) == len(theirs), (path, ours, theirs)
        for index, item in enumerate(theirs):
            assert_same(ours[index], item, f"{path}[{index}]")
    elif isinstance(theirs, (torch.dtype, torch.device)):
        assert str(ours) == str(theirs), path
    else:
        assert ours == theirs, path


def _frozen(observed):
    """A copy, since the program may go on to change what it has yielded."""
    if isinstance(observed, (torch.Tensor, rushlight.Tensor)):
        return observed.detach().clone().requires_grad_(observed.requires_grad)
    if isinstance(observed, Mapping):
        return {key: _frozen(each) for key, each in observed.items()}
    if isinstance(observed, (list, tuple)):
        return [_frozen(each) for each in observed]
    return observed


def like_pytorch(program):
    """Makes a test of `program(lib, ...)`, which returns or yields what it observes."""

    @functools.wraps(program)
    def test(**arguments):
        results = []
        for lib in (torch, rushlight):
            lib.manual_seed(0)
            result = program(lib, **arguments)
            results.append([*map(_frozen, result)] if inspect.isgenerator(result) else result)
        if results[0] is None:
            pytest.fail("the program observed nothing")
        assert_same(results[1], results[0])

    parameters = list(inspect.signature(program).parameters.values())
    test.__signature__ = inspect.Signature(parameters[1:])
    return test
