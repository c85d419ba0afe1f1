"""Statistics of an image's labelled regions.

Without `labels` there is one region, of all elements. Without `index` there is one, of all positive labels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array.array import Array, as_result
from spvkit.api.numpy.dtype_functions import statistic_type, total_type, working_type
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, DTypeError
from spvkit.base.promotion import complex_of
from spvkit.ndimage.definition import require_real, with_operands
from spvkit.tensor.shapes import as_integer, require_int32
from spvkit.tensor.trace import active_trace, require_eager


class _Regions(NamedTuple):
    values: Array
    slots: Array
    """For each element its region, or -1."""
    size: int
    asked: Array
    """The region for each entry of the index, which may repeat."""

    @classmethod
    def of(cls, x: Array, labels: Array | None, index: Array | None) -> _Regions:
        if labels is not None:
            x, labels = sk.broadcast_arrays(x, labels)
        require_int32(x.size)
        if labels is None or index is None or not index.ndim:
            inside = sk.ones(x.shape, sk.bool) if labels is None else labels > 0 if index is None else labels == index
            return cls(x, sk.astype(inside, sk.int32) - 1, 1, sk.zeros((), sk.int32))
        if not index.size:
            return cls(x, sk.full(x.shape, -1, sk.int32), 1, sk.zeros(index.shape, sk.int32))
        wanted = sk.sort(index.reshape(-1))
        slots = sk.searchsorted(wanted, labels)
        return cls(x, sk.where(gather(wanted, slots) == labels, slots, -1), index.size, sk.searchsorted(wanted, index))

    def sums(self, values: Array) -> Array:
        if self.size == 1:
            return sk.sum(sk.where(self.slots == 0, values, sk.zeros_like(values)))[None]
        return sk.bincount(self.slots.reshape(-1), values.reshape(-1), length=self.size)

    def counts(self) -> Array:
        return self.sums(sk.ones(self.slots.shape, sk.bool))

    def means(self, values: Array) -> Array:
        dtype = working_type(values.dtype)
        return sk.astype(self.sums(values), dtype) / sk.astype(self.counts(), dtype.part)

    def extremes(self, combine: str, values: Array) -> Array:
        """0 for a region that has no element."""
        require_real(values)
        wide = sk.astype(values, sk.int32 if values.dtype.is_bool else values.dtype.accumulator)
        bound = wide.dtype.identity(combine)
        if self.size == 1 and values.size:
            found = (sk.min if combine == "minimum" else sk.max)(sk.where(self.slots == 0, wide, bound))[None]
        else:
            found = scatter(sk.full(self.size, bound, wide.dtype), (self.slots,), wide, combine)
        return sk.astype(sk.where(self.counts() > 0, found, 0), values.dtype)

    def positions(self, combine: str) -> Array:
        """The first of each region's extremes, with its coordinates along the last axis."""
        x = self.values
        is_extreme = (x == gather(self.extremes(combine, x), self.slots)) | (x != x)
        best = self._replace(slots=sk.where(is_extreme, self.slots, -1))
        first = self.picked(best.extremes("minimum", iota(x.size).reshape(x.shape)))
        return sk.stack(sk.unravel_index(first, x.shape), axis=-1)

    def picked(self, results: Array, dtype: DType | None = None) -> Array:
        """In the order of the index. SciPy gives a sequence of statistics in float64, and one in its own `dtype`."""
        if dtype and self.asked.ndim:
            dtype = complex_of(sk.float64) if dtype.is_complex else sk.float64
        return as_result(sk.astype(gather(results, self.asked), dtype or results.dtype))


def _measurement(body: Callable[[_Regions], Any]) -> Callable[..., Any]:
    def function(input: Any, labels: Any = None, index: Any = None) -> Any:
        return body(_Regions.of(input, labels, index))

    function.__name__ = function.__qualname__ = body.__name__
    function.__doc__ = body.__doc__
    return with_operands("input", "labels", "index")(function)


@_measurement
def sum_labels(regions: _Regions) -> Array:
    """The sum of each region's values."""
    return regions.picked(regions.sums(regions.values), total_type(regions.values, None))


@_measurement
def mean(regions: _Regions) -> Array:
    """The mean of each region's values."""
    return regions.picked(regions.means(regions.values), statistic_type(regions.values.dtype))


def _variances(regions: _Regions) -> Array:
    deviations = regions.values - gather(regions.means(regions.values), regions.slots)
    return regions.means((deviations * sk.conj(deviations)).real)


