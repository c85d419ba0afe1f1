"""The gather primitive on arrays, and the arithmetic of indices that goes with it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.ranges import positions_among
from spvkit.base.errors import DTypeError, IndexingError
from spvkit.ir.core import Value
from spvkit.ir.lengths import is_zero
from spvkit.tensor.indexed_ops import GATHER
from spvkit.tensor.movement import VIEWS
from spvkit.tensor.primitives import GENERATED, MAP, VIEW
from spvkit.tensor.shapes import broadcast_shapes, index_type, require_int32

_MOST_LOADED = 2
"""With the source and the result, these take the four bindings that every device has. More are first made into one."""


@fused("x")
def gather(x: Any, /, *indices: Any) -> Array:
    """`x[indices]`, with an integer array for each axis. Each is clamped into range, a negative one to the first."""
    source = tracing.traced(x)
    if len(indices) != source.ndim:
        raise IndexingError(f"an array of shape {source.shape} needs {source.ndim} indices, not {len(indices)}")
    positions = as_positions(indices, source.shape)
    if not positions:
        return sk.copy(source)
    shape = broadcast_shapes(index.shape for index in positions)
    if is_zero(source.size) and not any(map(is_zero, shape)):
        raise IndexingError(f"an array of shape {source.shape} has no element to take")
    if sum(not _is_positional(tracing.tensor(index)) for index in positions) > _MOST_LOADED:
        flat = sk.zeros((), index_type(source.size))
        for index, length in zip(positions, source.shape, strict=True):
            flat = flat * length + sk.clip(index, 0, length - 1)
        source, positions = source.reshape(-1), [flat]
    operands = (tracing.tensor(index, shape=shape) for index in positions)
    return tracing.wrap(tracing.apply(GATHER, tracing.tensor(source), *operands))


def _is_positional(index: Value, depth: int = 8) -> bool:
    """Whether a few ops make it from positions and numbers, so that it needs no buffer."""
    if not (op := index.op) or op.definition in GENERATED:
        return bool(op)
    if op.definition in VIEWS:
        return _is_positional(op.operands[0], depth)
    return bool(depth) and op.definition in (MAP, VIEW) and all(_is_positional(each, depth - 1) for each in op.operands)


def as_positions(indices: Sequence[Any], shape: Sequence[int]) -> list[Array]:
    """For indices that spvkit has computed. Along a longer axis, those in 32 bits may have wrapped."""
    for index, length in zip(indices, shape, strict=True):
        if tracing.traced(index).dtype.bits < 64:
            require_int32(length)
    return list(map(as_index, indices, shape))


def as_index(index: Any, length: int) -> Array:
    """In the type for that length. One that the type cannot hold stays out of range."""
    array, dtype = tracing.traced(index), index_type(length)
    if not array.dtype.is_integer:
        raise DTypeError(f"an index must be an integer, not {array.dtype}")
    return tracing.wrap(tracing.tensor(array if array.dtype is dtype else sk.astype(array, dtype, saturate=True)))


def from_start(index: Any, length: int) -> Array:
    """A negative index counts from the end."""
    index = as_index(index, length)
    return sk.where(index < 0, index + length, index)


def are_inside(indices: Sequence[Array], shape: Sequence[int]) -> Array:
    tests = [(index >= 0) & (index < length) for index, length in zip(indices, shape, strict=True)]
    return reduce(operator.and_, tests) if tests else sk.ones((), sk.bool)


def along_last_axis(x: Array, positions: Array) -> Array:
    """`take_along_axis` for positions that are known to be in range."""
    return gather(x, *open_grid(x.shape, x.device)[:-1], positions)


def open_grid(shape: Sequence[int], device: Any = None) -> list[Array]:
    """For each axis, the positions along it, shaped to broadcast with the others."""
    return [positions_among(n, device).reshape(n, *[1] * (len(shape) - 1 - axis)) for axis, n in enumerate(shape)]
