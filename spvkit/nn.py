"""Neural-network functions. Argument names follow PyTorch's functional API, with `axis` for `dim`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import spvkit as sk
from spvkit.api import tracing
from spvkit.api.array import Array
from spvkit.api.jit import fused
from spvkit.base.errors import BadValueError
from spvkit.base.promotion import float_of

__all__ = ["gelu", "log_softmax", "relu", "sigmoid", "softmax"]


_Function = TypeVar("_Function", bound=Callable[..., Array])


def _on_floats(body: _Function) -> _Function:
    """The body works on at least float32, so that a narrow type is rounded only once, at the end."""

    @wraps(body)
    def function(x: Any, /, *arguments: Any, **keywords: Any) -> Array:
        dtype = float_of(tracing.traced(x).dtype)
        return sk.astype(body(sk.astype(x, dtype.accumulator), *arguments, **keywords), dtype)

    return fused("x")(cast(_Function, function))


def _shifted(x: Array, axis: int) -> Array:
    """With its greatest element at 0, so that no exponential overflows."""
    return x - sk.max(x, axis, keepdims=True) if x.size else x


@_on_floats
def softmax(x: Any, /, axis: int = -1) -> Array:
    powers = sk.exp(_shifted(x, axis))
    return powers / sk.sum(powers, axis, keepdims=True)


@_on_floats
def log_softmax(x: Any, /, axis: int = -1) -> Array:
    shifted = _shifted(x, axis)
    return shifted - sk.log(sk.sum(sk.exp(shifted), axis, keepdims=True))


@fused("x")
def relu(x: Any, /) -> Array:
    return sk.maximum(x, 0)


@_on_floats
def sigmoid(x: Any, /) -> Array:
    return 1 / (1 + sk.exp(-sk.asarray(x)))


@_on_floats
def gelu(x: Any, /, approximate: str = "none") -> Array:
    t = sk.asarray(x)
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
        scale = 2 * math.sqrt(2 / math.pi)
        return t / (1 + sk.exp(t * (-scale - scale * 0.044715 * (t * t))))
    if approximate != "none":
        raise BadValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return 0.5 * t * (1 + sk.erf(t * math.sqrt(0.5)))
