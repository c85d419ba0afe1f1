"""Polynomials as vectors of coefficients, that of the highest power first."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import reduce, wraps
from typing import Any, TypeVar, cast

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_array, as_arrays, is_sequence
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import as_inexact, float_type, working_type
from spvkit.api.numpy.mixed_arithmetic import integer_type
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.tensor.shapes import as_integer, as_shape
from spvkit.tensor.trace import active_trace, require_eager

_Function = TypeVar("_Function")


def _of_polynomials(function: _Function) -> _Function:
    """Given a `poly1d`, it gives those too."""

    @wraps(cast(Any, function))
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        result = cast(Any, function)(*(x.coeffs if isinstance(x, poly1d) else x for x in arguments), **keywords)
        if not any(isinstance(x, poly1d) for x in arguments):
            return result
        return tuple(map(poly1d, result)) if isinstance(result, tuple) else poly1d(result)

    return cast(_Function, wrapper)


def _vectors(*given: Any) -> list[Array]:
    vectors = list(map(sk.atleast_1d, as_arrays(*given)))
    if any(vector.ndim > 1 for vector in vectors):
        raise ShapeError(f"coefficients are a vector, not the shape {' and '.join(str(x.shape) for x in vectors)}")
    return vectors


def _trimmed(p: Array) -> Array:
    """Without leading zeros. A trace cannot know them, and keeps them."""
    rest = p if active_trace() else sk.trim_zeros(p, "f")
    return rest if rest.size else sk.zeros(1, p.dtype, device=p.device)


@takes_out
def polyval(p: Any, x: Any) -> Any:
    p = p.coeffs if isinstance(p, poly1d) else p
    if isinstance(x, poly1d):
        return reduce(lambda total, coefficient: total * x + coefficient, as_array(p), poly1d(0))
    return _horner(p, x)


@fused("p", "x")
def _horner(p: Any, x: Any) -> Array:
    coefficients = tracing.traced(p)
    dtype = sk.result_type(coefficients, x)
    if dtype.part.is_float and (own := integer_type(x)):
        x = sk.astype(x, working_type(own))
    total = sk.zeros(sk.shape(x), sk.result_type(coefficients, x))
    for power, coefficient in enumerate(coefficients):
        total = (total * x if power else total) + coefficient
    return sk.astype(total, dtype)


def _aligned(a: Any, b: Any) -> list[Array]:
    vectors = _vectors(a, b)
    return [sk.pad(p, (max(map(len, vectors)) - len(p), 0)) for p in vectors]


@_of_polynomials
def polyadd(a1: Any, a2: Any) -> Any:
    return sk.add(*_aligned(a1, a2))


@_of_polynomials
def polysub(a1: Any, a2: Any) -> Any:
    return sk.subtract(*_aligned(a1, a2))


@_of_polynomials
def polymul(a1: Any, a2: Any) -> Any:
    a, b = map(_trimmed, _vectors(a1, a2))
    return sk.convolve(a, b)


@_of_polynomials
def polydiv(u: Any, v: Any) -> Any:
    """The quotient and the remainder. Under jit the remainder keeps its leading zeros."""
    u, v = _vectors(u, v)
    rest, steps = sk.astype(u, float_type(sk.result_type(u, v))), len(u) - len(v) + 1
    quotient = sk.zeros(max(steps, 1), rest.dtype, device=rest.device)
    for at in range(steps):
        quotient[at] = rest[at] / v[0]
        rest[at : at + len(v)] -= quotient[at] * v
    rest = rest[max(steps, 0) :]
    if rest.size and not active_trace():
        noise = max(1e-8, sk.finfo(rest).eps) * sk.max(sk.abs(u))
        rest = rest[len(rest) - len(_trimmed(sk.abs(rest) > noise)) :]
    return quotient, rest if rest.size else sk.zeros_like(quotient[:1])


@_of_polynomials
def polyder(p: Any, m: int = 1) -> Any:
    (p,) = _vectors(p)
    for _ in range(*as_shape(m)):
        p = p[:-1] * sk.arange(len(p) - 1, 0, -1, device=p.device)
    return p


@_of_polynomials
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    """`k` has the constant of each integration, or one for all."""
    (p,), (count,) = _vectors(p), as_shape(m)
    constants = list(k) if is_sequence(k) else [0 if k is None else k]
    if len(constants) != 1 and len(constants) < count:
        raise BadValueError(f"{count} integrations need as many constants, or one for all")
    for step in range(count):
        p = sk.append(p / sk.arange(len(p), 0, -1, device=p.device), constants[step % len(constants)])
    return p


def poly(seq_of_zeros: Any) -> Array:
    """The polynomial with these roots, or a matrix's characteristic one. Outside jit, conjugate pairs make it real."""
    (given,) = as_inexact(seq_of_zeros)
    (zeros,) = _vectors(sk.linalg.eigvals(given) if given.ndim == 2 else given)
    p = sk.ones(1, zeros.dtype, device=zeros.device)
    for zero in zeros:
        p = sk.pad(p, (0, 1)) - zero * sk.pad(p, (1, 0))
    if not given.dtype.is_complex or (not active_trace() and sk.all(sk.sort(zeros) == sk.sort(sk.conj(zeros)))):
        return sk.copy(p.real)
    return p


