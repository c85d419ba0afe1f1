"""What the layers ask of their arguments, and the type that they compute in."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.base.dtypes import DType
from spvkit.base.errors import BadValueError, DTypeError, ShapeError
from spvkit.base.promotion import common_type
from spvkit.ir.types import Shape
from spvkit.tensor.shapes import as_integers

_Function = TypeVar("_Function", bound=Callable[..., Array])


def on_floats(body: _Function) -> _Function:
    """The body works on at least float32, so that a narrow type is rounded only once, at the end."""

    @wraps(body)
    def function(x: Any, /, *arguments: Any, **keywords: Any) -> Array:
        dtype = float_type(tracing.traced(x).dtype)
        return sk.astype(body(widened(x, dtype), *arguments, **keywords), dtype)

    return fused("x")(cast(_Function, function))


def result_type(*operands: Any) -> DType:
    """Of the operands that are given."""
    given = [operand for operand in operands if operand is not None]
    dtype = common_type(*tracing.operand_types(given), widens_signs=True)
    if dtype.is_bool or dtype.category == "packed":
        raise DTypeError(f"a layer does not take {dtype}; cast it to a type of numbers")
    return dtype


def real_result_type(*operands: Any) -> DType:
    dtype = float_type(result_type(*operands))
    if dtype.is_complex:
        raise DTypeError(f"this layer takes real numbers, not {dtype}")
    return dtype


def widened(x: Any, dtype: DType) -> Array:
    """In the type in which values of `dtype` are summed."""
    return sk.astype(tracing.traced(x), dtype.accumulator, copy=False)


def shaped(operand: Any, shape: Shape, what: str) -> Array:
    array = tracing.traced(operand)
    if array.shape != shape:
        raise ShapeError(f"{what} must have the shape {shape}, not {array.shape}")
    return array


def per_channel(operand: Any, x: Array, what: str) -> Array:
    """A vector with an entry for each channel, shaped to broadcast against x, which is (N, C, ...)."""
    return shaped(operand, x.shape[1:2], what).reshape(x.shape[1], *[1] * (x.ndim - 2))


def per_axis(value: Any, rank: int, what: str, least: int = 1) -> tuple[int, ...]:
    """From one integer for all spatial axes, or one for each."""
    numbers = as_integers(value, what)
    if len(numbers) not in (1, rank) or min(numbers) < least:
        raise BadValueError(f"{what} must be an integer of at least {least}, or {rank} of them, not {value!r}")
    return numbers * (rank // len(numbers))


def for_each_rank(body: Callable[..., Any], *operands: str) -> list[Callable[..., Any]]:
    """The array functions for 1, 2 and 3 spatial axes. The body takes x as (N, C, ...), and they also without N."""

    def of_rank(rank: int) -> Callable[..., Any]:
        @wraps(body)
        def function(x: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if (x := tracing.traced(x)).ndim == rank + 2:
                return body(x, *arguments, **keywords)
            if x.ndim != rank + 1:
                axes = ", ".join("DHW"[-rank:] if rank > 1 else "L")
                raise ShapeError(f"the input must be (N, C, {axes}) or (C, {axes}), but has the shape {x.shape}")
            y = body(x[None], *arguments, **keywords)
            return tuple(part[0] for part in y) if isinstance(y, tuple) else y[0]

        function.__name__ = function.__qualname__ = f"{body.__name__}{rank}d"
        return fused("x", *operands)(function)

    return list(map(of_rank, (1, 2, 3)))
