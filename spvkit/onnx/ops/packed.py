"""Weights that are packed as fields of bytes: the GGUF formats that need no codebook of vectors."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.gathering import gather
from spvkit.api.numpy.ranges import iota
from spvkit.onnx.registry import op
from spvkit.onnx.tensors import element_type
from spvkit.onnx.values import Value, converted, on_device

_NON_LINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def fields(packed: Array, bits: int) -> Array:
    """Along a new last axis, the fields of each byte, lowest first."""
    return packed.astype(sk.int32)[..., None] >> iota(8 // bits) * bits & (1 << bits) - 1


def _half(blocks: Array, at: int = 0) -> Array:
    low, high = (blocks[:, byte : byte + 1].astype(sk.uint16) for byte in (at, at + 1))
    return sk.bitcast(high << 8 | low, sk.float16).astype(sk.float32)


def _planes(packed: Array, bits: int, run: int) -> Array:
    """For each run of bytes: the lowest field of every byte, then the next field of every byte, and so on."""
    count, width = packed.shape
    return fields(packed.reshape(count, width // run, run), bits).mT.reshape(count, width * 8 // bits)


def _nibbles(blocks: Array) -> Array:
    return _planes(blocks[:, -16:], 4, 16)


def _five_bits(blocks: Array) -> Array:
    return _nibbles(blocks) | _planes(blocks[:, -20:-16], 1, 1) << 4


def _signed_bytes(blocks: Array) -> Array:
    return _half(blocks) * sk.bitcast(blocks[:, -32:], sk.int8)


def _microscaled(blocks: Array) -> Array:
    values = sk.bitcast(_nibbles(blocks).astype(sk.uint4), sk.float4_e2m1fn).astype(sk.float32)
    return values * sk.bitcast(blocks[:, :1], sk.float8_e8m0fnu).astype(sk.float32)


def _in_groups(steps: Array, scales: Array, offsets: Array | None = None) -> Array:
    """A block of 256 elements has a scale, and perhaps an offset, for each group of 16 or 32."""
    values = steps.reshape(*scales.shape, 256 // scales.shape[1]) * scales[..., None]
    return values if offsets is None else values - offsets[..., None]


def _q2_k(blocks: Array) -> Array:
    pairs = fields(blocks[:, :16], 4)
    scales, offsets = _half(blocks, 80) * pairs[..., 0], _half(blocks, 82) * pairs[..., 1]
    return _in_groups(_planes(blocks[:, 16:80], 2, 32), scales, offsets)


def _q3_k(blocks: Array) -> Array:
    scales = _planes(blocks[:, 96:104], 4, 8) + 16 * _planes(blocks[:, 104:108], 2, 4) - 32
    steps = _planes(blocks[:, 32:96], 2, 32) + 4 * _planes(blocks[:, :32], 1, 32) - 4
    return _in_groups(steps, _half(blocks, 108) * scales)


def _q4_k(blocks: Array, fifth_bits: Array | int = 0) -> Array:
    """Twelve bytes hold eight scales and eight offsets, of six bits each."""
    head, tail = blocks[:, 4:12].astype(sk.int32), _planes(blocks[:, 12:16], 4, 4)
    sixes = sk.concat([part.reshape(len(blocks), 2, 4) for part in (head & 63, tail + 16 * (head >> 6))], axis=2)
    steps = _planes(blocks[:, -128:], 4, 32) + 16 * fifth_bits
    return _in_groups(steps, _half(blocks) * sixes[:, 0], _half(blocks, 2) * sixes[:, 1])


def _q6_k(blocks: Array) -> Array:
    steps = _planes(blocks[:, :128], 4, 64) + 16 * _planes(blocks[:, 128:192], 2, 32) - 32
    return _in_groups(steps, _half(blocks, 208) * sk.bitcast(blocks[:, 192:208], sk.int8))


_FORMATS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "gguf:q4_0": (18, lambda blocks: _half(blocks) * (_nibbles(blocks) - 8)),
    "gguf:q4_1": (20, lambda blocks: _half(blocks) * _nibbles(blocks) + _half(blocks, 2)),
    "gguf:q5_0": (22, lambda blocks: _half(blocks) * (_five_bits(blocks) - 16)),
    "gguf:q5_1": (24, lambda blocks: _half(blocks) * _five_bits(blocks) + _half(blocks, 2)),
    "gguf:q8_0": (34, _signed_bytes),
    "gguf:q8_1": (36, _signed_bytes),
    "gguf:q2_k": (84, _q2_k),
    "gguf:q3_k": (110, _q3_k),
    "gguf:q4_k": (144, _q4_k),
    "gguf:q5_k": (176, lambda blocks: _q4_k(blocks, _planes(blocks[:, 16:48], 1, 32))),
    "gguf:q6_k": (210, _q6_k),
    "gguf:iq4_nl": (18, lambda b: _half(b) * gather(on_device(np.array(_NON_LINEAR_LEVELS, np.float32)), _nibbles(b))),
    "gguf:mxfp4": (17, _microscaled),
}
"""The bytes in a block, and its decoder."""


@op("DequantizePacked", format=_FORMATS)
def dequantize_packed(x: Array, *, format: str, shape: list[int], output_dtype: int = 1) -> Value:
    size, decode = _FORMATS[format]
    return converted(decode(x.reshape(-1, size)).reshape(shape), element_type(output_dtype))
