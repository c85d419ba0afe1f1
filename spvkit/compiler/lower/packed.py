"""The schedules of a product with packed weights."""

from __future__ import annotations

from spvkit.base.dtypes import float32
from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.rules import RULES
from spvkit.compiler.lower.strided import HandKernel, Strided
from spvkit.ir.lengths import typical
from spvkit.kernels.packed_weights import unpack
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.tensor.block_formats import FORMATS, PANEL, UNIT, rounded_weights
from spvkit.tensor.layout import strided
from spvkit.tensor.primitives import CONTRACT_PACKED, MATMUL

_MOST_DEPTH = 1 << 19
"""An invocation loops over all of it, within the iterations that some drivers allow."""
_MOST_GPU_VECTORS = 16
_LEAST_TO_UNPACK = 64
"""In vectors. A matmul's tiles decode each weight once for so many, and more slowly than a kernel of its own does."""
_MOST_UNPACKED_BYTES = 1 << 27


def _in_registers(work: OpWork, _: None) -> list[Strided]:
    builder = work.builder
    return [Strided.of(builder(CONTRACT_PACKED, *map(builder.value, work.operands), **work.attributes))]


def _suits_registers(work: OpWork) -> bool:
    count, depth = work.operands[0].shape
    is_few = work.family != "gpu" or typical(count) <= _MOST_GPU_VECTORS
    return is_few and depth <= _MOST_DEPTH and all(each.layout.size for each in work.operands)


def _unpacked_first(work: OpWork, _: None) -> list[Strided]:
    builder, (x, words), form = work.builder, work.operands, FORMATS[work.attributes["format"]]
    (panels, blocks), depth = words.shape[:2], x.shape[1]
    flat, out = (
        builder.reshape(builder.dense(words), (words.layout.size,)),
        builder.empty(x.dtype, (panels * PANEL * depth,)),
    )
    threads = panels * PANEL * depth // UNIT, 1, 1
    (out,) = builder.launch(HandKernel(unpack, 128), flat, out, panels, blocks, form, threads=threads)
    return [RULES[MATMUL](builder, x, Strided(out.base, strided((depth, panels * PANEL), (1, depth))), float32)]


def _suits_unpacking(work: OpWork) -> bool:
    """Without matrix units, the multiply-adds hide the decoding."""
    (x, words), form = work.operands, FORMATS[work.attributes["format"]]
    is_on_matrices = rounded_weights(form, x.dtype) is x.dtype and work.builder.target.matrix_block(x.dtype.name)
    nbytes = words.shape[0] * PANEL * x.shape[1] * x.dtype.itemsize
    return bool(is_on_matrices) and typical(x.shape[0]) >= _LEAST_TO_UNPACK and 0 < nbytes <= _MOST_UNPACKED_BYTES


for _name, _families, _apply, _matches in (
    ("in_registers", ("software", "gpu"), _in_registers, _suits_registers),
    ("unpacked_first", ("gpu",), _unpacked_first, _suits_unpacking),
):
    register(Schedule(_name, "quantization.matmul", _families, lambda work: [None], _apply, _matches, 1))
