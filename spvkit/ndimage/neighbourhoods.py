"""What the filters share: boundary modes, sliding windows, and SciPy's rules for origins and result types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import cast_target
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.rearranging import padded
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.base.promotion import complex_of
from spvkit.ndimage.arithmetic import add
from spvkit.ndimage.definition import choice, per_axis
from spvkit.tensor.layout import strided
from spvkit.tensor.shapes import MAX_ELEMENTS, MAX_INDEX, as_axes, as_integer

MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-mirror", "grid-wrap")
_ON_THE_GRID = {"grid-constant": "constant", "grid-mirror": "reflect", "grid-wrap": "wrap"}
_LONGEST_RUN = 16
"""A longer window is made of the results for shorter ones."""
_TOTALS = {"add": "sum", "minimum": "min", "maximum": "max"}


def extended(x: Array, widths: Sequence[tuple[int, int]], mode: str, cval: Any = 0) -> Array:
    """With so many elements before and after each axis."""
    mode = _ON_THE_GRID.get(choice(mode, MODES, "mode"), mode)
    if mode == "constant" or not x.size:
        return padded(x, widths, cval)
    places = open_grid([length + sum(pair) for length, pair in zip(x.shape, widths, strict=True)])
    for axis, (length, pair) in enumerate(zip(x.shape, widths, strict=True)):
        if any(pair):
            places[axis] = source_of(places[axis] - pair[0], length, mode, is_near=max(pair) < length)
    return gather(x, *places)


def source_of(place: Array, length: int, mode: str, is_near: bool) -> Array:
    """The position that one beyond the ends repeats. Within a length of them it takes no division."""
    if mode == "nearest" or length == 1:
        return place  # A gather clamps.
    if mode == "wrap":
        return (
            sk.where(place < 0, place + length, sk.where(place < length, place, place - length))
            if is_near
            else place % length
        )
    repeats_end = int(mode == "reflect")
    period = 2 * (length - 1 + repeats_end)
    phase = sk.maximum(place, -repeats_end - place) if is_near else place % period
    return sk.minimum(phase, period - repeats_end - phase)


def margins(size: Sequence[int], origins: Sequence[Any]) -> list[tuple[int, int]]:
    """How far a window reaches before and after its element."""
    if min(size, default=1) < 1:
        raise ShapeError(f"a filter needs at least one element along each axis, not the size {tuple(size)}")
    before = [length // 2 + as_integer(origin, "origin") for length, origin in zip(size, origins, strict=True)]
    if not all(0 <= first < length for first, length in zip(before, size, strict=True)):
        raise BadValueError(f"the origin {tuple(origins)} lies outside a filter of size {tuple(size)}")
    return [(first, length - 1 - first) for first, length in zip(before, size, strict=True)]


def mirrored(size: Sequence[int], origins: Sequence[Any]) -> list[int]:
    """The origins of a filter that has been flipped."""
    return [length % 2 - 1 - as_integer(origin, "origin") for length, origin in zip(size, origins, strict=True)]


def along(axis: int, rank: int, value: Any, others: Any) -> list[Any]:
    return [value if at == axis else others for at in range(rank)]


def over_all_axes(kernel: Any, origin: Any, axes: Any, rank: int, what: str) -> tuple[Any, list[Any]]:
    """A kernel and its origins for some axes, as those for every axis."""
    chosen = as_axes(axes, rank)
    if kernel.ndim != len(chosen):
        raise ShapeError(f"{what} needs {len(chosen)} axes, but has the shape {kernel.shape}")
    origins, lengths = dict(zip(chosen, per_axis(origin, len(chosen), "origin"), strict=True)), iter(kernel.shape)
    shape = [next(lengths) if axis in chosen else 1 for axis in range(rank)]
    return kernel.reshape(shape), [origins.get(axis, 0) for axis in range(rank)]


def flipped(kernel: Any) -> Any:
    return kernel[(slice(None, None, -1),) * kernel.ndim]


def shifted(source: Array, size: Sequence[int], tap: Sequence[int]) -> Array:
    """One element of each window."""
    return source[(*(slice(at, at + n - k + 1) for at, n, k in zip(tap, source.shape, size, strict=True)), ...)]


def windows(source: Array, size: Sequence[int], step: int = 1) -> Array:
    """(*positions, *size): a view of every window that fits, whose elements are `step` apart."""
    whole = tracing.wrap(tracing.tensor(source))
    counts, strides = [n - (k - 1) * step for n, k in zip(source.shape, size, strict=True)], whole.layout.strides
    return whole.viewed(strided((*counts, *size), (*strides, *(stride * step for stride in strides))))


def reduce_windows(combine: str, term: Callable[..., Array], source: Array, kernel: Array, *more: Array) -> Array:
    """Combines `term(windows, kernel, *more)` over each window. `more` have the kernel's shape."""
    size, rank = kernel.shape, kernel.ndim
    positions = prod(n - k + 1 for n, k in zip(source.shape, size, strict=True))
    if positions * kernel.size <= (MAX_INDEX if positions <= MAX_INDEX else MAX_ELEMENTS):
        terms = term(windows(source, size), kernel, *more)
        return sk.astype(getattr(sk, _TOTALS[combine])(terms, tuple(range(rank, 2 * rank))), terms.dtype)
    # The terms are never stored, but are quickest where each has an int32 position.
    axis = next(axis for axis, length in enumerate(size) if length > 1)
    skipped, half = (slice(None),) * axis, size[axis] // 2
    halves = [
        reduce_windows(
            combine,
            term,
            source[(*skipped, slice(start, source.shape[axis] - size[axis] + stop))],
            *(each[(*skipped, slice(start, stop))] for each in (kernel, *more)),
        )
        for start, stop in ((0, half), (half, size[axis]))
    ]
    return sk.asarray(getattr(sk, combine)(*halves))


