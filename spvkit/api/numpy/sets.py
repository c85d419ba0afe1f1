"""Distinct elements, in sorted order, and membership."""

from __future__ import annotations

import operator
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.struct_arrays import StructArray
from spvkit.api.numpy.creation import as_array, as_arrays
from spvkit.api.numpy.definition import fused, takes_out
from spvkit.api.numpy.dtype_functions import working_type
from spvkit.api.numpy.gathering import gather, open_grid
from spvkit.api.numpy.mixed_arithmetic import integer_type
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.api.numpy.sorting import as_compared, comparable, keys_of, order_of
from spvkit.base.errors import DTypeError
from spvkit.tensor.shapes import as_axes, as_integer
from spvkit.tensor.trace import require_eager


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


@fused("items")
def _ranks(items: Any, equal_nan: bool) -> tuple[Array, Array]:
    """The order that sorts the rows of a matrix, and in that order, how many distinct rows come before each."""
    count, width = items.shape
    keys = [key for column in range(width) for key in keys_of(items[:, column])] or [sk.zeros(count, sk.uint32)]
    order = order_of(keys)
    before = gather(order, iota(count) - 1)
    is_new = reduce(operator.or_, (gather(key, order) != gather(key, before) for key in keys))
    if not equal_nan and (items.dtype.is_float or items.dtype.is_complex):
        is_new |= gather(sk.any(sk.isnan(items), 1), order) & (iota(count) > 0)
    return order, sk.cumulative_sum(is_new, dtype=sk.int32)


@fused("items", "order", "ranks")
def _summary(items: Any, order: Any, ranks: Any, distinct: int, wanted: tuple[int, ...]) -> tuple[Array, ...]:
    """The fields of UniqueAll at these positions."""
    starts = sk.searchsorted(ranks, iota(distinct + 1))
    firsts = gather(order, starts[:-1])
    values = gather(items, firsts[:, None], open_grid(items.shape, items.device)[1])
    fields = values, firsts, _unsorted(ranks, order), sk.astype(starts[1:] - starts[:-1], int)
    return tuple(fields[position] for position in wanted)


def _unsorted(values: Array, order: Array) -> Array:
    return scatter(sk.empty_like(values), (order,), values, unique=True)


def _unique(x: Any, wanted: tuple[int, ...], axis: int | None = None, equal_nan: bool = False) -> list[Array]:
    require_eager("unique's result")
    whole = as_array(x)
    if isinstance(whole, StructArray):
        return _unique_structs(whole, wanted, axis)
    (at,) = (0,) if axis is None else as_axes(as_integer(axis, "the axis"), whole.ndim)
    lines = whole.reshape(-1) if axis is None else sk.moveaxis(whole, at, 0)
    items = lines.reshape(len(lines), prod(lines.shape[1:]))
    order, ranks = _ranks(items, equal_nan)
    distinct = int(ranks[-1]) + 1 if len(ranks) else 0
    fields = dict(zip(wanted, _summary(items, order, ranks, distinct, wanted), strict=True))
    fields[0] = sk.moveaxis(fields[0].reshape(distinct, *lines.shape[1:]), 0, at)
    if 2 in fields and axis is None:
        fields[2] = fields[2].reshape(whole.shape)
    return list(fields.values())


def _unique_structs(x: StructArray, wanted: tuple[int, ...], axis: int | None) -> list[Any]:
    if axis is not None:
        raise DTypeError("unique takes no axis with structs")
    order = x.argsort(None)
    ordered, is_new = x.ravel()[order], sk.ones(x.size, sk.bool, device=x.device)
    is_new[1:] = ordered[1:] != ordered[:-1]
    ranks = _unsorted(sk.cumulative_sum(is_new, dtype=sk.int32), order).reshape(x.shape)
    fields = dict(enumerate(_unique(ranks, (0, 1, 2, 3))))
    return [fields[at] if at else x.ravel()[fields[1]] for at in wanted]


def unique_values(x: Any, /) -> Array:
    """Sorted, with each NaN distinct. It waits for the number of distinct elements."""
    return _unique(x, (0,))[0]


def unique_counts(x: Any, /) -> UniqueCounts:
    return UniqueCounts(*_unique(x, (0, 3)))


def unique_inverse(x: Any, /) -> UniqueInverse:
    return UniqueInverse(*_unique(x, (0, 2)))


def unique_all(x: Any, /) -> UniqueAll:
    return UniqueAll(*_unique(x, (0, 1, 2, 3)))


def unique(
    x: Any,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """NumPy's `unique`. With an axis it compares whole slices, at the cost of a sort for each element of one."""
    flags = True, return_index, return_inverse, return_counts
    fields = _unique(x, tuple(at for at, flag in enumerate(flags) if flag), axis, equal_nan and axis is None)
    return fields[0] if len(fields) == 1 else tuple(fields)


@takes_out
def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None) -> Array:
    """Whether each element of `x1` equals some element of `x2`. The hints `assume_unique` and `kind` change nothing."""
    return _isin(*as_compared(x1, x2), bool(invert))


@fused("x1", "x2")
def _isin(x1: Any, x2: Any, invert: bool) -> Array:
    elements, known = comparable(x1, x2)
    items = sk.concat([elements, known], None)[:, None]
    if elements.dtype.is_float and integer_type(x1) and integer_type(x2):
        # uint64 and a signed type meet in float64, which tells the signs apart but not the last digits.
        items = sk.column_stack([sk.concat([x1, x2], None, dtype=sk.uint64), items < 0])
    order, ranks = _ranks(items, False)
    ranks = _unsorted(ranks, order)
    found = scatter(sk.full(ranks.shape, invert), (ranks[elements.size :],), not invert)
    return gather(found, ranks[: elements.size].reshape(elements.shape))


def union1d(ar1: Any, ar2: Any) -> Array:
    return unique(sk.concat([ar1, ar2], None))  # type: ignore[no-any-return]


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (a, a_places), (b, b_places) = (unique(x, return_index=True) for x in as_arrays(ar1, ar2))
    is_common = isin(a, b)
    common = sk.astype(a[is_common], sk.result_type(a, b), copy=False)
    return (common, a_places[is_common], b_places[isin(b, a)]) if return_indices else common


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    """With `assume_unique`, the elements keep their order."""
    a: Array = sk.ravel(ar1) if assume_unique else unique(ar1)
    return a[isin(a, ar2, invert=True)]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    return sk.sort(sk.concat([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))


def sort_complex(x: Any, /) -> Array:
    ordered = sk.sort(x)
    return sk.astype(ordered, sk.result_type(working_type(ordered.dtype), 1j), copy=False)