def roots(p: Any) -> Array:
    """The eigenvalues of the companion matrix. Real coefficients give a real array if no root is complex."""
    require_eager("roots' result", "take linalg.eigvals of the companion matrix")
    (whole,) = as_inexact(_trimmed(*_vectors(p.coeffs if isinstance(p, poly1d) else p)))
    p = sk.trim_zeros(whole, "b")
    if len(p) < 2:
        return sk.zeros_like(whole[1:])
    companion = sk.eye(len(p) - 1, k=-1, dtype=p.dtype, device=p.device)
    companion[0] = -p[1:] / p[0]
    found = sk.pad(sk.linalg.eigvals(companion), (0, len(whole) - len(p)))
    return found if p.dtype.is_complex or sk.any(found.imag) else sk.copy(found.real)


@fused("x")
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Array:
    if (x := tracing.traced(x)).ndim != 1:
        raise ShapeError(f"vander takes a vector, not the shape {x.shape}")
    (count,) = as_shape(len(x) if N is None else N)
    factors = sk.broadcast_to(x[:, None], (len(x), max(count - 1, 0)))
    powers = sk.cumulative_prod(factors, axis=1, include_initial=True)[:, :count]
    return sk.copy(powers if increasing else powers[:, ::-1])


def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    """By least squares, in float64 whatever the result's type, since powers are so nearly dependent."""
    x, y = as_arrays(x, y)
    order, dtype = as_integer(deg, "the degree") + 1, float_type(sk.result_type(x, y)).accumulator
    if order < 1:
        raise BadValueError(f"a degree cannot be negative: {deg}")
    if (
        x.ndim != 1
        or not x.size
        or y.ndim not in (1, 2)
        or len(y) != len(x)
        or (w is not None and sk.shape(w) != x.shape)
    ):
        raise ShapeError(
            f"polyfit needs a vector x, and a row of y and a weight for each element, not {x.shape} and {y.shape}"
        )
    wide = sk.result_type(dtype, sk.float64)
    weights = sk.ones(len(x), wide, device=x.device) if w is None else sk.asarray(w, wide, device=x.device)
    design = vander(sk.astype(x, wide), order) * weights[:, None]
    scale = sk.linalg.vector_norm(design, axis=0)
    design = design / sk.where(scale == 0, 1, scale)
    rcond = len(x) * sk.finfo(wide).eps if rcond is None else rcond
    solution, residuals, rank, values = sk.linalg.lstsq(design, (y.T * weights).T, rcond)
    coefficients = sk.astype((solution.T / sk.where(scale == 0, 1, scale)).T, dtype)
    if full:
        return coefficients, sk.astype(residuals, dtype.part), rank, sk.astype(values, dtype.part), rcond
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= order:
        raise BadValueError("scaling the covariance needs more points than coefficients")
    unscaled = sk.linalg.inv(design.T @ design) / sk.outer(scale, scale)
    factor = 1 if cov == "unscaled" else residuals / (len(x) - order)
    return coefficients, sk.astype((unscaled if y.ndim == 1 else unscaled[..., None]) * factor, dtype)


class poly1d:
    """A polynomial that can be called, printed and computed with."""

    coeffs: Array
    __array_ufunc__ = None
    """So that `array * p` comes here."""

    def __init__(self, c_or_r: Any, r: bool = False, variable: str = "x") -> None:
        given = c_or_r.coeffs if isinstance(c_or_r, poly1d) else poly(c_or_r) if r else c_or_r
        self.coeffs, self.variable = _trimmed(*_vectors(given)), variable

    c = coef = coefficients = property(lambda self: self.coeffs)
    o = order = property(len)
    r = roots = property(roots)
    __call__ = polyval
    __add__ = __radd__ = polyadd
    __mul__ = __rmul__ = polymul
    __sub__, deriv, integ = polysub, polyder, polyint

    def __rsub__(self, other: Any) -> Any:
        return polysub(other, self)

    def __neg__(self) -> poly1d:
        return poly1d(-self.coeffs)

    def __truediv__(self, other: Any) -> Any:
        return polydiv(self, other) if isinstance(other, poly1d) or is_sequence(other) else poly1d(self.coeffs / other)

    def __pow__(self, power: int) -> Any:
        return reduce(operator.mul, [self] * as_shape(power)[0], poly1d(1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, poly1d) and sk.array_equal(self.coeffs, other.coeffs)

    def __len__(self) -> int:
        return len(self.coeffs) - 1

    def __getitem__(self, power: int) -> Any:
        return self.coeffs[len(self) - power] if 0 <= power <= len(self) else 0

    def __iter__(self) -> Iterator[Array]:
        return iter(self.coeffs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return self.coeffs.__array__(dtype, copy)

    def __str__(self) -> str:
        return str(np.poly1d(np.asarray(self), variable=self.variable))

    def __repr__(self) -> str:
        return repr(np.poly1d(np.asarray(self)))
