"""Francis's double-shift QR iteration, from Hessenberg form to diagonal blocks of order 1 and 2.

A real matrix stays real throughout, so its eigenvalues come out exactly real or in exact conjugate pairs.
"""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.api.array.array import Array
from spvkit.api.kernel.kernel import kernel
from spvkit.kernels.notation import Memory, Scalar
from spvkit.linalg import rotations
from spvkit.linalg.numbers import size
from spvkit.linalg.rotations import LOGGED, SETTLED, SWEEPS, Log, givens, is_negligible, record, rotate

FIRST, RESUME, TOP, BOTTOM = range(3, 7)
"""The rest of the state: the block's first row, the step at which a sweep goes on (or 0), and the last window."""
_WINDOW = 24
"""The steps by which a dispatch chases the bulge. Only the rotations' work within this window is serial."""
_MAX_SWEEPS = 300
"""For one eigenvalue or pair."""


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
