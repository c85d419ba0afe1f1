"""Bessel functions of any real order, as contour integrals that start at saddle points.

J + iY is the integral of exp(x sinh t - v t) / (πi) from -∞ to ∞ + πi, and I and K have cosh for sinh. From a saddle
the integrand falls without cancellation, so one Gauss-Legendre rule serves every order and argument, with no loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.elementwise import from_parts
from spvkit.base.errors import BadValueError
from spvkit.special.definition import by_width, cos_and_sin_pi, elementwise, magnitude, table
from spvkit.special.gammas import rgamma
from spvkit.tensor.shapes import as_integer

_MOST_ZEROS = 1200
_NEAR = 2
"""Below it J and I are their power series."""
_STEEPNESS = math.sqrt(3)
"""A path that leaves at 60° descends from a simple saddle and from the double one at x = v."""


class _Leg(NamedTuple):
    """The path τ = s + i height (1 - exp(-|s| / bend)) from a saddle, for s from 0 to `end`."""

    growth: Array
    """Along it the exponent changes by growth (cosh τ - 1) - v (exp(-τ) - 1 + τ)."""
    end: Array
    height: Array
    bend: Array


@cache
def _gauss_legendre(count: int) -> tuple[Any, Any]:
    """From 0 to 1. Newton's method in the angle keeps the digits of the small nodes and their weights."""
    angles, orders = np.pi * (np.arange(count) + 0.75) / (count + 0.5), count - 2 * np.arange(count + 1)
    terms = np.array([math.comb(2 * k, k) * math.comb(2 * (count - k), count - k) / 4**count for k in range(count + 1)])
    for _ in range(6):
        slopes = np.sin(angles[:, None] * orders) @ (terms * orders)
        angles += np.cos(angles[:, None] * orders) @ terms / slopes
    return np.sin(angles / 2) ** 2, 1 / slopes**2


def _integrals(v: Array, legs: list[_Leg], change: Callable[[Array], Any]) -> list[Array]:
    """`change` adds to the exponent, given τ."""
    growth, end, height, bend = (sk.stack(parts)[..., None] for parts in zip(*legs, strict=True))
    nodes, weights = (table(part, v.dtype) for part in _gauss_legendre(by_width(v, 40, 96)))
    rate = sk.abs(end) / bend
    rise = -sk.expm1(-rate * nodes)
    tau, slope = from_parts(end * nodes, height * rise), from_parts(end, height * rate * (1 - rise))
    half = sk.sinh(tau * 0.5)
    exponent = growth * half * half * 2 - v[..., None] * (sk.expm1(-tau) + tau) + change(tau)
    return list(sk.sum(sk.exp(exponent) * slope * weights, -1))


def _reach(v: Array, x: Array, curvature: Array) -> tuple[Array, float]:
    """How far from a saddle the integrand is negligible, and by how much its exponent has then fallen."""
    fall = by_width(v, 20, 42)
    length = sk.minimum(sk.sqrt(2.4 * fall / curvature), sk.cbrt(9 * fall / sk.maximum(v, x)))
    return sk.asinh(length / 3) * 3, fall


def _power_series(v: Array, x: Array, sign: int) -> Array:
    is_near = x < _NEAR
    half, v = sk.where(is_near, x, 1) * 0.5, sk.where(is_near, v, 1)
    square, total = half * half * sign, sk.ones_like(x)
    for k in range(by_width(x, 7, 12), 0, -1):
        total = total * square / ((v + k) * k) + 1
    return total * sk.where(v == 0, 1, sk.pow(half, sk.where(v == 0, 1, v))) * rgamma(v + 1)


def _regular(x: Array) -> Array:
    return sk.where((x == 0) | sk.isinf(x), 1, x)


