"""The eigenvalues and eigenvectors of general matrices, by way of the Schur form.

Francis's double-shift QR iteration takes the Hessenberg form to diagonal blocks of order 1 and 2. A real matrix stays
real throughout, so its eigenvalues come out exactly real or in exact conjugate pairs.
"""

from __future__ import annotations

import math

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import kernel
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import int32
from spvkit.base.promotion import complex_of
from spvkit.kernels.factorizations import numbers
from spvkit.kernels.factorizations.numbers import conjugated, epsilon, exponent, over, shifted, size, squared, times
from spvkit.kernels.notation import Memory, Scalar
from spvkit.linalg import rotations
from spvkit.linalg.householder import make_hessenberg
from spvkit.linalg.rotations import LOGGED, SETTLED, SWEEPS, Log, givens, has_failed, is_negligible, record, rotate
from spvkit.linalg.stacks import blank, identities, normalized, require_stack, zeros

FIRST, RESUME, TOP, BOTTOM = range(3, 7)
"""The rest of the state: the block's first row, the step at which a sweep goes on (or 0), and the last window."""
_WINDOW = 24
"""The steps by which a dispatch chases the bulge. Only the rotations' work within this window is serial."""
_MAX_SWEEPS = 300
"""For one eigenvalue or pair."""

_BALANCING_ROUNDS = 12
"""A round about halves the gap between the exponents of a row and its column."""
_NO_EXPONENT = -(1 << 20)


def make_block_triangular(h: Array) -> tuple[Array, Array]:
    """The iteration's last state, and its result.

    Rows below the square part gather the transformations. Without such rows, only the diagonal blocks come out right.
    """
    count, rows, order = h.shape

    def step(log: Log, h: Array) -> None:
        chase_bulge(h, *log, threads=count)
        replay_outside(h, *log, threads=count * rows)

    state, (h,) = rotations.until_settled(step, order, rotations.new_log(h, 7, 2 * min(_WINDOW, order), h.dtype), h)
    return state, h


@kernel(check_bounds=False)
def chase_bulge(h: Memory, state: Memory, places: Memory, cos_sin: Memory) -> None:
    m, order = sl.global_id(0), h.shape[2]
    if m < len(h):
        first, last, top = state[m, FIRST], order - 1 - state[m, SETTLED], state[m, RESUME]
        sweeps, logged = state[m, SWEEPS], 0
        if top == 0 and last >= 0:
            first, unsettled = _deflate(h[m], last)
            last, sweeps, top = unsettled, sl.select(unsettled < last, 0, sweeps) + 1, first
        if last >= 0 and sweeps > _MAX_SWEEPS:
            last = -2
        if last >= 0:
            stop = min(top + _WINDOW, last)
            bottom = min(stop + 1, last)
            x, y, z = _first_column(h[m], first, last, sweeps)
            # Two rotations clear a column of the bulge, but in the block's last row there is room for only one.
            for half_step in range(2 * top, 2 * stop):
                k, is_upper = half_step >> 1, (half_step & 1) != 0
                at = sl.select(is_upper, k, k + 1)
                if at < last:
                    f, g = sl.select(is_upper, x, y), sl.select(is_upper, y, z)
                    if k > first:
                        f, g = h[m, at, k - 1], h[m, at + 1, k - 1]
                    c, s, r = givens(f, g)
                    y = h.dtype(r)
                    if k > first:
                        h[m, at, k - 1], h[m, at + 1, k - 1] = y, 0
                    columns = bottom + 1 - k
                    for line in range(columns + min(k + 3, last) + 1 - top):
                        in_rows = line >= columns
                        rotate(h, m, sl.select(in_rows, top - columns, k) + line, at, in_rows, c, s)
                    record(places, cos_sin, m, logged, at, c, s)
                    logged += 1
            state[m, FIRST], state[m, RESUME] = first, sl.select(stop < last, stop, 0)
            state[m, TOP], state[m, BOTTOM] = top, bottom
        state[m, SETTLED], state[m, SWEEPS], state[m, LOGGED] = order - 1 - last, sweeps, logged


@sl.func
def _deflate(h: Memory, last: Scalar) -> tuple[Scalar, Scalar]:
    """The first and last row of the last block of more than two rows, or -1 if there is none."""
    first = last
    while first >= 0:
        if first > 0 and not is_negligible(h[first, first - 1], h[first - 1, first - 1], h[first, first]):
            first -= 1
            continue
        if first > 0:
            h[first, first - 1] = 0
        if last - first > 1:
            break
        first, last = first - 1, first - 1
    return first, last


