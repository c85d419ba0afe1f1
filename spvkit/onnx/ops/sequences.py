"""Sequences and optional values. They exist only while tracing, as tuples and None."""

from __future__ import annotations

from typing import Any

import numpy as np

from spvkit.api.numpy.manipulation import as_axis
from spvkit.base.errors import BadValueError, IndexingError
from spvkit.onnx.ops.shapes import concat, sliced, split_, unsqueeze
from spvkit.onnx.registry import op
from spvkit.onnx.values import Host, Value, on_device

MAX_ITEMS = 200_000
"""Each is an object on the host, and one node can ask for billions."""


def _position(items: tuple[Any, ...], position: int, beyond: int = 0) -> int:
    if not -len(items) <= position < len(items) + beyond:
        raise IndexingError(f"the position {position} is outside a sequence of {len(items)}")
    return position + len(items) * (position < 0)


@op("SequenceEmpty", "SequenceConstruct")
def construct(*items: Any, dtype: int = 1) -> tuple[Any, ...]:
    return items


@op("SequenceLength")
def length(items: Any) -> Host:
    return np.array(len(items), np.int64)


@op("SequenceAt")
def item_at(items: Any, position: int) -> Value:
    return items[_position(items, position)]


@op("SequenceInsert")
def insert(items: Any, item: Any, position: int | None = None) -> tuple[Any, ...]:
    at = len(items) if position is None else _position(items, position, beyond=1)
    return (*items[:at], item, *items[at:])


@op("SequenceErase")
def erase(items: Any, position: int = -1) -> tuple[Any, ...]:
    at = _position(items, position)
    return (*items[:at], *items[at + 1 :])


@op("SplitToSequence")
def split_to_sequence(x: Any, split: Host | None = None, *, axis: int = 0, keepdims: int = 1) -> tuple[Any, ...]:
    if split is not None and split.ndim:
        return tuple(split_(x, split.tolist(), axis=axis, outputs=split.size))
    step, is_dropped = 1 if split is None else split.item(), split is None and not keepdims
    starts = range(0, x.shape[as_axis(axis, x.ndim)], step)
    if len(starts) > MAX_ITEMS:
        raise BadValueError(f"a sequence may have {MAX_ITEMS:,} items, not {len(starts):,}")
    return tuple(sliced(x, axis, start if is_dropped else slice(start, start + step)) for start in starts)


@op("ConcatFromSequence")
def concat_from_sequence(items: Any, *, axis: int, new_axis: int = 0) -> Value:
    return concat(*(unsqueeze(x, [axis]) if new_axis else x for x in map(on_device, items)), axis=axis)


@op("Optional")
def optional(item: Any = None, *, type: Any = None) -> list[Any]:
    return [item]


@op("OptionalHasElement")
def has_element(item: Any = None) -> Host:
    return np.array(item is not None)


@op("OptionalGetElement")
def get_element(item: Any) -> list[Any]:
    if item is None:
        raise BadValueError("the optional value is empty")
    return [item]
