"""Square systems: Gaussian elimination with partial pivoting, Cholesky's, and the functions that follow from them.

Here a column is a dispatch, which suits stacks of small matrices. Large ones get a blocked schedule.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array.array import Array, as_result
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import kernel
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.base.dtypes import int32
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.ir.types import TensorType, tensor_type
from spvkit.kernels.factorizations.elimination import EXPONENT, PIVOT, SINGULAR, SWAPS, multiply_pivots
from spvkit.kernels.factorizations.numbers import over, size, squared
from spvkit.kernels.notation import Memory
from spvkit.linalg import stacks
from spvkit.linalg.stacks import (
    as_matrices,
    identities,
    may_be_blocked,
    raise_where,
    require_matrices,
    stacked,
    unstacked,
)
from spvkit.tensor.shapes import as_integer, broadcast_shapes

_Solver: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""Gives the solutions, and a flag for each matrix that is singular."""

_multiply_pivots = kernel(check_bounds=False)(multiply_pivots)


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def solve(x1: Any, x2: Any, /) -> Array:
    """The X of x1 @ X = x2. Only an x2 of rank 1 is a vector; the leading axes of two stacks broadcast."""
    return _system("solve", solutions, *as_inexact(x1, x2))


def solve_triangular(a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False) -> Array:
    """As `solve`, from the upper triangle of `a` or the `lower`, with SciPy's arguments.

    With `trans` 1 or "T" the system is that of the transpose, and with 2 or "C" that of the adjoint.
    """
    if not isinstance(trans, Integral | str) or trans not in (0, 1, 2, "N", "T", "C"):
        raise BadValueError(f'trans must be 0, 1, 2, "N", "T" or "C", not {trans!r}')
    is_transposed = trans not in (0, "N")

    def solver(a: Array, b: Array) -> tuple[Array, Array]:
        a = sk.where(sk.eye(a.shape[-1], dtype=bool, device=a.device), 1, a) if unit_diagonal else a
        a = sk.conj(a.mT) if trans in (2, "C") else a.mT if is_transposed else a
        x = triangular_solutions(a, b, is_lower=bool(lower) != is_transposed)
        return x, sk.any(sk.diagonal(a, 0, 1, 2) == 0, axis=1)

    return _system("solve_triangular", solver, *as_inexact(a, b))


def _system(name: str, solver: _Solver, a: Array, b: Array) -> Array:
    require_matrices(a, name, square=True)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ShapeError(f"matrices of shape {a.shape} cannot be solved for right-hand sides of shape {b.shape}")
    return _solve(solver, a, b[:, None])[..., 0] if b.ndim == 1 else _solve(solver, a, b)


def _solve(solver: _Solver, a: Array, b: Array) -> Array:
    batch, (order, sides) = broadcast_shapes([a.shape[:-2], b.shape[:-2]]), b.shape[-2:]
    b = sk.broadcast_to(b, (*batch, order, sides))
    if not b.size:
        return sk.copy(b)
    if math.prod(a.shape[:-2]) == 1 < math.prod(batch):
        # One matrix is factored once, and the stack is just more columns.
        columns = _solve(solver, a.reshape(order, order), sk.moveaxis(b, -2, 0).reshape(order, -1))
        return sk.moveaxis(columns.reshape(order, *batch, sides), 0, -2)
    x, is_singular = solver(stacked(sk.broadcast_to(a, (*batch, order, order))), stacked(b))
    raise_where(is_singular, batch, "Singular matrix")
    return unstacked(x, batch)


def inv(x: Any, /) -> Array:
    a = as_matrices(x, "inv", square=True)
    return _solve(solutions, a, sk.eye(a.shape[-1], dtype=a.dtype, device=a.device))


def det(x: Any, /) -> Array:
    return as_result(sk.copy(_determinants(x, "det")[0]))


def slogdet(x: Any, /) -> SlogdetResult:
    """The determinant's sign or phase, and the logarithm of its size, which are 0 and -inf for a singular matrix."""
    return SlogdetResult(*map(as_result, _sign_and_logarithm(*_determinants(x, "slogdet")[1:])))


def _determinants(x: Any, name: str) -> list[Array]:
    a = as_matrices(x, name, square=True)
    if not a.size:
        one = sk.ones(a.shape[:-2], a.dtype, device=a.device)
        return [one, one, sk.zeros_like(one, dtype=sk.int32)]
    return [unstacked(part, a.shape[:-2]) for part in determinants(stacked(a))]


@fused("fraction", "power")
def _sign_and_logarithm(fraction: Array, power: Array) -> tuple[Array, Array]:
    return sk.sign(fraction), sk.log(abs(fraction)) + sk.astype(power, fraction.dtype.part) * math.log(2)


def cholesky(x: Any, /, *, upper: bool = False) -> Array:
    """The L of x = L Lᴴ, from the lower triangle; or with `upper`, Lᴴ from the upper one."""
    a = as_matrices(x, "cholesky", square=True)
    if not a.size:
        return sk.copy(a)
    lower, failed = lower_factors(stacked(a.mT if upper else a))
    raise_where(failed, a.shape[:-2], "Matrix is not positive definite")
    return unstacked(lower.mT if upper else lower, a.shape[:-2])


def matrix_power(x: Any, n: int, /) -> Array:
    """By repeated squaring. Integers stay integers unless n is negative."""
    (a,), n = as_arrays(x), as_integer(n, "the exponent")
    require_matrices(a, "matrix_power", square=True)
    if n == 0:
        return identities(a, *a.shape[-2:])
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return sk.copy(a) if n == 1 else result


