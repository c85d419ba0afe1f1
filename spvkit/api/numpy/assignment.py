"""Writing to arrays. The value is computed in full first, so it may overlap its target."""

from __future__ import annotations

from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.arguments import array_dtype, require_writable
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.elementwise import check_power
from spvkit.base.dtypes import DType
from spvkit.base.errors import ArgumentError, DTypeError, ShapeError
from spvkit.ir.core import Value


def assign(target: Array, value: Any) -> None:
    """Casts and broadcasts the value, as NumPy's assignment does."""
    require_writable(target, "the array")
    if isinstance(value, list | tuple | range | np.ndarray):
        value = sk.asarray(value, target.dtype, device=target.device)
    if not (isinstance(value, Array) and _place(value) == _place(target)):
        _assign(target, value)


def _place(x: Array) -> tuple[Any, ...]:
    return x.storage, x.dtype, x.layout


def _in_place(target: Array, other: Any, function: str) -> Array:
    """An operator such as +=."""
    require_writable(target, "the array")
    if function == "pow":
        check_power(target, other)
    _update(target, other, function)
    return target


@fused("target", "value")
def _assign(target: Any, value: Any) -> None:
    while isinstance(value, Array) and value.ndim > target.ndim and value.shape[0] == 1:
        value = value[0]
    target = tracing.writable(target)
    target.storage.write(target.layout, assigned(value, target.dtype, target.shape))


def assigned(value: Any, dtype: DType, shape: tuple[int, ...]) -> Value:
    """Cast and broadcast. NumPy drops an imaginary part with a warning, which a cached trace could not repeat."""
    if not dtype.is_complex and any(own.is_complex for owns in tracing.operand_types([value]) for own in owns):
        raise DTypeError(f"complex values would lose their imaginary part as {dtype}; take their .real")
    return tracing.tensor(value, dtype, shape)


@fused("target", "other")
def _update(target: Array, other: Any, function: str) -> None:
    store(target, getattr(sk, function)(target, other), function)


def store(target: Any, result: Any, function: str) -> None:
    """For += and `out=`, which refuse to change the kind of number or the shape."""
    if not isinstance(target, Array | np.ndarray):
        raise ArgumentError(f"out must be an array, not {type(target).__name__}")
    if not isinstance(result, Array):
        raise ArgumentError(f"{function} does not give one array, so it takes no out")
    dtype = array_dtype(target, "out")
    if not sk.can_cast(result.dtype, dtype, "same_kind"):
        raise DTypeError(
            f"the result of {function} is {result.dtype}, which cannot be stored in place in {target.dtype}"
        )
    if result.shape != target.shape:
        raise ShapeError(f"the result of {function} has the shape {result.shape}, but its target has {target.shape}")
    if isinstance(target, Array):
        require_writable(target, "out")
    _assign(target, result)
