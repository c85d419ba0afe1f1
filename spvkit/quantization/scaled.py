"""Block-scaled arrays: narrow values, and one scale for each block of neighbours along an axis.

The float formats are those of the OCP Microscaling (MX) specification. All is tensor code, so it fuses under jit.
"""

from __future__ import annotations

import math
from typing import Any

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.numpy.definition import fused
from spvkit.api.numpy.ranges import iota
from spvkit.base import dtypes
from spvkit.base.dtypes import DType, as_dtype
from spvkit.base.errors import BadValueError, DTypeError, ShapeError
from spvkit.kernels.conversions import format_of
from spvkit.tensor.shapes import as_integer

_PAIR, _HALF_OF_PAIR = dtypes.float4_e2m1fn_x2, dtypes.float4_e2m1fn
_MX_TYPES = (dtypes.float8_e4m3fn, dtypes.float8_e5m2, dtypes.float6_e2m3fn, dtypes.float6_e3m2fn, _HALF_OF_PAIR, _PAIR)
_TYPES = (*_MX_TYPES, dtypes.int8, dtypes.int4)
_NAN_SCALE = 0xFF


@fused("x")
def quantize(x: Any, /, dtype: Any, *, axis: int = -1, block_size: int | None = 32) -> tuple[Array, Array]:
    """`(values, scales)`: x as `dtype`, with one scale for each `block_size` neighbours along the axis.

    x holds floats of up to 32 bits. The last block may be short, and `block_size=None` makes the axis one block. For a
    float type a scale is float8_e8m0fnu: the greatest power of two not above the block's greatest magnitude, divided by
    the type's greatest power of two. Elements round to nearest even and saturate. For int8 and int4 a scale is float32:
    the greatest magnitude over 127 or 7. A block with a NaN or an infinity comes back as all NaN.
    """
    x, dtype = tracing.traced(x), as_dtype(dtype)
    if dtype not in _TYPES:
        raise DTypeError(f"quantize cannot give {dtype}; it gives {', '.join(map(str, _TYPES))}")
    if not x.dtype.is_float or x.dtype.bits > 32:
        raise DTypeError(f"quantize takes floats of up to 32 bits, not {x.dtype}; cast them to float32")
    lines = _along(sk.astype(x, sk.float32), axis)
    size = _block_size(block_size, lines.shape[-1])
    if dtype.is_integer:
        values, scales = _quantize_integers(lines, dtype, size)
    else:
        values, scales = _quantize_floats(lines, _HALF_OF_PAIR if dtype is _PAIR else dtype, size)
    return _restored(pack(values) if dtype is _PAIR else values, axis), _restored(scales, axis)


