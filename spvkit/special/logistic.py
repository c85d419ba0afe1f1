"""The logistic function, sums of exponentials, and entropies."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.special.definition import elementwise, magnitude, polynomial


@elementwise
def expit(x: Any, /) -> Array:
    """1 / (1 + exp(-x))."""
    small = sk.exp(-magnitude(x))
    return sk.where(x < 0, small, 1) / (1 + small)


@elementwise
def logit(p: Any, /) -> Array:
    """log(p / (1 - p)), the inverse of `expit`."""
    is_central = (p > 0.25) & (p < 0.75)
    return sk.where(is_central, sk.atanh(sk.where(is_central, p * 2 - 1, 0)) * 2, sk.log(p / (1 - p)))


@elementwise
def log_expit(x: Any, /) -> Array:
    """The logarithm of `expit`, which does not underflow."""
    return sk.where(x < 0, x, 0) - sk.log1p(sk.exp(-magnitude(x)))


@elementwise
def softplus(x: Any) -> Array:
    """log(1 + exp(x))."""
    return sk.negative(log_expit(-x))


@elementwise
def exprel(x: Any, /) -> Array:
    """(exp(x) - 1) / x."""
    is_near = sk.abs(x) < 2.0**-8
    near, far = sk.where(is_near, x, 0), sk.where(is_near, 1, sk.minimum(x, 1000))
    return sk.where(is_near, polynomial([1, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720], near), sk.expm1(far) / far)


@elementwise
def xlogy(x: Any, y: Any, /) -> Array:
    """x log(y), and 0 where x is."""
    return sk.multiply(x, sk.log(sk.where((x == 0) & ((y <= 0) | sk.isinf(y)), 1, y)))


@elementwise
def xlog1py(x: Any, y: Any, /) -> Array:
    """x log(1 + y), and 0 where x is."""
    return sk.multiply(x, sk.log1p(sk.where((x == 0) & ((y <= -1) | sk.isinf(y)), 0, y)))


@elementwise
def entr(x: Any, /) -> Array:
    """-x log(x), and minus infinity for negative x."""
    return sk.where(x < 0, -sk.inf, -xlogy(x, magnitude(x)))


@elementwise
def rel_entr(x: Any, y: Any, /) -> Array:
    """x log(x / y): 0 where x is, and infinity outside the domain."""
    is_regular = ((x > 0) & (y > 0)) | sk.isnan(x) | sk.isnan(y)
    a, b = sk.where(is_regular, x, 1), sk.where(is_regular, y, 1)
    ratio = a / b
    is_close, is_normal = (ratio > 0.5) & (ratio < 2), (ratio > 1e-30) & (ratio < 1e30)
    apart = sk.where(is_normal, sk.log(sk.where(is_normal, ratio, 1)), sk.log(a) - sk.log(b))
    value = a * sk.where(is_close, sk.log1p(sk.where(is_close, (a - b) / b, 0)), apart)
    return sk.where(is_regular | ((x == 0) & (y >= 0)), value, sk.inf)


@elementwise
def kl_div(x: Any, y: Any, /) -> Array:
    """x log(x / y) - x + y."""
    value = rel_entr(x, y)
    return sk.where((x < 0) | (y <= 0), value, value + (y - x))


def _shifted(x: Array, axis: Any) -> tuple[Array, Array]:
    """Less its greatest element, if that is finite."""
    top = sk.stop_gradient(sk.max(x, axis, keepdims=True)) if x.size else sk.zeros((), x.dtype)
    top = sk.where(sk.isfinite(top), top, 0)
    return x - top, top


def _floats(x: Any) -> Array:
    array = tracing.traced(x)
    return sk.astype(array, float_type(array.dtype).accumulator)


@fused("x")
def softmax(x: Any, axis: Any = None) -> Array:
    """exp(x) over its sum. By default that is of all elements."""
    powers = sk.exp(_shifted(_floats(x), axis)[0])
    return sk.astype(powers / sk.sum(powers, axis, keepdims=True), float_type(tracing.traced(x).dtype))


@fused("x")
def log_softmax(x: Any, axis: Any = None) -> Array:
    """The logarithm of `softmax`, which does not underflow."""
    shifted, _ = _shifted(_floats(x), axis)
    return sk.astype(
        shifted - sk.log(sk.sum(sk.exp(shifted), axis, keepdims=True)), float_type(tracing.traced(x).dtype)
    )


@fused("a", "b")
def _logsumexp(a: Any, b: Any, axis: Any, keepdims: bool) -> tuple[Array, Array]:
    dtype = float_type(sk.result_type(*(tracing.traced(each) for each in (a, b) if each is not None)))
    x = sk.astype(a, dtype.accumulator)
    shifted, top = _shifted(x if b is None else sk.where(b == 0, -sk.inf, x), axis)
    total = sk.sum(sk.exp(shifted) if b is None else sk.exp(shifted) * b, axis, keepdims=True)
    results = sk.log(sk.abs(total)) + top, sk.sign(total)
    size, sign = (sk.astype(each if keepdims else sk.squeeze(each, axis), dtype)[()] for each in results)
    return size, sign


def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    """log(sum(b exp(a))), which does not overflow. With `return_sign`, that of the magnitude, and the sign."""
    size, sign = _logsumexp(a, b, axis, keepdims)
    return (size, sign) if return_sign else size if b is None else sk.where(sign < 0, sk.nan, size)
