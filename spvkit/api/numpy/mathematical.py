"""NumPy's mathematical functions that are built on those of `elementwise` and `reductions`."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy import elementwise
from spvkit.api.numpy.creation import as_arrays, as_viewable, is_sequence
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import float_type, statistic_type, working_type
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.logic import isneginf, isposinf
from spvkit.api.numpy.manipulation import as_axis, sliced
from spvkit.api.numpy.mixed_arithmetic import integer_type
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.sorting import as_compared, comparable
from spvkit.base.errors import BadValueError, ShapeError, UnsupportedError
from spvkit.tensor.layout import strided
from spvkit.tensor.shapes import as_axes, as_integer, checked_size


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
    phase = sk.atan2(sk.imag(x), sk.real(x))
    return rad2deg(phase) if deg else phase


@fused("x")
def sinc(x: Any, /) -> Array:
    scaled = _as_float(x) * math.pi
    return sk.where(scaled == 0, 1, sk.sin(scaled) / scaled)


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


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    array = as_viewable(x)
    axis = as_axis(axis, array.ndim)
    if as_integer(n, "n") < 0:
        raise BadValueError(f"the order of a difference cannot be negative: {n}")
    if n and (prepend is not None or append is not None):
        array = sk.concat([_edge(part, array, axis) for part in (prepend, array, append) if part is not None], axis)
    for _ in range(min(n, array.shape[axis])):
        later, earlier = sliced(array, axis, 1, None), sliced(array, axis, None, -1)
        array = later != earlier if array.dtype.is_bool else later - earlier
    return array


def _edge(part: Any, array: Array, axis: int) -> Any:
    if is_sequence(part):
        return part
    shape = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
    return sk.full(shape, part, sk.result_type(array, tracing.as_python_number(part)), device=array.device)


def gradient(x: Any, /, *spacings: Any, axis: Any = None) -> Any:
    """Central differences, one-sided at the ends; a tuple for several axes. A spacing is one number."""
    (array,) = as_arrays(x)
    axes = as_axes(axis, array.ndim)
    if len(spacings) not in (0, 1, len(axes)) or any(is_sequence(s) for s in spacings):
        raise UnsupportedError("gradient takes one number as the spacing, or one for each axis")
    if any(array.shape[at] < 2 for at in axes):
        raise ShapeError(f"a gradient needs at least two elements along each axis, and the shape is {array.shape}")
    slopes = tuple(_slope(array, spacings[n % len(spacings)] if spacings else 1, at) for n, at in enumerate(axes))
    return slopes[0] if len(slopes) == 1 else slopes


@fused("x", "spacing")
def _slope(x: Array, spacing: Any, axis: int) -> Array:
    padded = sk.pad(sk.astype(x, working_type(x.dtype)), [(int(at == axis),) * 2 for at in range(x.ndim)], "edge")
    place = iota(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    rise = sliced(padded, axis, 2, None) - sliced(padded, axis, None, -2)
    slope = sk.where((place == 0) | (place == place.size - 1), rise, rise / 2) / spacing
    return sk.astype(slope, sk.result_type(statistic_type(x.dtype), spacing))


@fused("a", "v")
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    """Directly, not by FFT."""
    long, short = sorted(map(sk.atleast_1d, as_arrays(a, v)), key=lambda x: -x.size)
    if (long.ndim, short.ndim) != (1, 1) or not short.size:
        raise ShapeError(f"convolve takes two vectors that are not empty, not {sk.shape(a)} and {sk.shape(v)}")
    reach = short.size - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    if mode not in margins:
        raise BadValueError(f"convolve has no mode {mode!r}; choose from {', '.join(margins)}")
    dtype, before = sk.result_type(long, short), margins[mode][0]
    wide = sk.int32 if dtype.is_bool else dtype.accumulator
    padded = sk.astype(sk.pad(long, margins[mode]), wide)
    windows = padded.viewed(strided(checked_size((padded.size - reach, short.size)), (1, 1)))
    products = windows * sk.astype(short[::-1], wide)
    if mode != "valid" and dtype.part.is_float:
        # The padding takes no part, though its zeros times an infinite weight are NaN.
        places = iota(len(windows))[:, None] + (iota(short.size) - before)
        products = sk.where((places >= 0) & (places < long.size), products, 0)
    return sk.astype(sk.sum(products, -1, wide), dtype)


@fused("p", "x")
def polyval(p: Any, x: Any) -> Array:
    """`p` has the coefficients, that of the highest power first."""
    coefficients = tracing.traced(p)
    dtype = sk.result_type(coefficients, x)
    if dtype.part.is_float and (own := integer_type(x)):
        x = sk.astype(x, working_type(own))
    total = sk.zeros(sk.shape(x), sk.result_type(coefficients, x))
    for power, coefficient in enumerate(coefficients):
        total = (total * x if power else total) + coefficient
    return sk.astype(total, dtype)


@fused("y", "x", "dx")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    common = sk.result_type(y) if x is None else sk.result_type(y, x)
    heights = sk.moveaxis(sk.astype(y, working_type(common)), axis, -1)
    widths = dx if x is None else sk.diff(x if sk.ndim(x) == 1 else sk.moveaxis(x, axis, -1))
    area = sk.sum((heights[..., 1:] + heights[..., :-1]) * widths / 2, -1)
    return sk.astype(area, sk.result_type(statistic_type(common), dx))


@takes_out
def interp(x: Any, /, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    """Interpolates linearly between the points (xp, fp), where xp increases."""
    if hasattr(x, "dtype") or hasattr(xp, "dtype"):
        x, xp = as_compared(x, xp)
    return _interp(x, xp, fp, left, right)


@fused("x", "xp", "fp", "left", "right")
def _interp(x: Any, xp: Any, fp: Any, left: Any, right: Any) -> Array:
    xp, fp = tracing.traced(xp), tracing.traced(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"interp needs two vectors of one length above 0, not the shapes {xp.shape} and {fp.shape}")
    dtype = statistic_type(sk.result_type(x, xp, fp))
    types = [dtype, *map(working_type, tracing.operand_types([x, xp, fp])[0])]
    working = sk.result_type(*types)
    x, xp, fp = sk.astype(x, working.part), sk.astype(xp, working.part), sk.astype(fp, working)
    after = sk.searchsorted(xp, x, side="right")
    (x0, x1), (y0, y1) = ((gather(table, after - 1), gather(table, after)) for table in (xp, fp))
    slope = (y1 - y0) / (x1 - x0)
    # Beside an infinite value, only the other end gives a number.
    line = slope * (x - x0) + y0
    line = sk.where(sk.isnan(line), slope * (x - x1) + y1, line)
    line = sk.where((x == x0) | ((y0 == y1) & ~sk.isnan(x)), y0, line)
    line = sk.where(x < xp[0], fp[0] if left is None else left, line)
    return sk.astype(sk.where(x > xp[-1], fp[-1] if right is None else right, line), dtype)
