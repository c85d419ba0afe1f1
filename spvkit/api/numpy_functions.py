"""NumPy's everyday functions that the Array API lacks, and NumPy's names for those that it has."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api import elementwise, joining, reductions, tracing
from spvkit.api.array import Array
from spvkit.api.creation import as_array, as_arrays
from spvkit.api.jit import fused
from spvkit.base import dtypes
from spvkit.base.promotion import float_of

ndarray = Array
bool_ = dtypes.bool
concatenate = joining.concat
amax, amin = reductions.max, reductions.min
absolute, conjugate, around = elementwise.abs, elementwise.conj, elementwise.round
arcsin, arccos, arctan, arctan2 = elementwise.asin, elementwise.acos, elementwise.atan, elementwise.atan2
arcsinh, arccosh, arctanh = elementwise.asinh, elementwise.acosh, elementwise.atanh
power, mod, true_divide = elementwise.pow, elementwise.remainder, elementwise.divide
invert = bitwise_not = elementwise.bitwise_invert
left_shift, right_shift = elementwise.bitwise_left_shift, elementwise.bitwise_right_shift


def array(obj: Any, /, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, device: Any = None) -> Array:
    result = sk.asarray(obj, dtype, device=device, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin else result


def ascontiguousarray(obj: Any, /, dtype: Any = None) -> Array:
    result = sk.atleast_1d(sk.asarray(obj, dtype))
    return result if result.layout.is_contiguous else sk.copy(result)


def shape(x: Any, /) -> tuple[int, ...]:
    return as_array(x).shape


def ndim(x: Any, /) -> int:
    return len(shape(x))


def size(x: Any, /, axis: int | None = None) -> int:
    return math.prod(shape(x)) if axis is None else len(sk.moveaxis(x, axis, 0))


def _as_float(x: Any) -> Array:
    return sk.astype(x, float_of(tracing.traced(x).dtype))


@fused("x")
def fabs(x: Any, /) -> Array:
    return sk.abs(_as_float(x))


@fused("x")
def rint(x: Any, /) -> Array:
    return sk.round(_as_float(x))


@fused("x")
def exp2(x: Any, /) -> Array:
    return sk.pow(2, _as_float(x))


@fused("x")
def deg2rad(x: Any, /) -> Array:
    return sk.multiply(x, math.pi / 180)


@fused("x")
def rad2deg(x: Any, /) -> Array:
    return sk.multiply(x, 180 / math.pi)


radians, degrees = deg2rad, rad2deg


@fused("x")
def angle(x: Any, /, deg: bool = False) -> Array:
    turned = sk.atan2(sk.imag(x), sk.real(x))
    return rad2deg(turned) if deg else turned


@fused("x")
def sinc(x: Any, /) -> Array:
    turned = _as_float(x) * math.pi
    return sk.where(turned == 0, 1, sk.sin(turned) / turned)


@fused("x1", "x2")
def fmax(x1: Any, x2: Any, /) -> Array:
    return sk.where(sk.greater_equal(x1, x2) | sk.isnan(x2), x1, x2)


@fused("x1", "x2")
def fmin(x1: Any, x2: Any, /) -> Array:
    return sk.where(sk.less_equal(x1, x2) | sk.isnan(x2), x1, x2)


@fused("x1", "x2")
def fmod(x1: Any, x2: Any, /) -> Array:
    """The remainder that has the sign of the dividend."""
    if sk.result_type(x1, x2).is_float:
        return sk.copysign(sk.remainder(sk.abs(x1), sk.abs(x2)), x1)
    rest = sk.remainder(x1, x2)
    return sk.where((rest != 0) & (sk.less(x1, 0) != sk.less(x2, 0)), rest - x2, rest)


def divmod(x1: Any, x2: Any, /) -> tuple[Array, Array]:
    return sk.floor_divide(x1, x2), sk.remainder(x1, x2)


@fused("x")
def isposinf(x: Any, /) -> Array:
    return sk.isinf(x) & sk.greater(x, 0)


@fused("x")
def isneginf(x: Any, /) -> Array:
    return sk.isinf(x) & sk.less(x, 0)


@fused("x")
def nan_to_num(x: Any, /, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    """By default an infinity becomes the nearest finite number."""
    x = tracing.traced(x)
    if x.dtype.is_complex:
        parts = (nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag))
        return elementwise.from_parts(*parts)
    if not x.dtype.is_float:
        return sk.copy(x)
    limits = sk.finfo(x)
    finite = sk.where(isposinf(x), limits.max if posinf is None else posinf, x)
    finite = sk.where(isneginf(x), limits.min if neginf is None else neginf, finite)
    return sk.where(sk.isnan(x), nan, finite)


@fused("a", "b", "rtol", "atol")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    dtype = float_of(sk.result_type(a, b))
    a, b = (sk.astype(sk.astype(side, dtype), dtype.accumulator) for side in (a, b))
    close = (a == b) | ((sk.abs(a - b) <= atol + rtol * sk.abs(b)) & sk.isfinite(b))
    return close | (sk.isnan(a) & sk.isnan(b)) if equal_nan else close


def _answer(truths: Array) -> Any:
    """A Python bool, as NumPy gives; under jit, an array."""
    answer = sk.all(truths)
    return answer if answer.device is None else bool(answer)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _answer(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a: Any, b: Any, equal_nan: bool = False) -> Any:
    a, b = as_arrays(a, b)
    return a.shape == b.shape and _answer((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)


def flatnonzero(x: Any, /) -> Array:
    return sk.nonzero(sk.ravel(x))[0]


def argwhere(x: Any, /) -> Array:
    return sk.stack(sk.nonzero(sk.atleast_1d(x)), axis=1)[:, : ndim(x)]
