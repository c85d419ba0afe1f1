"""Neural-network functions. Argument names follow PyTorch's functional API, with `axis` for `dim`."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array import Array
from spvkit.api.jit import fused
from spvkit.base.errors import BadValueError

__all__ = ["gelu", "log_softmax", "relu", "sigmoid", "softmax"]


def _shifted(x: Any, axis: int) -> Array:
    """With its greatest element at 0, so that no exponential overflows."""
    floats = sk.astype(x, sk.float32)
    return floats - sk.max(floats, axis, keepdims=True) if floats.size else floats


@fused("x")
def softmax(x: Any, /, axis: int = -1) -> Array:
    powers = sk.exp(_shifted(x, axis))
    return powers / sk.sum(powers, axis, keepdims=True)


@fused("x")
def log_softmax(x: Any, /, axis: int = -1) -> Array:
    shifted = _shifted(x, axis)
    return shifted - sk.log(sk.sum(sk.exp(shifted), axis, keepdims=True))


@fused("x")
def relu(x: Any, /) -> Array:
    return sk.maximum(x, 0)


@fused("x")
def sigmoid(x: Any, /) -> Array:
    return 1 / (1 + sk.exp(-sk.astype(x, sk.float32)))


@fused("x")
def gelu(x: Any, /, approximate: str = "none") -> Array:
    t = sk.astype(x, sk.float32)
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
        scale = 2 * math.sqrt(2 / math.pi)
        return t / (1 + sk.exp(t * (-scale - scale * 0.044715 * (t * t))))
    if approximate != "none":
        raise BadValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return 0.5 * t * (1 + sk.erf(t * math.sqrt(0.5)))
