"""Images resampled at other coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.gathering import open_grid
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ndimage.arithmetic import add, multiply
from spvkit.ndimage.definition import as_real, coefficients, namespace_of, per_axis, require_real, with_operands
from spvkit.ndimage.splines import Spline
from spvkit.tensor.shapes import as_axes, as_shape, require_int32


def _in_float64(given: Any, what: str) -> Any:
    """Coordinates are computed in float64, which decides as SciPy does whether one at the edge is inside."""
    return coefficients(given, what).astype(np.float64)


def _positions(count: int, beside: Any) -> Any:
    return namespace_of(beside).arange(count, dtype=np.float64)


@with_operands("input", "coordinates")
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    """The spline through the input, at points whose coordinates lie along the first axis of `coordinates`."""
    spline = Spline.of(input, output, order, mode, cval, prefilter)
    require_real(coordinates)
    if coordinates.ndim < 2 or len(coordinates) != input.ndim:
        raise ShapeError(f"the coordinates must have a shape ({input.ndim}, n, ...), not {coordinates.shape}")
    return spline.at(input, list(sk.astype(coordinates, sk.float64 if coordinates.dtype is sk.float64 else sk.float32)))


def _affine(x: Array, matrix: Any, offset: Any, shape: Sequence[int], spline: Spline) -> Array:
    """Of the last axes."""
    grid = [sk.astype(places, sk.float64) for places in open_grid(shape)]
    rows = zip(sk.asarray(matrix), sk.asarray(offset), strict=True)
    return spline.at(x, [reduce(add, map(multiply, grid, row), start) for row, start in rows])


@with_operands("input")
def _affine_transform(
    input: Array, matrix: Any, offset: Any, shape: Any, output: Any, settings: tuple[Any, ...]
) -> Array:
    spline, rank, shape = (
        Spline.of(input, output, *settings),
        input.ndim,
        as_shape(input.shape if shape is None else shape),
    )
    matrix, offset = _in_float64(matrix, "the matrix"), _in_float64(per_axis(offset, rank, "offset"), "offset")
    if matrix.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        require(matrix[rank:] == np.eye(rank + 1)[rank], "the last row of a homogeneous matrix must be (0, ..., 0, 1)")
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    if matrix.shape == (rank,) == (len(shape),):
        lines = [(_positions(n, matrix) + offset[at] / matrix[at]) * matrix[at] for at, n in enumerate(shape)]
        return spline.on_grid(input, lines)
    if matrix.shape != (rank, len(shape)):
        raise ShapeError(f"a matrix of shape {matrix.shape} does not map {len(shape)} axes to the input's {rank}")
    return _affine(input, matrix, offset, shape, spline)


def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    """The result at `o` is the input at `matrix @ o + offset`. The matrix may be a diagonal, or homogeneous."""
    shape = output.shape if output_shape is None and isinstance(output, Array | np.ndarray) else output_shape
    return _affine_transform(input, matrix, offset, shape, output, (order, mode, cval, prefilter))


@with_operands("input")
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    """The input, moved by so many elements along each axis."""
    spline, steps = Spline.of(input, output, order, mode, cval, prefilter), per_axis(shift, input.ndim, "shift")
    amounts = [_in_float64(step, "shift") for step in steps]
    return spline.on_grid(input, [_positions(n, by) - by for n, by in zip(input.shape, amounts, strict=True)])


@with_operands("input")
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    """The input, scaled so that its corner elements stay at the corners. With `grid_mode`, their outer edges do."""
    spline, factors = Spline.of(input, output, order, mode, cval, prefilter), per_axis(zoom, input.ndim, "zoom")
    if not all(0 <= as_real(factor, "zoom") < math.inf for factor in factors):
        raise BadValueError(f"a zoom must be finite and not negative, not {zoom}")
    shape = as_shape([round(length * float(factor)) for length, factor in zip(input.shape, factors, strict=True)])
    require_int32(max((*shape, *input.shape), default=0), "an axis of zoom")

    def line(old: int, new: int) -> Any:
        if grid_mode:
            return (np.arange(new) + 0.5) * (old / max(new, 1)) - 0.5
        return np.arange(new) * ((old - 1) / max(new - 1, 1))

    return spline.on_grid(input, list(map(line, input.shape, shape)))


def _cosine_and_sine(degrees: Any) -> tuple[Any, Any]:
    """Exact at right angles."""
    xp = namespace_of(degrees)
    quarters = xp.round(degrees / 90)
    rest, turn = (degrees - 90 * quarters) * (math.pi / 180), quarters - 4 * xp.floor(quarters / 4)
    cosine, sine, sign = xp.cos(rest), xp.sin(rest), xp.where(turn < 2, 1, -1)
    is_even = (turn == 0) | (turn == 2)
    return sign * xp.where(is_even, cosine, -sine), sign * xp.where(is_even, sine, cosine)


@with_operands("input")
def rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    """The input, turned by so many degrees in the plane of two axes. With `reshape`, the result holds all of it."""
    spline, plane = Spline.of(input, output, order, mode, cval, prefilter), sorted(as_axes(axes, input.ndim))
    if len(plane) != 2:
        raise BadValueError(f"a rotation needs two axes, not {axes}")
    degrees = _in_float64(as_real(angle, "angle") if reshape else angle, "angle")
    require(namespace_of(degrees).isfinite(degrees), "the angle must be finite")
    (cosine, sine), xp = _cosine_and_sine(degrees), namespace_of(degrees)
    matrix, old = xp.asarray([[cosine, sine], [-sine, cosine]]), np.array([input.shape[axis] for axis in plane])
    new = (np.abs(matrix) @ old + 0.5).astype(int) if reshape else old
    offset = (old - 1) / 2 - matrix @ ((new - 1) / 2)
    turned = _affine(sk.moveaxis(input, plane, (-2, -1)), matrix, offset, new.tolist(), spline)
    return sk.copy(sk.moveaxis(turned, (-2, -1), plane))
