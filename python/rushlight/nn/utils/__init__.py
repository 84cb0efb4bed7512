"""Helpers for training and batching."""

from rushlight._unsupported import unsupported
from rushlight.nn.utils import parametrizations as parametrizations
from rushlight.nn.utils import parametrize as parametrize
from rushlight.nn.utils import rnn as rnn
from rushlight.nn.utils.clip_grad import clip_grad_norm_ as clip_grad_norm_
from rushlight.nn.utils.clip_grad import clip_grad_value_ as clip_grad_value_
from rushlight.nn.utils.clip_grad import clip_grads_with_norm_ as clip_grads_with_norm_
from rushlight.nn.utils.clip_grad import get_total_norm as get_total_norm

remove_weight_norm = unsupported("nn.utils.remove_weight_norm")
spectral_norm = unsupported("nn.utils.spectral_norm")
weight_norm = unsupported("nn.utils.weight_norm")
