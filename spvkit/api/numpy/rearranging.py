"""Functions that copy elements to other places. Most are a gather by computed coordinates, so they fuse under jit."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import Context
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array, ReadOnlyArray, as_class
from spvkit.api.numpy.creation import as_array, as_arrays, astype, full, is_sequence, zeros_like
from spvkit.api.numpy.definition import fused, moves_elements, takes_out
from spvkit.api.numpy.elementwise import copy, minimum, where
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.index_keys import checked, is_mask, parts_of
from spvkit.api.numpy.manipulation import as_axis, broadcast_to, diagonal, expand_dims
from spvkit.base import dtypes
from spvkit.base.errors import BadValueError, DTypeError, ShapeError, UnsupportedError
from spvkit.ir import lengths
from spvkit.ir.lengths import is_zero, mapped, surely
from spvkit.tensor.movement import PAD
from spvkit.tensor.shapes import as_integer, as_integers, as_length, as_shape, require_int32
from spvkit.tensor.trace import require_eager

_PAD_MODES = ("constant", "empty", "edge", "reflect", "symmetric", "wrap")
_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
_MODES_BY_AXIS = (*_STATISTICS, "linear_ramp")


@dataclass
class _Kept:
    length: Any


def _pairs(given: Any, rank: int, what: str) -> tuple[tuple[Any, Any], ...]:
    """A value before and after each axis, from one value, one pair, or a pair for each axis."""
    try:
        # NumPy would take the value of a length that varies.
        table: Any = np.array(mapped(_Kept, given), np.object_)
        table = np.broadcast_to(table, (rank, 2))
    except ValueError:
        raise ShapeError(f"{what} must be a number, a pair, or a pair for each of {rank} axes, not {given}") from None
    items = [x.length if type(x) is _Kept else x for x in table.flat]
    return tuple(zip(items[::2], items[1::2], strict=True))


def pad(
    x: Any,
    /,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Array:
    """It has NumPy's named modes, and takes no function as one."""
    array, modes = as_array(x), _PAD_MODES + _MODES_BY_AXIS
    if mode not in modes:
        raise UnsupportedError(f"pad has no mode {mode!r}; choose from {', '.join(modes)}")
    if reflect_type not in ("even", "odd"):
        raise BadValueError(f'reflect_type is "even" or "odd", not {reflect_type!r}')
    if isinstance(pad_width, dict):
        given = {as_axis(axis, array.ndim): _pairs(width, 1, "pad_width")[0] for axis, width in pad_width.items()}
        pad_width = [given.get(axis, (0, 0)) for axis in range(array.ndim)]
    mode = "constant" if mode == "empty" else mode
    widths = tuple(
        as_integers(pair, "a width to pad by", as_length) for pair in _pairs(pad_width, array.ndim, "pad_width")
    )
    if any(width < 0 for pair in widths for width in pair):
        raise BadValueError(f"a width to pad by cannot be negative: {pad_width}")
    if mode != "constant" and any(any(pair) and not length for pair, length in zip(widths, array.shape, strict=True)):
        raise ShapeError(f"an empty axis of the shape {array.shape} can be padded only with a constant")
    if mode in _MODES_BY_AXIS or (reflect_type == "odd" and mode in ("reflect", "symmetric")):
        options = _pairs(end_values if mode == "linear_ramp" else stat_length, array.ndim, "end_values or stat_length")
        return _pad_by_axis(array, widths, mode, options)
    if isinstance(constant_values, Array) and not constant_values.ndim:
        return _pad(array, constant_values, widths, mode, None)
    fills = _pairs(constant_values, array.ndim, "constant_values")
    if len({repr(fill) for pair in fills for fill in pair}) == 1:
        return _pad(array, fills[0][0], widths, mode, None)
    return _pad(array, 0, widths, mode, fills)


@fused("x", "fill")
def _pad(x: Array, fill: Any, widths: tuple[tuple[int, ...], ...], mode: str, fills: Any) -> Array:
    """`fills` has a pair for each axis, where `fill` does not serve all."""
    shape = as_shape([length + sum(pair) for length, pair in zip(x.shape, widths, strict=True)])
    if mode == "constant" and not fills:
        return padded(x, widths, fill)
    if mode == "constant":
        for axis, side in product(range(x.ndim), range(2)):
            own = [[widths[axis][side] * ((at, end) == (axis, side)) for end in range(2)] for at in range(x.ndim)]
            x = padded(x, own, fills[axis][side])
        return copy(x)
    sources = [
        _source(place - before if before else place, length, mode) if before or after else place
        for place, length, (before, after) in zip(open_grid(shape), x.shape, widths, strict=True)
    ]
    return gather(x, *sources)


