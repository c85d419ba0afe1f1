"""Bessel functions of orders 0 and 1: a series near zero, and the slow factors of the asymptotic form beyond it."""

from __future__ import annotations

import math
from collections.abc import Callable

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.special import coefficients
from spvkit.special.definition import by_width, elementwise, magnitude, polynomial, series


def _series(name: str, order: int, x: Array) -> Array:
    return series(getattr(coefficients, name.format(order)), x)


def _times(x: Array, order: int, value: Array) -> Array:
    return value * x if order else value


def _cylinder(x: Array, order: int, is_second: bool) -> Array:
    """J or Y. The phase is not shifted before its sine is taken, which would round it."""
    a = x if is_second else magnitude(x)
    near, far = sk.where(a < 5, x, 1), sk.where((a < 5) | sk.isinf(a), 5, a)
    close = _times(near, order, _series("J{}", order, near * near))
    if is_second:
        singular = (
            sk.log(near) * close if not order else sk.log(sk.where(near == 0, 1, near)) * close - 1 / sk.abs(near)
        )
        close = singular * (2 / math.pi) + _times(near, order, _series("Y{}", order, near * near))
    inverse, cosine, sine = 1 / far, sk.cos(far), sk.sin(far)
    cosine, sine = cosine + sine, sine - cosine
    for _ in range(order + is_second):
        cosine, sine = sine, -cosine
    p, q = (_series(name, order, inverse * inverse) for name in ("P{}", "Q{}"))
    wave = (p * cosine - q * inverse * sine) * sk.rsqrt(far) * math.pi**-0.5
    wave = sk.where(x < 0, -wave, wave) if order else wave
    return sk.where(a < 5, close, sk.where(sk.isinf(a), sk.nan, wave))


def _growing_series(x: Array, order: int, count: int) -> Array:
    terms = [2.0 ** (-2 * k - order) / (math.factorial(k) * math.factorial(k + order)) for k in range(count)]
    return _times(x, order, polynomial(terms, x * x))


def _growing(x: Array, order: int, is_scaled: bool) -> Array:
    """I."""
    a = magnitude(x)
    near, far = sk.where(a < 8, x, 0), sk.where(a < 8, 8, a)
    close, slow = _growing_series(near, order, by_width(x, 15, 22)), _series("I{}_FAR", order, 1 / far) * sk.rsqrt(far)
    slow = sk.where(x < 0, -slow, slow) if order else slow
    if is_scaled:
        return sk.where(a < 8, close * sk.exp(-sk.abs(near)), slow)
    half = sk.exp(far * 0.5)
    return sk.where(a < 8, close, slow * half * half)


def _decaying(x: Array, order: int, is_scaled: bool) -> Array:
    """K."""
    near, far = sk.where(x < 1, x, 0.5), sk.where(x < 1, 1, x)
    singular = sk.log(near) * _growing_series(near, order, by_width(x, 6, 10))
    close = (singular + 1 / near if order else -singular) + _times(near, order, _series("K{}", order, near * near))
    slow = _series("K{}_FAR", order, 1 / far) * sk.rsqrt(far)
    value = sk.where(x < 1, close * sk.exp(near), slow) if is_scaled else sk.where(x < 1, close, slow * sk.exp(-far))
    return sk.where(x == 0, sk.inf, value)


def _of_order(name: str, body: Callable[[Array, int, bool], Array], flag: bool, doc: str) -> Callable[..., Array]:
    def function(x: Array, /) -> Array:
        return body(x, int(name[1]), flag)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc.format(name[1])
    return elementwise(function)


j0, j1 = (_of_order(name, _cylinder, False, "Bessel's J, of order {}.") for name in ("j0", "j1"))
y0, y1 = (_of_order(name, _cylinder, True, "Bessel's Y, of order {}.") for name in ("y0", "y1"))
i0, i1 = (_of_order(name, _growing, False, "The modified Bessel function I, of order {}.") for name in ("i0", "i1"))
k0, k1 = (_of_order(name, _decaying, False, "The modified Bessel function K, of order {}.") for name in ("k0", "k1"))
i0e, i1e = (_of_order(name, _growing, True, "i{}(x) exp(-abs(x)).") for name in ("i0e", "i1e"))
k0e, k1e = (_of_order(name, _decaying, True, "k{}(x) exp(x).") for name in ("k0e", "k1e"))
