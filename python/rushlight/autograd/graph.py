"""Hooks on saved tensors exist only so that imports succeed."""

from rushlight._unsupported import unsupported

save_on_cpu = unsupported("autograd.graph.save_on_cpu")
saved_tensors_hooks = unsupported("autograd.graph.saved_tensors_hooks")
