"""Filters that choose one of each element's neighbours by its rank."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import require
from spvkit.api.numpy.sorting import keys_of
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.ndimage.definition import as_real, coefficients, on_device, per_axis, require_real, with_operands
from spvkit.ndimage.linear import for_each_axis
from spvkit.ndimage.neighbourhoods import (
    along,
    as_element,
    converted,
    extended,
    margins,
    output_type,
    over_all_axes,
    reduce_windows,
    shifted,
    sliding,
)
from spvkit.tensor.shapes import as_axes, as_integer, as_shape, int32_size

_FEW_TAPS = 32
_LARGEST_NETWORK = 16
"""A network for more elements would not fit one fused kernel."""


def _bordered(x: Array, size: Sequence[int], origins: Sequence[Any], mode: str, cval: Any) -> Array:
    require_real(x)
    return extended(x, margins(size, origins), mode, as_element(cval, x.dtype))


def extreme_in(combine: str, x: Array, footprint: Any, origins: Sequence[Any], mode: str, cval: Any) -> Array:
    """The minimum or the maximum over a footprint of the input's rank."""
    size, is_known = footprint.shape, isinstance(footprint, np.ndarray)
    source = _bordered(x, size, origins, mode, cval)
    if not x.size:
        return x
    if is_known and footprint.all():
        return reduce(lambda partial, axis: sliding(combine, partial, axis, size[axis]), range(x.ndim), source)
    if is_known and 0 < footprint.sum() <= _FEW_TAPS:
        return reduce(getattr(sk, combine), [shifted(source, size, tap) for tap in np.argwhere(footprint).tolist()])
    bound = x.dtype.identity(combine)
    return reduce_windows(combine, lambda values, mask: sk.where(mask, values, bound), source, sk.asarray(footprint))


def _footprint(x: Array, size: Any, footprint: Any, origin: Any, axes: Any) -> tuple[Any, list[Any]]:
    if footprint is None and size is None:
        raise ArgumentError("the filter needs a size or a footprint")
    if footprint is None:
        footprint = np.ones(int32_size(as_shape(per_axis(size, len(as_axes(axes, x.ndim)), "size"))), bool)
    mask = coefficients(footprint, "the footprint") != 0
    require(mask.any(), "the footprint has no true element")
    return over_all_axes(mask, origin, axes, x.ndim, "the footprint")


