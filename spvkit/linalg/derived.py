"""NumPy's functions that only arrange other products, solutions and norms."""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import takes_out
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.base.errors import BadValueError, ShapeError
from spvkit.tensor.shapes import as_axes, as_integer


def cond(x: Any, p: Any = None) -> Array:
    """It is infinite for a singular matrix."""
    (a,) = as_inexact(x)
    if p in (None, 2, -2):
        values = sk.linalg.svdvals(a)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        return sk.where(sk.isnan(ratio), math.inf, ratio)
    is_singular = sk.linalg.slogdet(a).sign == 0
    inverse = sk.linalg.inv(
        sk.where(is_singular[..., None, None], sk.eye(a.shape[-1], dtype=a.dtype, device=a.device), a)
    )
    return sk.where(is_singular, math.inf, sk.linalg.matrix_norm(a, ord=p) * sk.linalg.matrix_norm(inverse, ord=p))


@takes_out
def multi_dot(arrays: Any) -> Array:
    """The product of a chain of matrices, in the order that takes the fewest multiplications."""
    if len(chain := as_arrays(*arrays)) < 3:
        if len(chain) < 2:
            raise BadValueError("multi_dot needs at least two arrays")
        return sk.dot(*chain)
    if any(x.ndim != 2 for x in chain[1:-1]) or {chain[0].ndim, chain[-1].ndim} - {1, 2}:
        raise ShapeError("multi_dot takes matrices, and a vector at either end")
    sizes = [len(chain[0]) if chain[0].ndim == 2 else 1, *map(len, chain[1:]), math.prod(chain[-1].shape[1:])]
    best = {(at, at + 1): (0, at) for at in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for i, j in enumerate(range(length, len(chain) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        return chain[i] if j == i + 1 else product(i, best[i, j][1]) @ product(best[i, j][1], j)

    return product(0, len(chain))


def _as_square(a: Array, axes: int) -> Array:
    if (rows := math.prod(a.shape[:axes])) ** 2 != a.size:
        raise sk.linalg.LinAlgError(f"the first {axes} axes of the shape {a.shape} need as many elements as the others")
    return a.reshape(rows, rows)


def tensorinv(a: Any, ind: int = 2) -> Array:
    (a,) = as_arrays(a)
    if as_integer(ind, "ind") < 1:
        raise BadValueError(f"ind must be positive, not {ind}")
    return sk.linalg.inv(_as_square(a, ind)).reshape(a.shape[ind:] + a.shape[:ind])


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    a, b = as_arrays(a, b)
    moved = as_axes(() if axes is None else axes, a.ndim)
    a = sk.moveaxis(a, moved, range(-len(moved), 0))
    return sk.linalg.solve(_as_square(a, b.ndim), b.ravel()).reshape(a.shape[b.ndim :])
