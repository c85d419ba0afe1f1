"""Square systems, and the functions that follow from elimination."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array.array import Array, as_result
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.base.errors import ShapeError
from spvkit.linalg.elimination import determinants, lower_factors, solutions
from spvkit.linalg.stacks import identities, raise_where, require_matrices, stacked, unstacked
from spvkit.tensor.shapes import as_integer, broadcast_shapes


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def solve(x1: Any, x2: Any, /) -> Array:
    """The X of x1 @ X = x2. Only an x2 of rank 1 is a vector; the leading axes of two stacks broadcast."""
    a, b = as_inexact(x1, x2)
    require_matrices(a, "solve", square=True)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ShapeError(f"matrices of shape {a.shape} cannot be solved for right-hand sides of shape {b.shape}")
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


def _solve(a: Array, b: Array) -> Array:
    batch, (order, sides) = broadcast_shapes([a.shape[:-2], b.shape[:-2]]), b.shape[-2:]
    b = sk.broadcast_to(b, (*batch, order, sides))
    if not b.size:
        return sk.copy(b)
    if math.prod(a.shape[:-2]) == 1 < math.prod(batch):
        # One matrix is factored once, and the stack is just more columns.
        columns = _solve(a.reshape(order, order), sk.moveaxis(b, -2, 0).reshape(order, -1))
        return sk.moveaxis(columns.reshape(order, *batch, sides), 0, -2)
    x, is_singular = solutions(stacked(sk.broadcast_to(a, (*batch, order, order))), stacked(b))
    raise_where(is_singular, batch, "Singular matrix")
    return unstacked(x, batch)


def inv(x: Any, /) -> Array:
    (a,) = as_inexact(x)
    require_matrices(a, "inv", square=True)
    return _solve(a, sk.eye(a.shape[-1], dtype=a.dtype, device=a.device))


def det(x: Any, /) -> Array:
    return as_result(sk.copy(_determinants(x, "det")[0]))


def slogdet(x: Any, /) -> SlogdetResult:
    """The determinant's sign or phase, and the logarithm of its size, which are 0 and -inf for a singular matrix."""
    return SlogdetResult(*map(as_result, _sign_and_logarithm(*_determinants(x, "slogdet")[1:])))


def _determinants(x: Any, name: str) -> list[Array]:
    (a,) = as_inexact(x)
    require_matrices(a, name, square=True)
    if not a.size:
        one = sk.ones(a.shape[:-2], a.dtype, device=a.device)
        return [one, one, sk.zeros_like(one, dtype=sk.int32)]
    return [unstacked(part, a.shape[:-2]) for part in determinants(stacked(a))]


@fused("fraction", "power")
def _sign_and_logarithm(fraction: Array, power: Array) -> tuple[Array, Array]:
    return sk.sign(fraction), sk.log(abs(fraction)) + sk.astype(power, fraction.dtype.part) * math.log(2)


def cholesky(x: Any, /, *, upper: bool = False) -> Array:
    """The L of x = L Lᴴ, from the lower triangle; or with `upper`, Lᴴ from the upper one."""
    (a,) = as_inexact(x)
    require_matrices(a, "cholesky", square=True)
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
