"""Activations. Those that are not here are expanded from their definitions."""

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


@op("Sigmoid")
def sigmoid(x: Array) -> Array:
    return sk.nn.sigmoid(x)


@op("Gelu", "com.microsoft.Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return sk.nn.gelu(x, approximate=approximate)


def softplus(x: Array) -> Array:
    return sk.logaddexp(x, 0.0)


def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return sk.clip(alpha * x + beta, 0, 1)


def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return sk.where(x < 0, alpha * sk.expm1(x), x)


op("Softplus")(rounds_once(softplus))
op("HardSigmoid")(rounds_once(hard_sigmoid))
op("HardSwish")(rounds_once(hard_swish))
op("Elu")(rounds_once(elu))
