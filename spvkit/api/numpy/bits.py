"""Functions of the bits of integers and floats."""

from __future__ import annotations

from functools import partial
from typing import Any

import spvkit as sk
from spvkit import lang as sl
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.kernel.kernel import kernel
from spvkit.api.numpy.creation import as_arrays
from spvkit.api.numpy.definition import fused, ufunc
from spvkit.api.numpy.dtype_functions import float_type
from spvkit.api.numpy.manipulation import as_axis
from spvkit.api.numpy.scans import exponent_field, scaled
from spvkit.base.dtypes import BY_NAME, DType
from spvkit.base.errors import BadValueError, DTypeError
from spvkit.ir import scalar_ops as ops
from spvkit.ir.opdef import require
from spvkit.tensor.shapes import as_integer


def _magnitudes(function: str, *operands: Any) -> tuple[list[Array], DType]:
    """Unsigned, so that the least integer has one too; and the operands' common type."""
    if (dtype := sk.result_type(*operands)).part.is_float:
        raise DTypeError(f"{function} takes integers, not {dtype}")
    unsigned = sk.uint64 if dtype.bits == 64 else sk.uint32
    return [sk.astype(sk.abs(sk.astype(x, dtype.accumulator)), unsigned) for x in operands], dtype


@ufunc
@fused("x")
def bitwise_count(x: Any, /) -> Array:
    (bits,), _ = _magnitudes("bitwise_count", x)
    return sk.astype(tracing.map_elements(ops.BIT_COUNT, [bits], [bits.dtype], bits.dtype), sk.uint8)


@kernel
def _euclid(x: Any, y: Any, out: Any) -> None:
    i = sl.global_id(0)
    a, b = x[i], y[i]
    while b != 0:
        a, b = b, a % b
    out[i] = a


@composite("array.gcd")
def _common_divisors(a: Array, b: Array) -> Array:
    require(a.shape == b.shape == (a.size,), "needs two vectors of one length")
    _euclid(a, b, out := sk.empty_like(a), threads=a.size)
    return out


def _gcd(a: Array, b: Array) -> Array:
    a, b = sk.broadcast_arrays(a, b)
    return _common_divisors(a.ravel(), b.ravel()).reshape(a.shape)


@ufunc
@fused("x1", "x2")
def gcd(x1: Any, x2: Any, /) -> Array:
    (a, b), dtype = _magnitudes("gcd", x1, x2)
    return sk.astype(_gcd(a, b), dtype)


@ufunc
@fused("x1", "x2")
def lcm(x1: Any, x2: Any, /) -> Array:
    (a, b), dtype = _magnitudes("lcm", x1, x2)
    return sk.astype(a // sk.maximum(_gcd(a, b), 1) * b, dtype)


def _shifts(bitorder: str) -> Array:
    if bitorder not in ("big", "little"):
        raise BadValueError(f'bitorder is "big" or "little", not {bitorder!r}')
    return sk.arange(8, dtype=sk.uint32)[:: -1 if bitorder == "big" else 1]


def _lines(x: Any, axis: int | None) -> tuple[Array, int]:
    (array,) = as_arrays(x)
    array = array.ravel() if axis is None else sk.atleast_1d(array)
    return sk.moveaxis(array, axis := as_axis(axis or 0, array.ndim), -1), axis


@fused("x")
def packbits(x: Any, /, axis: int | None = None, bitorder: str = "big") -> Array:
    lines, axis = _lines(x, axis)
    if lines.dtype.part.is_float:
        raise DTypeError(f"packbits takes integers or truth values, not {lines.dtype}")
    *outer, length = lines.shape
    bits = sk.pad(lines != 0, [(0, 0)] * len(outer) + [(0, -length % 8)]).reshape(*outer, -(-length // 8), 8)
    return sk.moveaxis(sk.astype(sk.sum(bits << _shifts(bitorder), -1, sk.uint32), sk.uint8), -1, axis)


@fused("x")
def unpackbits(x: Any, /, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Array:
    lines, axis = _lines(x, axis)
    if lines.dtype is not sk.uint8:
        raise DTypeError(f"unpackbits takes uint8, not {lines.dtype}")
    *outer, length = lines.shape
    count = 8 * length if count is None else as_integer(count, "the count")
    if count < -8 * length:
        raise BadValueError(f"{-count} bits cannot be left out of {8 * length}")
    bits = sk.astype(lines[..., None] >> _shifts(bitorder) & 1, sk.uint8).reshape(*outer, 8 * length)
    return sk.moveaxis(sk.pad(bits[..., :count], [(0, 0)] * len(outer) + [(0, max(count - 8 * length, 0))]), -1, axis)


def _as_real(x: Any, function: str) -> tuple[Array, DType]:
    """In the type of arithmetic; and the result's type."""
    if (dtype := float_type(tracing.traced(x).dtype)).is_complex:
        raise DTypeError(f"{function} does not take {dtype}")
    return sk.astype(x, dtype.accumulator), dtype


def _split(x: Array) -> tuple[Array, Array]:
    """From the bits, since a driver may flush a subnormal. Its fraction, read as an integer, is a normal float."""
    assert x.dtype.format
    bias, width, integer = x.dtype.format.bias, x.dtype.format.mantissa_bits, BY_NAME[f"int{x.dtype.bits}"]
    is_small = exponent_field(x) == 0
    normal = sk.where(is_small, sk.copysign(sk.astype(sk.bitcast(x, integer) & (1 << width) - 1, x.dtype), x), x)
    has_exponent = sk.isfinite(normal) & (normal != 0)
    own = sk.where(has_exponent, exponent_field(normal) - (bias - 1), 0)
    return scaled(normal, -own), sk.where(is_small & has_exponent, own + (1 - bias - width), own)


def _as_product(value: Array, x: Array, exponent: Array) -> Array:
    """For a value that is x * 2**exponent, made from the bits."""
    return tracing.differentiated_as(value, lambda: x * scaled(sk.ones((), x.dtype), exponent))


@partial(ufunc, nout=2)
@fused("x")
def frexp(x: Any, /) -> tuple[Array, Array]:
    wide, dtype = _as_real(x, "frexp")
    fraction, exponent = _split(wide)
    return sk.astype(_as_product(fraction, wide, -exponent), dtype), exponent


@ufunc
@fused("x1", "x2")
def ldexp(x1: Any, x2: Any, /) -> Array:
    if (power := tracing.traced(x2)).dtype.part.is_float:
        raise DTypeError(f"the exponent of ldexp must be an integer, not {power.dtype}")
    wide, dtype = _as_real(x1, "ldexp")
    fraction, exponent = _split(wide)
    power = sk.astype(power, sk.int16, saturate=True)
    return sk.astype(_as_product(scaled(fraction, exponent + power), wide, power), dtype)


@partial(ufunc, nout=2)
@fused("x")
def modf(x: Any, /) -> tuple[Array, Array]:
    wide, dtype = _as_real(x, "modf")
    fraction = sk.copysign(sk.where(sk.isinf(wide), 0, wide - sk.trunc(wide)), wide)
    return sk.astype(fraction, dtype), sk.astype(sk.trunc(wide), dtype)


@ufunc
@fused("x")
def spacing(x: Any, /) -> Array:
    x = sk.astype(x, _as_real(x, "spacing")[1])
    return sk.subtract(sk.nextafter(x, sk.where(x < 0, -sk.inf, sk.inf)), x)
