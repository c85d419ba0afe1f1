"""Changes of element type."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.base.dtypes import DType
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import Value, converted, dtype_of, on_device

_MANTISSA_BITS = 23
_ROUNDING_OFFSETS = {"up": (1 << _MANTISSA_BITS) - 1, "nearest": 1 << _MANTISSA_BITS - 1, "down": 0}
_NAN_EXPONENT = 255


def cast_to(x: Value, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Value:
    if dtype_of(x) is dtype or (dtype.in_numpy and dtype_of(x).in_numpy):
        return converted(x, dtype)
    if dtype is sk.float8_e8m0fnu:
        return _power_of_two(on_device(x), saturate, round_mode)
    return sk.astype(on_device(x), dtype, saturate=bool(saturate) and dtype.is_float and dtype.bits == 8)


def _power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    """The type is float32's exponent field, and the mantissa's carry rounds it."""
    bits = sk.bitcast(converted(x, sk.float32), sk.uint32) & 0x7FFFFFFF
    exponent = (bits + chosen(_ROUNDING_OFFSETS, round_mode, "the round_mode")) >> _MANTISSA_BITS
    exponent = sk.where(bits <= 1 << _MANTISSA_BITS - 1, 0, sk.minimum(exponent, _NAN_EXPONENT - bool(saturate)))
    is_nan = bits > _NAN_EXPONENT << _MANTISSA_BITS
    return sk.bitcast(sk.where(is_nan, _NAN_EXPONENT, exponent).astype(sk.uint8), sk.float8_e8m0fnu)


@op("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast_to(x, element_type(to), saturate, round_mode)


@op("CastLike")
def cast_like(x: Value, target: Any, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast_to(x, dtype_of(target), saturate, round_mode)


@op("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = element_type(to)
    if x.dtype.is_bool or dtype.is_bool:
        # A bool is a byte of 0 or 1.
        return sk.bitcast(x.astype(sk.uint8), dtype) if not dtype.is_bool else x.astype(sk.bool)
    return sk.bitcast(x, dtype)