def eliminate(a: Array) -> Array:
    """Makes the square part on the left upper triangular, in place, and gives the record."""
    count, rows, columns = a.shape
    record = stacks.zeros(a, 4, dtype=int32)
    for k in range(rows):
        choose_pivot(a, record, k, threads=count)
        if k + 1 < rows:
            subtract_pivot_row(a, record, k, threads=count * (columns - k - 1))
    return record


def _solution_types(a: TensorType, b: TensorType) -> list[TensorType]:
    stacks.require_system(a, b)
    return [b, tensor_type(int32, a.shape[:1])]


@may_be_blocked
@composite("linalg.solve", _solution_types)
def solutions(a: Array, b: Array) -> tuple[Array, Array]:
    """With a flag for each matrix that is singular."""
    count, rows, sides = b.shape
    record = eliminate(joined := sk.concat([a, b], axis=2))
    for k in reversed(range(rows)):
        solve_row(joined, k, threads=count * sides)
    return sk.copy(joined[..., rows:]), record[:, SINGULAR]


def _triangular_type(a: TensorType, b: TensorType, is_lower: bool) -> TensorType:
    stacks.require_system(a, b)
    return b


@may_be_blocked
@composite("linalg.solve_triangular", _triangular_type)
def triangular_solutions(a: Array, b: Array, *, is_lower: bool) -> Array:
    """Reads one triangle of `a`. A zero on its diagonal gives infinities or NaN."""
    count, rows, sides = b.shape
    step = -1 if is_lower else 1
    joined = sk.concat([a[:, ::step, ::step], b[:, ::step]], axis=2)
    for k in reversed(range(rows)):
        solve_row(joined, k, threads=count * sides)
    return sk.copy(joined[:, ::step, rows:])


def _determinant_types(a: TensorType) -> list[TensorType]:
    stacks.require_stack(a)
    return [tensor_type(dtype, a.shape[:1]) for dtype in (a.element, a.element, int32)]


@may_be_blocked
@composite("linalg.det", _determinant_types)
def determinants(a: Array) -> tuple[Array, Array, Array]:
    """Each whole, and as a fraction and a power of two."""
    record, results = eliminate(a := sk.copy(a)), stacks.blank(a, 2)
    _multiply_pivots(a, record, results, threads=len(a))
    return results[:, 0], results[:, 1], record[:, EXPONENT]


def _factor_types(a: TensorType) -> list[TensorType]:
    stacks.require_stack(a)
    return [a, tensor_type(int32, a.shape[:1])]


@may_be_blocked
@composite("linalg.cholesky", _factor_types)
def lower_factors(a: Array) -> tuple[Array, Array]:
    """Cholesky's, and a flag for each matrix that is not positive definite."""
    count, rows, _ = a.shape
    a, lower, failed = sk.copy(a), stacks.zeros(a, rows, rows), stacks.zeros(a, dtype=int32)
    for k in range(rows):
        factor_column(a, lower, failed, k, threads=count * (rows - k))
    return lower, failed


@kernel(check_bounds=False)
def choose_pivot(a: Memory, record: Memory, k: int) -> None:
    """Swaps it into place within column k, and leaves the multipliers below it."""
    m = sl.global_id(0)
    if m < len(a):
        row, largest = k, size(a[m, k, k])
        for i in range(k + 1, a.shape[1]):
            candidate = size(a[m, i, k])
            if (candidate > largest) | sl.isnan(candidate):
                row, largest = i, candidate
        pivot = a[m, row, k]
        a[m, row, k] = a[m, k, k]
        a[m, k, k] = pivot
        record[m, PIVOT] = row
        record[m, SWAPS] += int(row != k)
        if largest == 0:
            record[m, SINGULAR] = 1
        else:
            for i in range(k + 1, a.shape[1]):
                a[m, i, k] /= pivot


@kernel(check_bounds=False)
def subtract_pivot_row(a: Memory, record: Memory, k: int) -> None:
    m, after = divmod(sl.global_id(0), a.shape[2] - k - 1)
    if m < len(a):
        j, row = k + 1 + after, record[m, PIVOT]
        top = a[m, row, j]
        a[m, row, j] = a[m, k, j]
        a[m, k, j] = top
        for i in range(k + 1, a.shape[1]):
            a[m, i, j] -= a[m, i, k] * top


@kernel(check_bounds=False)
def solve_row(a: Memory, k: int) -> None:
    rows = a.shape[1]
    m, side = divmod(sl.global_id(0), a.shape[2] - rows)
    if m < len(a):
        rest = a[m, k, rows + side]
        for i in range(k + 1, rows):
            rest -= a[m, k, i] * a[m, i, rows + side]
        a[m, k, rows + side] = rest / a[m, k, k]


@kernel(check_bounds=False)
def factor_column(a: Memory, lower: Memory, failed: Memory, k: int) -> None:
    """Each row works out the diagonal entry for itself, which saves a dispatch."""
    m, below = divmod(sl.global_id(0), a.shape[1] - k)
    if m < len(a):
        rest, square = a[m, k + below, k], a[m, k, k].real
        for j in range(k):
            rest -= lower[m, k + below, j] * sl.conj(lower[m, k, j])
            square -= squared(lower[m, k, j])
        root = sl.select(square > 0, sl.sqrt(square), math.nan)
        lower[m, k + below, k] = sl.select(below == 0, a.dtype(root), over(rest, root))
        if below == 0 and square <= 0:
            failed[m] = 1
