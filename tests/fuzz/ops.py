"""Random programs of views, writes and gradients, step by step beside real PyTorch."""

import math
import re
from contextlib import suppress

import numpy as np
import torch

import rushlight
from fuzz.op_differences import Difference
from fuzz.op_steps import Steps
from fuzz.op_world import World

MOST_ELEMENTS = 5000
ERRORS = (IndexError, TypeError, ValueError, OverflowError, AttributeError, RuntimeError)


class Mismatch(Exception):
    """Its arguments are the aspect that differs, and the details."""


class Parted(Exception):
    """The libraries differ in a way that is allowed, so the program cannot go on."""


def values_of(tensor):
    kind = complex if tensor.is_complex() else float if tensor.is_floating_point() else np.int64
    return np.array(tensor.data.tolist(), kind)


def is_large(tensor):
    return math.prod(size or 1 for size in tensor.shape) > MOST_ELEMENTS or tensor.ndim > 6


def addresses(tensor):
    """Of each of its bytes."""
    found = np.arange(tensor.element_size()) + tensor.data_ptr()
    for size, stride in zip(tensor.shape, tensor.stride()):
        found = np.add.outer(np.arange(size) * stride * tensor.element_size(), found)
    return found.ravel()


def repeats_elements(tensor):
    return len(np.unique(every := addresses(tensor))) < len(every)


def overwrites_input(step, inputs):
    return step.writes and any(
        np.intersect1d(addresses(inputs[0]), addresses(each)).size for each in inputs[1:]
    )


def layout_of(tensor):
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1]
    return tensor.numel() and (strides, tensor.storage_offset())


def sharing(tensors, name):
    """The variables that are the same object, and those that have the same memory."""
    memory = lambda tensor: tensor.numel() and tensor.untyped_storage().data_ptr()
    tensor = tensors[name]
    return (
        [other for other, each in tensors.items() if each is tensor],
        [other for other, each in tensors.items() if memory(each) == memory(tensor) != 0],
    )


def kind_of(error):
    return next((kind for kind in ERRORS if isinstance(error, kind)), type(error))


def expect(aspect, ours, theirs):
    if ours != theirs:
        raise Mismatch(aspect, f"{ours}, but PyTorch has {theirs}")


