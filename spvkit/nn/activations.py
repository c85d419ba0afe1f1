"""Activations, and softmax."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.manipulation import as_axis
from spvkit.api.numpy.reductions import reduce
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ir.lengths import is_zero
from spvkit.ir.scalar_ops import MAXIMUM
from spvkit.nn.operands import on_floats, per_channel
from spvkit.tensor.shapes import as_axes, as_integer

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def greatest(x: Array, axis: int) -> Array:
    """Of floats, along an axis that is kept, and that may have no elements."""
    return reduce(MAXIMUM, x, axis, keepdims=True)


def _shifted(x: Array, axis: int) -> Array:
    """With its greatest element at 0, so that no exponential overflows."""
    return x if is_zero(x.size) else x - greatest(x, axis)


@on_floats
def softmax(x: Any, /, axis: int = -1) -> Array:
    """`exp(x) / sum(exp(x), axis)`."""
    if not x.ndim:
        return softmax(x[None], axis).reshape(())
    return _softmax(x, axis=as_axis(axis, x.ndim))


@composite("nn.softmax")
def _softmax(x: Array, *, axis: int) -> Array:
    powers = sk.exp(_shifted(x, axis))
    # A correctly rounded quotient costs more than the exponential, and the sum is at least 1.
    return powers * (1 / sk.sum(powers, axis, keepdims=True))


@on_floats
def log_softmax(x: Any, /, axis: int = -1) -> Array:
    """`x - log(sum(exp(x), axis))`."""
    if not x.ndim:
        return log_softmax(x[None], axis).reshape(())
    return _log_softmax(x, axis=as_axis(axis, x.ndim))


@composite("nn.log_softmax")
def _log_softmax(x: Array, *, axis: int) -> Array:
    shifted = _shifted(x, axis)
    return shifted - sk.log(sk.sum(sk.exp(shifted), axis, keepdims=True))


@fused("x")
def relu(x: Any, /) -> Array:
    """`max(x, 0)`."""
    y = sk.maximum(x, 0)
    return tracing.differentiated_as(y, lambda: sk.where(y > 0, x, 0))


@fused("x")
def relu6(x: Any, /) -> Array:
    """`clip(x, 0, 6)`."""
    y = sk.clip(x, 0, 6)
    return tracing.differentiated_as(y, lambda: sk.where((y > 0) & (y < 6), x, 0))


@fused("x", "min_val", "max_val")
def hardtanh(x: Any, /, min_val: Any = -1.0, max_val: Any = 1.0) -> Array:
    """`clip(x, min_val, max_val)`."""
    y = sk.clip(x, min_val, max_val)
    return tracing.differentiated_as(y, lambda: sk.where(x > max_val, max_val, sk.where(x < min_val, min_val, x)))


@on_floats
def leaky_relu(x: Any, /, negative_slope: float = 0.01) -> Array:
    """`x if x >= 0 else negative_slope * x`."""
    return sk.where(x >= 0, x, x * negative_slope)


@fused("x", "weight")
def prelu(x: Any, /, weight: Any) -> Array:
    """`x if x > 0 else weight * x`. `weight` has one slope, or one for each channel."""
    x, weight = tracing.traced(x), tracing.traced(weight)
    if weight.size != 1 and x.ndim < 2:
        raise ShapeError(f"an input of shape {x.shape} has no channels, so weight must have one element")
    return sk.where(x > 0, x, x * (weight.reshape(()) if weight.size == 1 else per_channel(weight, x, "weight")))


@on_floats
def elu(x: Any, /, alpha: float = 1.0) -> Array:
    """`x if x > 0 else alpha * (exp(x) - 1)`."""
    return sk.where(x > 0, x, alpha * sk.expm1(x))


@on_floats
def celu(x: Any, /, alpha: float = 1.0) -> Array:
    """`x if x > 0 else alpha * (exp(x / alpha) - 1)`."""
    if isinstance(alpha, int | float) and alpha == 0:
        raise BadValueError("the alpha of celu cannot be 0")
    return sk.where(x > 0, x, alpha * sk.expm1(x / alpha))


@on_floats
def selu(x: Any, /) -> Array:
    """`1.0507 * elu(x, alpha=1.6733)`, with both constants at full precision."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


@on_floats
def sigmoid(x: Any, /) -> Array:
    """`1 / (1 + exp(-x))`."""
    return _sigmoid(x)


@composite("nn.sigmoid", lambda x: x)
def _sigmoid(x: Array) -> Array:
    return 1 / (1 + sk.exp(-x))


@on_floats
def logsigmoid(x: Any, /) -> Array:
    """`log(sigmoid(x))`."""
    return sk.negative(sk.logaddexp(-x, 0))


@on_floats
def hardsigmoid(x: Any, /) -> Array:
    """`relu6(x + 3) / 6`."""
    return relu6(x + 3) / 6


@on_floats
def hardswish(x: Any, /) -> Array:
    """`x * hardsigmoid(x)`."""
    return sk.multiply(x, hardsigmoid(x))


@on_floats
def silu(x: Any, /) -> Array:
    """`x * sigmoid(x)`."""
    return tracing.differentiated_as(sk.divide(x, 1 + sk.exp(-x)), lambda: x * _sigmoid(x))


@on_floats
def softplus(x: Any, /, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`."""
    return sk.where(x * beta > threshold, x, sk.logaddexp(x * beta, 0) / beta)


@on_floats
def softsign(x: Any, /) -> Array:
    """`x / (1 + abs(x))`."""
    return sk.divide(x, 1 + sk.abs(x))


@on_floats
def mish(x: Any, /) -> Array:
    """`x * tanh(softplus(x))`."""
    return sk.multiply(x, sk.tanh(sk.logaddexp(x, 0)))


@on_floats
def tanh(x: Any, /) -> Array:
    return sk.tanh(x)


@on_floats
def gelu(x: Any, /, approximate: str = "none") -> Array:
    """`x * (1 + erf(x / sqrt(2))) / 2`.

    With `approximate="tanh"`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` stands for the `erf`.
    """
    t = sk.asarray(x)
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
        scale = 2 * math.sqrt(2 / math.pi)

        def exponent(t: Array) -> Any:
            return t * (-scale - scale * 0.044715 * (t * t))

        # Far out the sigmoid is flat, and the cube would overflow.
        return tracing.differentiated_as(
            t / (1 + sk.exp(exponent(t))), lambda: t * _sigmoid(-exponent(sk.clip(t, -99, 99)))
        )
    if approximate != "none":
        raise BadValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return 0.5 * t * (1 + sk.erf(t * math.sqrt(0.5)))


@on_floats
def glu(x: Any, /, axis: int = -1) -> Array:
    """The first half along the axis, times the sigmoid of the second."""
    (at,) = as_axes(as_integer(axis, "the axis"), x.ndim)
    half, is_odd = divmod(x.shape[at], 2)
    if is_odd:
        raise ShapeError(f"glu halves axis {axis} of the shape {x.shape}, so its length must be even")
    before = (slice(None),) * at
    return sk.multiply(x[(*before, slice(half))], sigmoid(x[(*before, slice(half, None))]))