@fused("x")
def _pad_by_axis(x: Array, widths: tuple[tuple[int, ...], ...], mode: str, options: Any) -> Array:
    """Each axis in turn, so that a corner is made from the earlier axes' padding."""
    for axis, (pair, option) in enumerate(zip(widths, options, strict=True)):
        lines = sk.moveaxis(x, axis, 0)
        if mode in _MODES_BY_AXIS:
            before, after = map(_margin, (lines, lines[::-1]), pair, [mode] * 2, option)
            lines = sk.concat([before, lines, after[::-1]])
        else:
            lines = _odd_reflection(lines, pair[0], pair[1], skipped=int(mode == "reflect" and len(lines) > 1))
        x = sk.moveaxis(lines, 0, axis)
    return copy(x)


def _margin(lines: Array, width: int, mode: str, option: Any) -> Array:
    """What goes before the lines."""
    if not width:
        return lines[:0]
    if mode == "linear_ramp":
        return sk.linspace(option, lines[0], width, endpoint=False, dtype=lines.dtype)  # type: ignore[no-any-return]
    value = getattr(sk, _STATISTICS[mode])(lines[:option], 0)
    value = astype(sk.round(value) if lines.dtype.is_integer else value, lines.dtype)
    return broadcast_to(value, (width, *lines.shape[1:]))


def _odd_reflection(lines: Array, before: int, after: int, skipped: int) -> Array:
    """Through the point at each end, a whole number of periods at a time."""
    period = len(lines) - skipped
    while before or after:
        reach = (len(lines) - skipped) // period * period
        first, last = (
            2 * line[0] - line[skipped : skipped + min(width, reach)]
            for line, width in ((lines, before), (lines[::-1], after))
        )
        lines, before, after = sk.concat([first[::-1], lines, last]), before - len(first), after - len(last)
    return lines


def padded(x: Array, widths: Sequence[Sequence[int]], fill: Any) -> Array:
    """Inside a trace, with a pair of widths for each axis. A negative one crops."""
    before, after = (tuple(pair[side] for pair in widths) for side in range(2))
    if all(surely(abs(width), 0) for width in before + after):
        return copy(x)
    as_shape(list(map(sum, zip(before, x.shape, after, strict=True))))
    operands = tracing.tensor(x), tracing.tensor(full((), fill, x.dtype))
    return tracing.wrap(tracing.apply(PAD, *operands, before=before, after=after))


def _source(place: Array, length: int, mode: str) -> Array:
    """The position on an axis that a position beyond its ends repeats. A gather clamps, which is the mode edge."""
    if mode == "wrap":
        return place % length
    if mode == "edge" or length == 1:
        return place
    period = 2 * length - 2 * (mode == "reflect")
    phase = place % period
    return minimum(phase, period - (mode == "symmetric") - phase)


@moves_elements
@fused("x")
def tile(x: Any, /, reps: Any) -> Array:
    array, counts = tracing.traced(x), as_shape(reps)
    rank = max(array.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - array.ndim) + array.shape, strict=True))
    spaced = array.reshape([n for _, length in pairs for n in (1, length)])
    return copy(broadcast_to(spaced, [n for pair in pairs for n in pair])).reshape([a * b for a, b in pairs])


@moves_elements
def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Array:
    """Each element so many times. Counts on the device decide the shape, so under jit they must be on the host."""
    array = as_array(x).ravel() if axis is None else as_array(x)
    axis = as_axis(0 if axis is None else axis, array.ndim)
    counts = repeats if isinstance(repeats, Array) else np.asarray(repeats)
    if isinstance(counts, Array):
        require_eager("repeat", "give the counts as a list or a static number")
    if counts.size and not dtypes.as_dtype(counts.dtype).is_integer:
        raise DTypeError(f"the counts of repeat must be integers, not {counts.dtype}")
    if counts.shape not in ((), (1,), (array.shape[axis],)):
        raise ShapeError(f"repeat needs one count or {array.shape[axis]}, not the shape {counts.shape}")
    if counts.size and int(counts.min()) < 0:
        raise BadValueError("the counts of repeat cannot be negative")
    if counts.size <= 1:
        return _repeat_evenly(array, counts.item() if counts.size else 0, axis)
    (total,) = as_shape(int(counts.sum(dtype=np.uint64)))
    require_int32(total, "repeat with a count for each element")
    return _repeat_each(array, as_arrays(array, counts.astype(np.int32))[1], total, axis)


@fused("x")
def _repeat_evenly(x: Array, count: int, axis: int) -> Array:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    repeated = broadcast_to(expand_dims(x, axis + 1), (*before, length, count, *after))
    return copy(repeated).reshape((*before, length * count, *after))


@fused("x", "counts")
def _repeat_each(x: Array, counts: Array, total: int, axis: int) -> Array:
    places = open_grid((*x.shape[:axis], total, *x.shape[axis + 1 :]))
    places[axis] = sk.searchsorted(sk.cumulative_sum(counts, dtype=counts.dtype), places[axis], side="right")
    return gather(x, *places)


