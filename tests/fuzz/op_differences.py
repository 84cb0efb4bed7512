"""Where a step of a random program may differ from PyTorch, and why."""

import re
from dataclasses import dataclass

import numpy as np

# PyTorch's errors that keep a program from a wrong result. Its others mark what it lacks.
SAFEGUARDS = (
    "out of (range|bounds)|too many indices|must match|mismatch|cannot be multiplied|is invalid for"
    "|not compatible with|result type \\w+ can't be cast|leaf Variable"
    "|more than one element|does not require grad|out=... arguments|no_grad mode|ZeroDivision"
)
# Our refusals of calls that PyTorch takes.
REFUSALS = {
    "we refuse to write unequal values to one place": "share one memory location",
    "PyTorch misses an overlap with a source that is broadcast": "scatter: .* shares memory",
    "we refuse to overwrite a leaf, or an out with a history": (
        r"(eq|lt|logical_\w+): (out= does not support automatic|a .*leaf Variable)"
    ),
    "PyTorch multiplies bool matrices only if they are empty": "(matmul|linear|addmm|dot) .*bool",
    "PyTorch's storage has room to spare": "out of bounds for a storage",
    "we refuse a convolution with an empty result": "leaves nothing of the input",
    "PyTorch does not count the values of attention": "each key needs a value",
    "PyTorch takes a bias of more dimensions than the result": "linear: the added tensor",
    "PyTorch promotes a bias for some inputs": "linear: .* the same dtype",
    "we refuse to fill a real tensor with a complex one": "fill is not .* for torch.complex",
    "we lack products of complex numbers at indices": "scatter is not .* for torch.complex",
}
# Their derivatives read an input where PyTorch's read an intermediate result. And PyTorch misses
# writes through a view with a dtype.
SAVING_MORE = (
    r"l1_loss|cross_entropy|rms_norm|remainder| % |copysign|scaled_dot_|view\(torch|^[-\w.]+ / "
    r"| @ |F\.linear"
)
# One library looks for these faults before all others.
FIRST_CHECKS = (
    "single memory location|more than 1 value per channel|have the destination's dtype"
    "|Expected (a long tensor|dtype int64) for index|share one memory location"
)


def _has_tied_strides(tensor):
    strides = [0, *(stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1)]
    return len(set(strides)) < len(strides)


