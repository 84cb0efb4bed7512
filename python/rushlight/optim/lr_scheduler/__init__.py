"""Schedules for an optimiser's learning rates. Call a scheduler's `step` after the optimiser's."""

from rushlight.optim.lr_scheduler._base import LRScheduler as LRScheduler
from rushlight.optim.lr_scheduler._base import Optimizer as Optimizer
from rushlight.optim.lr_scheduler._combined import ChainedScheduler as ChainedScheduler
from rushlight.optim.lr_scheduler._combined import SequentialLR as SequentialLR
from rushlight.optim.lr_scheduler._cyclic import (
    CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts,
)
from rushlight.optim.lr_scheduler._cyclic import CyclicLR as CyclicLR
from rushlight.optim.lr_scheduler._cyclic import OneCycleLR as OneCycleLR
from rushlight.optim.lr_scheduler._decay import ConstantLR as ConstantLR
from rushlight.optim.lr_scheduler._decay import CosineAnnealingLR as CosineAnnealingLR
from rushlight.optim.lr_scheduler._decay import ExponentialLR as ExponentialLR
from rushlight.optim.lr_scheduler._decay import LambdaLR as LambdaLR
from rushlight.optim.lr_scheduler._decay import LinearLR as LinearLR
from rushlight.optim.lr_scheduler._decay import MultiplicativeLR as MultiplicativeLR
from rushlight.optim.lr_scheduler._decay import MultiStepLR as MultiStepLR
from rushlight.optim.lr_scheduler._decay import PolynomialLR as PolynomialLR
from rushlight.optim.lr_scheduler._decay import StepLR as StepLR
from rushlight.optim.lr_scheduler._plateau import ReduceLROnPlateau as ReduceLROnPlateau


class _LRScheduler(LRScheduler):
    """The older name, which libraries still subclass."""
