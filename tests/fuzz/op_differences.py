"""Where a step of a random program may differ from PyTorch, and why."""

import re

import numpy as np

# What PyTorch says as it refuses a call that has one plain meaning, which we compute.
LENIENCIES = {
    "PyTorch lacks the op for this dtype": (
        r"not implemented for|does not support \w+ dtypes|not supported for complex"
    ),
    "we cast to an out of another dtype": (
        "Expected out (type|tensor)|input and out to match|Found dtype|self and result must have"
        "|cat..: input types"
    ),
    "we take int32 indices everywhere": "Expected a long tensor for index",
    "we detach a view in place": "Can't detach views in-place",
    "we follow writes to the parts of a split": "function that returns multiple views",
    "PyTorch lacks this gradient": (
        "returned an invalid gradient|Autograd not support dtype|derivative for .* not implemented"
    ),
}
# What we say as we refuse a call that PyTorch takes.
REFUSALS = {
    "we refuse to write unequal values to one place": "share one memory location",
    "we refuse to overwrite a leaf, or an out with a history": (
        r"(eq|lt|logical_\w+): (out= does not support automatic|a .*leaf Variable)"
    ),
    "PyTorch multiplies bool matrices only if they are empty": "(matmul|linear|addmm|dot) .*bool",
    "PyTorch's storage has room to spare": "out of bounds for a storage",
    "a GPU lacks products of complex numbers at indices": "scatter is not implemented for complex",
}


# Their derivatives read an input where PyTorch's read an intermediate result.
SAVING_MORE = "l1_loss|cross_entropy|remainder| % |copysign|scaled_dot_product"


def accepted(steps, aspect, details, inputs, values):
    """The reason, or None. `values` are those of `inputs` before the last step."""
    step = steps[-1]
    if aspect == "refusal" and "modified by an inplace" in details:
        if any(re.search(SAVING_MORE, each.code) for each in steps):
            return "we saved an input that was then overwritten"
    tables = {"leniency": LENIENCIES, "refusal": REFUSALS, "error": LENIENCIES | REFUSALS}
    for reason, pattern in tables.get(aspect, {}).items():
        if re.search(pattern, details):
            return reason
    if aspect == "leniency" and "size of tensor a" in details:
        if step.kind == "gradient" or "matmul" in step.code:
            return "PyTorch fails on the gradient of a partial source, or on a strided out"
    if aspect == "leniency" and step.kind == "change shape" and "a leaf Variable" in details:
        return "PyTorch takes a view for a leaf, though its base has gained a history"
    if aspect == "error" and any(x.ndim == 0 or x.numel() == 0 for x in inputs):
        return "the type of an error differs for an empty or 0-d tensor"
    if aspect == "error" and re.search("single memory location|same number of dim", details):
        return "a call has two faults"
    if aspect == "leniency" and inputs and inputs[0].numel() == 0 and "leaf" not in details:
        return "we ask less of an empty tensor"
    if aspect == "refusal" and inputs and (inputs[0].numel() == 0 or inputs[0].ndim == 0):
        if re.search("Dimension out of range|cum(sum|prod): result type", details):
            return "PyTorch skips a check for an empty or 0-d tensor"
    if aspect == "values" and step.kind == "gradient" and any(map(_overflows_integers, values)):
        return "a gradient met a number that is huge or not finite"
    if aspect == "integers" and any(map(_overflows_integers, values)):
        return "a float that no integer holds was converted"
    return None


def _overflows_integers(values):
    return values.dtype != np.int64 and not (abs(values) < 2**31).all()
