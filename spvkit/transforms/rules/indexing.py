"""The rules of the ops that read and write at places that are data."""

from __future__ import annotations

from math import prod
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.scattering import last_of_each, scatter
from spvkit.ir.types import Shape
from spvkit.tensor.indexed_ops import GATHER, SCATTER
from spvkit.tensor.movement import DYNAMIC_SLICE, DYNAMIC_UPDATE_SLICE
from spvkit.tensor.shapes import index_type
from spvkit.transforms.registry import (
    Arrays,
    Linear,
    Tangents,
    accumulate,
    apply,
    batch_rule,
    is_shared,
    jvp_rule,
    surrogate_rule,
    transpose_rule,
)


@transpose_rule(GATHER)
def _gather(cotangent: Array, x: Linear, *indices: Array) -> None:
    clamped = [sk.clip(index, 0, length - 1) for index, length in zip(indices, x.shape, strict=True)]
    x.total = scatter(x.total, clamped, cotangent, "add")


@transpose_rule(DYNAMIC_SLICE)
def _dynamic_slice(cotangent: Array, x: Linear, *starts: Array, shape: Shape) -> None:
    total = x.total
    x.total = apply(DYNAMIC_UPDATE_SLICE, total, apply(DYNAMIC_SLICE, total, *starts, shape=shape) + cotangent, *starts)


@transpose_rule(DYNAMIC_UPDATE_SLICE)
def _dynamic_update_slice(cotangent: Array, base: Any, value: Any, *starts: Array) -> None:
    accumulate(value, apply(DYNAMIC_SLICE, cotangent, *starts, shape=value.shape))
    accumulate(base, apply(DYNAMIC_UPDATE_SLICE, cotangent, sk.zeros(value.shape, value.dtype), *starts))


def _at(x: Array, addresses: Array) -> Array:
    """Zero where a scatter would drop its value."""
    return sk.where((addresses >= 0) & (addresses < x.size), gather(x.reshape(-1), addresses), 0)


@jvp_rule(SCATTER)
def _scatter(x: Arrays, t: Tangents, y: Arrays, combine: str) -> Any:
    base, values, addresses = x
    of_base, of_values = (sk.zeros_like(a) if own is None else own for a, own in zip(x[:2], t, strict=False))
    if not combine and t[1] is not None:
        # Values that share an address are equal, and only one of them may count.
        (addresses,) = last_of_each([addresses], (base.size,))
    if combine in ("", "add"):
        return apply(SCATTER, of_base, of_values, addresses, combine=combine)

    def over_ties(of_base: Array, of_values: Array) -> Any:
        winners = sk.where(base == y[0], of_base, 0), sk.where(values == _at(y[0], addresses), of_values, 0)
        return apply(SCATTER, *winners, addresses, combine="add")

    return over_ties(of_base, of_values) / over_ties(sk.ones_like(base), sk.ones_like(values))


@transpose_rule(SCATTER)
def _scattered(cotangent: Array, base: Any, values: Any, addresses: Array, combine: str) -> Any:
    if combine not in ("", "add"):
        return NotImplemented
    accumulate(values, _at(cotangent, addresses))
    zeros = sk.zeros(values.shape, values.dtype)
    return accumulate(base, cotangent if combine else apply(SCATTER, cotangent, zeros, addresses, combine=""))


@surrogate_rule("array.segmented_scan")
def _segmented_scan(keys: Array, values: Array, combine: str) -> Array:
    """Each pass doubles the distance that a total reaches back."""
    for distance in (1 << bit for bit in range((len(keys) - 1).bit_length())):
        combined = getattr(sk, combine)(values[:-distance], values[distance:])
        values = sk.concat(
            [values[:distance], sk.where(keys[:-distance] == keys[distance:], combined, values[distance:])]
        )
    return values


def _examples(like: Array) -> Array:
    return open_grid(like.shape)[0]


@batch_rule(GATHER)
def _batched_gather(x: Array, *indices: Array) -> Array:
    return gather(x[0], *indices) if is_shared(x) else gather(x, _examples(indices[0]), *indices)


@batch_rule(SCATTER)
def _batched_scatter(base: Array, values: Array, addresses: Array, combine: str) -> Any:
    size = prod(base.shape[1:])
    firsts = sk.astype(_examples(addresses), index_type(base.size), copy=False) * size
    addresses = sk.where((addresses >= 0) & (addresses < size), firsts + addresses, -1)
    return apply(SCATTER, base, values, addresses, combine=combine)


def _positions(starts: Arrays, shape: Shape) -> list[Array]:
    """Of a slice of this shape, whose first axis is the examples'."""
    grid = open_grid(shape)
    for axis, start in enumerate(starts, 1):
        grid[axis] = grid[axis] + start[:, *[None] * (len(shape) - 1)]
    return grid


def _shared_starts(starts: Arrays) -> list[Array] | None:
    return [sk.zeros((), sk.int32), *(start[0, ...] for start in starts)] if all(map(is_shared, starts)) else None


@batch_rule(DYNAMIC_SLICE)
def _batched_dynamic_slice(x: Array, *starts: Array, shape: Shape) -> Any:
    if shared := _shared_starts(starts):
        return apply(DYNAMIC_SLICE, x, *shared, shape=(x.shape[0], *shape))
    positions = _positions(starts, (x.shape[0], *shape))
    return gather(x[0], *positions[1:]) if is_shared(x) else gather(x, *positions)


@batch_rule(DYNAMIC_UPDATE_SLICE)
def _batched_dynamic_update_slice(base: Array, value: Array, *starts: Array) -> Any:
    if shared := _shared_starts(starts):
        return apply(DYNAMIC_UPDATE_SLICE, base, value, *shared)
    return scatter(base, _positions(starts, value.shape), value, unique=True)


@batch_rule("array.searchsorted")
def _batched_search(table: Array, keys: Array, **attributes: Any) -> Any:
    if not is_shared(table):
        return NotImplemented
    return apply("array.searchsorted", table[0], keys.reshape(-1), **attributes).reshape(keys.shape)
