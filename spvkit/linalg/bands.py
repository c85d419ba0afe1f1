"""The implicit QR iteration on real tridiagonal and bidiagonal matrices.

A band is the diagonal and its neighbour, interleaved: d0, e0, d1, e1, ..., with a last e of 0.
"""

from __future__ import annotations

import math

from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.kernel.kernel import kernel
from spvkit.kernels.factorizations.numbers import epsilon
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.linalg import rotations
from spvkit.linalg.rotations import LOGGED, SETTLED, SWEEPS, Log, givens, is_negligible, record
from spvkit.linalg.stacks import blank

_SWEEPS_FOR_EACH_VALUE = 30
"""LAPACK's limit. About two are usual."""
_LOG_LENGTH = 8192
"""This keeps an invocation's loops well within what every driver runs."""
_ALL_LOGS_LENGTH = 1 << 22
_FAILED = -1


def diagonalize(a: Array, scales: Array, is_bidiagonal: bool, *bases: Array) -> list[Array]:
    """The scaled eigenvalues in rising order, or singular values in falling order, and the bases rotated to match.

    The bases of a bidiagonal matrix are the right one, then the left. What fails to converge is NaN.
    """
    count, _, order = a.shape
    sides, real = 1 + is_bidiagonal, a.dtype.part
    band = blank(a, 2 * order, dtype=real)
    take_band(a, band, is_bidiagonal, threads=band.size)
    sweeps = max(min(3 * order, min(_LOG_LENGTH, _ALL_LOGS_LENGTH // count) // (sides * order)), 1)

    def step(log: Log, band: Array, *bases: Array) -> None:
        iterate(band, *log, sweeps, is_bidiagonal, threads=count)
        for side, basis in enumerate(bases):
            replay(basis, *log, side, sides, threads=count * basis.shape[1])

    log = rotations.new_log(a, 3, sweeps * sides * order, real)
    state, (band, *rotated) = rotations.until_settled(step, order, log, band, *bases)
    ranks, values = blank(a, order, dtype=state.dtype), blank(a, order, dtype=real)
    rank_values(band, state, ranks, is_bidiagonal, threads=ranks.size)
    place_values(band, ranks, scales, values, is_bidiagonal, threads=ranks.size)
    arranged = [blank(a, *basis.shape[1:]) for basis in rotated]
    for side, (basis, target) in enumerate(zip(rotated, arranged, strict=True)):
        place_vectors(basis, ranks, values, target, is_bidiagonal and not side, threads=basis.size)
    return [values, *arranged]


@kernel(check_bounds=False)
def take_band(a: Memory, band: Memory, is_upper: bool) -> None:
    m, at = divmod(sl.global_id(0), band.shape[1])
    if m < len(a):
        i, j = at >> 1, (at + 1) >> 1
        band[m, at] = a[m, sl.select(is_upper, i, j), sl.select(is_upper, j, i)].real if j < a.shape[2] else 0.0


@kernel(check_bounds=False)
def iterate(band: Memory, state: Memory, places: Memory, cos_sin: Memory, sweeps: int, is_bidiagonal: sl.Const) -> None:
    """Sweeps over the last block that is not yet diagonal, at most this often."""
    m, order = sl.global_id(0), band.shape[1] >> 1
    if m < len(band):
        last, logged, taken = order - 1 - state[m, SETTLED], 0, state[m, SWEEPS]
        for _ in range(sweeps):
            first = last
            while first >= 0:
                if first > 0 and not is_negligible(band[m, 2 * first - 1], band[m, 2 * first - 2], band[m, 2 * first]):
                    first -= 1
                    continue
                band[m, sl.select(first > 0, 2 * first, 2 * order) - 1] = 0
                if first < last:
                    break
                first, last = last - 1, last - 1
            if last < 0:
                break
            sweep = _bidiagonal_sweep if is_bidiagonal else _tridiagonal_sweep
            logged = sweep(
                band[m], first, last, lambda entry, at, c, s: record(places, cos_sin, m, entry, at, c, s), logged
            )
            taken += 1
        gives_up = last >= 0 and taken > _SWEEPS_FOR_EACH_VALUE * order
        settled = order + 1 if gives_up else order - 1 - last
        state[m, SETTLED], state[m, SWEEPS], state[m, LOGGED] = settled, taken, logged


@sl.func
def _wilkinson(half_gap: Scalar, coupling: Scalar) -> Scalar:
    """By how much the last entry of a symmetric 2 by 2 matrix exceeds the eigenvalue nearest to it."""
    return coupling * (coupling / (half_gap + sl.copysign(givens(half_gap, coupling)[2], half_gap)))


@sl.func
def _tridiagonal_sweep(z: Memory, first: Scalar, last: Scalar, log: Function, entry: Scalar) -> Scalar:
    end = 2 * last
    f, g = z[2 * first] - z[end] + _wilkinson((z[end - 2] - z[end]) * 0.5, z[end - 1]), z[2 * first + 1]
    for at in range(2 * first, end, 2):
        c, s, r = givens(f, g)
        if at > 2 * first:
            z[at - 1] = r
        coupling = z[at + 1]
        mixed = (z[at + 2] - z[at]) * s + (c + c) * coupling
        z[at] += s * mixed
        z[at + 2] -= s * mixed
        f, g = c * mixed - coupling, s * z[at + 3]
        z[at + 3] *= c
        log(entry, at >> 1, c, s)
        entry += 1
    z[end - 1] = f
    return entry


@sl.func
def _bidiagonal_sweep(z: Memory, first: Scalar, last: Scalar, log: Function, entry: Scalar) -> Scalar:
    """Rotations from the right and from the left alternate, and in a band they look alike.

    A shift cannot get past a diagonal entry near zero. Demmel and Kahan's unshifted sweep moves it to the end.
    """
    start, end = 2 * first, 2 * last
    least, largest = abs(z[end]), abs(z[end])
    for at in range(start, end, 2):
        least, largest = min(least, abs(z[at])), max(largest, abs(z[at]), abs(z[at + 1]))
    is_shifted = least > epsilon(z.dtype) * largest
    f, g, weight = z[start], z[start + 1], z.dtype(1)
    if is_shifted:
        # Differences of squares are factored, or close singular values would never come apart.
        d, e, above = z[end], z[end - 1], z[end - 3] if last - first > 1 else 0.0
        gap = (z[end - 2] - d) * (z[end - 2] + d) + (above - e) * (above + e)
        f, g = (f - d) * (f + d) - e * e + _wilkinson(gap * 0.5, z[end - 2] * e), f * g
    for at in range(start, end):
        c, s, r = givens(f, g)
        if at > start:
            z[at - 1] = weight * r
        x, y, beyond = z[at], z[at + 1], z[at + 2]
        is_left = (at & 1) != 0
        z[at + 1], z[at + 2] = sl.select(is_shifted | is_left, c * y - s * x, 0.0), c * beyond
        # Without a shift x is 0 here, and leaving the common factor s out of f and g keeps their ratio.
        is_factored = is_left & ~is_shifted
        f, g = sl.select(is_factored, y, c * x + s * y), sl.select(is_factored, beyond, s * beyond)
        weight = sl.select(is_factored, s, 1.0)
        log(entry, at >> 1, c, s)
        entry += 1
    z[end - 1] = weight * f
    return entry


@kernel(check_bounds=False)
def replay(basis: Memory, state: Memory, places: Memory, cos_sin: Memory, side: int, sides: int) -> None:
    m, row = divmod(sl.global_id(0), basis.shape[1])
    if m < len(basis):
        for entry in range(side, state[m, LOGGED], sides):
            rotations.rotate(basis, m, row, places[m, entry], True, cos_sin[m, entry, 0], cos_sin[m, entry, 1])


@kernel(check_bounds=False)
def rank_values(band: Memory, state: Memory, ranks: Memory, by_size: bool) -> None:
    """Twice the place that each value sorts to, plus 1 if it is negative. Counting is little beside the iteration."""
    m, i = divmod(sl.global_id(0), ranks.shape[1])
    if m < len(band):
        own, rank = sl.select(by_size, -abs(band[m, 2 * i]), band[m, 2 * i]), 0
        for j in range(ranks.shape[1]):
            other = sl.select(by_size, -abs(band[m, 2 * j]), band[m, 2 * j])
            rank += int((other < own) | ((other == own) & (j < i)))
        ranks[m, i] = _FAILED if rotations.has_failed(state, m, ranks.shape[1]) else 2 * rank + int(band[m, 2 * i] < 0)


@kernel(check_bounds=False)
def place_values(band: Memory, ranks: Memory, scales: Memory, values: Memory, by_size: bool) -> None:
    m, i = divmod(sl.global_id(0), ranks.shape[1])
    if m < len(band):
        value, is_lost = band[m, 2 * i] * scales[m], ranks[m, i] == _FAILED
        values[m, sl.select(is_lost, i, ranks[m, i] >> 1)] = math.nan if is_lost else abs(value) if by_size else value


@kernel(check_bounds=False)
def place_vectors(basis: Memory, ranks: Memory, values: Memory, target: Memory, takes_signs: bool) -> None:
    line, j = divmod(sl.global_id(0), basis.shape[2])
    m, i = divmod(line, basis.shape[1])
    if m < len(basis):
        if sl.isnan(values[m, 0]):
            target[m, i, j] = math.nan
        else:
            rank = ranks[m, j] if j < ranks.shape[1] else 2 * j
            target[m, i, rank >> 1] = sl.select(takes_signs & ((rank & 1) != 0), -basis[m, i, j], basis[m, i, j])
