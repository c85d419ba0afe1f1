"""Reads and writes at indices that are data."""

from __future__ import annotations

from typing import Any

import torch

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import in_bounds
from spvkit.tensor.shapes import index_type
from spvkit.torch.table import decomposition, rule, typed, widened

aten = torch.ops.aten
_COMBINERS: dict[str, Any] = {
    **dict.fromkeys(("sum", "add", "mean"), sk.add),
    **dict.fromkeys(("prod", "multiply"), sk.multiply),
    "amax": sk.maximum,
    "amin": sk.minimum,
}


def _checked(index: Array, x: Array, dim: int) -> Array:
    """Only `x[index]` counts from the end."""
    return in_bounds(index, x.shape[dim], dim % x.ndim, least=0)


def _key(indices: list[Array | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(x: torch.Tensor, indices: list[Any]) -> list[Any]:
    positions: list[Any] = []
    for index in indices:
        if _is_mask(index) and index.shape != x.shape[len(positions) :][: index.ndim]:
            raise IndexError(f"The shape of the mask {[*index.shape]} does not match the indexed tensor {[*x.shape]}")
        positions += index.nonzero().unbind(1) if _is_mask(index) else [index]
    return positions


@decomposition("index.Tensor")
def _index_by_masks(x: torch.Tensor, indices: list[Any]) -> Any:
    return aten.index(x, _without_masks(x, indices)) if any(map(_is_mask, indices)) else NotImplemented


@decomposition("index_put_ _index_put_impl_")
def _put_by_masks(
    x: torch.Tensor, indices: list[Any], values: Any, accumulate: bool = False, unsafe: bool = False
) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    *before, mask = indices
    is_alone = all(index is None for index in before) and mask.shape == x.shape[len(before) :][: mask.ndim]
    if is_alone and values.numel() == 1 and not accumulate:
        return x.masked_fill_(mask.bool()[..., *[None] * (x.ndim - len(before) - mask.ndim)], values.reshape(()))
    if is_alone and values.ndim <= (rank := x.ndim - mask.ndim + 1):
        # With no count of the mask, this too can be part of a graph.
        moved = x.movedim([*range(len(before), len(before) + mask.ndim)], [*range(mask.ndim)])
        values, mask = values[*[None] * (rank - values.ndim), ...].movedim(len(before), 0), mask.bool()
        if values.shape[0] != 1:
            torch._assert_async(
                mask.sum() == values.shape[0], "the mask selects another number of elements than is given"
            )
            places = torch.where(mask, mask.flatten().cumsum(0).view(mask.shape), 0)
            values = torch.cat([values.new_zeros(1, *values.shape[1:]), values])[places]
        moved.copy_(torch.where(mask[..., *[None] * (rank - 1)], moved + values if accumulate else values, moved))
        return x
    return aten.index_put_(x, _without_masks(x, indices), values, accumulate)


@decomposition("index_put _unsafe_index_put")
def _put_in_copy(x: torch.Tensor, *arguments: Any) -> Any:
    return aten.index_put_(x.clone(), *arguments)


rule("index.Tensor _unsafe_index.Tensor")(lambda x, indices: x[_key(indices)])
rule("take")(lambda x, index: x.reshape(-1)[index])
rule("embedding")(lambda weight, indices: weight[_checked(indices, weight, 0)])


@rule("index_put_ _index_put_impl_")
def _index_put(x: Array, indices: list[Array | None], values: Array, accumulate: bool) -> Array:
    if accumulate:
        return sk.scatter_add(widened(x), _key(indices), widened(typed(values, x.dtype)))
    (result := sk.copy(x))[_key(indices)] = values
    return result


@rule("index_select")
def _index_select(x: Array, dim: int, index: Array) -> Array:
    x = sk.atleast_1d(x)
    return sk.take(x, _checked(index.reshape(-1), x, dim), dim)


def _key_along(x: Array, dim: int, index: Array) -> tuple[Array, ...]:
    """`index` on one axis, and each element's own position on the others."""
    key = list(sk.indices(index.shape, sk.int32, sparse=True))
    key[dim] = _checked(index, x, dim)
    return tuple(key)


@rule("gather")
def _gather(x: Array, dim: int, index: Array) -> Any:
    x = sk.atleast_1d(x)
    return x[_key_along(x, dim, sk.atleast_1d(index))] if index.size else 0


def _combined(x: Array, key: Any, values: Array, reduce: str | None, include_self: bool) -> Array:
    result, values = sk.copy(widened(x)), widened(values)
    if reduce is None:
        result[key] = values
        return result
    if not include_self:
        least, greatest = (-sk.inf, sk.inf) if x.dtype.part.is_float else (x.dtype.least, x.dtype.greatest)
        result[key] = typed({"prod": 1, "amax": least, "amin": greatest}.get(reduce, 0), result.dtype)
    _COMBINERS[reduce].at(result, key, values)
    if reduce != "mean":
        return result
    counts = typed(sk.maximum(sk.scatter_add(sk.full(x.shape, int(include_self), sk.int32), key, 1), 1), result.dtype)
    return result // counts if x.dtype.is_integer else result / counts


@rule("scatter scatter_reduce", takes_numbers=True)
def _scatter(
    x: Array, dim: int, index: Array, src: Any = None, value: Any = None, reduce: Any = None, include_self: bool = True
) -> Array:
    if not index.size:
        return x
    x, index = sk.atleast_1d(x), sk.atleast_1d(index)
    values = typed(value, x.dtype) if src is None else sk.atleast_1d(src)[tuple(map(slice, index.shape))]
    return _combined(x, _key_along(x, dim, index), values, reduce, include_self)


rule("scatter_add")(lambda x, dim, index, src: _scatter(x, dim, index, src, reduce="sum"))


@rule("index_reduce")
def _index_reduce(x: Array, dim: int, index: Array, source: Array, reduce: str, include_self: bool) -> Array:
    x = sk.atleast_1d(x)
    key = (*[slice(None)] * (dim % x.ndim), _checked(index.reshape(-1), x, dim))
    return _combined(x, key, sk.atleast_1d(source), reduce, include_self)


@rule("put_")
def _put(x: Array, index: Array, source: Array, accumulate: bool) -> Array:
    return _index_put(x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate)


@rule("masked_scatter_")
def _masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    mask = sk.broadcast_to(mask, x.shape)
    places = sk.where(mask, sk.cumsum(mask, dtype=index_type(x.size)).reshape(x.shape), 0)
    return sk.where(mask, sk.pad(source.reshape(-1), (1, 0))[places], x)


@rule("nonzero", waits=True)
def _nonzero(x: Array) -> Array:
    return typed(sk.argwhere(x), sk.int64) if x.ndim else sk.zeros((int(bool(x)), 0), sk.int64)


@rule("nonzero_static")
def _nonzero_static(x: Array, size: int, fill_value: int) -> Any:
    if not (x.size and x.ndim):
        return fill_value
    places = sk.searchsorted(sk.cumsum(x != 0, dtype=index_type(x.size)), sk.arange(size, dtype=sk.int32), "right")
    found = sk.stack(sk.unravel_index(sk.minimum(places, x.size - 1), x.shape), axis=1)
    return sk.where(places[:, None] < x.size, typed(found, sk.int64), fill_value)


@decomposition("masked_select")
def _masked_select(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    if mask.dtype is not torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@decomposition("repeat_interleave.Tensor")
def _repeat_interleave(repeats: torch.Tensor, *, output_size: int | None = None) -> torch.Tensor:
    total = repeats.sum().item() if output_size is None else output_size
    torch._assert_async(
        (repeats >= 0).all() & (repeats.sum() == total), "repeats must be 0 or more, and sum to the size"
    )
    places = torch.arange(total, device=repeats.device)
    return torch.searchsorted(repeats.cumsum(0), places, right=True).to(repeats.dtype)