def sliding(combine: str, source: Array, axis: int, size: int, step: int = 1) -> Array:
    """Combines each run of `size` elements, `step` apart, in O(log size) for each."""
    count, skipped = source.shape[axis] - (size - 1) * step, (slice(None),) * axis
    runs, rest = divmod(size, _LONGEST_RUN // 2) if size > _LONGEST_RUN else (0, size)
    parts = [source[(*skipped, slice(at * step, at * step + count))] for at in range(size - rest, size)]
    if runs:
        totals = sliding(combine, source, axis, _LONGEST_RUN // 2, step)
        parts.append(sliding(combine, totals, axis, runs, step * _LONGEST_RUN // 2)[(*skipped, slice(count))])
    return reduce(add if combine == "add" else getattr(sk, combine), parts)


def output_type(x: Array, output: Any, is_complex: bool = False) -> DType:
    """SciPy's default is the input's type. Complex values make it complex."""
    dtype = x.dtype if output is None else cast_target(x, output)
    if dtype.is_complex or not (is_complex or x.dtype.is_complex):
        return dtype
    return complex_of(sk.float64 if dtype.bits == 64 else sk.float32)


def converted(x: Array, dtype: DType) -> Array:
    """As C converts: a float is cut to an integer, which then wraps around."""
    if x.dtype.is_float and not dtype.part.is_float and dtype is not sk.uint64:
        x = sk.astype(x, sk.int32 if dtype.bits < 32 else sk.int64)
    return sk.astype(x, dtype)


def as_element(cval: Any, dtype: DType) -> Any:
    """The constant beyond the border, for a filter that computes in the image's own type."""
    if dtype.is_bool:
        return cval != 0
    if dtype.is_integer and isinstance(cval, int | float | np.generic):
        return int(sorted([dtype.least, np.asarray(cval).item(), dtype.greatest])[1]) if cval == cval else 0
    return cval
