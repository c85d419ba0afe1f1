"""The steps on dense arrays that the sparse operations share. All but `staged` are for use in a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import Kernel
from spvkit.api.numpy.definition import at_once
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.scattering import scatter
from spvkit.ir.opdef import require
from spvkit.kernels import searching
from spvkit.tensor.shapes import MAX_INDEX

_Function = TypeVar("_Function", bound=Callable[..., Any])

BEYOND = MAX_INDEX
"""Greater than any index. It stands in the unused part of a list of them, which so stays sorted and out of range."""

_rank_keys = Kernel(searching.rank_keys)


def staged(*static: str) -> Callable[[_Function], _Function]:
    """Makes the body part of the present trace, or else jits it with kernels that serve many shapes."""

    def decorate(body: _Function) -> _Function:
        return cast(_Function, at_once(body, static))

    return decorate


def below(count: Array | int, length: int) -> Array:
    return iota(length) < count


def detached(count: Array | int) -> Array | int:
    """For a caller, who may write to it."""
    return count if isinstance(count, int) else sk.copy(count)


def take(x: Array, indices: Array) -> Array:
    """Indices are clamped, and an empty array gives zeros."""
    return gather(x, indices) if x.size and indices.size else sk.zeros(indices.shape, x.dtype)


def previous(x: Array) -> Array:
    """The element before each. The first has itself."""
    return take(x, iota(len(x)) - 1)


def placed(base: Array, indices: Array, values: Array) -> Array:
    """No two indices that are in range may be equal."""
    return scatter(base, (indices,), values, unique=True) if base.size and indices.size else base


def ranks(known: Sequence[Array], wanted: Sequence[Array] | int, counts_ties: bool = False) -> Array:
    """How many known keys come before each wanted one. Both are sorted, and given as one array for each word of a key.

    An integer stands for the keys below it.
    """

    def rows(words: Sequence[Array]) -> Array:
        return words[0][:, None] if len(words) == 1 else sk.stack(list(words), axis=1)

    count, keys = (wanted, []) if isinstance(wanted, int) else (len(wanted[0]), [rows(wanted)])
    if not count or not len(known[0]):
        return sk.zeros(count, sk.int32)
    return _ranks(rows(known), *keys, count=count, counts_ties=counts_ties)


@composite("sparse.ranks")
def _ranks(known: Array, wanted: Array | None = None, *, count: int, counts_ties: bool) -> Array:
    require(known.ndim == 2 and (wanted is None or wanted.shape == (count, known.shape[1])), "needs keys that match")
    found = sk.empty(count, sk.int32)
    _rank_keys(known, wanted, found, known.shape[1], counts_ties, threads=-(-count // searching.KEYS_AN_INVOCATION))
    return found


def numbered(mask: Array) -> tuple[Array, Array]:
    """For each element, the number of the last true one so far; and how many are true. There must be an element."""
    counts = sk.cumulative_sum(mask, dtype=sk.int32)
    return counts - 1, counts[-1]


def compacted(mask: Array, capacity: int) -> tuple[Array, Array]:
    """Where the first true elements are, and how many there are in all."""
    numbers, count = numbered(mask)
    return placed(sk.zeros(capacity, sk.int32), sk.where(mask, numbers, BEYOND), iota(len(mask))), count


def first_true(mask: Array) -> Array:
    """Its offset, or -1."""
    if not mask.size:
        return sk.full((), -1, sk.int32)
    offset = sk.min(sk.where(mask, iota(len(mask)), BEYOND))
    return sk.where(offset == BEYOND, -1, offset)