@_measurement
def variance(regions: _Regions) -> Array:
    """The variance of each region's values."""
    return regions.picked(_variances(regions), statistic_type(regions.values.dtype).part)


@_measurement
def standard_deviation(regions: _Regions) -> Array:
    """The standard deviation of each region's values."""
    return regions.picked(sk.sqrt(_variances(regions)), statistic_type(regions.values.dtype).part)


@_measurement
def minimum(regions: _Regions) -> Array:
    """The least of each region's values."""
    return regions.picked(regions.extremes("minimum", regions.values))


@_measurement
def maximum(regions: _Regions) -> Array:
    """The greatest of each region's values."""
    return regions.picked(regions.extremes("maximum", regions.values))


@_measurement
def median(regions: _Regions) -> Array:
    """The median of each region's values."""
    values, counts = regions.values.reshape(-1), sk.astype(regions.counts(), sk.int32)
    ordered = gather(values, sk.lexsort((values, sk.bitcast(regions.slots.reshape(-1), sk.uint32))))
    first, dtype = (
        sk.cumulative_sum(counts, dtype=sk.int32) - counts,
        values.dtype if values.dtype.is_float else sk.float64,
    )
    low, high = (sk.astype(gather(ordered, first + (counts - side) // 2), dtype) for side in (1, 0))
    return regions.picked(sk.where(counts > 0, (low + high) / 2, sk.nan))


@_measurement
def _least_positions(regions: _Regions) -> Array:
    return regions.positions("minimum")


@_measurement
def _greatest_positions(regions: _Regions) -> Array:
    return regions.positions("maximum")


@_measurement
def _centres(regions: _Regions) -> Array:
    masses = sk.astype(regions.values, working_type(regions.values.dtype))
    moments = [regions.sums(masses * sk.astype(places, masses.dtype)) for places in open_grid(masses.shape)]
    return sk.stack([regions.picked(moment / regions.sums(masses)) for moment in moments], axis=-1)


def _as_points(points: Array) -> Any:
    """A tuple, or a list of them. Outside jit they hold Python's numbers."""
    rows = points.reshape(-1, points.shape[-1])
    listed = list(map(tuple, rows if active_trace() else rows.tolist()))
    return listed if points.ndim > 1 else listed[0]


def minimum_position(input: Any, labels: Any = None, index: Any = None) -> Any:
    """The coordinates of each region's first minimum."""
    return _as_points(_least_positions(input, labels, index))


def maximum_position(input: Any, labels: Any = None, index: Any = None) -> Any:
    """The coordinates of each region's first maximum."""
    return _as_points(_greatest_positions(input, labels, index))


def extrema(input: Any, labels: Any = None, index: Any = None) -> tuple[Any, ...]:
    """The minima, the maxima, and the positions of each."""
    return tuple(each(input, labels, index) for each in (minimum, maximum, minimum_position, maximum_position))


def center_of_mass(input: Any, labels: Any = None, index: Any = None) -> Any:
    """The mean of each region's coordinates, weighted by its values."""
    return _as_points(_centres(input, labels, index))


@with_operands("labels")
def _boxes(labels: Array, count: int) -> list[Array]:
    slots, sides = sk.astype(labels, sk.int32, saturate=True) - 1, (("minimum", labels.size), ("maximum", -1))
    return [
        sk.stack(
            [scatter(sk.full(count, none, sk.int32), (slots,), places, side) for places in open_grid(labels.shape)]
        ).T
        for side, none in sides
    ]


def find_objects(input: Any, max_label: int = 0) -> list[tuple[slice, ...] | None]:
    """For each label from 1, the slices of the least box around it, or None if it does not occur."""
    require_eager("find_objects", "call it outside")
    labels = sk.asarray(input)
    if not (labels.dtype.is_integer or labels.dtype.is_bool):
        raise DTypeError(f"labels must be integers, not {labels.dtype}")
    if not (labels.size and labels.ndim):
        raise BadValueError(f"find_objects needs an array with axes and elements, not the shape {labels.shape}")
    count = max_label if as_integer(max_label, "max_label") > 0 else max(int(labels.max()), 0)
    firsts, lasts = (side.tolist() for side in _boxes(labels, count))
    return [
        tuple(slice(start, end + 1) for start, end in zip(first, last, strict=True)) if last[0] >= 0 else None
        for first, last in zip(firsts, lasts, strict=True)
    ]
