"""The gamma function, and those that are its ratios and derivatives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.base.errors import BadValueError
from spvkit.special.coefficients import DIGAMMA, DIGAMMA_FAR, LOG_GAMMA, STIRLING
from spvkit.special.definition import by_width, cos_and_sin_pi, elementwise, magnitude, series, table, together
from spvkit.tensor.shapes import as_integer

_FAR = 6.5
"""From here on Stirling's series serves."""
_MOST_FACTORS = 32
_LOG_ROOT_TAU = math.log(math.tau) / 2
_DIGAMMA_ROOT = (1.4616321325302124, 1.2438149938918909e-08)
"""The first part is a float32."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _near(a: Array) -> tuple[Array, Array, Array, Array]:
    """log Γ(2 + f), for the distance f of `a` from an integer, and what the recurrence makes of that.

    Γ(a) is Γ(2 + f), times the product, over 1 + the third result, over the last.
    """
    a = sk.where(a < _FAR, a, 2)
    whole = sk.round(a)
    f = a - whole
    product = reduce(operator.mul, (sk.where(whole > k, f + k, 1) for k in range(2, int(_FAR))))
    return f * series(LOG_GAMMA, f), product, sk.where(whole < 2, f, 0), sk.where(whole < 1, a, 1)


def _far_error(a: Array) -> Array:
    inverse = 1 / a
    return inverse * series(STIRLING, inverse * inverse)


def _log_near(a: Array) -> Array:
    core, product, step, pole = _near(a)
    return core - sk.log1p(step) + sk.log(sk.where(pole < 1, pole, product)) * sk.where(pole < 1, -1, 1)


def log_gamma(a: Array) -> Array:
    """For a ≥ 0."""
    far = sk.where(a < _FAR, _FAR, a)
    stirling = (far - 0.5) * (sk.log(far) - 1) + (_far_error(far) + (_LOG_ROOT_TAU - 0.5))
    return sk.where(a < _FAR, _log_near(a), stirling)


def stirling_error(a: Array) -> Array:
    """log Γ(a) - (a - 1/2) log a + a - log √(2π), for a > 0. Ratios of gammas cancel the rest beforehand."""
    near = sk.where(a < _FAR, a, 2)
    difference = _log_near(near) - (near - 0.5) * sk.log(near) + (near - _LOG_ROOT_TAU)
    return sk.where(a < _FAR, difference, _far_error(sk.where(a < _FAR, _FAR, a)))


def _as_quotient(x: Array) -> tuple[Array, Array]:
    """Γ(x) as a numerator and a denominator, which is zero at the poles."""
    a = magnitude(x)
    core, product, step, pole = _near(a)
    far = sk.where(a < _FAR, _FAR, sk.minimum(a, by_width(x, 40, 180)))
    half = sk.pow(far, far * 0.5 - 0.25)  # The whole power would overflow before the result does.
    factor = sk.exp(sk.where(a < _FAR, core, _far_error(far)))
    positive = factor * sk.where(a < _FAR, product / (1 + step), half * sk.exp(-far) * math.sqrt(math.tau))
    positive = positive * sk.where(a < _FAR, 1, half)
    is_negative = x < 0
    sine = cos_and_sin_pi(sk.where(is_negative, x, 0.5))[1]
    reflected = sk.where(sine == 0, sk.minimum(positive, sk.finfo(x.dtype).max), positive) * sine
    reflected = sk.where(is_negative, reflected, 1) * sk.where(pole < 1, 1, a)
    return sk.where(is_negative, math.pi, positive), sk.where(is_negative, reflected, pole)


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == sk.floor(x))


@elementwise
def gamma(z: Any, /) -> Array:
    """The gamma function. It is NaN at the negative integers."""
    numerator, denominator = _as_quotient(z)
    return sk.where(_is_pole(z), sk.where(z == 0, 1 / z, sk.nan), numerator / denominator)


@elementwise
def rgamma(z: Any, /) -> Array:
    """1 / Γ(z)."""
    numerator, denominator = _as_quotient(z)
    return sk.where(sk.isinf(z), 0, denominator / numerator)


@elementwise
def gammaln(x: Any, /) -> Array:
    """`log |Γ(x)|`."""
    negative, size = sk.where(x < 0, x, -0.5), log_gamma(magnitude(x))
    reflected = -sk.log(sk.abs(cos_and_sin_pi(negative)[1]) * (1 / math.pi)) - (sk.log(-negative) + size)
    return sk.where(sk.isinf(x), x, sk.where(x < 0, reflected, size))


@elementwise
def loggamma(z: Any, /) -> Array:
    """log Γ(z), which is NaN for negative z."""
    return sk.where(z < 0, sk.nan, log_gamma(magnitude(z)))


def _sign(x: Array) -> Array:
    return sk.where((x < 0) & (sk.floor(sk.floor(x) * 0.5) * 2 != sk.floor(x)), -1, sk.ones_like(x))


@elementwise
def gammasgn(x: Any, /) -> Array:
    """The sign of Γ(x)."""
    return sk.where(x == 0, sk.copysign(1, x), sk.where(_is_pole(x) | sk.isnan(x), sk.nan, _sign(x)))


@elementwise
def digamma(z: Any, /) -> Array:
    """The derivative of log Γ(z)."""
    a = sk.where(z < 0, 1 - z, z)
    near, far = sk.where(a < 6, a, 1), sk.where(a < 6, 6, a)
    steps = sk.floor(near) - 1
    reduced, inverse = near - steps, 1 / far
    recurrence = sum(sk.where(steps > k, 1 / (reduced + k), 0) for k in range(4)) - sk.where(near < 1, 1 / near, 0)
    close = ((near - (steps + _DIGAMMA_ROOT[0])) - _DIGAMMA_ROOT[1]) * series(DIGAMMA, reduced) + recurrence
    positive = sk.where(a < 6, close, sk.log(far) - inverse * (0.5 + inverse * series(DIGAMMA_FAR, inverse * inverse)))
    cosine, sine = cos_and_sin_pi(sk.where(z < 0, z, 0.5))
    return sk.where(_is_pole(z) & (z < 0), sk.nan, positive - cosine / sine * math.pi)


def _hurwitz(s: Array, q: Array) -> Array:
    """By the Euler-Maclaurin formula, for q > 0."""
    count = by_width(s, 6, 12)
    head, end = sk.sum(sk.pow(q[..., None] + table(range(count), s.dtype), -s[..., None]), -1), q + count
    terms = [number / math.factorial(2 * k + 2) for k, number in enumerate(_BERNOULLI[: by_width(s, 4, 8)])]
    tail, inverse, bounded = sk.full_like(s, terms[-1]), 1 / (end * end), sk.minimum(s, 1000)
    for k in reversed(range(len(terms) - 1)):
        tail = tail * ((bounded + (2 * k + 1)) * (bounded + (2 * k + 2)) * inverse) + terms[k]
    return sk.add(head, sk.pow(end, 1 - s) * (1 / (s - 1) + 0.5 / end + bounded * inverse * tail))


@elementwise
def _hurwitz_zeta(s: Any, q: Any) -> Array:
    """For an integer s, the terms with a negative base are the difference of two other such sums."""
    is_negative = q <= 0
    fraction = sk.where(is_negative, q - sk.floor(q), 0.5)
    starts = [sk.where(is_negative, fraction, q), 1 - fraction, sk.where(is_negative, 1 - q, 1)]
    ahead, behind, beyond = together(_hurwitz, [s] * 3, starts)
    total = ahead + sk.where(is_negative, (behind - beyond) * cos_and_sin_pi(s)[0], 0)
    is_undefined = (s < 1) | (is_negative & (s != sk.floor(s)))
    return sk.where((s == 1) | ((s > 1) & _is_pole(q)), sk.inf, sk.where(is_undefined, sk.nan, total))


@elementwise
def _riemann_zeta(s: Any) -> Array:
    is_reflected = s < -0.03125
    t = sk.where(is_reflected, 1 - s, 2)
    sine = cos_and_sin_pi((1 - t) * 0.5)[1]
    factor = sk.where(sine == 0, 0, sine * 2 * sk.exp(log_gamma(t) - t * (2 * _LOG_ROOT_TAU)))
    return _hurwitz(sk.where(is_reflected, t, s), sk.ones_like(s)) * sk.where(is_reflected, factor, 1)


def zeta(x: Any, q: Any = None, out: Any = None) -> Array:
    """Riemann's zeta function, or with `q` Hurwitz's."""
    return _riemann_zeta(x, out=out) if q is None else _hurwitz_zeta(x, q, out=out)


@elementwise
def polygamma(n: Any, x: Any) -> Array:
    """The n-th derivative of `digamma`."""
    s = sk.where(n == 0, 2, n + 1)
    return sk.where(n == 0, digamma(x), cos_and_sin_pi(s)[0] * gamma(s) * _hurwitz_zeta(s, x))


def _log_rising(z: Array, m: Array) -> Array:
    """log(Γ(z + m) / Γ(z)), where both arguments are positive."""
    end, ratio = z + m, m / z
    after, before = together(stirling_error, [end, z])
    growth = sk.where(ratio > -0.5, sk.log1p(sk.where(ratio > -0.5, ratio, 0)), sk.log(end / z))
    return (z - 0.5) * growth - m + m * sk.log(end) + (after - before)


def _rising(z: Array, m: Array) -> tuple[Array, Array]:
    """The sign and the logarithm of Γ(z + m) / Γ(z), by reflection of each argument that is not positive."""
    end = z + m
    first, last = z <= 0, end <= 0
    start = sk.where(first & last, 1 - end, sk.where(first | last, 1, z))
    ratio = _log_rising(start, sk.where(first == last, m, 0))
    sizes = sum(together(log_gamma, [sk.where(first, 1 - z, z), sk.where(last, 1 - end, end)]))
    ends = sk.stack([sk.where(first, z, 0.5), sk.where(last, end, 0.5)])
    above, below = sk.where(ends <= 0, cos_and_sin_pi(ends)[1] * (1 / math.pi), 1)
    are_poles = (above == 0) & (below == 0)
    factor = sk.where(are_poles, cos_and_sin_pi(m)[0], above / sk.where(are_poles, 1, sk.where(below == 0, 0, below)))
    logarithm = sk.where(first == last, ratio, sk.where(first, sizes, -sizes)) + sk.log(sk.abs(factor))
    return sk.where((factor < 0) & (below != 0) | (factor < 0) & are_poles, -1, sk.ones_like(z)), logarithm


def _by_product(x: Array, count: Array, factor: Callable[[Array], Array], is_whole: Array) -> Array:
    """For a small whole count, the product of so many factors is more exact. The derivative stays that of x."""
    steps = table(range(_MOST_FACTORS), x.dtype)
    product = sk.prod(sk.where(steps < count[..., None], factor(steps), 1), -1)
    is_short = (count == sk.floor(count)) & (count >= 0) & (count <= _MOST_FACTORS)
    correction = sk.where(is_whole, sk.round(product), product) - x
    return sk.add(x, sk.stop_gradient(sk.where(is_short & sk.isfinite(correction), correction, 0)))


@elementwise
def poch(z: Any, m: Any, /) -> Array:
    """The rising factorial, Γ(z + m) / Γ(z)."""
    sign, logarithm = _rising(z, m)
    value = _by_product(sign * sk.exp(logarithm), m, lambda steps: z[..., None] + steps, z == sk.floor(z))
    return sk.where(sk.isposinf(z), sk.pow(sk.inf, sk.stop_gradient(m)), sk.where(sk.isposinf(m) & (z > 0), m, value))


def _beta(a: Array, b: Array) -> tuple[Array, Array]:
    """Its sign and its logarithm."""
    is_ordered = sk.where(_is_pole(a) == _is_pole(b), sk.abs(a) < sk.abs(b), _is_pole(b))
    small, large = sk.where(is_ordered, a, b), sk.where(is_ordered, b, a)
    sign, logarithm = _rising(large, small)
    logarithm = sk.where(sk.isposinf(large) & (small > 0), -sk.inf, gammaln(small) - logarithm)
    return sk.where(sk.isinf(logarithm), 1, sign * _sign(small)), sk.where(_is_pole(small), sk.inf, logarithm)


@elementwise
def betaln(a: Any, b: Any, /) -> Array:
    """`log |B(a, b)|`."""
    return _beta(a, b)[1]


@elementwise
def beta(a: Any, b: Any, /) -> Array:
    """Γ(a) Γ(b) / Γ(a + b)."""
    sign, logarithm = _beta(a, b)
    return sign * sk.exp(logarithm)


@elementwise
def binom(x: Any, y: Any, /) -> Array:
    """The binomial coefficient, for real numbers."""
    k = sk.where((x > 0) & (y > x * 0.5), x - y, y)
    sign, logarithm = _rising(x - k + 1, k)
    value = sign * _sign(k + 1) * sk.exp(logarithm - gammaln(k + 1))
    value = _by_product(value, k, lambda steps: (x[..., None] - steps) / (steps + 1), x == sk.floor(x))
    return sk.where(_is_pole(x) & (x < 0), sk.nan, value)


@elementwise
def _comb(n: Any, k: Any, *, repetition: bool) -> Array:
    total = n + k - 1 if repetition else n
    return sk.where((k == 0) & (n >= 0), 1, sk.where((k <= total) & (k >= 0), binom(sk.abs(total), k), 0))


def _counts(*given: Any) -> list[int]:
    return [as_integer(count, "with exact=True, an argument") for count in given]


def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    """The ways to choose k of N things. With `exact` it takes and gives Python's integers."""
    if not exact:
        return _comb(N, k, repetition=repetition)
    N, k = _counts(N, k)
    return 0 if min(N, k) < 0 else math.comb(max(N + (k - 1) * repetition, 0), k)


