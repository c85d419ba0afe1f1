"""What all the algorithms share: they work on a contiguous (matrices, rows, columns) array, and fail alike."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any, TypeVar, cast

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.checks import in_range, report
from spvkit.api.numpy.definition import at_once, fused
from spvkit.api.numpy.dtype_functions import as_inexact
from spvkit.api.numpy.ranges import iota
from spvkit.api.numpy.reductions import reduce
from spvkit.ir.opdef import require
from spvkit.ir.report_ops import LinAlgError
from spvkit.ir.scalar_ops import MAXIMUM
from spvkit.ir.types import TensorType
from spvkit.kernels.factorizations.numbers import bits_type, format_of
from spvkit.kernels.factorizations.tiles import is_worth_blocking
from spvkit.tensor.trace import active_trace

_Function = TypeVar("_Function", bound=Callable[..., Any])


def require_matrices(x: Array, name: str, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise LinAlgError(f"{name} takes {'square ' * square}matrices, not an array of shape {x.shape}")


def as_matrices(x: Any, name: str, square: bool = False) -> Array:
    (a,) = as_inexact(x)
    require_matrices(a, name, square)
    return a


def require_stack(a: Array | TensorType, square: bool = True) -> None:
    """What the kernels of a composite rely on."""
    part = (a.dtype if isinstance(a, Array) else a.element).part
    require(len(a.shape) == 3 and a.size and part in (sk.float32, sk.float64), "needs a stack of matrices of floats")
    require(not square or a.shape[1] == a.shape[2], "needs square matrices")


def require_system(a: TensorType, b: TensorType) -> None:
    require_stack(a)
    require_stack(b, square=False)
    require(a.element is b.element and a.shape[:2] == b.shape[:2], "needs right-hand sides that fit the matrices")


def may_be_blocked(function: _Function) -> _Function:
    """For a composite that has a blocked schedule, which it can get only in a trace. Small matrices are spared one."""
    parameters = inspect.signature(function).parameters.values()
    traced = at_once(function, [each.name for each in parameters if each.kind is each.KEYWORD_ONLY])

    @wraps(function)
    def call(*operands: Array, **attributes: Any) -> Any:
        if active_trace() or not is_worth_blocking(operands, operands[0].storage.device.target):
            return function(*operands, **attributes)
        return traced.run(operands, attributes)

    return cast(_Function, call)


def raise_where(failed: Array, batch: tuple[int, ...], problem: str) -> None:
    """Waits for a flag of each matrix. In a trace the device tests them."""
    if not active_trace():
        if (places := np.argwhere(np.asarray(failed).reshape(batch))).shape[0]:
            raise LinAlgError(problem + (f" (at {places[0].tolist()} of the stack)" if batch else ""))
    elif batch:
        before, after = (" (at [", "] of the stack)") if len(batch) == 1 else (" (at matrix ", " of the stack)")
        report(sk.where(failed != 0, iota(len(failed)), -1), "linalg", problem + before, after)
    else:
        in_range(sk.astype(failed != 0, sk.int32), 0, 1, "linalg", problem)


def stacked(x: Array) -> Array:
    return x.reshape(prod(x.shape[:-2]), *x.shape[-2:])


def unstacked(x: Array, batch: tuple[int, ...]) -> Array:
    return x.reshape((*batch, *x.shape[1:]))


def blank(like: Array, *shape: int, dtype: Any = None) -> Array:
    """An array of this shape for each matrix, which a kernel will fill."""
    return sk.empty((len(like), *shape), dtype or like.dtype, device=like.device)


def zeros(like: Array, *shape: int, dtype: Any = None) -> Array:
    return sk.zeros((len(like), *shape), dtype or like.dtype, device=like.device)


def identities(like: Array, rows: int, columns: int) -> Array:
    one = sk.eye(rows, columns, dtype=like.dtype, device=like.device)
    return sk.copy(sk.broadcast_to(one, (*like.shape[:-2], rows, columns)))


def binary_scale(x: Array, axis: Any) -> tuple[Array, Array]:
    """The largest part along the axes, and a power of two near it whose reciprocal is normal too."""
    parts = sk.maximum(abs(x.real), abs(x.imag)) if x.dtype.is_complex else abs(x)
    largest, form = reduce(MAXIMUM, parts, axis, keepdims=True), format_of(x.dtype)
    field = sk.clip(sk.bitcast(largest, bits_type(x.dtype)) >> form.mantissa_bits, 1, 2 * form.bias - 1)
    return largest, sk.bitcast(field << form.mantissa_bits, largest.dtype)


@fused("a")
def normalized(a: Array) -> tuple[Array, Array]:
    """Each matrix with its largest entry near 1, and the factor that undoes that.

    A matrix that is not finite becomes zeros with a factor of NaN, so no iteration ever meets such a number.
    """
    largest, scale = binary_scale(a, (1, 2))
    is_finite = sk.isfinite(largest)
    return sk.where(is_finite, a * (1 / scale), 0), sk.where(is_finite, scale, sk.nan).reshape(-1)
