"""Activations. onnxruntime's optimizer writes some. Those that are not here are expanded from their definitions."""

from __future__ import annotations

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.onnx.registry import op
from spvkit.onnx.values import Value, namespace, rounds_once


@op("Relu")
def relu(x: Value) -> Value:
    return namespace(x).maximum(x, 0)


@op("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return sk.where(x < 0, x * alpha, x)


@op("PRelu")
def parametric_relu(x: Array, slope: Array) -> Array:
    return sk.where(x < 0, x * slope, x)


@op("Gelu", "com.microsoft.Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return sk.nn.gelu(x, approximate=approximate)


@op("com.microsoft.BiasGelu")
def bias_gelu(x: Array, bias: Array) -> Array:
    return sk.nn.gelu(x + bias)


@op("com.microsoft.FastGelu")
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return sk.nn.gelu(x if bias is None else x + bias, approximate="tanh")


@op("com.microsoft.QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return x * sk.nn.sigmoid(x * alpha)


@op("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return sk.nn.elu(x, alpha)


def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return sk.clip(alpha * x + beta, 0, 1)


op("HardSigmoid")(rounds_once(hard_sigmoid))
op("HardSwish")(rounds_once(lambda x: x * hard_sigmoid(x, alpha=1 / 6)))
op("Softplus")(rounds_once(lambda x: sk.logaddexp(x, 0.0)))
op("Sigmoid")(lambda x: sk.nn.sigmoid(x))
