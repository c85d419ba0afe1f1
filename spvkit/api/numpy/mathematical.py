"""NumPy's mathematical functions that are built on those of `elementwise` and `reductions`."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy import elementwise
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_arrays, as_viewable, is_sequence
from spvkit.api.numpy.definition import fused, takes_out, ufunc
from spvkit.api.numpy.dtype_functions import float_type, statistic_type, working_type
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.logic import isneginf, isposinf
from spvkit.api.numpy.manipulation import as_axis, sliced
from spvkit.api.numpy.mixed_arithmetic import integer_type
from spvkit.api.numpy.ranges import iota, positions_among
from spvkit.api.numpy.sorting import as_compared, comparable
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.ir.lengths import may_exceed
from spvkit.tensor.layout import strided
from spvkit.tensor.shapes import as_axes, as_integer, checked_size


def _as_float(x: Any) -> Array:
    return sk.astype(x, float_type(tracing.traced(x).dtype))


@ufunc
@fused("x")
def fabs(x: Any, /) -> Array:
    return sk.abs(_as_float(x))


@ufunc
@fused("x")
def rint(x: Any, /) -> Array:
    return sk.round(sk.astype(x, statistic_type(tracing.traced(x).dtype)))


@ufunc
@fused("x")
def exp2(x: Any, /) -> Array:
    return sk.pow(2, _as_float(x))


@ufunc
@fused("x")
def cbrt(x: Any, /) -> Array:
    # A third is not a float, so a step of Newton's method corrects the power.
    dtype = float_type(tracing.traced(x).dtype)
    wide = sk.astype(x, dtype.accumulator)
    root = sk.copysign(sk.pow(sk.abs(wide), 1 / 3), wide)
    corrected = root + (wide / (root * root) - root) / 3
    return sk.astype(sk.where(sk.isfinite(root) & (root != 0), corrected, root), dtype)


@ufunc
@fused("x1", "x2")
def heaviside(x1: Any, x2: Any, /) -> Array:
    x1 = _as_float(x1)
    return sk.where(x1 == 0, x2, sk.maximum(sk.sign(x1), 0))


@ufunc
@fused("x")
def deg2rad(x: Any, /) -> Array:
    return sk.multiply(x, math.pi / 180)


@ufunc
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


@ufunc
@fused("x1", "x2")
def fmax(x1: Any, x2: Any, /) -> Array:
    return sk.where(sk.greater_equal(x1, x2) | sk.isnan(x2), x1, x2)


@ufunc
@fused("x1", "x2")
def fmin(x1: Any, x2: Any, /) -> Array:
    return sk.where(sk.less_equal(x1, x2) | sk.isnan(x2), x1, x2)


@ufunc
@fused("x1", "x2")
def fmod(x1: Any, x2: Any, /) -> Array:
    """The remainder that has the sign of the dividend."""
    if (dtype := sk.result_type(x1, x2)).is_float:
        x1, x2 = comparable(x1, x2) if any(map(integer_type, (x1, x2))) else (x1, x2)
        return sk.astype(sk.copysign(sk.remainder(sk.abs(x1), sk.abs(x2)), x1), dtype)
    rest = sk.remainder(x1, x2)
    return sk.where((rest != 0) & (sk.less(x1, 0) != sk.less(x2, 0)), rest - x2, rest)


@partial(ufunc, nout=2)
def divmod(x1: Any, x2: Any, /) -> tuple[Array, Array]:
    return sk.floor_divide(x1, x2), sk.remainder(x1, x2)


@ufunc
@fused("x1", "x2")
def float_power(x1: Any, x2: Any, /) -> Array:
    """In float64 or complex128."""
    dtype = sk.result_type(sk.float64, sk.result_type(x1, x2))
    return sk.pow(sk.astype(x1, dtype), sk.astype(x2, dtype))


@ufunc
@fused("x1", "x2")
def logaddexp2(x1: Any, x2: Any, /) -> Array:
    dtype = float_type(sk.result_type(x1, x2))
    a, b = (sk.astype(x, dtype.accumulator) for x in (x1, x2))
    rise = sk.where(a == b, 1, sk.log1p(exp2(-sk.abs(a - b))) / math.log(2))
    return sk.astype(sk.maximum(a, b) + rise, dtype)


def real_if_close(x: Any, /, tol: float = 100) -> Array:
    """It waits, since the elements decide the type. A `tol` above 1 counts in epsilons."""
    array = as_viewable(x)
    if array.dtype.is_complex and sk.all(sk.abs(array.imag) < (tol * sk.finfo(array).eps if tol > 1 else tol)):
        return array.real
    return array


@takes_out
def nan_to_num(x: Any, /, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    """By default an infinity becomes the nearest finite number. With `copy=False` the array is written."""
    return _nan_to_num(x, nan, posinf, neginf, out=None if copy or not hasattr(x, "strides") else x)  # type: ignore[call-arg]


@fused("x", "nan", "posinf", "neginf")
def _nan_to_num(x: Any, nan: Any, posinf: Any, neginf: Any) -> Array:
    x = tracing.traced(x)
    if x.dtype.is_complex:
        parts = (_nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag))
        return elementwise.from_parts(*parts)
    if not x.dtype.is_float:
        return sk.copy(x)
    limits = sk.finfo(x)
    finite = sk.where(isposinf(x), limits.max if posinf is None else posinf, x)
    finite = sk.where(isneginf(x), limits.min if neginf is None else neginf, finite)
    return sk.astype(sk.where(sk.isnan(x), nan, finite), x.dtype)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    array = as_viewable(x)
    axis = as_axis(axis, array.ndim)
    if as_integer(n, "n") < 0:
        raise BadValueError(f"the order of a difference cannot be negative: {n}")
    if n and (prepend is not None or append is not None):
        array = sk.concat([_edge(part, array, axis) for part in (prepend, array, append) if part is not None], axis)
    for _ in range(n if may_exceed(array.shape[axis], n) else array.shape[axis]):
        later, earlier = sliced(array, axis, 1, None), sliced(array, axis, None, -1)
        array = later != earlier if array.dtype.is_bool else later - earlier
    return array


def _edge(part: Any, array: Array, axis: int) -> Any:
    if is_sequence(part):
        return part
    shape = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
    return sk.full(shape, part, sk.result_type(array, tracing.as_python_number(part)), device=array.device)


def ediff1d(x: Any, /, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = diff(sk.ravel(x))
    return sk.concat([part for part in (to_begin, steps, to_end) if part is not None], None, dtype=steps.dtype)


@fused("p", "discont", "period")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Array:
    """Whole periods are counted as integers, so that rounding does not build up along the axis."""
    p = sk.moveaxis(sk.astype(p, dtype := sk.result_type(p, period)), axis, -1)
    steps = diff(p if dtype.is_float else sk.astype(p, sk.int64), prepend=p[..., :1])
    size = sk.abs(steps)
    # A step of just half a period stays.
    turns = sk.astype(-((period - 2 * size) // (2 * period)), sk.int32) * sk.where(steps < 0, -1, 1)
    is_jump = sk.isfinite(steps) if discont is None else sk.isfinite(steps) & (size >= discont)
    whole = sk.astype(sk.cumsum(sk.where(is_jump, turns, 0), -1, sk.int32), dtype.accumulator)
    return sk.moveaxis(sk.astype(p - whole * period, dtype), -1, axis)


def gradient(x: Any, /, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Central differences, one-sided at the ends; a tuple for several axes. A spacing is a number, or coordinates."""
    (array,) = as_arrays(x)
    axes = as_axes(axis, array.ndim)
    if len(spacings) not in (0, 1, len(axes)):
        raise ArgumentError(f"gradient takes one spacing, or one for each of {len(axes)} axes, not {len(spacings)}")
    if edge_order not in (1, 2):
        raise BadValueError(f"edge_order is 1 or 2, not {edge_order}")
    if any(array.shape[at] <= edge_order for at in axes):
        raise ShapeError(f"a gradient needs at least {edge_order + 1} elements along each axis, not {array.shape}")
    given = [spacings[n % len(spacings)] if spacings else 1 for n in range(len(axes))]
    slopes = tuple(_slope(array, spacing, at, edge_order) for spacing, at in zip(given, axes, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


@fused("x", "spacing")
def _slope(x: Array, spacing: Any, axis: int, edge_order: int) -> Array:
    """That of the parabola through each element and its neighbours, which weighs the slopes on its two sides."""
    dtype, wide = sk.result_type(statistic_type(x.dtype), spacing), sk.astype(x, working_type(x.dtype))
    if edge_order == 1 and not is_sequence(spacing):
        padded = sk.pad(wide, [(int(at == axis),) * 2 for at in range(x.ndim)], "edge")
        place = positions_among(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        rise = sliced(padded, axis, 2, None) - sliced(padded, axis, None, -2)
        return sk.astype(sk.where((place == 0) | (place == place.size - 1), rise, rise / 2) / spacing, dtype)
    if sk.shape(spacing) not in ((), (x.shape[axis],)):
        raise ShapeError(f"coordinates of shape {sk.shape(spacing)} do not fit an axis of length {x.shape[axis]}")
    widths = diff(sk.astype(spacing, working_type(tracing.traced(spacing).dtype))) if is_sequence(spacing) else spacing
    widths = sk.broadcast_to(sk.astype(widths, wide.dtype.part), x.shape[axis] - 1)
    slopes = diff(sk.moveaxis(wide, axis, -1)) / widths
    before, after, spans = slopes[..., :-1], slopes[..., 1:], widths[:-1] + widths[1:]
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        bends = (after - before) / spans
        first, last = first - bends[..., :1] * widths[0], last + bends[..., -1:] * widths[-1]
    inner = (before * widths[1:] + after * widths[:-1]) / spans
    return sk.astype(sk.moveaxis(sk.concat([first, inner, last], -1), -1, axis), dtype)


@fused("a", "v")
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = map(sk.atleast_1d, as_arrays(a, v))
    # The two differ in where the mode "same" is centred.
    return convolve(a, sk.conj(v[::-1]), mode) if a.size >= v.size else convolve(sk.conj(v), a[::-1], mode)[::-1]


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


@fused("y", "x", "dx")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    common = sk.result_type(y) if x is None else sk.result_type(y, x)
    heights = sk.moveaxis(sk.astype(y, working_type(common)), axis, -1)
    widths = dx if x is None else sk.diff(x if sk.ndim(x) == 1 else sk.moveaxis(x, axis, -1))
    area = sk.sum((heights[..., 1:] + heights[..., :-1]) * widths / 2, -1)
    return sk.astype(area, sk.result_type(statistic_type(common), dx))


@takes_out
def interp(x: Any, /, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    """Interpolates linearly between the points (xp, fp), where xp increases unless there is a period."""
    if period is not None:
        require(period != 0, "the period cannot be 0")
        x, xp, fp = as_arrays(x, xp, fp)
        order = sk.argsort(xp := xp % abs(period))
        xp, fp, x, left, right = xp[order], fp[order], x % abs(period), None, None
        xp, fp = sk.concat([xp[-1:] - abs(period), xp, xp[:1] + abs(period)]), sk.pad(fp, 1, "wrap")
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