def _cylinders(order: Array, argument: Array) -> tuple[Array, Array]:
    """J and Y, for an order and an argument that are not negative."""
    # The path is fixed, so the derivatives come from terms that are zero, and stay finite where the saddles meet.
    v, x = sk.stop_gradient(order), sk.stop_gradient(_regular(argument))
    dv, dx, zero = order - v, _regular(argument) - x, sk.zeros_like(x)
    is_wave, c = x > v, sk.sqrt(sk.abs(x - v)) * sk.sqrt(x + v)
    real, imaginary = sk.where(is_wave, 0, c), sk.where(is_wave, c, 0)
    alpha, beta = sk.asinh(real / x), sk.atan2(imaginary, v)
    (reach, fall), low = _reach(v, x, c), from_parts(sk.where(is_wave, v, x / (v + c) * x), imaginary)
    legs = [
        _Leg(from_parts(v + real, imaginary), reach, math.pi - beta, (math.pi - beta) / _STEEPNESS),
        _Leg(low, -reach, -beta, sk.maximum(beta, reach / 6)),
        _Leg(low, sk.minimum(alpha * 2, fall / v + reach * 1.3), zero, zero + 1),
    ]
    starts = sk.stack([from_parts(alpha, beta), *[from_parts(-alpha, beta)] * 2])[..., None]
    up, left, right = (
        each * (1 / math.pi) for each in _integrals(v, legs, lambda tau: _vanishing(dx, dv, starts + tau))
    )
    # The phase is x - v π / 2 and a rest, each of which is reduced by itself.
    cosine, sine = cos_and_sin_pi(v * 0.5)
    rest = v * (sk.atan2(v, c) - v / (c + x))
    turn = from_parts(sk.cos(x), sk.sin(x)) * from_parts(cosine, -sine) * from_parts(sk.cos(rest), sk.sin(rest))
    wave, size = (up - left) * turn, sk.where(is_wave, 0, v * alpha - c)
    first = sk.where(is_wave, wave.imag, up.imag * sk.exp(-size))
    second = sk.where(is_wave, -wave.real, _exponential((left - right).real, size) - up.real * sk.exp(-size))
    first = sk.where(argument < _NEAR, _power_series(order, argument, -1), first)
    second = sk.where(argument == 0, -sk.inf, second)
    return sk.where(sk.isinf(argument), sk.nan, first), sk.where(sk.isinf(argument), sk.nan, second)


def _vanishing(dx: Array, dv: Array, t: Array) -> Array:
    most = by_width(dx, 80, 700)
    return dx[..., None] * sk.sinh(from_parts(sk.clip(t.real, -most, most), t.imag)) - dv[..., None] * t


def _modified(v: Array, argument: Array) -> tuple[Array, Array, Array]:
    """I and K over their growth, and the exponent of that growth less x."""
    x = _regular(argument)
    c, zero = sk.hypot(v, x), sk.zeros_like(x)
    low = x / (c + v) * x
    fixed, distance, gap = map(sk.stop_gradient, (v, c, low))
    reach, fall = _reach(fixed, sk.stop_gradient(x), distance)
    slow = sk.minimum(sk.asinh(sk.sqrt(fall / 2 / gap)) * 2, fall / fixed + reach * 1.3)
    legs = [
        _Leg(from_parts(c + v, zero), reach, zero + math.pi, zero + math.pi / _STEEPNESS / 2),
        _Leg(from_parts(-low, zero), -reach, zero, zero + 1),
        _Leg(from_parts(-low, zero), slow, zero, zero + 1),
    ]
    up, left, right = _integrals(v, legs, lambda tau: 0)
    return up.imag * (1 / math.pi), (right - left).real * 0.5, v * (v / (c + x) - sk.asinh(v / x))


def _mixed(factor: Array, value: Array) -> Array:
    """A factor of zero hides an infinity."""
    return factor * sk.where((factor == 0) & sk.isinf(value), 0, value)


def _for_negative(x: Array, v: Array, value: Array) -> Array:
    """Only an integer order is real there."""
    return sk.where(x < 0, sk.where(v == sk.floor(v), cos_and_sin_pi(sk.floor(v))[0] * value, sk.nan), value)


@elementwise
def jv(v: Any, z: Any, /) -> Array:
    """Bessel's J, of any real order."""
    (first, second), (cosine, sine) = _cylinders(magnitude(v), magnitude(z)), cos_and_sin_pi(sk.where(v < 0, v, 0))
    return _for_negative(z, v, cosine * first + _mixed(sine, sk.where(v < 0, second, 0)))


@elementwise
def yv(v: Any, z: Any, /) -> Array:
    """Bessel's Y, of any real order."""
    (first, second), (cosine, sine) = _cylinders(magnitude(v), magnitude(z)), cos_and_sin_pi(sk.where(v < 0, v, 0))
    return sk.where(z < 0, sk.nan, _mixed(cosine, second) - sine * first)


@elementwise
def yn(n: Any, x: Any, /) -> Array:
    """Bessel's Y, of the order cut to an integer."""
    return yv(sk.trunc(n), x)


