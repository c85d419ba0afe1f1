"""Counting elements into bins, and other look-ups among sorted edges."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.creation import as_arrays, is_sequence
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import total_type, working_type
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.api.numpy.sorting import as_compared, comparable
from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError, UnsupportedError
from spvkit.tensor.shapes import as_integer, as_shape, index_type, short_runs
from spvkit.tensor.trace import active_trace, require_eager

_WEIGHTS_PER_ROW = 32
_PARTIAL_SUMS = 2**20
"""There are at most so many, or else one for each weight."""


def _with_weights(x: Any, weights: Any) -> tuple[Array, Array | None]:
    if weights is None:
        return as_arrays(x)[0], None
    x, weights = as_arrays(x, weights)
    if weights.shape != x.shape:
        raise ShapeError(f"the weights have the shape {weights.shape}, but the elements have {x.shape}")
    return x, weights


@fused("bins", "weights")
def _tally(bins: Array, weights: Array | None, length: int) -> Array:
    """A bin outside the range is dropped."""
    if (runs := short_runs(bins.size))[1:]:
        tallies = (_tally(bins[run], None if weights is None else weights[run], length) for run in runs)
        return reduce(sk.add, tallies)
    values = sk.ones(bins.shape, dtypes.bool) if weights is None else weights
    total = total_type(values, None).accumulator
    rows = min(bins.size // _WEIGHTS_PER_ROW, max(bins.size, _PARTIAL_SUMS) // (length + 1))
    if total is dtypes.float32 and rows > 1:
        # Added one by one, many weights would drift, and then stop counting at 2**24.
        partial = scatter(sk.zeros((rows, length), total), (iota(bins.size) % rows, bins), values, "add")
        return sk.sum(partial, 0)
    # int32 has atomics, and holds any count.
    dtype = dtypes.int32 if values.dtype.is_bool else total
    return sk.astype(scatter(sk.zeros(length, dtype), (bins,), sk.astype(values, dtype), "add"), total)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0, *, length: int | None = None) -> Array:
    """How often each integer occurs. `length`, which jit needs, fixes the shape; integers outside it are dropped."""
    x, weights = _with_weights(x, weights)
    if x.size and not (x.dtype.is_integer or x.dtype.is_bool):
        raise DTypeError(f"bincount takes integers, not {x.dtype}")
    if x.ndim != 1:
        raise ShapeError(f"bincount takes a vector, not the shape {x.shape}")
    (least,) = as_shape(minlength)
    if length is None:
        require_eager("bincount", "give length=")
        if x.size and int(x.min()) < 0:
            raise BadValueError("bincount takes no negative integers")
        length = int(x.max()) + 1 if x.size else 0
    bins = x if x.dtype.is_integer else sk.astype(x, dtypes.int32)
    return _tally(bins, weights, max(*as_shape(length), least))


def histogram(
    x: Any, /, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, Array]:
    """The counts and the edges. `bins` is a number of equal bins, a rule for it, or edges; the last bin is closed."""
    x, weights = _with_weights(x, weights)
    edges = histogram_bin_edges(x, bins, range, weights)
    return _counted(x, edges, weights, bool(density)), edges


def histogram_bin_edges(x: Any, /, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    (x,) = as_arrays(x)
    if x.dtype.is_complex:
        raise DTypeError(f"histogram does not take {x.dtype}")
    if is_sequence(bins):
        edges = as_arrays(*as_compared(x, bins))[1]
        is_vector = edges.ndim == 1 and edges.size > 0
        require(is_vector and ~(edges[1:] < edges[:-1]), "the edges of bins must be a vector that does not decrease")
        return edges
    if isinstance(bins, str) and weights is not None:
        raise ArgumentError("a rule for the number of bins takes no weights")
    count = _count_by_rule(x, bins, range) if isinstance(bins, str) else as_integer(bins, "the number of bins")
    return _equal_edges(x, count, range)


def _count_by_rule(x: Array, rule: str, ends: Any) -> int:
    require_eager(f"a histogram by the rule {rule!r}", "give a number of bins")
    if rule not in _WIDTHS:
        raise UnsupportedError(f"histogram has no rule {rule!r}; choose from {', '.join(_WIDTHS)}")
    low, high = _equal_edges(x, 1, ends).tolist()
    inside = x if ends is None else x[(x >= low) & (x <= high)]
    spread = inside.max().item() - inside.min().item() if inside.size else 0
    width = spread and _WIDTHS[rule](inside, spread)
    return math.ceil((high - low) / (max(width, 1) if x.dtype.is_integer else width)) if width else 1


def _freedman_diaconis(x: Array, spread: float) -> float:
    low, high = sk.quantile(x, [0.25, 0.75]).tolist()
    return float(2 * (high - low) * x.size ** (-1 / 3))


def _doane(x: Array, spread: float) -> float:
    if (n := x.size) <= 2:
        return 0
    skew = float(sk.mean(((x - sk.mean(x)) / sk.std(x)) ** 3))
    return spread / (1 + math.log2(n) + math.log2(1 + abs(skew) / math.sqrt(6 * (n - 2) / (n + 1) / (n + 3))))


_WIDTHS: dict[str, Callable[[Array, float], float]] = {
    "sqrt": lambda x, spread: spread / math.sqrt(x.size),
    "sturges": lambda x, spread: spread / (math.log2(x.size) + 1),
    "rice": lambda x, spread: spread / (2 * x.size ** (1 / 3)),
    "scott": lambda x, spread: (24 * math.sqrt(math.pi) / x.size) ** (1 / 3) * float(sk.std(x)),
    "fd": _freedman_diaconis,
    "doane": _doane,
    "auto": lambda *data: min(max(_WIDTHS["fd"](*data), _WIDTHS["sqrt"](*data) / 2), _WIDTHS["sturges"](*data)),
}
"""Each rule's width of a bin, from the elements and the distance between their extremes."""


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, list[Array]]:
    """`sample` is a matrix with a point in each row, or a list of coordinates. The counts are floats, as in NumPy."""
    is_table = hasattr(sample, "shape") or not all(map(is_sequence, sample))
    columns = list(sk.atleast_2d(as_arrays(sample)[0].T)) if is_table else as_arrays(*sample)
    each = list(bins) if is_sequence(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else list(range)
    if not len(each) == len(ranges) == len(columns) or {x.shape for x in columns} != {(columns[0].size,)}:
        raise ShapeError("histogramdd needs vectors of one length as coordinates, and bins and a range for each")
    edges = list(map(histogram_bin_edges, columns, each, ranges))
    return _counted_in_cells(_with_weights(columns[0], weights)[1], bool(density), *columns, *edges), edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, Array, Array]:
    is_for_both = is_sequence(bins) and len(bins) != 2
    counts, edges = histogramdd(as_arrays(x, y), [bins] * 2 if is_for_both else bins, range, density, weights)
    return counts, edges[0], edges[1]


