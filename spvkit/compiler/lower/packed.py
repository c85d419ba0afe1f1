"""The schedules of a product with packed weights. Many vectors on a GPU take its matmul, with the decoding fused in."""

from __future__ import annotations

from collections.abc import Iterator

from spvkit.base.dtypes import float32
from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.strided import HandKernel, Strided
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.packed_matmul import Tile, packed_matmul
from spvkit.kernels.schedules.gpu.reductions import workgroup_for
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import ceil_divide, next_power_of_two
from spvkit.tensor.block_formats import FORMATS, PANEL, UNIT
from spvkit.tensor.layout import contiguous

_MOST_DEPTH = 1 << 19
"""An invocation loops over all of it, within the iterations that some drivers allow."""
_MOST_GPU_VECTORS = 16
_SOFTWARE_WORKGROUP = 32
_MOST_SPLITS = 64


def _vectors(count: int, most: int) -> int:
    """For each tile, so that the last has little to spare."""
    return ceil_divide(count, ceil_divide(count, most))


def _software_settings(work: OpWork) -> Iterator[tuple[int, Tile]]:
    target, count = work.builder.target, work.operands[0].shape[0]
    lanes = target.subgroup_size or 1
    if target.loads_by_address:
        for vectors in dict.fromkeys(_vectors(count, most) for most in (6, 4, 8)):
            yield _SOFTWARE_WORKGROUP, Tile(2, vectors, 2 if vectors == 1 else 1, is_spread=True)
    else:
        can_share = "ballot" in target.subgroup_operations and target.has_whole_subgroups(_SOFTWARE_WORKGROUP)
        for vectors in dict.fromkeys(_vectors(count, most) for most in (8, 4)):
            yield _SOFTWARE_WORKGROUP, Tile(WIDE, vectors, 2 if vectors == 1 else 1, sharers=lanes if can_share else 1)


def _gpu_settings(work: OpWork) -> Iterator[tuple[int, Tile]]:
    """A workgroup has at least a panel, and the depth is divided until the device is busy."""
    target, (count, depth), panels = work.builder.target, work.operands[0].shape, work.operands[1].shape[0]
    size, resident = workgroup_for(target), heuristics_for(target).streaming.resident
    bits = FORMATS[work.attributes["format"]].bits
    rows = next((rows for rows in (WIDE, 2) if rows * bits <= resident), 1)
    vectors, across = _vectors(count, max(resident // 8, 1)), PANEL // rows
    most = max(min(size // across, next_power_of_two(depth // UNIT + 1) // 2, _MOST_SPLITS), 1)
    wanted = next_power_of_two(ceil_divide(target.busy_groups * size, panels * across))
    for splits in dict.fromkeys(min(each, most) for each in (max(wanted, 4), 4, 16, _MOST_SPLITS)):
        yield size, Tile(rows, vectors, splits=splits)


def _launch(work: OpWork, setting: tuple[int, Tile]) -> list[Strided]:
    builder, (size, tile), count = work.builder, setting, work.operands[0].shape[0]
    panels, blocks, *_ = work.operands[1].shape
    x, words = (builder.reshape(builder.dense(each), (each.layout.size,)) for each in work.operands)
    out, form = builder.empty(float32, (count * panels * PANEL,)), FORMATS[work.attributes["format"]]
    threads = panels * PANEL // tile.rows * tile.splits, ceil_divide(count, tile.vectors), 1
    kernel = HandKernel(packed_matmul, size, by_address=True)
    (out,) = builder.launch(kernel, x, words, out, count, panels * PANEL, blocks, form, tile, threads=threads)
    return [Strided(out.base, contiguous((count, panels * PANEL)))]


def _matches(work: OpWork) -> bool:
    count, depth = work.operands[0].shape
    is_few = work.family != "gpu" or count <= _MOST_GPU_VECTORS
    return is_few and depth <= _MOST_DEPTH and all(each.layout.size for each in work.operands)


register(Schedule("packed_rows", "quantization.matmul", ("software",), _software_settings, _launch, _matches, 1))
register(Schedule("packed_split", "quantization.matmul", ("gpu",), _gpu_settings, _launch, _matches, 1))
