"""Ops of onnxruntime's own domain, which its quantizers write."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import gather
from spvkit.base.errors import ShapeError
from spvkit.onnx.ops.convolution import average_pool, channels_first, conv, geometry, global_average_pool
from spvkit.onnx.ops.elementwise import leaky_relu
from spvkit.onnx.ops.indexing import gather_
from spvkit.onnx.ops.packed import fields
from spvkit.onnx.ops.quantized import (
    centred,
    dequantize,
    dynamic_quantize,
    matmul_integer,
    quantize,
    quantized,
    quantized_conv,
)
from spvkit.onnx.registry import chosen, importer_for, op
from spvkit.onnx.values import Value, converted, on_device, widened
from spvkit.tensor.block_formats import Packing

_FP4 = [sign * sixths / 6 for sign in (1, -1) for sixths in (0, 1 / 32, 4, 6, 2, 3, 1, 1.5)]
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
"""The values of bitsandbytes' two kinds of 4-bit code."""


def unpacked(packed: Array, bits: int, rows: tuple[int, ...], length: int) -> Array:
    """Each row is padded to whole bytes."""
    return fields(packed, chosen({2: 2, 4: 4, 8: 8}, bits, "bits")).reshape(*rows, -1)[..., :length]


@op("com.microsoft.MatMulNBits", weight_prepacked=(0,))
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    blocks = -(-K // block_size)
    if zeros is None:
        zeros = sk.full((N, blocks), 1 << bits - 1, sk.int32)
    parameters = [scales, unpacked(zeros, bits, (N,), blocks) if zeros.dtype is sk.uint8 else zeros]
    parameters = [part.reshape(N, blocks) for part in parameters]
    if groups is None:
        scale, zero = (sk.repeat(part, block_size, axis=1)[:, :K] for part in parameters)
    else:
        scale, zero = (gather_(part, groups[:K], axis=1) for part in parameters)
    product = widened(a) @ ((unpacked(b, bits, (N,), K) - widened(zero)) * widened(scale)).T
    return converted(product if bias is None else product + bias, a.dtype)


@op("spvkit.PackedMatMul")
def packed_matmul(a: Array, bias: Array | None, *parts: Array, packing: Packing, depth: int) -> Value:
    """What `prepacking` makes of MatMulNBits."""
    if a.shape[-1] != depth:
        raise ShapeError(f"the last axis of A must have the length K, which is {depth}")
    if missing := packing.shape[1] - depth:
        a = sk.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, missing)])
    return sk.nn.linear(a, sk.QuantizedArray(packing, parts), bias)


@op("com.microsoft.MatMulBnb4", training_mode=(0, 1))
def matmul_bnb4(
    a: Array, b: Array, scales: Array, *, K: int, N: int, block_size: int, quant_type: int, transB: int = 1
) -> Value:
    """The high half of a byte comes first, and blocks run on across the ends of rows."""
    levels = on_device(np.array(chosen({0: _FP4, 1: _NF4}, quant_type, "the quant_type"), np.float32))
    codes = fields(b.reshape(-1), 4)[:, ::-1].reshape(-1)[: N * K]
    weights = (gather(levels, codes) * widened(sk.repeat(scales, block_size)[: N * K])).reshape(N, K)
    return converted(widened(a) @ (weights.T if transB else weights), a.dtype)


@op("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    x: Array,
    indices: Any,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if x.dtype is sk.uint8:
        x = unpacked(x, bits, x.shape[:-1], x.shape[-1] * 8 // bits)
        rows, blocks = scales.shape[:-1], scales.shape[-1]
        zeros = sk.full((), 1 << bits - 1, sk.int32) if zeros is None else unpacked(zeros, bits, rows, blocks)
    return gather_(dequantize(x, scales, zeros, axis=quantize_axis, block_size=block_size), indices, axis=gather_axis)


@op("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Value:
    product = matmul_integer(a, b, a_zero, b_zero) * (widened(a_scale) * b_scale)
    return converted(product if bias is None else product + bias, b_scale.dtype)


@op("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Value:
    steps, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero, b_zero, bias)


@op("com.microsoft.QGemm")
def quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    sums = centred(a.T if transA else a, a_zero) @ centred(b.T if transB else b, b_zero)
    sums, factor = (sums if bias is None else sums + bias).astype(sk.float32), alpha * a_scale * b_scale
    if scale is None:
        return sums * factor
    return quantized(sums * (factor / scale), zero, a.dtype if zero is None else zero.dtype)


def _through_floats(function: Callable[..., Value], *operands: Any) -> Array:
    """The operands are triples of a tensor, a scale and a zero point, and then the last two for the result."""
    count = (len(operands) - 1) // 3
    result = function(*(dequantize(*operands[3 * at : 3 * at + 3]) for at in range(count)))
    scale, zero = operands[3 * count], operands[-1] if len(operands) > 3 * count + 1 else None
    return quantize(result, scale, sk.zeros((), operands[0].dtype) if zero is None else zero)


op("com.microsoft.QLinearAdd")(lambda *operands: _through_floats(sk.add, *operands))
op("com.microsoft.QLinearMul")(lambda *operands: _through_floats(sk.multiply, *operands))
op("com.microsoft.QLinearSigmoid")(lambda *operands: _through_floats(sk.nn.sigmoid, *operands))


@op("com.microsoft.QLinearLeakyRelu")
def quantized_leaky_relu(*operands: Array, alpha: float = 0.01) -> Array:
    return _through_floats(lambda x: leaky_relu(x, alpha=alpha), *operands)


@op("com.microsoft.QLinearSoftmax")
def quantized_softmax(*operands: Array, opset: int, axis: int = -1) -> Array:
    softmax = importer_for("Softmax", opset)
    assert softmax
    return _through_floats(lambda x: softmax.function(x, axis=axis), *operands)


@op("com.microsoft.QLinearConcat")
def quantized_concat(scale: Array, zero: Array, *operands: Array, axis: int) -> Array:
    return _through_floats(lambda *parts: sk.concat(parts, axis=axis), *operands, scale, zero)


@op("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_average_pool(*operands: Array, channels_last: int = 0) -> Array:
    return _through_floats(channels_first(global_average_pool, channels_last), *operands)


@op("com.microsoft.QLinearAveragePool", forwards_to=[average_pool, geometry])
def quantized_average_pool(*operands: Array, channels_last: int = 0, **attributes: Any) -> Array:
    pool = channels_first(lambda x: average_pool(x, **attributes), channels_last)
    return _through_floats(pool, *operands)


@op("com.microsoft.QLinearWhere")
def quantized_where(condition: Array, *operands: Array) -> Array:
    return _through_floats(lambda x, y: sk.where(condition, x, y), *operands)


@op("com.microsoft.QLinearConv", forwards_to=[conv, geometry])
def quantized_conv_in_either_layout(x: Array, *operands: Array, channels_last: int = 0, **attributes: Any) -> Value:
    return channels_first(lambda x: quantized_conv(x, *operands, **attributes), channels_last)(x)
