"""Reading and writing the elements that masks or flat indices select."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_array, as_arrays
from spvkit.api.numpy.definition import as_operands, fused, takes_out, ufunc
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.indexing import in_mode
from spvkit.base.errors import ArgumentError, BadValueError, ShapeError
from spvkit.tensor.shapes import index_type


@takes_out
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Array:
    """For each element, that of the choice which `a` names."""
    if not len(choices):
        raise BadValueError("choose needs at least one choice")
    index, *options = as_arrays(a, *choices) if isinstance(choices, list | tuple) else as_arrays(a, choices)
    table = options[0]
    if isinstance(choices, list | tuple):
        dtype = sk.result_type(*as_operands(*choices))
        table = sk.stack(sk.broadcast_arrays(*(sk.astype(option, dtype, copy=False) for option in options)))
    return _chosen(in_mode(index, len(table), mode), table)


@fused("index", "table")
def _chosen(index: Array, table: Array) -> Array:
    return gather(table, index, *sk.indices(table.shape[1:], sk.int32, sparse=True))


@takes_out
def compress(condition: Any, a: Any, axis: int | None = None) -> Array:
    """The slices where a vector is true. One on the host leaves the shape known, as jit needs."""
    if np.ndim(condition) != 1:
        raise ShapeError(f"the condition of compress must be a vector, not the shape {np.shape(condition)}")
    return sk.take(a, np.flatnonzero(condition), axis)


def extract(condition: Any, arr: Any) -> Array:
    return compress(np.ravel(condition), arr)


def _target(x: Any, function: str) -> Array:
    if not isinstance(x, Array):
        raise ArgumentError(f"{function} writes a spvkit array, not a {type(x).__name__}")
    return x


def _vector(values: Any, like: Array) -> Array:
    return sk.ravel(sk.asarray(values, like.dtype, device=like.device))


def _mask(mask: Any, like: Array) -> Array:
    if (truths := sk.asarray(mask, sk.bool, device=like.device)).size != like.size:
        raise ShapeError(f"a mask of shape {truths.shape} does not fit an array of shape {like.shape}")
    return truths.reshape(like.shape)


def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    """Assigns at positions in the flattened array. The values are repeated as needed."""
    flat, index, values = _target(a, "put").ravel(), as_arrays(a, ind)[1].ravel(), _vector(v, a)
    if values.size and index.size:
        flat[index if mode == "raise" else in_mode(index, a.size, mode)] = sk.resize(values, index.size)
        a[...] = flat.reshape(a.shape)


def putmask(a: Any, /, mask: Any, values: Any) -> None:
    """Each selected element takes the value at its own flat position. The values are repeated as needed."""
    if (values := _vector(values, _target(a, "putmask"))).size:
        a[...] = sk.where(_mask(mask, a), values[0] if values.size == 1 else sk.resize(values, a.shape), a)


def place(arr: Any, mask: Any, vals: Any) -> None:
    """The selected elements take the values in turn, which are repeated as needed."""
    mask, values = _mask(mask, _target(arr, "place")), _vector(vals, arr)
    if not values.size:
        raise BadValueError("place needs at least one value")
    turns = sk.cumsum(mask, dtype=index_type(mask.size)).reshape(arr.shape) - 1
    arr[...] = sk.where(mask, sk.take(values, turns, mode="wrap"), arr)


@ufunc
def _copyto(x: Any) -> Array:
    return tracing.traced(x)


def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    _copyto(as_operands(dst, src)[1], out=dst, casting=casting, where=where)


def piecewise(x: Any, condlist: Any, funclist: Any, *arguments: Any, **keywords: Any) -> Array:
    """Each function gets the whole array, and the last true condition chooses among their results."""
    array = as_array(x)
    is_list = isinstance(condlist, list | tuple) and (not array.ndim or sk.ndim(condlist[0]))
    conditions = list(condlist) if is_list or sk.ndim(condlist) > array.ndim else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise BadValueError(f"{len(conditions)} conditions need as many functions or one more, not {len(funclist)}")
    values = [sk.astype(f(array, *arguments, **keywords) if callable(f) else f, array.dtype) for f in funclist]
    result = sk.zeros_like(array) if len(values) == len(conditions) else sk.broadcast_to(values[-1], array.shape)
    for condition, value in zip(conditions, values, strict=False):
        result = sk.where(condition, value, result)
    return result