@fused("weights")
def _counted_in_cells(weights: Array | None, density: bool, /, *columns_and_edges: Array) -> Array:
    rank = len(columns_and_edges) // 2
    columns, edges = columns_and_edges[:rank], columns_and_edges[rank:]
    shape = as_shape([line.size - 1 for line in edges])
    cells = sk.zeros((), index_type(math.prod(shape)))
    for bins, count in zip(map(_bins, columns, edges), shape, strict=True):
        cells = sk.where((cells >= 0) & (bins >= 0) & (bins < count), cells * count + bins, -1)
    counts = _tally(cells, weights, math.prod(shape)).reshape(shape)
    counts = sk.astype(counts, sk.result_type(*(working_type(x.dtype) for x in (*columns, weights) if x is not None)))
    if density:
        counts = counts / sk.sum(counts)
        for widths in sk.ix_(*map(sk.diff, edges)):
            counts = counts / widths
    return counts


def _bins(x: Array, edges: Array) -> Array:
    x, edges = comparable(x.ravel(), edges)
    return sk.where(x == edges[-1], edges.size - 1, sk.searchsorted(edges, x, side="right")) - 1


def _equal_edges(x: Array, count: int, ends: Any) -> Array:
    if count < 1:
        raise BadValueError(f"a histogram needs at least one bin, not {count}")
    # NumPy's types, since the last bit of an edge decides the bin of an element on it.
    dtype = x.dtype.accumulator if x.dtype.is_float else dtypes.float64
    working = dtype if ends is None else dtypes.float64
    if ends is None:
        ends = (x.min(), x.max()) if x.size else (0, 1)
    if not isinstance(ends, list | tuple | np.ndarray | Array) or len(ends) != 2:
        raise BadValueError(f"the range of a histogram is a pair of numbers, not {ends!r}")
    low, high = ends
    if active_trace() and any(isinstance(end, Array) for end in ends):
        is_ordered = sk.isfinite(low) & sk.isfinite(high) & sk.less_equal(low, high)
        require(is_ordered, "the range of a histogram must be finite and in order")
    else:
        low, high = float(low), float(high)
        if not (math.isfinite(low) and math.isfinite(high) and low <= high):
            raise BadValueError(f"the range of a histogram must be finite and in order, not {low} to {high}")
    edges = _edges(x, low, high, count, working, dtype)
    require(edges[:-1] < edges[1:], f"the range of the histogram cannot be divided into {count} bins of {dtype}")
    return edges


@fused("x", "low", "high")
def _edges(x: Array, low: Any, high: Any, count: int, working: DType, dtype: DType) -> Array:
    low, high = sk.astype(low, working), sk.astype(high, working)
    margin = sk.astype(low == high, working) / 2
    low, high, positions = low - margin, high + margin, iota(count + 1)
    # The choice between the product and the sum keeps a driver from fusing them.
    is_last = positions == count
    rise = sk.where(is_last, 0, sk.astype(positions, working) * ((high - low) / count))
    return sk.astype(rise + sk.where(is_last, high, low), dtype)


@fused("x", "edges", "weights")
def _counted(x: Array, edges: Array, weights: Array | None, density: bool) -> Array:
    counts = _tally(_bins(x, edges), None if weights is None else weights.ravel(), edges.size - 1)
    edges = comparable(x, edges)[1]
    return counts / sk.diff(sk.astype(edges, working_type(edges.dtype))) / sk.sum(counts) if density else counts


@takes_out
def digitize(x: Any, /, bins: Any, right: bool = False) -> Array:
    """The bin of each element, among edges that increase or decrease."""
    x, bins = as_compared(x, bins)
    require(_is_monotonic(bins), "the edges of bins must increase or decrease")
    return _digitize(x, bins, bool(right))


@fused("edges")
def _is_monotonic(edges: Any) -> Array:
    earlier, later = sk.ravel(edges)[:-1], sk.ravel(edges)[1:]
    return sk.logical_not(sk.any(earlier < later) & sk.any(earlier > later))


@fused("x", "bins")
def _digitize(x: Any, bins: Any, right: bool) -> Array:
    x, edges = comparable(x, bins)
    if edges.ndim != 1:
        raise ShapeError(f"the edges of bins must be a vector, not the shape {edges.shape}")
    if not edges.size:
        return sk.zeros(x.shape, dtypes.int32)
    rises = edges[0] <= edges[-1]
    found = sk.searchsorted(sk.where(rises, edges, edges[::-1]), x, side="left" if right else "right")
    return sk.where(rises, found, edges.size - found)