def _exponential(factor: Array, exponent: Array) -> Array:
    half = sk.exp(exponent * 0.5)
    return factor * half * half


def _first_kind(v: Array, z: Array, is_scaled: bool) -> Array:
    order, x = magnitude(v), magnitude(z)
    (first, second, rate), shift = _modified(order, x), _regular(x) if is_scaled else sk.zeros_like(x)
    close = _power_series(order, x, 1) * (sk.exp(-x) if is_scaled else 1)
    value = sk.where(x < _NEAR, close, _exponential(first, rate if is_scaled else rate + _regular(x)))
    second = sk.where(x == 0, sk.inf, _exponential(second, sk.where(v < 0, -rate - _regular(x) - shift, 0)))
    value = value - _mixed(cos_and_sin_pi(sk.where(v < 0, v, 0))[1] * (2 / math.pi), second)
    return _for_negative(z, v, sk.where(sk.isinf(z), sk.nan, value))


@elementwise
def iv(v: Any, z: Any, /) -> Array:
    """The modified Bessel function I, of any real order."""
    return _first_kind(v, z, is_scaled=False)


@elementwise
def ive(v: Any, z: Any, /) -> Array:
    """iv(v, z) exp(-abs(z))."""
    return _first_kind(v, z, is_scaled=True)


def _second_kind(v: Array, z: Array, is_scaled: bool) -> Array:
    _, second, rate = _modified(magnitude(v), magnitude(z))
    value = _exponential(second, -rate if is_scaled else -rate - z)
    limit = sk.where(z == 0, sk.inf, sk.where((z > 0) & (not is_scaled), 0, sk.full_like(z, sk.nan)))
    return sk.where((z <= 0) | sk.isinf(z), sk.where(sk.isnan(v), v, limit), value)


@elementwise
def kv(v: Any, z: Any, /) -> Array:
    """The modified Bessel function K, of any real order."""
    return _second_kind(v, z, is_scaled=False)


@elementwise
def kve(v: Any, z: Any, /) -> Array:
    """kv(v, z) exp(z)."""
    return _second_kind(v, z, is_scaled=True)


@elementwise
def kn(n: Any, x: Any, /) -> Array:
    """The modified Bessel function K, of the order cut to an integer."""
    return kv(sk.trunc(n), x)


@elementwise
def _spherical(n: Any, z: Any, *, is_second: bool, derivative: bool) -> Array:
    x = _regular(magnitude(z))
    own, following = _cylinders(sk.stack([n + 0.5, n + 1.5]), sk.stack([x, x]))[is_second] * sk.sqrt(math.pi / 2 / x)
    at_zero = (
        (sk.inf if derivative else -sk.inf) if is_second else sk.astype(n == int(derivative), x.dtype) / (2 * n + 1)
    )
    value = sk.where(z == 0, at_zero, sk.where(sk.isinf(z), 0, n / x * own - following if derivative else own))
    return sk.where(n < 0, sk.nan, _for_negative(z, n + (is_second + derivative), value))


def spherical_jn(n: Any, z: Any, derivative: bool = False) -> Array:
    """The spherical Bessel function of the first kind, or its derivative."""
    return _spherical(n, z, is_second=False, derivative=bool(derivative))


def spherical_yn(n: Any, z: Any, derivative: bool = False) -> Array:
    """The spherical Bessel function of the second kind, or its derivative."""
    return _spherical(n, z, is_second=True, derivative=bool(derivative))


def jn_zeros(n: int, nt: int) -> Any:
    """A NumPy array of the first nt positive zeros of J of order n, which the host computes.

    At a zero, the recurrence among the orders above n is an eigenvalue problem for 4 / x².
    """
    order, count = abs(as_integer(n, "n")), as_integer(nt, "nt")
    if not 0 < count <= _MOST_ZEROS or order > _MOST_ZEROS:
        raise BadValueError(f"jn_zeros takes from 1 to {_MOST_ZEROS:,} zeros and orders up to that, not {nt} and {n}")
    orders = order + 2.0 * np.arange(1, 2 * count + order // 2 + 30)
    below = 1 / ((orders + 1) * np.sqrt(orders * (orders + 2)))
    return 2 / np.sqrt(np.linalg.eigvalsh(np.diag(2 / (orders**2 - 1)) + np.diag(below[:-1], -1))[: -count - 1 : -1])