@elementwise
def _perm(n: Any, k: Any) -> Array:
    is_possible = (k <= n) & (k >= 0)
    return sk.where(is_possible, poch(sk.where(is_possible, n - k + 1, 1), k), 0)


def perm(N: Any, k: Any, exact: bool = False) -> Any:
    """The ways to arrange k of N things. With `exact` it takes and gives Python's integers."""
    return _perm(N, k) if not exact else 0 if min(_counts(N, k)) < 0 else math.perm(*_counts(N, k))


@elementwise
def _factorial(n: Any) -> Array:
    value = gamma(magnitude(n) + 1)
    return sk.where(n < 0, 0, _by_product(value, n, lambda steps: steps + 1, n >= 0))


def factorial(n: Any, exact: bool = False) -> Any:
    """Γ(n + 1), and 0 for negative n. With `exact` it takes and gives a Python integer."""
    return _factorial(n) if not exact else 0 if min(_counts(n)) < 0 else math.factorial(*_counts(n))


@elementwise
def _multigammaln(a: Any, *, d: int) -> Array:
    require(a > (d - 1) / 2, f"multigammaln needs a > {(d - 1) / 2}")
    terms = log_gamma(a[..., None] - table(range(d), a.dtype) * 0.5)
    return sk.sum(terms, -1) + d * (d - 1) / 4 * math.log(math.pi)


def multigammaln(a: Any, d: int) -> Array:
    """The logarithm of the gamma function of dimension d."""
    if as_integer(d, "d") < 1:
        raise BadValueError(f"the dimension must be positive, not {d}")
    return _multigammaln(a, d=int(d))