@dataclass
class Difference:
    steps: list  # The last one differs.
    details: str
    inputs: list
    values: list  # Of the inputs before the step, or of all variables for a gradient.

    def accepted(self, aspect):
        """The reason, or None."""
        return getattr(self, f"_in_{aspect}", lambda: None)()

    def _says(self, pattern):
        return re.search(pattern, self.details)

    def _calls(self, pattern):
        return re.search(pattern, self.steps[-1].code)

    def _is_degenerate(self):
        return any(x.ndim == 0 or x.numel() == 0 for x in self.inputs) or self._calls(r"\(\[\]")

    def _has_huge_floats(self):
        return any(x.dtype != np.int64 and not (abs(x) < 2**31).all() for x in self.values)

    def _may_overflow(self):
        """Whether some of the factors of a product could pass the largest float."""
        is_half = any("torch.float16" in each.code for each in self.steps)
        bits = [np.log2(np.maximum(abs(x), 1)).sum() for x in self.values]
        return not sum(bits) < (15 if is_half else 127)

    def _has_tiny_floats(self):
        return any(((abs(x) < 2**-100) & (x != 0)).any() for x in self.values)

    def _in_dtype(self):
        if self._calls("_loss") and len({each.dtype for each in self.inputs}) > 1:
            return "some of PyTorch's losses do not promote their target"
        return None

    def _in_shape(self):
        if self._calls("^backward") and self._follows("gradient|backward"):
            return "a constant gradient has a graph in one library"
        if self._calls("scaled_dot_") and self._is_degenerate():
            return "PyTorch does not broadcast an empty operand of attention"
        return None

    def _in_leniency(self):
        if not self._says(SAFEGUARDS):
            return "we compute what PyTorch does not"
        if self._says("must match|mismatch") and self._calls("matmul.*out="):
            return "PyTorch fails on a strided out"
        if self._says("out=... arguments") and self.values[0].dtype == np.int64:
            return "we let an input with a history give integers to an out"
        if self._says("returns multiple views"):
            return "we let a part of a split gain a history"
        base = self.inputs[0]._base if self.inputs else None
        if self._says("leaf Variable") and base is not None and not base.is_leaf:
            return "PyTorch takes a view for a leaf, though its base has gained a history"
        if self._says("does not require grad") and self._follows("gradient"):
            return "a constant gradient has a graph in one library"
        if self._is_degenerate() and not self._says("leaf Variable|ZeroDivision"):
            return "we ask less of an empty or 0-d tensor"
        return None

    def _follows(self, pattern):
        return any(re.search(pattern, each.code) for each in self.steps[:-1])

    def _in_refusal(self):
        if self._says("by an inplace") and self._follows(SAVING_MORE):
            return "we saved an input that was then overwritten"
        if self._says("by an inplace") and self._follows(r"^gradient.*True"):
            return "the graph of a gradient saved a tensor that was then overwritten"
        if self._says("without overflow") and self._calls("sub.*alpha"):
            return "PyTorch checks the range of alpha after negating it"
        if self._says("modified by an inplace") and self._follows(r"logical_\w+_\("):
            return "PyTorch does not count a logical op in place as a change"
        if self._is_degenerate() and self._says(
            "Dimension out|cum\\w+: result type|have no order|without overflow|same dtype"
        ):
            return "PyTorch skips a check for an empty or 0-d tensor"
        if self._says("do not broadcast") and self._calls("scaled_dot_") and self._is_degenerate():
            return "PyTorch does not broadcast an empty operand of attention"
        if self._says("without overflow") and self.inputs[0].numel() == 1:
            return "PyTorch skips a check for a tensor of one element"
        return next((why for why, pattern in REFUSALS.items() if self._says(pattern)), None)

    def _in_error(self):
        if self._is_degenerate():
            return "the type of an error differs for an empty or 0-d tensor"
        if self._says(r"cat\(\): input types|same number of dim"):
            return "cat and scatter raise RuntimeError for more faults than PyTorch's do"
        if self._says(FIRST_CHECKS):
            return "a call has two faults, and each library names another"
        if self._says("IndexError") and self._says("out of (range|bounds)|mismatch|mask|too many"):
            if len(re.findall("out of (?:range|bounds)", self.details)) < 2:
                return "a call has two faults, and each library names another"
        return None

    def _in_layout(self):
        if self._calls(r"replicate|reflect|pad.*-1|scaled_dot_"):
            return "PyTorch picks these strides by the kernel that it runs"
        if self._calls("conv|pool|_norm") and 1 in self.inputs[0].shape:
            return "a dimension of size 1 leaves it open whether the channels are last"
        if self._calls("einsum") and any(1 in each.shape for each in self.inputs):
            return "a dimension of size 1 leaves it open which operand of einsum has it"
        if self._calls(r"\.expand\(") or any(map(_has_tied_strides, self.inputs)):
            return (
                "PyTorch lays out a result by its converted copy of an input that overlaps itself"
            )
        return None

    def _in_values(self):
        if self.steps[-1].kind == "gradient" and (
            self._has_huge_floats() or self._follows(r"\b(inf|nan)\b")
        ):
            return "a gradient met a number that is huge or not finite"
        if self.steps[-1].kind == "gradient":
            if self._follows("scatter_reduce.*'prod'") and self._follows("complex"):
                return "PyTorch's gradient of a complex product at indices fails gradcheck"
            if self._follows("(amax|amin)', include_self=False"):
                return "PyTorch shares a gradient with an equal element that was left out"
        if self._calls("scaled_dot_|interpolate|conv") and self._has_huge_floats():
            return "a number that is not finite met a weight of 0 in one library"
        if self._calls("gelu") and self._says("is inf, but PyTorch has nan"):
            return "PyTorch's gelu of an infinity is NaN on some processors"
        if self._calls("_norm") and any((abs(x) > 2**63).any() for x in self.values):
            return "a variance overflows in both libraries"
        if self._calls(r"\.mode") and any(np.isnan(x).any() for x in self.values):
            return "the mode of NaNs is not defined"
        if self._calls("%|remainder|fmod") and self._has_tiny_floats():
            return "PyTorch's remainder is NaN if the quotient overflows"
        if self._calls(r"^[\d.]{6,} (//|%)") and self._says("PyTorch has nan"):
            if str(self.inputs[0].dtype) == "torch.float16":
                return "PyTorch rounds a dividend to float16, so that it overflows"
        if self._calls("median") and 0 in self.inputs[0].stride():
            return "PyTorch's median reads past a broadcast element"
        multiplies = self._calls("prod") or (
            self.steps[-1].kind == "gradient" and self._follows("prod")
        )
        if multiplies and self._says("nan|inf") and self._may_overflow():
            return "a product overflows in one order of its factors"
        if self._says(r"j\b") and self._says("nan"):
            return "complex arithmetic met a number that is not finite"
        return None

    def _in_integers(self):
        if self._has_huge_floats() and self._calls(r"\.to\(|dtype=|copy_|assign|fill|sum\(.*out="):
            return "a float that no integer holds was converted"
        if self._has_huge_floats() and any("view(torch" in each.code for each in self.steps):
            return "the bits of a NaN were read as an integer"
        if self._calls("unique") and any(np.isnan(x).any() for x in self.values):
            return "NaNs have no order among themselves"
        return None

    def _in_loss(self):
        return "a division by zero is found while writing" if self._says("ZeroDivision") else None

    def _in_requires_grad(self):
        if self.steps[-1].writes and self.values[0].dtype == np.int64:
            return "PyTorch lets integers require grad"
        return None