def host_positions(obj: Any, length: int, axis: int) -> Any:
    """An integer, a list of them or a mask, as checked positions on an axis."""
    (part,) = parts_of([*obj] if isinstance(obj, tuple) else obj)
    if is_mask(part) and part.shape != (length,):
        raise ShapeError(f"a mask of shape {part.shape} does not fit an axis of length {length}")
    if is_mask(part):
        return np.flatnonzero(part)
    # A new context has no trace, so they stay on the host.
    return Context().run(checked, part, length, axis)


def delete(x: Any, /, obj: Any, axis: int | None = None) -> Array:
    """A copy without the positions, the slice or the mask."""
    array = as_array(x).ravel() if axis is None else as_array(x)
    axis = as_axis(0 if axis is None else axis, array.ndim)
    if not any(isinstance(part, Array) for part in (obj if isinstance(obj, list | tuple) else [obj])):
        # Positions on the host leave the shape known, as jit needs.
        require_int32(array.shape[axis], "delete")
        kept = np.ones(array.shape[axis], bool)
        kept[obj if isinstance(obj, slice) else host_positions(obj, kept.size, axis)] = False
        return sk.take(array, np.flatnonzero(kept), axis=axis)
    is_kept = sk.ones(array.shape[axis], dtypes.bool, device=array.device)
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return sk.take(array, sk.flatnonzero(is_kept), axis=axis)


@moves_elements
def roll(x: Any, /, shift: Any, axis: Any = None) -> Array:
    """A shift may be on the device, and under jit a traced number."""
    shifts = list(shift) if is_sequence(shift) else [shift]
    return _roll(x, axis, *(n.item() if isinstance(n, np.ndarray | np.generic) else n for n in shifts))


@fused("x")
def _roll(x: Any, axis: Any, /, *shifts: Any) -> Array:
    array = tracing.traced(x)
    rolled = array.ravel() if axis is None else array
    axes = [as_axis(at, rolled.ndim) for at in as_integers(0 if axis is None else axis, "an axis")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll has {len(shifts)} shifts for {len(axes)} axes")
    if is_zero(array.size) or not shifts or not axes:
        return copy(array)
    places = open_grid(rolled.shape)
    for entry in range(max(len(shifts), len(axes))):
        at, amount = axes[entry % len(axes)], shifts[entry % len(shifts)]
        period = lengths.maximum(rolled.shape[at], 1)
        if isinstance(amount, Array) and amount.dtype.is_integer and not amount.ndim:
            amount = amount if amount.dtype.bits >= places[at].dtype.bits else astype(amount, places[at].dtype)
            moved = places[at] - astype(amount % period, places[at].dtype)
        else:
            moved = places[at] - as_integer(amount, "a shift") % period
        places[at] = where(moved < 0, moved + rolled.shape[at], moved)
    return gather(rolled, *places).reshape(array.shape)


def _triangle(x: Any, k: int, is_lower: bool) -> Array:
    array = tracing.traced(x)
    if not array.ndim:
        raise ShapeError("an array of rank 0 has no triangles")
    height, width = (array.shape * 2)[-2:]
    rows, columns = open_grid((height, width))
    # Unlike a sum, a difference of positions fits their type.
    diagonals, last = columns - rows, lengths.minimum(lengths.maximum(as_integer(k, "k"), -height), width)
    return where(diagonals <= last if is_lower else diagonals >= last, array, zeros_like(array))


@fused("x")
def tril(x: Any, /, k: int = 0) -> Array:
    return _triangle(x, k, is_lower=True)


@fused("x")
def triu(x: Any, /, k: int = 0) -> Array:
    return _triangle(x, k, is_lower=False)


@takes_out
def diag(x: Any, /, k: int = 0) -> Array:
    """A matrix with this vector on a diagonal, or a read-only view of a matrix's diagonal."""
    array, k = as_array(x), as_integer(k, "k")
    if array.ndim not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, not the shape {array.shape}")
    return as_class(ReadOnlyArray, diagonal(array, k)) if array.ndim == 2 else _diagonal_matrix(array, k)


@fused("array")
def _diagonal_matrix(array: Array, k: int) -> Array:
    rows, columns = open_grid((array.size + abs(k),) * 2)
    line = pad(array, (max(k, 0), max(-k, 0))) if k else array
    return where(rows + k == columns, line, zeros_like(line))


def diagflat(x: Any, /, k: int = 0) -> Array:
    return diag(sk.ravel(x), k)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Array:
    return tril(sk.ones((N, N if M is None else M), dtype, device=device), k)


@moves_elements
def resize(x: Any, /, new_shape: Any) -> Array:
    """The flattened elements, repeated as often as the shape needs."""
    flat, shape = sk.ravel(x), as_shape(new_shape)
    if not flat.size:
        return sk.zeros(shape, flat.dtype, device=flat.device)
    return tile(flat[: prod(shape)], -(-prod(shape) // flat.size))[: prod(shape)].reshape(shape)