def extreme(
    combine: str,
    x: Array,
    size: Any,
    footprint: Any,
    heights: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Array:
    """`heights`, of the footprint's shape, are added to each window."""
    dtype = output_type(x, output)
    if heights is None and footprint is not None:
        footprint = coefficients(footprint, "the footprint")
        if isinstance(footprint, np.ndarray) and footprint.size and footprint.all():
            size, footprint = footprint.shape, None
    if footprint is None and heights is None and size is not None:
        require_real(x)
        for axis, length, border, centre in for_each_axis(x, axes, size=size, mode=mode, origin=origin):
            if as_real(length, "size") > 1:
                x = _extreme_along(combine, x, int(length), axis, dtype, border, cval, centre)
        return converted(x, dtype)
    if footprint is None and heights is not None:
        footprint = np.ones(heights.shape, bool)
    mask, origins = _footprint(x, size, footprint, origin, axes)
    if heights is None:
        return converted(extreme_in(combine, x, mask, origins, mode, cval), dtype)
    heights, _ = over_all_axes(heights, origin, axes, x.ndim, "the structure")
    if heights.shape != mask.shape:
        raise ShapeError(f"the structure has the shape {heights.shape}, but the footprint has {mask.shape}")
    wide = x.dtype.accumulator if x.dtype.is_float else sk.int32 if x.dtype.bits < 32 else sk.int64
    source, bound = sk.astype(_bordered(x, mask.shape, origins, mode, cval), wide), wide.identity(combine)

    def term(values: Array, inside: Array, added: Array) -> Array:
        return sk.where(inside, values + added, bound)

    return converted(reduce_windows(combine, term, source, sk.asarray(mask), on_device(heights, wide)), dtype)


def _extreme_along(
    combine: str, x: Array, size: Any, axis: Any, output: Any, mode: str, cval: Any, origin: Any
) -> Array:
    (axis,), size = as_axes(as_integer(axis, "the axis"), x.ndim), as_integer(size, "size")
    source = _bordered(x, along(axis, x.ndim, size, 1), along(axis, x.ndim, origin, 0), mode, cval)
    return converted(sliding(combine, source, axis, size), output_type(x, output))


@with_operands("input")
def minimum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The least of `size` neighbours along an axis."""
    return _extreme_along("minimum", input, size, axis, output, mode, cval, origin)


@with_operands("input")
def maximum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    """The greatest of `size` neighbours along an axis."""
    return _extreme_along("maximum", input, size, axis, output, mode, cval, origin)


@with_operands("input")
def minimum_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The least of each element's neighbours."""
    return extreme("minimum", input, size, footprint, None, output, mode, cval, origin, axes)


@with_operands("input")
def maximum_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The greatest of each element's neighbours."""
    return extreme("maximum", input, size, footprint, None, output, mode, cval, origin, axes)


def _comparators(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which sorts any number of elements."""
    top = 1 << (count - 1).bit_length() >> 1
    for bit in (top >> shift for shift in range(top.bit_length())):
        span, side, distance = top, 0, bit
        while distance:
            yield from ((at, at + distance) for at in range(count - distance) if at & bit == side)
            span, side, distance = span >> 1, bit, span - bit


def _by_network(values: list[Array], rank: int) -> Array:
    """What does not lead to this rank is dead code."""
    for low, high in _comparators(len(values)):
        values[low], values[high] = sk.minimum(values[low], values[high]), sk.maximum(values[low], values[high])
    return values[rank]


def _keys(x: Array) -> Array:
    """Unsigned integers in the elements' order, with no more bits than those have."""
    if x.dtype.is_integer and x.dtype.bits < 32:
        return sk.astype(sk.astype(x, sk.int32) - x.dtype.least, sk.uint32)
    return keys_of(x)[0]


def _by_radix(source: Array, mask: Any, rank: Any) -> Array:
    """Finds the bits of the chosen element's key from the top, by counting the neighbours that lie below a guess."""
    dtype, is_box = source.dtype, isinstance(mask, np.ndarray) and mask.all()
    bits = 1 if dtype.is_bool else dtype.bits if dtype.is_integer else dtype.accumulator.bits
    keys, inside, each = _keys(source), sk.asarray(mask), (..., *[None] * mask.ndim)

    def with_next_bit(state: tuple[Array, Array]) -> tuple[Array, Array]:
        def is_below(values: Array, chosen: Array) -> Array:
            return sk.astype(values < guess[each] if is_box else (values < guess[each]) & chosen, sk.int32)

        guess, bit = state
        return sk.where(reduce_windows("add", is_below, keys, inside) <= rank, guess, guess ^ bit) | bit >> 1, bit >> 1

    def if_chosen(values: Array, chosen: Array) -> Array:
        is_chosen = _keys(values) == key[each]
        return sk.where(is_chosen if is_box else is_chosen & chosen, values, dtype.identity("maximum"))

    top, shape = sk.full((), 1 << bits - 1, keys.dtype), shifted(source, mask.shape, [0] * mask.ndim).shape
    key, _ = sk.while_loop(lambda state: state[1] != 0, with_next_bit, (sk.broadcast_to(top, shape), top))
    if not dtype.is_float:
        return sk.astype(key - abs(int(dtype.least)), dtype)
    # The element itself has a derivative, where its key has none.
    return reduce_windows("maximum", if_chosen, source, inside)


def _ranked(x: Array, mask: Any, origins: list[Any], rank: Any, output: Any, mode: Any, cval: Any) -> Array:
    dtype, count = output_type(x, output), mask.sum()
    require((rank >= 0) & (rank < count), "the rank lies outside the footprint")
    is_known = isinstance(mask, np.ndarray)
    if not x.size or (is_known and rank in (0, count - 1)):
        return converted(extreme_in("maximum" if is_known and rank else "minimum", x, mask, origins, mode, cval), dtype)
    source = _bordered(x, mask.shape, origins, mode, cval)
    if is_known and count <= _LARGEST_NETWORK:
        return converted(
            _by_network([shifted(source, mask.shape, tap) for tap in np.argwhere(mask).tolist()], rank), dtype
        )
    return converted(_by_radix(source, mask, int(rank) if is_known else sk.astype(rank, sk.int32)), dtype)


@with_operands("input")
def rank_filter(
    input: Any,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The neighbour of that rank. A negative one counts from the greatest."""
    (mask, origins), rank = _footprint(input, size, footprint, origin, axes), as_integer(rank, "rank")
    return _ranked(input, mask, origins, rank + mask.sum() * (rank < 0), output, mode, cval)


@with_operands("input")
def median_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The median of each element's neighbours: of an even number, the greater middle one."""
    mask, origins = _footprint(input, size, footprint, origin, axes)
    return _ranked(input, mask, origins, mask.sum() // 2, output, mode, cval)


@with_operands("input")
def percentile_filter(
    input: Any,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The neighbour at that percentile. A negative one counts from 100."""
    mask, origins = _footprint(input, size, footprint, origin, axes)
    if not -100 <= (share := as_real(percentile, "the percentile")) <= 100:
        raise BadValueError(f"the percentile must lie from -100 to 100, not {percentile}")
    counts = np.arange(mask.size + 1)
    ranks = np.minimum((counts * (share + 100 * (share < 0)) / 100).astype(np.int32), counts - 1)
    rank = (ranks if isinstance(mask, np.ndarray) else sk.asarray(ranks))[mask.sum()]
    return _ranked(input, mask, origins, rank, output, mode, cval)
