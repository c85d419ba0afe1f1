"""The error function's complement and inverses, and the normal distribution."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.special.coefficients import DAWSON, DAWSON_FAR, DAWSON_MIDDLE, ERFCINV, ERFCX, ERFINV
from spvkit.special.definition import elementwise, magnitude, series

_ROOT_HALF = math.sqrt(0.5)
_BEYOND = 40
"""Here a Gaussian has underflowed in every type."""


def _scaled_tail(a: Array) -> Array:
    return series(ERFCX, 4 / (a + 4)) / (a + 0.5)


def _exp_square(a: Array, factor: float) -> Array:
    """exp(factor a²). Rounding the square would cost a² ULP, so its larger part is exact."""
    a = sk.minimum(a, _BEYOND)
    high = sk.round(a * 64) * (1 / 64)
    return sk.exp(high * high * factor) * sk.exp((a - high) * (a + high) * factor)


@elementwise
def erfc(x: Any, /) -> Array:
    """1 - erf(x)."""
    tail = _scaled_tail(magnitude(x)) * _exp_square(magnitude(x), -1)
    return sk.where(x < 0, 2 - tail, tail)


@elementwise
def erfcx(x: Any, /) -> Array:
    """exp(x²) erfc(x)."""
    tail = _scaled_tail(magnitude(x))
    return sk.where(x < 0, 2 * _exp_square(sk.where(x < 0, -x, 0), 1) - tail, tail)


@elementwise
def ndtr(x: Any, /) -> Array:
    """The standard normal distribution function."""
    tail = _scaled_tail(magnitude(x) * _ROOT_HALF) * 0.5 * _exp_square(magnitude(x), -0.5)
    return sk.where(x < 0, tail, 1 - tail)


@elementwise
def log_ndtr(x: Any, /) -> Array:
    """The logarithm of `ndtr`, which does not underflow."""
    scaled = _scaled_tail(magnitude(x) * _ROOT_HALF) * 0.5
    return sk.where(x < 0, sk.log(scaled) - x * 0.5 * x, sk.log1p(-scaled * _exp_square(magnitude(x), -0.5)))


def _inverse(y: Array, tail: Array) -> Array:
    """erfinv(y), given also 1 - |y|."""
    is_central = tail >= 0.5
    central, root = sk.where(is_central, y, 0), sk.sqrt(-sk.log(sk.where(is_central, 0.5, tail)))
    size = sk.where(tail == 0, sk.inf, root * series(ERFCINV, sk.log(root)))
    return sk.where(is_central, central * series(ERFINV, central * central), sk.where(y < 0, -size, size))


@elementwise
def erfinv(y: Any, /) -> Array:
    """The inverse of `erf`."""
    return _inverse(y, 1 - magnitude(y))


@elementwise
def erfcinv(y: Any, /) -> Array:
    """The inverse of `erfc`."""
    return _inverse(1 - y, sk.where(y < 1, y, 2 - y))


@elementwise
def ndtri(p: Any, /) -> Array:
    """The inverse of `ndtr`."""
    return _inverse(p * 2 - 1, sk.where(p < 0.5, p, 1 - p) * 2) * math.sqrt(2)


@elementwise
def dawsn(x: Any, /) -> Array:
    """Dawson's integral, exp(-x²) times that of exp(t²) from 0 to x."""
    a = magnitude(x)
    near, middle, far = sk.where(a < 2, x, 0), sk.where((a >= 2) & (a < 5), a, 2), 1 / sk.where(a < 2, 2, x)
    outer = sk.where(a < 5, series(DAWSON_MIDDLE, 1 / middle), series(DAWSON_FAR, sk.where(a < 5, 0, far * far)))
    return sk.where(a < 2, near * series(DAWSON, near * near) / (1 + near * near), outer * far)


@elementwise
def erfi(x: Any, /) -> Array:
    """-i erf(i x)."""
    half = _exp_square(magnitude(x), 0.5)
    return sk.where(sk.isinf(x), x, dawsn(x) * (2 / math.sqrt(math.pi)) * half * half)
