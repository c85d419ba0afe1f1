"""Ops of onnxruntime's own domain, which its optimizer writes in place of a few standard ones."""

from __future__ import annotations

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.onnx.ops.normalization import layer_normalization, rms_normalization
from spvkit.onnx.registry import op
from spvkit.onnx.values import Value


@op("com.microsoft.BiasGelu")
def bias_gelu(x: Array, bias: Array) -> Array:
    return sk.nn.gelu(x + bias)


@op("com.microsoft.FastGelu")
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return sk.nn.gelu(x if bias is None else x + bias, approximate="tanh")


@op("com.microsoft.QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return x * sk.nn.sigmoid(x * alpha)


@op("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, transposes: int, starts_with_rows: int) -> Array:
        x = sk.moveaxis(x, 0, -2) if starts_with_rows else x
        return x.mT if transposes and x.ndim > 1 else x

    return arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB) * alpha


@op("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = x + skip if bias is None else x + skip + bias
    return [*layer_normalization(total, scale, shift, epsilon=epsilon), total]


@op("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    """The second and third outputs are for training, and onnxruntime leaves them unset."""
    total = x + skip if bias is None else x + skip + bias
    return [rms_normalization(total, scale, epsilon=epsilon), None, None, total]
