"""The logical ops that move elements and compute nothing. Lowering turns them into strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from spvkit.base.dtypes import int32, int64
from spvkit.ir.core import Attributes, Region
from spvkit.ir.lengths import equal, nonempty
from spvkit.ir.opdef import OpDef, require
from spvkit.ir.types import Shape, TensorType, Type, tensor_type
from spvkit.tensor.primitives import as_tensor


def _movement(name: str, operands: str, shape_rule: Callable[..., Shape], numpy: Any, **attributes: type) -> OpDef:
    """The result has the type of the first operand's elements. `shape_rule` takes what `numpy` does, as types."""

    def rule(types: Sequence[Type], given: Attributes, regions: Sequence[Region]) -> Sequence[Type]:
        shape = shape_rule(*map(as_tensor, types), **given)
        require(all(length >= 0 for length in shape), "needs lengths that are not negative")
        return (tensor_type(types[0].element, shape),)

    return OpDef(f"tensor.{name}", tuple(operands.split()), rule, attributes, numpy=numpy)


def _reshaped(source: TensorType, shape: Shape) -> Shape:
    require(equal(prod(shape), source.size), "needs as many elements as its source has")
    return shape


def _permuted(source: TensorType, axes: tuple[int, ...]) -> Shape:
    require(sorted(axes) == list(range(len(source.shape))), "needs each axis once")
    return tuple(source.shape[axis] for axis in axes)


def _broadcast(source: TensorType, shape: Shape) -> Shape:
    fits = all(old in (1, new) for old, new in zip(source.shape[::-1], shape[::-1], strict=False))
    require(fits and len(shape) >= len(source.shape), "can only add leading axes, and repeat those of length 1")
    return shape


def _flipped(source: TensorType, axes: tuple[int, ...]) -> Shape:
    require(list(axes) == sorted(set(axes) & set(range(len(source.shape)))), "needs axes of its source, in order")
    return source.shape


def _sliced(source: TensorType, start: Shape, stop: Shape, step: tuple[int, ...]) -> Shape:
    require(len(source.shape) == len(start) == len(stop) == len(step), "needs bounds and a step for each axis")
    require(min(step, default=1) > 0, "needs bounds inside its source, and positive steps")
    shape = tuple(-((first - end) // apart) for first, end, apart in zip(start, stop, step, strict=True))
    with nonempty(shape):
        is_inside = all(0 <= first <= end <= n for first, end, n in zip(start, stop, source.shape, strict=True))
    require(is_inside, "needs bounds inside its source, and positive steps")
    return shape


def _updated(base: TensorType, value: TensorType, **bounds: Any) -> Shape:
    require(
        (value.element, value.shape) == (base.element, _sliced(base, **bounds)), "needs a value that fits the slice"
    )
    return base.shape


def _padded(source: TensorType, fill: TensorType, before: Shape, after: Shape) -> Shape:
    require(fill is tensor_type(source.element, ()), "needs one element to fill with")
    require(len(source.shape) == len(before) == len(after), "needs two widths for each axis")
    return tuple(map(sum, zip(before, source.shape, after, strict=True)))


def _joined(first: TensorType, *others: TensorType, axis: int) -> Shape:
    require(0 <= axis < len(first.shape), f"has no axis {axis}")
    forms = {(x.element, len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in (first, *others)}
    require(len(forms) == 1, "needs operands that differ only along the axis")
    return (*first.shape[:axis], sum(x.shape[axis] for x in (first, *others)), *first.shape[axis + 1 :])


def _sliced_at(source: TensorType, *starts: TensorType, shape: Shape) -> Shape:
    kinds = tensor_type(int32, ()), tensor_type(int64, ())
    require(all(start in kinds for start in starts), "needs starts of int32 or int64, with rank 0")
    require(0 < len(starts) <= len(shape) == len(source.shape), "needs a length for each axis, and no more starts")
    require(all(part <= whole for part, whole in zip(shape, source.shape, strict=True)), "is larger than its source")
    return shape


def _updated_at(base: TensorType, value: TensorType, *starts: TensorType) -> Shape:
    require(value is tensor_type(base.element, _sliced_at(base, *starts, shape=value.shape)), "needs the base's type")
    return base.shape


def _slice(source: Any, start: Shape, stop: Shape, step: tuple[int, ...]) -> Any:
    return source[*map(slice, start, stop, step), ...]


def _update_slice(base: Any, value: Any, **bounds: Any) -> Any:
    _slice(result := base.copy(), **bounds)[...] = value
    return result


def _pad(source: Any, fill: Any, before: Shape, after: Shape) -> Any:
    widths = np.transpose([before, after])
    cropped = (slice(max(-first, 0), min(last, 0) or None) for first, last in widths)
    return np.pad(source, widths.clip(0), constant_values=fill)[*cropped]


def _positions(shape: Shape, starts: Sequence[Any]) -> list[Any]:
    return [along + start for along, start in zip(np.indices(shape), (*starts, *[0] * len(shape)), strict=False)]


def _dynamic_slice(source: Any, *starts: Any, shape: Shape) -> Any:
    return np.take(source, np.ravel_multi_index(_positions(shape, starts), source.shape, "clip"))


def _dynamic_update_slice(base: Any, value: Any, *starts: Any) -> Any:
    result, places = base.copy(), _positions(value.shape, starts)
    inside = np.all([(at >= 0) & (at < length) for at, length in zip(places, base.shape, strict=True)], 0)
    result[*(at[inside] for at in places)] = value[inside]
    return result


_BOUNDS = {"start": tuple, "stop": tuple, "step": tuple}

RESHAPE = _movement("reshape", "source", _reshaped, lambda source, shape: source.reshape(shape), shape=tuple)
PERMUTE = _movement("permute", "source", _permuted, np.transpose, axes=tuple)
BROADCAST = _movement("broadcast", "source", _broadcast, np.broadcast_to, shape=tuple)
FLIP = _movement("flip", "source", _flipped, lambda source, axes: np.flip(source, axes), axes=tuple)
SLICE = _movement("slice", "source", _sliced, _slice, **_BOUNDS)
UPDATE_SLICE = _movement("update_slice", "base value", _updated, _update_slice, **_BOUNDS)
"""A copy of the base with the value in place of that slice."""
PAD = _movement("pad", "source fill", _padded, _pad, before=tuple, after=tuple)
"""A negative width crops."""
CONCAT = _movement("concat", "first *others", _joined, lambda *parts, axis: np.concat(parts, axis), axis=int)
DYNAMIC_SLICE = _movement("dynamic_slice", "source *starts", _sliced_at, _dynamic_slice, shape=tuple)
"""The leading axes start where the data says, and the others at 0. Each position is clamped into range."""
DYNAMIC_UPDATE_SLICE = _movement("dynamic_update_slice", "base value *starts", _updated_at, _dynamic_update_slice)
"""The value starts as such a slice does. What falls outside the base is dropped."""

VIEWS = (RESHAPE, PERMUTE, BROADCAST, FLIP, SLICE)
"""Those that NumPy gives as views."""
