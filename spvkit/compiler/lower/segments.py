"""The schedule of the sums over a sparse tensor's segments: a merge path, in `kernels.merge_path`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spvkit.base.dtypes import int32
from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.strided import HandKernel, Strided
from spvkit.compiler.tensor.scalar_code import LEAST_FOR_ADDRESSES
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels import merge_path
from spvkit.kernels.merge_path import Walk, factors_of
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import ceil_divide
from spvkit.tensor.layout import contiguous
from spvkit.tensor.shapes import int32_size

_MOST_FACTORS = 2
_WORKGROUP_SIZE = 32
_SHORTEST_RUN = 32
_SOFTWARE_RUNS = 512
"""A few cores need few runs, and each costs a search."""
_LONGEST_SOFTWARE_RUN = 4000
_MOST_RUNS = 1 << 15
"""One invocation may add up the carries of all, within the iterations that some drivers allow."""


def _fits(work: OpWork) -> bool:
    """The sums take four buffers, and each factor two more."""
    factors = len(work.attributes["indexed"])
    return not factors or (factors <= _MOST_FACTORS and work.builder.target.max_storage_buffers >= 4 + 2 * factors)


def _sizes(work: OpWork) -> tuple[int, int, int, int]:
    """The entries, the segments, the columns, and the length of the merged sequence."""
    (entries,), (starts,), *arrays = (operand.shape for operand in work.operands)
    (items,) = int32_size((merge_path.END_WEIGHT * (starts - 1) + entries // work.attributes["layers"],))
    return entries, starts - 1, arrays[0][1] if arrays else 1, items


def _settings(work: OpWork) -> Iterator[tuple[Walk, int, bool]]:
    """The loop, the length of a run, and whether the work is large enough for loads by address."""
    (entries, count, columns, items), target, given = _sizes(work), work.builder.target, work.attributes
    # Emulated arithmetic outweighs the loads, and unrolled copies of it are slow to compile.
    vector = WIDE if given["dtype"].is_basic else 1
    digits = tuple(factor.digits for factor in factors_of(work.operands[2:], given["indexed"], given["digits"]))
    tiling = given["tile"], given["layers"], given["layer_stride"]
    walk = Walk(given["dtype"], vector, 1 if columns % vector else vector, *tiling, digits)
    shares = walk.layers * columns // walk.width
    run = min(items * shares // _SOFTWARE_RUNS, _LONGEST_SOFTWARE_RUN) if target.kind == "software" else 0
    is_large = entries * shares >= LEAST_FOR_ADDRESSES and walk.dtype.is_basic
    if is_large and columns == walk.layers == 1 and target.loads_by_address:
        # An iteration ends at most one segment for each lane, so longer vectors need longer segments.
        walk = walk._replace(window_vector=16 if entries >= 24 * count else 8 if entries >= 2 * count else 4)
    yield walk, max(run, _SHORTEST_RUN, ceil_divide(items, _MOST_RUNS)), is_large


def _merge_path(work: OpWork, setting: tuple[Walk, int, bool]) -> list[Strided]:
    """The result is a view of a work buffer, so the step that takes it out of there fuses with what follows."""
    builder, (values, starts, *arrays), (walk, run, is_large) = work.builder, work.operands, setting
    _, count, columns, items = _sizes(work)
    runs, width = ceil_divide(items, run), walk.layers * columns
    runs += -runs % _WORKGROUP_SIZE if walk.window_vector else 0
    buffers: list[Any] = [None] * (2 * _MOST_FACTORS)
    rows = [0] * _MOST_FACTORS
    for at, (matrix, indices, _) in enumerate(factors_of(arrays, work.attributes["indexed"], ())):
        buffers[2 * at : 2 * at + 2] = indices, builder.reshape(matrix, (matrix.layout.size,))
        rows[at] = matrix.shape[0]
    outputs = builder.empty(walk.dtype, ((count + runs) * width,)), builder.empty(int32, (runs,))
    sums, unfinished = builder.launch(
        HandKernel(merge_path.sum_runs, _WORKGROUP_SIZE, by_address=is_large),
        *(values, starts, *buffers, *outputs, run, columns // walk.width, *rows, walk, columns == walk.width),
        threads=(runs * width // walk.width, 1, 1),
    )
    sums, carrying = builder.reshape(sums, (count + runs, width)), HandKernel(merge_path.add_carries, bounds="zero")
    (sums,) = builder.launch(carrying, sums, unfinished, threads=(runs * width, 1, 1))
    return [Strided(sums.base, contiguous((count * walk.layers, columns)))]


register(Schedule("merge_path", "sparse.segment_sums", FAMILIES, _settings, _merge_path, _fits, priority=1))
