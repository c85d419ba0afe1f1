"""Ops that make, measure and rearrange tensors."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.manipulation import as_axis
from spvkit.api.numpy.ranges import iota
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ir.lengths import is_zero, varies
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.sizes import Sizes, tensor_of
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import (
    MAX_KNOWN,
    Host,
    Value,
    converted,
    dtype_of,
    known,
    known_integers,
    namespace,
    on_device,
    positions,
)
from spvkit.tensor.shapes import as_axes, as_shape, broadcast_shapes, reshape_target

_MOST_AXES_IN_A_RANGE = 8
"""A longer range is not a list of axes, but data."""
_OPEN_ENDS = 2**31 - 1, 2**63 - 1
"""To onnxruntime these mean as far as the axis goes, in either direction."""


def sliced(x: Value, axis: int, part: slice | int) -> Value:
    return x[(*[slice(None)] * as_axis(axis, x.ndim), part, ...)]


@op("Constant")
def constant(
    *,
    value: Host | None = None,
    sparse_value: Host | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Host:
    forms = (value, None), (sparse_value, None), (value_int, np.int64), (value_ints, np.int64)
    for given, dtype in (*forms, (value_float, np.float32), (value_floats, np.float32)):
        if given is not None:
            return np.asarray(given, dtype)
    raise BadValueError("a Constant node has no value")


@op("Identity")
def identity(x: Any | Sizes) -> list[Any]:
    return [x]


@op("spvkit.Result")
def result(x: Any | Sizes) -> list[Any]:
    if isinstance(x, tuple):
        return [tuple(result(item)[0] for item in x)]
    return [None if x is None else sk.copy(on_device(x))]


@op("Shape")
def shape_of(x: Any | Sizes, *, start: int = 0, end: int | None = None) -> Value:
    return tensor_of(lengths := x.shape[start:end], (len(lengths),))


@op("Size")
def size_of(x: Any | Sizes) -> Value:
    return tensor_of([x.size], ())


@op("ConstantOfShape")
def constant_of_shape(shape: list[int], *, value: Host | None = None) -> Value:
    return _broadcast(np.zeros((), np.float32) if value is None else value.reshape(()), as_shape(shape))


def _broadcast(x: Value, shape: tuple[int, ...]) -> Value:
    if varies(shape) or math.prod(shape) > MAX_KNOWN:
        x = on_device(x)
    return namespace(x).broadcast_to(x, shape)


@op("Expand")
def expand(x: Value, shape: list[int]) -> Value:
    return _broadcast(x, broadcast_shapes([x.shape, as_shape(shape)]))


@op("Range")
def range_(start: Any | Sizes, limit: Any | Sizes, delta: Host, *, stash_type: int = 1) -> Value:
    dtype = dtype_of(start)
    if (isinstance(start, Sizes) or isinstance(limit, Sizes)) and delta.item():
        (first,), (stop,) = known_integers(start), known_integers(limit)
        return sk.arange(first, stop, int(delta.item()), dtype)
    start, limit = known(start), known(limit)
    first, stop, step = (dtype.python_type(bound.item()) for bound in (start, limit, delta))
    if not step:
        raise BadValueError("its step is zero")
    count = max(-((first - stop) // step) if dtype.is_integer else math.ceil((stop - first) / step), 0)
    if count <= _MOST_AXES_IN_A_RANGE:
        return (first + step * np.arange(count)).astype(dtype)
    return converted(iota(count).astype(dtype.accumulator) * step + first, dtype)


@op("EyeLike")
def eye_like(x: Any, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    return sk.eye(rows, columns, k=k, dtype=element_type(dtype) if dtype else dtype_of(x))


def _or_copied(length: int, x: Value, axis: int) -> int:
    """A 0 stands for the operand's own length. One that is that length anyway need not be asked if it is 0."""
    is_own = axis < x.ndim and is_zero(length - x.shape[axis])
    return length if is_own or length else x.shape[axis]


@op("Reshape")
def reshape(x: Value, shape: list[int], *, allowzero: int = 0) -> Value:
    lengths = shape if allowzero else [_or_copied(length, x, axis) for axis, length in enumerate(shape)]
    return x.reshape(reshape_target(x.shape, lengths))


@op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: Value, axes: list[int] | None = None) -> Value:
    return namespace(x).squeeze(x, tuple(axes) if axes else None)


@op("Unsqueeze")
def unsqueeze(x: Value, axes: list[int]) -> Value:
    return namespace(x).expand_dims(x, tuple(axes))


@op("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return namespace(x).transpose(x, perm or None)


@op("Concat")
def concat(*parts: Value, axis: int) -> Value:
    """As in onnxruntime, an empty part need not fit the others."""
    filled = [part for part in parts if not is_zero(part.size)] or parts
    return namespace(parts[0]).concat(filled, axis=axis)


@op("Split")
def split_(
    x: Value, split: list[int] | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Value]:
    length, count = x.shape[as_axis(axis, x.ndim)], num_outputs or outputs
    if split and (sum(split) != length or any(part < 0 for part in split)):
        raise ShapeError(f"the parts {split} do not make up the length {length}")
    ends = [*accumulate(split or [-(-length // count)] * outputs, initial=0)]
    if count == outputs:
        # A length that varies must not be asked whether the last part is a whole one.
        ends[-1] = length
    return [sliced(x, axis, slice(start, end)) for start, end in pairwise(ends)]


@op("Slice")
def slice_(
    x: Value, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Value:
    count = len(starts)
    for start, end, axis, step in zip(starts, ends, axes or range(count), steps or [1] * count, strict=True):
        # Going backwards, Python takes a start before the first element for nothing, and ONNX for that element.
        first = max(start, -x.shape[as_axis(axis, x.ndim)]) if step < 0 else start
        x = sliced(x, axis, slice(first, None if not varies(end) and end in _OPEN_ENDS else end, step))
    return x


@op("Tile")
def tile(x: Array, repeats: list[int]) -> Array:
    return sk.tile(x, tuple(repeats))


@op("Pad")
def pad(
    x: Array, pads: list[int], value: Host | None = None, axes: list[int] | None = None, *, mode: str = "constant"
) -> Value:
    padded = as_axes(axes, x.ndim)
    widths = dict(zip(padded, zip(pads[: len(padded)], pads[len(padded) :], strict=True), strict=True))
    pairs = [widths.get(axis, (0, 0)) for axis in range(x.ndim)]
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
    if chosen({name: name != "constant" for name in ("constant", "reflect", "edge", "wrap")}, mode, "the mode"):
        return sk.pad(x[kept], added, mode=mode)
    fill = np.asarray(value).item() if value is not None and np.size(value) else 0
    return sk.pad(x, added, constant_values=x.dtype.python_type(fill))[kept]


@op("Trilu")
def trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    diagonals = positions(x.shape[-1], 1, 2) - positions(x.shape[-2], 0, 2)
    limit = 0 if k is None else k.reshape(())
    return sk.where(diagonals >= limit if upper else diagonals <= limit, x, sk.zeros((), x.dtype))


@op("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if chosen({"DCR": True, "CRD": False}, mode, "the mode"):
        blocks = x.reshape(batch, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    order = chosen({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "the mode")
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, height // blocksize, width // blocksize)
