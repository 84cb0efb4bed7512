"""Optimisers, and schedules for their learning rates."""

from rushlight._lazy import lazy_attributes
from rushlight._unsupported import unsupported

SparseAdam = unsupported("optim.SparseAdam")
swap_in_optimizer_params_and_state = unsupported("optim.swap_in_optimizer_params_and_state")

__getattr__, __dir__ = lazy_attributes(
    __name__,
    "lr_scheduler swa_utils",
    {
        "_adafactor": "Adafactor",
        "_muon": "Muon",
        "adadelta": "Adadelta",
        "adagrad": "Adagrad",
        "adam": "Adam",
        "adamax": "Adamax",
        "adamw": "AdamW",
        "asgd": "ASGD",
        "lbfgs": "LBFGS",
        "nadam": "NAdam",
        "optimizer": "Optimizer",
        "radam": "RAdam",
        "rmsprop": "RMSprop",
        "rprop": "Rprop",
        "sgd": "SGD",
    },
)
