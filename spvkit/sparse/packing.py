"""Between a sparse tensor and the arrays that a caller holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.arguments import common_device, require_writable
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import report
from spvkit.base.errors import ArgumentError, BadValueError, DTypeError, ShapeError
from spvkit.ir.types import Shape
from spvkit.sparse.levels import Description, Tree
from spvkit.sparse.steps import below, detached
from spvkit.sparse.stored import Stored, check_now
from spvkit.tensor.formats import Format, as_format
from spvkit.tensor.shapes import as_integers
from spvkit.tensor.trace import active_trace


def pack(values: Any, levels: Any, shape: Any, format: Any, device: Any) -> Stored:
    shape = as_integers(shape, "a length in a shape")
    if not isinstance(levels, tuple | list):
        raise ArgumentError(f"pack takes the level arrays as a list, not as {type(levels).__name__}")
    device = device if active_trace() else common_device([values, *levels], device)
    values = sk.asarray(values, device=device)
    chosen = as_format(format, shape)
    omits_positions = chosen == "coo" and len(levels) == len(shape)
    levels = [[0, values.size], *levels] if omits_positions else levels
    _require_count(chosen, levels, "pack")
    given = [_level_array(array, *name, device) for array, name in zip(levels, chosen.arrays, strict=True)]
    if omits_positions:
        _require_one_each(given[1:], values.size)
    # A number that int32 lacks must stay out of range.
    arrays = [array if array.dtype is sk.int32 else sk.astype(array, sk.int32, saturate=True) for array in given]
    if isinstance(format, str) and format == "bsr":
        chosen = as_format(format, shape, _blocks_of(values, arrays[0], arrays[1], shape) or chosen.blocks)
    description = Description(chosen, shape, False)
    tensor = Stored(description, _flat(values, description), tuple(arrays))
    Tree(description, tensor.values, arrays).require_lengths()
    if trace := active_trace():
        tensor.packed()
        return replace(tensor, packed_in=trace.regions[-1]).recognized()
    is_canonical = check_now(description, tensor.values, arrays, given)
    return replace(tensor, description=replace(description, is_canonical=is_canonical))


def _names(format: Format) -> list[str]:
    return [f"level {level}'s {role}" for level, role in format.arrays]


def _require_count(format: Format, arrays: Sequence[Any], what: str) -> None:
    if len(arrays) != len(format.arrays):
        raise BadValueError(
            f"{what} needs {len(format.arrays)} level arrays for the format {format}, not {len(arrays)}: "
            f"{', '.join(_names(format)) or 'none'}"
        )


def _require_one_each(coordinates: Sequence[Array], count: int) -> None:
    """With no positions to mark spare room, a longer array is a mistake."""
    for level, array in enumerate(coordinates):
        if len(array) != count:
            raise BadValueError(
                f"level {level} needs a coordinate for each of {count} values, but they end at offset {len(array)}"
            )


def _level_array(given: Any, level: int, role: str, device: Any) -> Array:
    """In its own integer type."""
    try:
        array = sk.asarray(given, device=device)
    except DTypeError as problem:
        raise DTypeError(f"level {level}'s {role} must be integers; {problem.message}") from None
    if array.ndim != 1:
        raise ShapeError(f"level {level}'s {role} must have one axis, not the shape {array.shape}")
    if array.size and not array.dtype.is_integer:
        raise DTypeError(f"level {level}'s {role} must be integers, not {array.dtype}")
    return array


def _blocks_of(values: Array, positions: Array, coordinates: Array, shape: Shape) -> Shape | None:
    """From values of the shape (blocks, rows, columns), or else from the lengths. None if there are no blocks."""
    if values.ndim == 3:
        return values.shape[1:]
    rows, spare = divmod(shape[0], max(len(positions) - 1, 1))
    columns, rest = divmod(values.size, max(len(coordinates) * rows, 1))
    if spare or rest:
        raise ShapeError("the arrays' lengths give no block size; pass values of the shape (blocks, rows, columns)")
    return (rows, columns or 1) if rows else None


def _flat(values: Array, description: Description) -> Array:
    """Values may come with an axis for each of the dense levels at the bottom."""
    levels = description.levels[max(len(description.levels) - values.ndim + 1, 0) :]
    if not values.ndim or [("dense", n) for n in values.shape[1:]] != [(level.kind, level.size) for level in levels]:
        raise ShapeError(f"values of the shape {values.shape} do not fit the format {description.format}")
    return values if values.ndim == 1 else values.reshape(-1)


def unpack(tensor: Stored, out_values: Any, out_levels: Any) -> tuple[Any, tuple[Any, ...], Any, tuple[Any, ...]]:
    format, counts = tensor.description.format, tensor.unpacked().lengths()
    if out_levels is not None:
        if not isinstance(out_levels, tuple | list):
            raise ArgumentError(f"out_levels must be a list of arrays, not {type(out_levels).__name__}")
        _require_count(format, out_levels, "out_levels")
    # These are the tensor's own arrays, so that a write to one is seen in a trace as it is outside.
    arrays, outs = [tensor.values, *tensor.arrays], [out_values, *(out_levels or [None] * len(tensor.arrays))]
    parts = zip(arrays, outs, counts, ["the values", *_names(format)], strict=True)
    copies = [part for part in parts if part[1] is not None]
    for copy in copies:
        _require_buffer(*copy)
    for array, out, count, _ in copies:
        length = count if isinstance(count, int) else min(len(array), len(out))
        source = array[:length]
        out[:length] = source if isinstance(count, int) else sk.where(below(count, length), source, out[:length])
    values, *levels = (array if out is None else out for array, out in zip(arrays, outs, strict=True))
    count, *level_counts = map(detached, counts)
    return values, tuple(levels), count, tuple(level_counts)


def _require_buffer(array: Array, out: Any, count: Array | int, name: str) -> None:
    what = f"the buffer for {name}"
    if not isinstance(out, Array if active_trace() else Array | np.ndarray):
        raise ArgumentError(f"{what} must be an array, and under jit a device array; it is a {type(out).__name__}")
    if isinstance(out, Array):
        require_writable(out, what)
    elif not out.flags.writeable:
        raise BadValueError(f"{what} is read-only")
    if array.dtype != out.dtype:
        raise DTypeError(f"{what} must be of {array.dtype}, not of {out.dtype}")
    if out.ndim != 1:
        raise ShapeError(f"{what} must have one axis, not the shape {out.shape}")
    too_short = f"{what} has room for {len(out)} elements, but needs "
    if not isinstance(count, int):
        if len(out) < len(array):
            report(sk.where(count > len(out), count, -1), "value", too_short)
    elif count > len(out):
        raise ShapeError(f"{too_short}{count}")
