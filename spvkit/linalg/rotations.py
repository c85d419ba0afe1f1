"""Plane rotations, for the QR iterations.

Finding the rotations is serial and cheap; applying them is neither. So one invocation for each matrix finds some and
logs them, and then one for each row or column replays the log. The host repeats the two until every matrix is done.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.base.dtypes import DType, int32
from spvkit.kernels.factorizations.numbers import (
    conjugated,
    epsilon,
    exponent,
    over,
    shifted,
    size,
    squared,
    times,
    underflow_floor,
)
from spvkit.kernels.notation import Memory, Scalar
from spvkit.linalg.householder import place
from spvkit.linalg.stacks import blank, zeros

SETTLED, SWEEPS, LOGGED = range(3)
"""The start of a matrix's state: how many rows at its end have converged, the sweeps taken, the length of its log."""


class Log(NamedTuple):
    state: Array
    places: Array
    """The first of the two neighbouring rows or columns that each rotation mixes."""
    cos_sin: Array


def new_log(like: Array, fields: int, capacity: int, dtype: DType) -> Log:
    places, cos_sin = blank(like, capacity, dtype=int32), blank(like, capacity, 2, dtype=dtype)
    return Log(zeros(like, fields, dtype=int32), places, cos_sin)


def until_settled(step: Callable[..., None], order: int, log: Log, *arrays: Array) -> tuple[Array, list[Array]]:
    """Repeats `step(log, *arrays)`, which works in place. Gives the last state and arrays."""

    def body(carried: tuple[Array, ...]) -> tuple[Array, ...]:
        step(Log(*carried[:3]), *carried[3:])
        return carried

    state, _, _, *results = sk.while_loop(lambda carried: _any_unsettled(carried[0], order), body, (*log, *arrays))
    return state, results


@fused("state", "order")
def _any_unsettled(state: Array, order: int) -> Array:
    return sk.any(state[:, SETTLED] < order)


@sl.func
def has_failed(state: Memory, m: Scalar, order: Scalar) -> Scalar:
    """A matrix that runs out of sweeps counts more rows as settled than it has."""
    return state[m, SETTLED] > order


@sl.func
def is_negligible(between: Scalar, before: Scalar, after: Scalar) -> Scalar:
    """Whether an entry beside the diagonal is lost in the rounding of its two neighbours on it."""
    return size(between) <= max(epsilon(between.dtype) * (size(before) + size(after)), underflow_floor(between.dtype))


@sl.func
def givens(f: Scalar, g: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """c, s and a real r, where (f, g) = r (c, s) and (c, s) has length 1."""
    power = exponent(max(size(f), size(g)))
    f, g = shifted(f, -power), shifted(g, -power)
    length = sl.sqrt(squared(f) + squared(g))
    divisor = sl.select(length == 0, 1.0, length)
    return sl.select(length == 0, 1.0, over(f, divisor)), over(g, divisor), shifted(length, power)


@sl.func
def record(places: Memory, cos_sin: Memory, m: Scalar, entry: Scalar, at: Scalar, c: Scalar, s: Scalar) -> None:
    places[m, entry], cos_sin[m, entry, 0], cos_sin[m, entry, 1] = at, c, s


@sl.func
def rotate(a: Memory, m: Scalar, line: Scalar, at: Scalar, in_rows: Scalar, c: Scalar, s: Scalar) -> None:
    """One line's share of A G, in a row, or of Gᴴ A, in a column. G's first column is (c, s)."""
    (i, j), (next_i, next_j) = place(line, at, in_rows), place(line, at + 1, in_rows)
    x, y = a[m, i, j], a[m, next_i, next_j]
    c, s = conjugated(c, not in_rows), conjugated(s, not in_rows)
    a[m, i, j] = times(c, x) + times(s, y)
    a[m, next_i, next_j] = times(sl.conj(c), y) - times(sl.conj(s), x)