@fused("values", "scales")
def dequantize(values: Any, scales: Any, /, *, axis: int = -1, block_size: int | None = 32) -> Array:
    """Each value times its block's scale, as float32. Values are real and scales floats, of up to 32 bits."""
    values, scales = tracing.traced(values), tracing.traced(scales)
    values = unpack(values, axis=axis) if values.dtype is _PAIR else values
    if not (values.dtype.is_float or values.dtype.is_integer) or not scales.dtype.is_float:
        raise DTypeError(f"expected real values and float scales, not {values.dtype} and {scales.dtype}")
    if max(values.dtype.bits, scales.dtype.bits) > 32:
        raise DTypeError(f"values and scales have up to 32 bits, but these are {values.dtype} and {scales.dtype}")
    lines = _along(sk.astype(values, sk.float32), axis)
    length = lines.shape[-1]
    size = _block_size(block_size, length)
    shape = list(values.shape)
    shape[axis] = -(-length // size)
    if scales.shape != tuple(shape):
        blocks = f"values of shape {values.shape} in blocks of {size} along axis {axis}"
        raise ShapeError(f"{blocks} need scales of shape {tuple(shape)}, not {scales.shape}")
    scales = _along(scales, axis)
    if scales.dtype is dtypes.float8_e8m0fnu:
        # The least scale is a float32 subnormal, which a driver may take for 0. So it is applied in two steps.
        codes = sk.astype(sk.bitcast(scales, sk.uint8), sk.int32)
        lines = lines * _per_element(sk.where(codes == 0, 0.5, sk.ones((), sk.float32)), size, length)
        scales = sk.where(codes == _NAN_SCALE, math.nan, _power_of_two(sk.maximum(codes, 1)))
    return _restored(lines * _per_element(sk.astype(scales, sk.float32), size, length), axis)


@fused("x", "values", "scales")
def matmul(x: Any, values: Any, scales: Any, /, *, block_size: int | None = 32) -> Array:
    """`x @ dequantize(values, scales, axis=-2)` in x's type. The weights are decoded as they are loaded."""
    x = tracing.traced(x)
    if not x.dtype.is_float:
        raise DTypeError(f"quantized weights multiply real floats, not {x.dtype}")
    weights = dequantize(values, scales, axis=-2, block_size=block_size)
    return sk.astype(sk.matmul(x, weights), x.dtype)


@fused("x")
def pack(x: Any, /, *, axis: int = -1) -> Array:
    """Neighbours of float4_e2m1fn as float4_e2m1fn_x2, with the first of each pair in the low four bits."""
    codes = _along(sk.astype(sk.bitcast(_of_type(x, _HALF_OF_PAIR, "pack"), sk.uint4), sk.uint8), axis)
    if codes.shape[-1] % 2:
        raise ShapeError(f"{_PAIR} holds pairs, but the axis has the odd length {codes.shape[-1]}")
    return _restored(sk.bitcast(codes[..., ::2] | codes[..., 1::2] << 4, _PAIR), axis)


@fused("x")
def unpack(x: Any, /, *, axis: int = -1) -> Array:
    """The reverse of `pack`."""
    pairs = _along(sk.bitcast(_of_type(x, _PAIR, "unpack"), sk.uint8), axis)[..., None]
    codes = sk.astype(sk.where(iota(2) == 0, pairs, pairs >> 4), sk.uint4)
    return _restored(sk.bitcast(codes, _HALF_OF_PAIR).reshape(*pairs.shape[:-2], 2 * pairs.shape[-2]), axis)


def _quantize_floats(lines: Array, dtype: DType, size: int) -> tuple[Array, Array]:
    """A block's scale brings the exponent of its greatest element to the greatest that the type has."""
    magnitudes = sk.bitcast(lines, sk.int32) & 0x7FFFFFFF
    exponents = _block_maxima(magnitudes, size) >> 23
    is_finite = exponents != 0xFF
    codes = sk.maximum(exponents - math.floor(math.log2(format_of(dtype).greatest_finite)), 0)
    # A driver may take a subnormal number for 0, so that is rebuilt from its bits, at 2**126 times its size.
    fractions = sk.copysign(sk.astype(magnitudes, sk.float32), lines) * 2.0**-23
    is_subnormal, own_codes = magnitudes < 1 << 23, _per_element(codes, size, lines.shape[-1])
    powers = sk.where(is_subnormal, sk.maximum(128 - own_codes, 1), 254 - own_codes)
    scaled = sk.where(is_subnormal, fractions, lines) * _power_of_two(powers)
    values = sk.astype(sk.where(_per_element(is_finite, size, lines.shape[-1]), scaled, 0.0), dtype, saturate=True)
    return values, sk.bitcast(sk.astype(sk.where(is_finite, codes, _NAN_SCALE), sk.uint8), sk.float8_e8m0fnu)


def _quantize_integers(lines: Array, dtype: DType, size: int) -> tuple[Array, Array]:
    scales = _block_maxima(sk.abs(lines), size) / dtype.greatest
    # A block of zeros divides to NaN, which the saturating cast makes 0.
    return sk.astype(sk.round(lines / _per_element(scales, size, lines.shape[-1])), dtype, saturate=True), scales


def _power_of_two(codes: Array) -> Array:
    """For biased exponents from 1 to 254."""
    return sk.bitcast(codes << 23, sk.float32)


def _block_maxima(lines: Array, size: int) -> Array:
    *rows, length = lines.shape
    count, rest = divmod(length, size)
    whole = sk.max(lines[..., : count * size].reshape(*rows, count, size), axis=-1)
    if not rest:
        return whole
    maxima = sk.empty((*rows, count + 1), dtype=lines.dtype)
    maxima[..., :count] = whole
    maxima[..., count] = sk.max(lines[..., count * size :], axis=-1)
    return maxima


def _per_element(blocks: Array, size: int, length: int) -> Array:
    """One element for each block, repeated for the block's members."""
    *rows, count = blocks.shape
    return sk.broadcast_to(blocks[..., None], (*rows, count, size)).reshape(*rows, count * size)[..., :length]


def _block_size(block_size: int | None, length: int) -> int:
    if block_size is not None and (type(block_size) is not int or block_size < 1):
        raise BadValueError(f"block_size must be a positive integer, or None for the whole axis, not {block_size!r}")
    return max(length, 1) if block_size is None else block_size


def _along(x: Array, axis: int) -> Array:
    """With the axis last."""
    return sk.moveaxis(x, as_integer(axis, "the axis"), -1)


def _restored(lines: Array, axis: int) -> Array:
    return sk.copy(sk.moveaxis(lines, -1, axis))


def _of_type(x: Any, dtype: DType, user: str) -> Array:
    array = tracing.traced(x)
    if array.dtype is not dtype:
        raise DTypeError(f"{user} takes {dtype}, not {array.dtype}")
    return array
