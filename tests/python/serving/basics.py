"""Small formulas and inputs that several families of kernels share."""

import numpy as np
from kernel_check import tensor

import rushlight as torch

LONG = torch.int64


def longs(*values):
    return [tensor(value, LONG) for value in values]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))
