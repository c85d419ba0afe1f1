"""Which frequency each term of a transform stands for."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import BadValueError, DTypeError
from spvkit.tensor.shapes import as_axes, as_integer


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """In cycles for each unit of `d`, the distance between samples."""
    n, dtype = _checked(n, d, dtype)
    return _frequencies(iota(n, device=device), n, (n + 1) // 2, float(n) * d, dtype)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    n, dtype = _checked(n, d, dtype)
    return _frequencies(iota(n // 2 + 1, device=device), n, n, float(n) * d, dtype)


def _checked(n: Any, d: Any, dtype: Any) -> tuple[int, DType]:
    count, real = as_integer(n, "n"), as_dtype(float if dtype is None else dtype)
    if count < 1 or (not isinstance(d, Array) and d == 0):
        raise BadValueError(f"frequencies need at least one sample and a spacing other than 0, not n={n} and d={d}")
    if not real.is_float:
        raise DTypeError(f"frequencies are real floating-point numbers, not {real}")
    return count, real


@fused("terms", "n", "first_negative", "duration")
def _frequencies(terms: Array, n: Any, first_negative: Any, duration: Any, dtype: DType) -> Array:
    cycles = sk.astype(sk.where(terms < first_negative, terms, terms - n), dtype.accumulator)
    return sk.astype(cycles / duration, dtype)


def fftshift(x: Any, /, axes: Any = None) -> Array:
    """Moves the zero frequency to the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: Any, /, axes: Any = None) -> Array:
    return _shifted(x, axes, -1)


def _shifted(x: Any, axes: Any, direction: int) -> Array:
    (array,) = as_arrays(x)
    chosen = as_axes(axes, array.ndim)
    return sk.roll(array, tuple(direction * (array.shape[axis] // 2) for axis in chosen), axis=chosen)
