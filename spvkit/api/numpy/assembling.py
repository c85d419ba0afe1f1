"""Arrays that are put together from pieces, or cut down."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy import checks
from spvkit.api.numpy.creation import as_array, as_arrays, as_viewable
from spvkit.api.numpy.index_arrays import steps_of
from spvkit.api.numpy.manipulation import as_axis, sliced
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import ArgumentError, BadValueError, IndexingError, ShapeError, UnsupportedError
from spvkit.tensor.shapes import MAX_RANK, as_axes
from spvkit.tensor.trace import require_eager


class _Joiner:
    """`r_` and `c_`. A first string such as "0,2,0" gives the axis, the least rank, and where an item's axes start."""

    def __init__(self, name: str, *settings: int) -> None:
        self._name, self._settings = name, settings

    def __getitem__(self, key: Any) -> Array:
        items, settings = list(key) if isinstance(key, tuple) else [key], self._settings
        if items and isinstance(items[0], str):
            try:
                given = tuple(map(int, items.pop(0).split(",")))
            except ValueError:
                raise UnsupportedError(
                    f"the string of {self._name} is one to three integers; there is no matrix"
                ) from None
            settings = given + settings[len(given) :]
        axis, rank, start = settings[:3]
        items = [steps_of(item) if isinstance(item, slice) else tracing.as_python_number(item) for item in items]
        parts = as_arrays(*items)
        # Numbers take the arrays' type.
        dtype = sk.result_type(
            *(x if type(x) in (int, float, complex) else part for x, part in zip(items, parts, strict=True))
        )
        for at, part in enumerate(parts):
            added = max(rank - part.ndim, 0)
            before = min(start + added + 1 if start < 0 else start, added)
            parts[at] = part.reshape((1,) * before + part.shape + (1,) * (added - before))
        return sk.concat(parts, axis, dtype=dtype)

    def __repr__(self) -> str:
        return f"spvkit.{self._name}"


r_, c_ = _Joiner("r_", 0, 1, -1), _Joiner("c_", -1, 2, 0)


def block(arrays: Any, /) -> Array:
    """The innermost lists are joined along the last axis, the lists of those along the one before, and so on."""
    depth, first = 0, arrays
    while isinstance(first, list) and first and depth <= MAX_RANK:
        depth, first = depth + 1, first[0]

    def joined(item: Any, levels: int) -> Any:
        if isinstance(item, tuple):
            raise ArgumentError("block takes lists, not tuples")
        if isinstance(item, list) != bool(levels) or (levels and not item):
            raise BadValueError("the lists of block must be nested to one depth, and none may be empty")
        if not levels:
            return item
        parts = as_arrays(*(joined(part, levels - 1) for part in item))
        rank = max(depth, *(part.ndim for part in parts))
        return sk.concat([part.reshape((1,) * (rank - part.ndim) + part.shape) for part in parts], -levels)

    return joined(arrays, depth) if depth else sk.array(joined(arrays, 0))


def insert(x: Any, /, obj: Any, values: Any, axis: int | None = None) -> Array:
    """A copy with the values before these positions, which may be on the device."""
    array = as_array(x).ravel() if axis is None else as_array(x)
    axis = as_axis(0 if axis is None else axis, array.ndim)
    length, values = array.shape[axis], sk.asarray(values, array.dtype, device=array.device)
    places = np.arange(*obj.indices(length)) if isinstance(obj, slice) else obj
    if getattr(places, "dtype", None) == "bool":
        places = np.flatnonzero(places)
    places = as_arrays(array, places)[1]
    if places.ndim > 1 or (places.size and not places.dtype.is_integer):
        raise ShapeError(f"insert takes an integer or a vector of them, not {places.dtype} of shape {places.shape}")
    checks.require(
        (places >= -length) & (places <= length), f"an index is out of bounds for the length {length}", IndexingError
    )
    count = places.size
    if count == 1:
        # One position takes any number of slices.
        values = values.reshape((1,) * (array.ndim - values.ndim) + values.shape)
        values = values if places.ndim else sk.moveaxis(values, 0, axis)
        count = values.shape[axis]
    places = sk.broadcast_to(sk.astype(places, sk.int32), count)
    keys = sk.where(places < 0, places + length, places)
    order = sk.argsort(keys)
    targets, positions = sk.take(keys, order) + iota(count, array.device), iota(length + count, array.device)
    # The new slices that stand before each position tell where its own comes from.
    before = sk.searchsorted(targets, positions)
    is_new = sk.searchsorted(targets, positions, side="right") > before
    sources = sk.where(is_new, length + sk.take(order, before, mode="clip"), positions - before) if count else positions
    added = sk.broadcast_to(values, (*array.shape[:axis], count, *array.shape[axis + 1 :]))
    return sk.take(sk.concat([array, added], axis), sources, axis, mode="clip")


def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Array:
    """A view without the zeros at the front, the back, or both."""
    require_eager("trim_zeros's result")
    array, sides = as_viewable(filt), trim.lower()
    if sides not in ("f", "b", "fb", "bf"):
        raise BadValueError(f'trim is "f", "b" or "fb", not {trim!r}')
    result = array
    for at in as_axes(axis, array.ndim):
        kept = sk.flatnonzero(sk.any(array, tuple(other for other in range(array.ndim) if other != at)))
        start, stop = (int(kept[0]), int(kept[-1]) + 1) if kept.size else (array.shape[at], 0)
        result = sliced(result, at, start if "f" in sides else None, stop if "b" in sides else None)
    return result


def require(x: Any, /, dtype: Any = None, requirements: Any = None) -> Array:
    """A copy only if the array lacks the type, the order, or being writable."""
    wanted = {requirement[0].upper() for requirement in requirements or ()}
    if wanted - set("CFAWOE") or wanted >= {"C", "F"}:
        raise BadValueError(f"the requirements are C or F, and A, W, O and E, not {requirements!r}")
    order = next(iter(wanted & {"C", "F"}), None)
    array = sk.asarray(x, dtype, order)
    return sk.copy(array, order or "K") if "O" in wanted or ("W" in wanted and not array.flags.writeable) else array
