"""The regularized incomplete gamma and beta functions.

Each is the density at x times an integral over the nearer tail, in a variable in which the density is log-concave.
"""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.special.definition import elementwise, over_half_line, together
from spvkit.special.gammas import stirling_error


def _deviance(a: Array, x: Array, excess: Array) -> Array:
    """a log(x / a) - (x - a), given x - a."""
    ratio = excess / a
    is_close = sk.abs(ratio) < 0.5
    return a * sk.where(is_close, sk.log1p(sk.where(is_close, ratio, 0)), sk.log(x / a)) - excess


def _gamma_tails(a: Array, x: Array) -> tuple[Array, Array]:
    is_regular = (a > 0) & (x > 0) & sk.isfinite(a) & sk.isfinite(x)
    is_undefined = ~((a >= 0) & (x >= 0)) | (a == x)
    limit = sk.where(is_undefined, sk.nan, sk.astype(x > a, x.dtype))
    a, x = sk.where(is_regular, a, 1), sk.where(is_regular, x, 1)
    density = sk.exp(_deviance(a, x, x - a) - stirling_error(a)) * sk.sqrt(a * (1 / math.tau))
    # The lower tail is first integrated by parts, which makes it fall quickly for a small `a` too.
    is_lower = x < a + 1
    slope, sign = sk.where(is_lower, a - x + 1, x - a), sk.where(is_lower, -1, sk.ones_like(x))

    def exponent(u: Array) -> Array:
        signed = sign[..., None] * u
        return sk.subtract(-slope[..., None] * u, x[..., None] * (sk.expm1(signed) - signed))

    integral = over_half_line(exponent, 1 / (slope + sk.sqrt(x)))
    tail = density * sk.where(is_lower, (1 + x * integral) / a, integral)
    lower, upper = sk.where(is_lower, tail, 1 - tail), sk.where(is_lower, 1 - tail, tail)
    return sk.where(is_regular, lower, limit), sk.where(is_regular, upper, 1 - limit)


@elementwise
def gammainc(a: Any, x: Any, /) -> Array:
    """The share of Γ(a) that its integral has reached at x."""
    return _gamma_tails(a, x)[0]


@elementwise
def gammaincc(a: Any, x: Any, /) -> Array:
    """1 - `gammainc`."""
    return _gamma_tails(a, x)[1]


def _beta_tails(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    is_regular = (a > 0) & (b > 0) & (x > 0) & (x < 1) & sk.isfinite(a + b)
    is_undefined = ~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | ((a == b) & ((a == 0) | sk.isinf(a)))
    is_all = sk.where((x > 0) & (x < 1), (a == 0) | sk.isinf(b), x == 1)
    limit = sk.where(is_undefined, sk.nan, sk.astype(is_all, x.dtype))
    a, b, x = (sk.where(is_regular, each, 0.5) for each in (a, b, x))
    total, y = a + b, 1 - x
    excess = b * x - a * y
    whole, *parts = together(stirling_error, [total, a, b])
    deviance = sum(together(_deviance, [a, b], [total * x, total * y], [excess, -excess]))
    density = sk.exp(deviance + whole - sum(parts)) * sk.sqrt(a / total * b * (1 / math.tau))
    is_lower = excess < y - x
    a, x, y = sk.where(is_lower, a, b), sk.where(is_lower, x, y), sk.where(is_lower, y, x)
    b = total - a

    def exponent(u: Array) -> Array:
        """Of two equal forms, the one whose terms cancel less."""
        is_small, near, far = (
            (x < y)[..., None],
            sk.where(x < y, x, y)[..., None],
            sk.where(x < y, -a - 1, b)[..., None],
        )
        bounded = sk.where(is_small, -u, sk.minimum(u, 80))
        return far * sk.abs(bounded) - (total[..., None] + 1) * sk.log1p(near * sk.expm1(bounded))

    integral = over_half_line(exponent, 1 / ((a + 1) * y - b * x + sk.sqrt((total + 1) * x * y)))
    tail = density * (1 + total * x * integral) / a
    lower, upper = sk.where(is_lower, tail, 1 - tail), sk.where(is_lower, 1 - tail, tail)
    return sk.where(is_regular, lower, limit), sk.where(is_regular, upper, 1 - limit)


@elementwise
def betainc(a: Any, b: Any, x: Any, /) -> Array:
    """The share of B(a, b) that its integral has reached at x."""
    return _beta_tails(a, b, x)[0]


@elementwise
def betaincc(a: Any, b: Any, x: Any, /) -> Array:
    """1 - `betainc`."""
    return _beta_tails(a, b, x)[1]
