"""Neural-network functions. Argument names follow PyTorch's functional API, with `axis` for `dim`."""

import inspect
import typing

from spvkit.nn.activations import celu as celu
from spvkit.nn.activations import elu as elu
from spvkit.nn.activations import gelu as gelu
from spvkit.nn.activations import glu as glu
from spvkit.nn.activations import hardsigmoid as hardsigmoid
from spvkit.nn.activations import hardswish as hardswish
from spvkit.nn.activations import hardtanh as hardtanh
from spvkit.nn.activations import leaky_relu as leaky_relu
from spvkit.nn.activations import log_softmax as log_softmax
from spvkit.nn.activations import logsigmoid as logsigmoid
from spvkit.nn.activations import mish as mish
from spvkit.nn.activations import prelu as prelu
from spvkit.nn.activations import relu as relu
from spvkit.nn.activations import relu6 as relu6
from spvkit.nn.activations import selu as selu
from spvkit.nn.activations import sigmoid as sigmoid
from spvkit.nn.activations import silu as silu
from spvkit.nn.activations import softmax as softmax
from spvkit.nn.activations import softplus as softplus
from spvkit.nn.activations import softsign as softsign
from spvkit.nn.activations import tanh as tanh
from spvkit.nn.convolution import conv1d as conv1d
from spvkit.nn.convolution import conv2d as conv2d
from spvkit.nn.convolution import conv3d as conv3d
from spvkit.nn.convolution import conv_transpose1d as conv_transpose1d
from spvkit.nn.convolution import conv_transpose2d as conv_transpose2d
from spvkit.nn.convolution import conv_transpose3d as conv_transpose3d
from spvkit.nn.dense import embedding as embedding
from spvkit.nn.dense import linear as linear
from spvkit.nn.dot_attention import attention as attention
from spvkit.nn.dot_attention import scaled_dot_product_attention as scaled_dot_product_attention
from spvkit.nn.losses import binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from spvkit.nn.losses import cross_entropy as cross_entropy
from spvkit.nn.losses import dropout as dropout
from spvkit.nn.losses import mse_loss as mse_loss
from spvkit.nn.losses import one_hot as one_hot
from spvkit.nn.normalization import batch_norm as batch_norm
from spvkit.nn.normalization import group_norm as group_norm
from spvkit.nn.normalization import layer_norm as layer_norm
from spvkit.nn.normalization import rms_norm as rms_norm
from spvkit.nn.pooling import adaptive_avg_pool1d as adaptive_avg_pool1d
from spvkit.nn.pooling import adaptive_avg_pool2d as adaptive_avg_pool2d
from spvkit.nn.pooling import adaptive_avg_pool3d as adaptive_avg_pool3d
from spvkit.nn.pooling import adaptive_max_pool1d as adaptive_max_pool1d
from spvkit.nn.pooling import adaptive_max_pool2d as adaptive_max_pool2d
from spvkit.nn.pooling import adaptive_max_pool3d as adaptive_max_pool3d
from spvkit.nn.pooling import avg_pool1d as avg_pool1d
from spvkit.nn.pooling import avg_pool2d as avg_pool2d
from spvkit.nn.pooling import avg_pool3d as avg_pool3d
from spvkit.nn.pooling import max_pool1d as max_pool1d
from spvkit.nn.pooling import max_pool2d as max_pool2d
from spvkit.nn.pooling import max_pool3d as max_pool3d
from spvkit.nn.resampling import grid_sample as grid_sample
from spvkit.nn.resampling import interpolate as interpolate

if not typing.TYPE_CHECKING:
    __all__ = sorted(name for name, value in globals().items() if name[0] != "_" and not inspect.ismodule(value))
