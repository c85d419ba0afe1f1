"""Repacks the constant weights of `MatMulNBits` when a model is read, so that it runs as a `QuantizedArray` does."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from spvkit.onnx.values import Host
from spvkit.quantization.repacking import from_integers
from spvkit.tensor.block_formats import FORMATS, PANEL, Packing, integer_format

if TYPE_CHECKING:
    from spvkit.onnx.graph import Node


def prepacked(nodes: Sequence[Node], arrays: dict[str, Host], inputs: Collection[str]) -> list[Node]:
    """Adds the words to the arrays. One that is also an input may be replaced in a call, so it is no constant."""

    def is_constant(node: Node) -> bool:
        weights = [name for name in node.inputs[1:4] if name]
        is_in_order = len(node.inputs) > 2 and all(node.inputs[:3]) and not any(node.inputs[4:5])
        return is_in_order and all(name in arrays and name not in inputs for name in weights)

    return [
        _prepacked(node, arrays) if node.op == "com.microsoft.MatMulNBits" and is_constant(node) else node
        for node in nodes
    ]


def _prepacked(node: Node, arrays: dict[str, Host]) -> Node:
    """What does not fit a format is left to the general importer, which also reports what is malformed."""
    a, *names, _, bias = (*node.inputs, "", "", "")[:6]
    codes, scales, zeros = arrays[names[0]], arrays[names[1]], arrays.get(names[2])
    sizes = [node.attributes.get(name, 4 * (name == "bits")) for name in ("N", "K", "block_size", "bits")]
    rows, depth, group, bits = sizes
    format = integer_format(bits, group, zeros is not None)
    if node.lacks or node.call or format not in FORMATS or not all(type(n) is int and n > 0 for n in sizes):
        return node
    groups, block = -(-depth // group), FORMATS[format].block
    if codes.dtype != np.uint8 or (codes.size, scales.size) != (rows * groups * group * bits // 8, rows * groups):
        return node
    if zeros is not None and zeros.size != rows * (-(-groups * bits // 8) if zeros.dtype == np.uint8 else groups):
        return node
    packing = Packing(format, (rows, depth + -depth % block))

    def repack(own: range) -> Host:
        def taken(array: Host) -> Host:
            return array.reshape(rows, -1)[own.start : own.stop]

        def in_blocks(array: Host) -> Host:
            """A group of 16 may be half a block."""
            array = np.pad(array.reshape(len(own), groups, -1), ((0, 0), (0, -groups % (block // group)), (0, 0)))
            return array.reshape(len(own), packing.shape[1] // block, -1)

        numbers = taken(scales).astype(np.float32)
        if zeros is not None:
            points = taken(zeros)
            if points.dtype == np.uint8:
                points = (points[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1).reshape(len(own), -1)
            numbers = np.stack([numbers, -numbers * points[:, :groups].astype(np.float32)], axis=-1)
        return from_integers(in_blocks(taken(codes)), in_blocks(numbers), format).view(np.int32)

    parts = {f"\0{names} {sizes} {own}": own for own in packing.part_rows()}
    for name, own in parts.items():
        if name not in arrays:
            arrays[name] = words = np.empty(packing.words_shape(len(own)), np.int32)
            for chunk in packing.chunks(own):
                first = (chunk.start - own.start) // PANEL
                words[first : first + -(-len(chunk) // PANEL)] = repack(chunk)
    attributes = {"packing": packing, "depth": depth}
    return replace(node, op="spvkit.PackedMatMul", inputs=(a, bias, *parts), attributes=attributes)