class Pair:
    """One program in both libraries."""

    def __init__(self, device):
        self.ours, self.theirs = World(rushlight, device), World(torch)
        self.done, self.has_failed_write = [], False

    def take(self, step):
        """Says how the step went, unless it raises `Mismatch` or `Parted`."""
        inputs = [self.theirs.variables[name] for name in step.operands]
        before = [values_of(each) for each in inputs]
        try:
            return self._take(step, inputs, before)
        except Mismatch as mismatch:
            aspect, details = mismatch.args
            if step.kind == "gradient":
                before = [values_of(each) for each in self.theirs.tensors().values()]
            if reason := Difference([*self.done, step], details, inputs, before).accepted(aspect):
                raise Parted(reason) from None
            raise
        finally:
            self.done.append(step)

    def _take(self, step, inputs, before):
        theirs, ours = self.theirs.run(step.line()), self.ours.run(step.line())
        if ours is not None and "internal error" in str(ours):
            raise Mismatch("bug", repr(ours))
        result = self.theirs.variables.get(step.result)
        if result is not None and is_large(result):
            raise Parted("a tensor grew large")
        if result is not None and result._is_zerotensor():
            raise Parted("PyTorch gives a gradient of zeros that has no memory")
        if ours is not None and theirs is not None:
            self._compare_errors(step, ours, theirs, before)
            return "raise in both"
        if self.has_failed_write and "modified by an inplace" in str(ours):
            raise Parted("we count a failed write as a change")
        if ours is not None:
            again = overwrites_input(step, inputs) and self._careful_run(step, True)[1]
            if type(again) is type(ours):
                raise Parted("PyTorch raises too, on copies of what was overwritten")
            raise Mismatch("refusal", f"{ours!r}, but PyTorch does not raise")
        outs = [
            world.variables[step.operands[0]] for world in (self.ours, self.theirs) if step.writes
        ]
        if "out=" in step.code and any(out.shape != before[0].shape for out in outs):
            raise Parted("PyTorch deprecates resizing an out that has elements")
        if step.writes and repeats_elements(inputs[0]):
            may_fill = re.search(r"assign|\.(zero|fill)_", step.code)
            if "more than one element" in str(theirs) and not may_fill:
                raise Mismatch("leniency", repr(theirs))
            raise Parted("a write to repeated elements has no defined result")
        try:
            if theirs is not None:
                raise Mismatch("leniency", repr(theirs))
            self._compare(step, self.theirs, before)
        except Mismatch:
            if self._matches_careful_run(step, inputs, before, theirs):
                raise Parted("ours is the result of a careful run of PyTorch") from None
            raise
        return "agree"

    def _compare_errors(self, step, ours, theirs, before):
        if kind_of(ours) != kind_of(theirs):
            with torch.no_grad():
                if kind_of(self.theirs.run(step.line())) == kind_of(ours):
                    raise Parted("a call has two faults, and PyTorch names that of autograd")
            raise Mismatch("error", f"{ours!r}, but PyTorch raises {theirs!r}")
        if step.writes and self.ours.device != "cpu" and "out of bounds" in str(ours):
            raise Parted("a GPU reports a bad index after the op has been recorded")
        if step.writes:
            target = step.operands[0]
            pair = [values_of(world.variables[target]) for world in (self.ours, self.theirs)]
            if self.ours.device == "cpu" and not np.array_equal(pair[0], before[0], equal_nan=True):
                raise Mismatch("loss", f"the target changed, though we raise {ours!r}")
            if pair[0].tobytes() != pair[1].tobytes():
                raise Parted("a failed write was partly done")
            self.has_failed_write = True

    def _matches_careful_run(self, step, inputs, before, error):
        """PyTorch refuses some writes that overlap an input, leaves the others undefined, refuses a
        gradient if a saved tensor has changed, and drops part of that of `as_strided`. We may give
        the right answer instead."""
        overlaps = overwrites_input(step, inputs) or (step.writes and "memory" in str(error))
        may_drop = step.kind == "gradient" and any(each.kind == "restride" for each in self.done)
        if not overlaps and not may_drop and "modified by an inplace" not in str(error):
            return False
        careful, error = self._careful_run(step, overlaps)
        if error is not None:
            raise Mismatch("leniency", repr(error))
        self._compare(step, careful, before)
        return True

    def _careful_run(self, step, copy_inputs):
        """Returns the world, and the error of `step`."""
        careful = World(torch)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
            for earlier in self.done:
                line = re.sub(r"(\w+)\.as_strided\(", r"restride_base(\1, ", earlier.line())
                if (careful.run(line) is None) != (earlier.result in self.theirs.variables):
                    raise Parted("a careful run of PyTorch takes another course")
            return careful, careful.run(step.line(copy_inputs))

    def _compare(self, step, reference, before):
        ours, theirs = self.ours.tensors(), reference.tensors()
        shared = sharing(theirs, step.result)
        changed = shared[1] + shared[0] if step.writes else [step.result, *step.operands]
        if step.kind == "gradient":
            changed = [step.result, *(name for name in theirs if name in ours)]
        for name in dict.fromkeys(changed):
            expect("shape", tuple(ours[name].shape), tuple(theirs[name].shape))
            expect("dtype", str(ours[name].dtype), str(theirs[name].dtype))
            self._compare_values(name, ours[name], theirs[name], step, before)
            if step.kind != "gradient" or name != step.result:
                expect("requires_grad", ours[name].requires_grad, theirs[name].requires_grad)
        mine, other = ours[step.result], theirs[step.result]
        bools = [theirs[name] for name in changed if theirs[name].dtype == torch.bool]
        if any((each.view(torch.uint8) > 1).any() for each in bools):
            raise Parted("a bool holds a byte other than 0 or 1")
        if mine.requires_grad != other.requires_grad:
            raise Parted("a constant gradient has a graph in one library")
        with suppress(RuntimeError):  # PyTorch's, for a part of a split that has been written.
            expect("is_leaf", mine.is_leaf, other.is_leaf)
        expect("aliasing", sharing(ours, step.result), shared)
        is_new = len(shared[1]) <= 1
        if is_new and layout_of(mine) != layout_of(other):
            if mine.is_contiguous():
                raise Parted("a new tensor is laid out more plainly in ours")
            if 1 in other.shape and not other.is_contiguous():
                raise Parted("a dimension of size 1 leaves the order of a strided result open")
        expect("layout" if is_new else "view", layout_of(mine), layout_of(other))

    def _compare_values(self, name, ours, theirs, step, before):
        mine, other = values_of(ours), values_of(theirs)
        if mine.tobytes() == other.tobytes():
            return
        is_close = mine == other
        if other.dtype != np.int64:
            is_close = self._is_close(mine, other, theirs, step, before)
        if is_close.all():
            # A later step could magnify a rounding error, or the sign of a zero.
            is_shared = len(sharing(self.ours.tensors(), name)[1]) > 1
            if repeats_elements(theirs) or (is_shared and not np.isfinite(other).all()):
                raise Parted("rounding differs in shared elements")
            ours.data.copy_(rushlight.tensor(other))
            return
        if theirs.dtype == torch.float32 and self._is_as_accurate(name, mine, other, step):
            raise Parted("cancellation leaves both far from the result in float64")
        aspect = "integers" if other.dtype == np.int64 else "values"
        # The report shows one element, and a finite one if there is any.
        with np.errstate(all="ignore"):
            gaps = np.where(is_close, -1, np.nan_to_num(abs(mine - other) + 1.0, nan=0, posinf=0))
        place = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        raise Mismatch(aspect, f"{name}{[*place]} is {mine[place]}, but PyTorch has {other[place]}")

    def _is_as_accurate(self, name, mine, other, step):
        """Whether our error is at most four times PyTorch's, by its own run in float64."""
        wide = World(torch)
        for each in [*self.done, step]:
            wide.run(each.line().replace("float32", "float64"))
        if name not in wide.tensors() or wide.variables[name].shape != mine.shape:
            return False
        exact = values_of(wide.variables[name])
        errors = [np.abs(each - exact).max() for each in (mine, other)]
        # A large error of PyTorch's means that the wider program took another course.
        return errors[0] <= 4 * errors[1] and errors[1] < 0.1 * np.abs(exact).max(initial=1)

    def _is_close(self, mine, other, result, step, before):
        """To two thirds of the digits of the largest number involved."""
        involved = [result, *(self.theirs.variables[each] for each in step.operands)]
        if step.kind == "gradient":
            involved = [result, *self.theirs.tensors().values(), *self.theirs.leaves]
            before = [values_of(each) for each in involved]
        floats = [x.dtype for x in involved if x.is_floating_point() or x.is_complex()]
        scale = max(np.abs(x[np.isfinite(x)]).max(initial=1) for x in [other, *before])
        error = max(torch.finfo(each).eps for each in floats) ** (2 / 3) * scale
        return np.isclose(mine, other, rtol=0, atol=error, equal_nan=True)


