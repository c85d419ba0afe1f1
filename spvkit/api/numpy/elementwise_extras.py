"""NumPy's functions that the Array API lacks, for each element."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy import elementwise
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import float_type, statistic_type, working_type
from spvkit.api.numpy.mixed_arithmetic import integer_type
from spvkit.api.numpy.sorting import as_compared, comparable


def _as_float(x: Any) -> Array:
    return sk.astype(x, float_type(tracing.traced(x).dtype))


@fused("x")
def fabs(x: Any, /) -> Array:
    return sk.abs(_as_float(x))


@fused("x")
def rint(x: Any, /) -> Array:
    return sk.round(sk.astype(x, statistic_type(tracing.traced(x).dtype)))


@fused("x")
def exp2(x: Any, /) -> Array:
    return sk.pow(2, _as_float(x))


@fused("x")
def cbrt(x: Any, /) -> Array:
    # A third is not a float, so a step of Newton's method corrects the power.
    dtype = float_type(tracing.traced(x).dtype)
    wide = sk.astype(x, dtype.accumulator)
    root = sk.copysign(sk.pow(sk.abs(wide), 1 / 3), wide)
    corrected = root + (wide / (root * root) - root) / 3
    return sk.astype(sk.where(sk.isfinite(root) & (root != 0), corrected, root), dtype)


@fused("x1", "x2")
def heaviside(x1: Any, x2: Any, /) -> Array:
    x1 = _as_float(x1)
    return sk.where(x1 == 0, x2, sk.maximum(sk.sign(x1), 0))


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
    if (dtype := sk.result_type(x1, x2)).is_float:
        x1, x2 = comparable(x1, x2) if any(map(integer_type, (x1, x2))) else (x1, x2)
        return sk.astype(sk.copysign(sk.remainder(sk.abs(x1), sk.abs(x2)), x1), dtype)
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
    a, b = (sk.astype(side, working_type(side.dtype)) for side in comparable(a, b))
    close: Array = (a == b) | ((sk.abs(a - b) <= atol + rtol * sk.abs(b)) & sk.isfinite(b))
    return close | (sk.isnan(a) & sk.isnan(b)) if equal_nan else close


def _answer(truths: Array) -> Any:
    """A Python bool, as NumPy gives; under jit, an array."""
    answer = sk.all(truths)
    return answer if answer.device is None else bool(answer)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _answer(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a: Any, b: Any, equal_nan: bool = False) -> Any:
    a, b = as_arrays(*as_compared(a, b))
    return a.shape == b.shape and _answer((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)
