"""B-splines of orders 0 to 5: their coefficients for an image, and their values between its elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache, reduce
from math import comb, factorial
from typing import Any, NamedTuple

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.base.promotion import complex_of
from spvkit.ndimage.arithmetic import add, multiply
from spvkit.ndimage.definition import choice, namespace_of, on_device, with_operands
from spvkit.ndimage.linear import weighted_sums
from spvkit.ndimage.neighbourhoods import MODES, along, converted, extended, output_type
from spvkit.tensor.shapes import as_axes, as_integer

_MARGIN = 12
"""SciPy pads by so much before it filters, in the modes that are not periodic."""
_UNBOUNDED = ("nearest", "grid-constant")
_FILTER_MODES = {"reflect": "reflect", "nearest": "reflect", "grid-wrap": "wrap"}
_TAP_MODES = {"constant": "mirror", "wrap": "mirror"}


@cache
def _pieces(order: int) -> Any:
    """For each tap, the coefficients of its weight as a polynomial in the fraction, the highest power first."""

    def coefficient(tap: int, power: int) -> float:
        steps = order - tap
        total = sum((-1) ** j * comb(order + 1, j) * (steps - j) ** (order - power) for j in range(steps + 1))
        return float(total * comb(order, power) / factorial(order))

    return np.array([[coefficient(tap, power) for power in range(order, -1, -1)] for tap in range(order + 1)])


@cache
def _prefilter(order: int, epsilon: float) -> list[Any]:
    """The inverse of the sampled spline, as short dilated filters.

    Each pole p gives 1 / (1 - p z) and its mirror image. That is 1 + p z + (p z)² + (p z)³ times the same for p⁴ and
    z⁴, and so on until the pole's power is below rounding error.
    """
    samples = [np.polyval(piece, 0.5 * (order % 2 == 0)) for piece in _pieces(order)][: order | 1]
    stages = []
    for pole in (root for root in np.roots(samples).real if abs(root) < 1):
        step = 1
        while abs(pole) ** step > epsilon / 16:
            powers = pole ** (step * np.arange(4))
            powers = powers[np.abs(powers) > epsilon / 16]
            stages.append(np.zeros(2 * (len(powers) - 1) * step + 1))
            stages[-1][::step] = np.convolve(powers, powers[::-1]) / powers.sum() ** 2
            step *= 4
    return stages


def _filtered(x: Array, order: int, axis: int, mode: str) -> Array:
    if order < 2 or x.shape[axis] < 2 or not x.size:
        return x
    stages = _prefilter(order, sk.finfo(x.dtype).eps)
    reach = sum(len(stage) // 2 for stage in stages)
    x = extended(x, along(axis, x.ndim, (reach, reach), (0, 0)), _FILTER_MODES.get(mode, "mirror"))
    for stage in stages:
        x = weighted_sums(x, stage.reshape(along(axis, x.ndim, -1, 1)), keeps_zeros=False)
    return x


def _folded(place: Any, length: int, mode: str) -> Any:
    """A coordinate beyond the ends, brought to where SciPy takes it. Which way a tie then rounds depends on that."""
    xp, last = namespace_of(place), length - 1
    if mode == "constant" or mode in _UNBOUNDED:
        return place
    period = {"mirror": 2 * last, "reflect": 2 * length, "wrap": last, "grid-wrap": length}[mode]
    if not last:
        return place * 0
    phase = place - period * xp.trunc((place + (mode == "grid-wrap") * (place < 0)) / period)
    if mode in ("wrap", "grid-wrap"):
        below, above = phase + period, phase
    else:
        repeats_end = int(mode == "reflect")
        is_far = phase < -length if repeats_end else phase <= -last
        below = xp.where(is_far, phase + period, -repeats_end - phase)
        above = xp.where(phase >= length, period - repeats_end - phase, phase)
    return xp.where(place < 0, below, xp.where(place > last, above, place))


class Spline(NamedTuple):
    """How an image is interpolated."""

    order: int
    mode: str
    cval: Any
    prefilters: bool
    dtype: DType
    """Of the result."""

    @classmethod
    def of(cls, x: Array, output: Any, order: Any, mode: str, cval: Any, prefilter: bool) -> Spline:
        if not 0 <= (order := as_integer(order, "order")) <= 5:
            raise BadValueError(f"the order of a spline must be from 0 to 5, not {order}")
        if not x.ndim:
            raise ShapeError("interpolation needs an array with at least one axis")
        mode = "reflect" if choice(mode, MODES, "mode") == "grid-mirror" else mode
        return cls(order, mode, cval, bool(prefilter) and order > 1, output_type(x, output))

    @property
    def border(self) -> int:
        """Around the coefficients, so that no tap needs a test."""
        return self.order + 2

    def widened(self, x: Array) -> Array:
        """float32 holds bytes well enough to round them, and wider integers only where nothing is computed."""
        most = 8 if self.order else 16
        is_wide = any(
            dtype.part.bits == 64 or (dtype.is_integer and dtype.bits > most) for dtype in (x.dtype, self.dtype)
        )
        real = sk.float64 if is_wide else sk.float32
        return sk.astype(x, complex_of(real) if self.dtype.is_complex else real)

    def coefficients(self, x: Array, axis: int) -> Array:
        """Along one axis, with the border."""

        def bordered(x: Array, width: int, mode: str) -> Array:
            return extended(x, along(axis, x.ndim, (width, width), (0, 0)), mode, self.cval)

        if self.prefilters:
            x = _filtered(bordered(x, self.margin, self.mode), self.order, axis, self.mode)
        return bordered(x, self.border, _TAP_MODES.get(self.mode, self.mode))

    @property
    def margin(self) -> int:
        return _MARGIN if self.prefilters and self.mode in _UNBOUNDED else 0

    def taps(self, place: Any, length: int, real: DType) -> tuple[Array, Array, Any]:
        """The first coefficient for each coordinate, the weights along a new last axis, and whether it is inside."""
        xp, length, reach = namespace_of(place), length + 2 * self.margin, self.order / 2 + 1
        place = _folded(place + self.margin if self.margin else place, length, self.mode)
        if self.mode in _UNBOUNDED:
            is_inside, place = None, xp.clip(place, -reach, length - 1 + reach)
        else:
            is_inside = (place >= 0) & (place <= length - 1) if self.mode == "constant" else place == place
            place = xp.where(is_inside, place, 0)
        whole = xp.floor(place := place if self.order % 2 else place + 0.5)
        first = on_device(whole, sk.int32) + (self.border - self.order // 2)
        fraction, pieces = (place - whole)[..., None], _pieces(self.order).T
        if xp is sk:
            fraction, pieces = sk.astype(fraction, real), on_device(pieces, real)
        weights = (
            reduce(lambda total, piece: total * fraction + piece, pieces) if self.order else xp.ones_like(fraction)
        )
        return first, on_device(weights, real), is_inside if xp is sk or not np.all(is_inside) else None

    def finished(self, values: Array, insides: Sequence[Any]) -> Array:
        """Integers round half away from zero, and saturate."""
        if masks := [sk.asarray(mask) for mask in insides if mask is not None]:
            values = sk.where(reduce(operator.and_, masks), values, self.cval)
        if self.dtype.is_integer:
            return sk.astype(values + sk.where(values > 0, 0.5, -0.5), self.dtype, saturate=True)
        return converted(values, self.dtype)

    def on_grid(self, x: Array, lines: Sequence[Any]) -> Array:
        """At all combinations of a line of coordinates for each axis. That takes one axis at a time."""
        if not (x.size and all(map(len, lines))):
            return sk.full(tuple(map(len, lines)), self.cval, self.dtype)
        is_exact = self.prefilters or self.order < 2
        moved = [
            axis
            for axis, line in enumerate(lines)
            if not (is_exact and isinstance(line, np.ndarray) and np.array_equal(line, np.arange(x.shape[axis])))
        ]
        lengths, x, insides = x.shape, self.widened(x), []
        # Each step is done while the array is smallest. Neighbours in memory are the most costly to gather.
        growing = [axis for axis in reversed(moved) if len(lines[axis]) > lengths[axis]]
        for axes in [*([axis] for axis in moved if axis not in growing), growing]:
            x = reduce(self.coefficients, axes, x)
            for axis in axes:
                shape = along(axis, x.ndim, -1, 1)
                first, weights, is_inside = self.taps(lines[axis].reshape(shape), lengths[axis], x.dtype.part)
                places = open_grid(x.shape)
                values = [gather(x, *places[:axis], first + tap, *places[axis + 1 :]) for tap in range(self.order + 1)]
                x = reduce(add, (multiply(value, weights[..., tap]) for tap, value in enumerate(values)))
                insides.append(is_inside)
        return self.finished(x, insides)

    def at(self, x: Array, coordinates: Sequence[Array]) -> Array:
        """The coordinates, all of one shape, are for the last axes. The others are kept."""
        rank, count = len(coordinates), self.order + 1
        kept, lengths, shape = x.shape[: x.ndim - rank], x.shape[x.ndim - rank :], coordinates[0].shape
        if not (x.size and coordinates[0].size):
            return sk.full((*kept, *shape), self.cval, self.dtype)
        x = sk.copy(reduce(self.coefficients, range(len(kept), x.ndim), self.widened(x)))
        each = (self.taps(place, length, x.dtype.part) for place, length in zip(coordinates, lengths, strict=True))
        firsts, (outer, *inner), insides = zip(*each, strict=True)
        strides, taps, spread = x.layout.strides, open_grid([count] * (rank - 1)), (..., *[None] * (rank - 1))
        start: Any = sum(map(operator.mul, [*open_grid((*kept, *shape))[: len(kept)], *firsts], strides))
        places = start[spread] + sum(map(operator.mul, taps, strides[len(kept) + 1 :]))
        factors = [weights.reshape(*shape, *along(axis, rank - 1, count, 1)) for axis, weights in enumerate(inner)]

        def plane(tap: int) -> Array:
            values = gather(x.reshape(-1), places + tap * strides[len(kept)])
            return multiply(sk.sum(reduce(multiply, factors, values), tuple(range(1 - rank, 0))), outer[..., tap])

        return self.finished(reduce(add, map(plane, range(count))), insides)


@with_operands("input")
def spline_filter1d(
    input: Any, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Array:
    """The coefficients of the spline through each line along an axis."""
    spline, (axis,) = Spline.of(input, output, order, mode, 0, True), as_axes(as_integer(axis, "the axis"), input.ndim)
    return converted(_filtered(spline.widened(input), spline.order, axis, spline.mode), spline.dtype)


@with_operands("input")
def spline_filter(input: Any, order: int = 3, output: Any = np.float64, mode: str = "mirror") -> Array:
    """The coefficients of the spline through the image, for interpolation with `prefilter=False`."""
    x: Array = input
    for axis in range(x.ndim):
        x = spline_filter1d(x, order, axis, output, mode)
    return x