def shows(steps, device, aspect):
    pair = Pair(device)
    try:
        for step in steps:
            pair.take(step)
    except Mismatch as mismatch:
        return mismatch if step is steps[-1] and mismatch.args[0] == aspect else None
    except (Parted, KeyError):
        pass
    return None


def report(steps, device, mismatch):
    """Leaves out the steps that the mismatch does not need."""
    for step in steps[-2::-1]:
        fewer = [each for each in steps if each is not step]
        if again := shows(fewer, device, mismatch.args[0]):
            steps, mismatch = fewer, again
    lines = "".join(f"\n  {step.line()}" for step in steps)
    return "in short, on {}:{}\n{}: {}".format(device, lines, *mismatch.args)


def case(random, reach):
    device = "cuda" if random.random() < 0.15 else "cpu"
    pair = Pair(device)
    steps = Steps(random, pair.theirs.variables)
    reach(f"programs on {device}")
    for left in reversed(range(random.randint(4, 20))):
        step = steps.next(is_last=left == 0)
        print(step.line())
        try:
            reach(f"steps that {pair.take(step)}: {step.kind}")
        except Parted as reason:
            return reach(f"programs cut short: {reason}")
        except Mismatch as mismatch:
            raise AssertionError(report(pair.done, device, mismatch)) from None
