"""Linear quantization, and the ops on quantized integers."""

from __future__ import annotations

from typing import Any

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.manipulation import as_axis
from spvkit.base.dtypes import DType
from spvkit.onnx.ops.convolution import conv, geometry
from spvkit.onnx.ops.shapes import sliced
from spvkit.onnx.registry import op
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import Value, along, converted, widened


def broadcastable(parameter: Array, x: Array, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, which is for the whole tensor, each slice along the axis, or each block along it."""
    if parameter.size == 1:
        return parameter.reshape(())
    if not block_size:
        return along(parameter, as_axis(axis, x.ndim), x.ndim)
    return sliced(sk.repeat(parameter, block_size, axis=axis), axis, slice(x.shape[axis]))


def quantized(scaled: Array, zero: Array | None, dtype: DType, saturate: int = 1) -> Array:
    if dtype.is_integer:
        scaled = sk.round(widened(scaled))
    shifted = scaled if zero is None else widened(scaled) + zero.astype(sk.float32)
    return sk.astype(shifted, dtype, saturate=bool(saturate) or dtype.is_integer)


def centred(x: Array, zero: Array | None) -> Array:
    wide: Array = converted(x, sk.int32 if x.dtype.is_integer else sk.float32)
    return wide if zero is None else wide - converted(zero, wide.dtype)


@op("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = zero.dtype if zero is not None else element_type(output_dtype) if output_dtype else sk.uint8
    working = scale.dtype if scale.dtype.bits >= 16 and scale.dtype.is_float else sk.float32
    working = element_type(precision) if precision else working
    scaled = converted(x, working) / converted(broadcastable(scale, x, axis, block_size), working)
    return quantized(scaled, None if zero is None else broadcastable(zero, x, axis, block_size), dtype, saturate)


@op("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    steps = centred(x, None if zero is None else broadcastable(zero, x, axis, block_size)).astype(sk.float32)
    values = steps * widened(broadcastable(scale, x, axis, block_size))
    return converted(values, element_type(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> list[Array]:
    least, greatest = sk.minimum(sk.min(x), 0), sk.maximum(sk.max(x), 0)
    scale = sk.where(least == greatest, 1, (greatest - least) / 255)
    zero = quantized(-least / scale, None, sk.uint8)
    return [quantize(x, scale, zero), scale, zero]


def by_row(parameter: Array | None) -> Array | None:
    """Of a product's left operand. That of the right is by column, and so broadcasts as it is."""
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 and parameter.size > 1 else parameter


@op("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    return centred(a, by_row(a_zero)) @ centred(b, b_zero)


@op("QLinearMatMul")
def quantized_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, scale: Array, zero: Array
) -> Array:
    factor = widened(by_row(a_scale)) * widened(b_scale) / widened(by_row(scale))
    return quantized(matmul_integer(a, b, a_zero, b_zero) * factor, by_row(zero), zero.dtype)


@op("ConvInteger", forwards_to=[conv, geometry])
def conv_integer(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **attributes: Any
) -> Array:
    weights = centred(w, None if w_zero is None else broadcastable(w_zero, w, 0))
    return conv(centred(x, x_zero), weights, **attributes)


@op("QLinearConv", forwards_to=[conv, geometry])
def quantized_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero: Array,
    bias: Array | None = None,
    **attributes: Any,
) -> Array:
    sums = conv_integer(x, w, x_zero, w_zero, **attributes)
    sums = sums if bias is None else sums + along(bias, 1, sums.ndim)
    return quantized(sums * (x_scale * broadcastable(w_scale, sums, 1) / scale), zero, zero.dtype)
