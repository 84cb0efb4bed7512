"""Schedulers exist only so that imports succeed."""

from rushlight._unsupported import unsupported

LambdaLR = unsupported("optim.lr_scheduler.LambdaLR")
LRScheduler = unsupported("optim.lr_scheduler.LRScheduler")
ReduceLROnPlateau = unsupported("optim.lr_scheduler.ReduceLROnPlateau")
