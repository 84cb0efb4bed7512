"""The layers, one family in each file."""

from rushlight._unsupported import unsupported as _unsupported
from rushlight.nn.modules.activation import *  # noqa: F403
from rushlight.nn.modules.batchnorm import *  # noqa: F403
from rushlight.nn.modules.container import *  # noqa: F403
from rushlight.nn.modules.conv import *  # noqa: F403
from rushlight.nn.modules.distance import *  # noqa: F403
from rushlight.nn.modules.dropout import *  # noqa: F403
from rushlight.nn.modules.flatten import *  # noqa: F403
from rushlight.nn.modules.linear import *  # noqa: F403
from rushlight.nn.modules.loss import *  # noqa: F403
from rushlight.nn.modules.module import Module as Module
from rushlight.nn.modules.normalization import *  # noqa: F403
from rushlight.nn.modules.padding import *  # noqa: F403
from rushlight.nn.modules.pooling import *  # noqa: F403
from rushlight.nn.modules.sparse import *  # noqa: F403

AdaptiveLogSoftmaxWithLoss = _unsupported("nn.AdaptiveLogSoftmaxWithLoss", Module)
Fold = _unsupported("nn.Fold", Module)
GRU = _unsupported("nn.GRU", Module)
GRUCell = _unsupported("nn.GRUCell", Module)
InstanceNorm1d = _unsupported("nn.InstanceNorm1d", Module)
InstanceNorm2d = _unsupported("nn.InstanceNorm2d", Module)
InstanceNorm3d = _unsupported("nn.InstanceNorm3d", Module)
LSTM = _unsupported("nn.LSTM", Module)
LSTMCell = _unsupported("nn.LSTMCell", Module)
PixelShuffle = _unsupported("nn.PixelShuffle", Module)
PixelUnshuffle = _unsupported("nn.PixelUnshuffle", Module)
RNN = _unsupported("nn.RNN", Module)
RNNBase = _unsupported("nn.RNNBase", Module)
RNNCell = _unsupported("nn.RNNCell", Module)
Transformer = _unsupported("nn.Transformer", Module)
TransformerDecoder = _unsupported("nn.TransformerDecoder", Module)
TransformerDecoderLayer = _unsupported("nn.TransformerDecoderLayer", Module)
TransformerEncoder = _unsupported("nn.TransformerEncoder", Module)
TransformerEncoderLayer = _unsupported("nn.TransformerEncoderLayer", Module)
Unfold = _unsupported("nn.Unfold", Module)
Upsample = _unsupported("nn.Upsample", Module)