@sl.func
def _first_column(h: Memory, first: Scalar, last: Scalar, sweeps: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Of (H - s)(H - t), where the shifts s and t are the eigenvalues of [[a, b], [c, d]]."""
    a, d, bc = h[last - 1, last - 1], h[last, last], h[last - 1, last] * h[last, last - 1]
    if sweeps % 10 == 0:
        # LAPACK's exceptional shifts break the symmetry of a matrix, such as a cycle, that the usual ones leave as is.
        reach = size(h[last, last - 1]) + size(h[last - 1, last - 2])
        a, d, bc = d + 0.75 * reach, d + 0.75 * reach, h.dtype(-0.4375 * reach * reach)
    elif not h.dtype.is_complex:
        # Of two real shifts, the one nearer to the corner is better taken twice.
        half_gap = (a - d) * 0.5
        square = half_gap * half_gap + bc
        if square > 0:
            nearer = d - bc / (half_gap + sl.copysign(sl.sqrt(square), half_gap))
            a, d, bc = nearer, nearer, h.dtype(0)
    corner, below = h[first, first], h[first + 1, first]
    x = (corner - a) * (corner - d) - bc + h[first, first + 1] * below
    return x, below * ((corner - a) + (h[first + 1, first + 1] - d)), below * h[first + 2, first + 1]


@kernel(check_bounds=False)
def replay_outside(h: Memory, state: Memory, places: Memory, cos_sin: Memory) -> None:
    """In the rows above the window, the columns to its right, and the rows below the square part."""
    m, line = divmod(sl.global_id(0), h.shape[1])
    order = h.shape[2]
    if m < len(h):
        in_rows = (line < state[m, TOP]) | (line >= order)
        matters = (h.shape[1] > order) | ((line >= state[m, FIRST]) & (line < order - state[m, SETTLED]))
        if matters & (in_rows | (line > state[m, BOTTOM])):
            for entry in range(state[m, LOGGED]):
                rotate(h, m, line, places[m, entry], in_rows, cos_sin[m, entry, 0], cos_sin[m, entry, 1])


@composite("linalg.eig")
def eigensystems(a: Array, *, wants_vectors: bool) -> list[Array]:
    """Of matrices that are not empty. One that is not finite, or does not converge, gives NaN."""
    require_stack(a)
    count, order, _ = a.shape
    dtype = complex_of(a.dtype.part)
    permuted, chosen = _permuted(a)
    balanced, powers = _balanced(permuted)
    h, scales = normalized(balanced)
    if wants_vectors:
        h = sk.concat([h, identities(h, order, order)], axis=1)
    make_hessenberg(h)
    state, h = make_block_triangular(h)
    unscaled, splitting = blank(a, order, dtype=dtype), zeros(a, order, order, dtype=dtype)
    split_blocks(h, state, unscaled, splitting, threads=count * order)
    values = unscaled * scales[:, None]
    if not wants_vectors:
        return [values]
    h = sk.astype(h, dtype, copy=False) @ splitting
    triangle, solutions = sk.conj(splitting.mT) @ h[:, :order], identities(h, order, order)
    for k in reversed(range(order - 1)):
        solve_shifted_row(triangle, unscaled, solutions, k, threads=count * (order - k - 1))
    vectors = blank(h, order, order)
    finish_vectors(h[:, order:] @ solutions, values, powers, vectors, not a.dtype.is_complex, threads=count * order)
    return [values, sk.take_along_axis(vectors, sk.argsort(chosen)[..., None], axis=1)]


@fused("a")
def _permuted(a: Array) -> tuple[Array, Array]:
    """Pᵀ A P in block upper triangular form, and the rows that it takes. A triangular matrix then comes out exact.

    In the graph of the entries that are not zero, a row reaches more rows than any that it leads to in a later block.
    """
    rows = iota(order := a.shape[1])
    reaches = (a != 0) | (rows[:, None] == rows)
    for _ in range((order - 1).bit_length()):
        reaches = reaches @ reaches
    blocks = sk.min(sk.where(reaches & reaches.mT, rows, order), axis=2)
    chosen = sk.argsort(blocks - order * sk.sum(reaches, axis=2, dtype=sk.int32), stable=True)
    return gather(a, iota(len(a))[:, None, None], chosen[:, :, None], chosen[:, None, :]), chosen


def _balanced(a: Array) -> tuple[Array, Array]:
    """D⁻¹ A D, in which each row is about as large as its column, and the exponents of the diagonal D."""
    powers, improved = zeros(a, a.shape[1], dtype=int32), blank(a, a.shape[1], dtype=int32)
    for _ in range(_BALANCING_ROUNDS):
        improve_balance(a, powers, improved, threads=powers.size)
        powers, improved = improved, powers
    balanced = blank(a, *a.shape[1:])
    apply_balance(a, powers, balanced, threads=a.size)
    return balanced, powers


@kernel(check_bounds=False)
def improve_balance(a: Memory, powers: Memory, improved: Memory) -> None:
    """All rows move at once, so each goes only half of the way. The diagonal counts, which stops needless scaling."""
    m, i = divmod(sl.global_id(0), a.shape[1])
    if m < len(a):
        row, column = _NO_EXPONENT, _NO_EXPONENT
        for j in range(a.shape[1]):
            gap = powers[m, j] - powers[m, i]
            row = sl.select(a[m, i, j] == 0, row, max(row, exponent(size(a[m, i, j])) + gap))
            column = sl.select(a[m, j, i] == 0, column, max(column, exponent(size(a[m, j, i])) - gap))
        step = sl.select(min(row, column) == _NO_EXPONENT, 0, sl.sign(row - column) * (abs(row - column) >> 2))
        reach = numbers.format_of(a.dtype).bias // 2 - 1
        improved[m, i] = sl.clip(powers[m, i] + step, -reach, reach)


@kernel(check_bounds=False)
def apply_balance(a: Memory, powers: Memory, balanced: Memory) -> None:
    line, j = divmod(sl.global_id(0), a.shape[1])
    m, i = divmod(line, a.shape[1])
    if m < len(a):
        balanced[m, i, j] = shifted(a[m, i, j], powers[m, j] - powers[m, i])


@kernel(check_bounds=False)
def split_blocks(h: Memory, state: Memory, values: Memory, splitting: Memory) -> None:
    """The eigenvalues of the diagonal blocks, and the unitary matrix that makes each block triangular."""
    order = h.shape[2]
    m, i = divmod(sl.global_id(0), order)
    if m < len(h):
        if has_failed(state, m, order):
            values[m, i] = math.nan
        elif i + 1 < order and h[m, i + 1, i] != 0:
            step, other = _block_eigenvalues(h[m, i, i], h[m, i, i + 1], h[m, i + 1, i], h[m, i + 1, i + 1])
            values[m, i], values[m, i + 1] = h[m, i + 1, i + 1] + step, other
            c, s, _ = givens(step, values.dtype(h[m, i + 1, i]))
            splitting[m, i, i], splitting[m, i, i + 1] = c, -sl.conj(s)
            splitting[m, i + 1, i], splitting[m, i + 1, i + 1] = s, sl.conj(c)
        elif i == 0 or h[m, i, i - 1] == 0:
            values[m, i], splitting[m, i, i] = h[m, i, i], 1


@sl.func
def _block_eigenvalues(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> tuple[Scalar, Scalar]:
    """Of [[a, b], [c, d]]: how far the one further from d lies from it, and the other."""
    half_gap = times(a.dtype.part(0.5), a - d)
    square = half_gap * half_gap + b * c
    if a.dtype.is_complex:
        root = sl.sqrt(square)
        step = half_gap + sl.select(half_gap.real * root.real + half_gap.imag * root.imag < 0, -root, root)
        return step, sl.select(step == 0, d, d - b * c / step)
    root = sl.sqrt(abs(square))
    step = half_gap + sl.copysign(root, half_gap)
    real = complex(step, 0.0), complex(sl.select(step == 0, d, d - b * c / step), 0.0)
    return (complex(half_gap, root), complex(d + half_gap, -root)) if square < 0 else real


@kernel(check_bounds=False)
def solve_shifted_row(triangle: Memory, values: Memory, x: Memory, k: int) -> None:
    """Back substitution for column j of x, in (T - λ[j]) x = 0."""
    m, after = divmod(sl.global_id(0), x.shape[1] - k - 1)
    if m < len(x):
        j, total = k + 1 + after, x.dtype(0)
        for i in range(k + 1, j + 1):
            total += triangle[m, k, i] * x[m, i, j]
        # Equal eigenvalues are moved apart by a rounding error. The column then grows, and is scaled back.
        gap = values[m, j] - values[m, k]
        least = max(epsilon(x.dtype) * size(values[m, j]), numbers.underflow_floor(x.dtype) ** 2)
        x[m, k, j] = total / sl.select(size(gap) < least, x.dtype(least), gap)
        growth = exponent(size(x[m, k, j]))
        for i in range(k, sl.select(growth > 4, j + 1, k)):
            x[m, i, j] = shifted(x[m, i, j], -growth)


@kernel(check_bounds=False)
def finish_vectors(raw: Memory, values: Memory, powers: Memory, vectors: Memory, is_real: bool) -> None:
    """Undoes the balancing, and gives each vector length 1 and a real largest entry.

    A real matrix gets real vectors for its real eigenvalues, and conjugate ones for a conjugate pair.
    """
    order = raw.shape[1]
    m, j = divmod(sl.global_id(0), order)
    if m < len(raw):
        is_second, drops_imaginary = is_real & (values[m, j].imag < 0), is_real & (values[m, j].imag == 0)
        peak, peak_row = raw.dtype(0), 0
        for i in range(order):
            entry = conjugated(shifted(raw[m, i, max(j - int(is_second), 0)], powers[m, i]), is_second)
            entry = sl.select(drops_imaginary, raw.dtype(entry.real), entry)
            vectors[m, i, j] = entry
            if size(entry) > size(peak):
                peak, peak_row = entry, i
        power, total = exponent(size(peak)), raw.dtype.part(0)
        phase = sl.conj(shifted(peak, -power))
        for i in range(order):
            entry = shifted(vectors[m, i, j], -power) * phase
            vectors[m, i, j] = sl.select(i == peak_row, raw.dtype(entry.real), entry)
            total += squared(entry)
        length = sl.select(sl.isnan(values[m, j]), math.nan, sl.sqrt(total))
        for i in range(order):
            vectors[m, i, j] = over(vectors[m, i, j], length)
