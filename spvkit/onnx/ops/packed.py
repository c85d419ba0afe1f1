"""Weights that are packed as fields of bytes: the GGUF formats with 32 elements in a block."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import spvkit as sk
from spvkit.api.array import Array
from spvkit.api.indexing import gather
from spvkit.onnx.registry import chosen, op
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import Value, converted, on_device

_NON_LINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def fields(packed: Array, bits: int) -> Array:
    """Along a new last axis, the fields of each byte, lowest first."""
    return converted(packed, sk.int32)[..., None] >> sk.arange(8 // bits) * bits & (1 << bits) - 1


def _half(blocks: Array, at: int = 0) -> Array:
    low, high = (blocks[:, byte : byte + 1].astype(sk.uint16) for byte in (at, at + 1))
    return sk.bitcast(high << 8 | low, sk.float16).astype(sk.float32)


def _nibbles(blocks: Array) -> Array:
    """The last 16 bytes hold the first half of the block in their low bits, and the second in their high."""
    return fields(blocks[:, -16:], 4).mT.reshape(len(blocks), 32)


def _five_bits(blocks: Array) -> Array:
    return _nibbles(blocks) | fields(blocks[:, -20:-16], 1).reshape(len(blocks), 32) << 4


def _signed_bytes(blocks: Array) -> Array:
    return _half(blocks) * sk.bitcast(blocks[:, -32:], sk.int8)


def _microscaled(blocks: Array) -> Array:
    values = sk.bitcast(_nibbles(blocks).astype(sk.uint4), sk.float4_e2m1fn).astype(sk.float32)
    return values * sk.bitcast(blocks[:, :1], sk.float8_e8m0fnu).astype(sk.float32)


_FORMATS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "gguf:q4_0": (18, lambda blocks: _half(blocks) * (_nibbles(blocks) - 8)),
    "gguf:q4_1": (20, lambda blocks: _half(blocks) * _nibbles(blocks) + _half(blocks, 2)),
    "gguf:q5_0": (22, lambda blocks: _half(blocks) * (_five_bits(blocks) - 16)),
    "gguf:q5_1": (24, lambda blocks: _half(blocks) * _five_bits(blocks) + _half(blocks, 2)),
    "gguf:q8_0": (34, _signed_bytes),
    "gguf:q8_1": (36, _signed_bytes),
    "gguf:iq4_nl": (18, lambda b: _half(b) * gather(on_device(np.array(_NON_LINEAR_LEVELS, np.float32)), _nibbles(b))),
    "gguf:mxfp4": (17, _microscaled),
}
"""The bytes in a block, and its decoder."""


@op("DequantizePacked")
def dequantize_packed(x: Array, *, format: str, shape: list[int], output_dtype: int = 1) -> Value:
    size, decode = chosen(_FORMATS, format, "the format")
    return converted(decode(x.reshape(-1, size)).reshape(shape), element_type(output_dtype))
