"""Launches the sums over segments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import spvkit as sk
from spvkit.api.array import tracing
from spvkit.api.array.array import Array
from spvkit.api.kernel.kernel import Kernel
from spvkit.base.dtypes import DType
from spvkit.compiler.tensor.scalar_code import LEAST_FOR_ADDRESSES
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.sparse import segments
from spvkit.kernels.sparse.segments import Digit, Walk
from spvkit.lang.kernel import Built
from spvkit.tensor.shapes import checked_size

_MOST_FACTORS = 2
_WORKGROUP_SIZE = 32
_SHORTEST_RUN = 32
_SOFTWARE_RUNS = 512
"""A few cores need few runs, and each costs a search."""
_LONGEST_SOFTWARE_RUN = 4000
_MOST_RUNS = 1 << 15
"""One invocation may add up the carries of all, within the turns that some drivers allow."""


class _Scheduled(Kernel):
    """The compiler may choose how it reaches its buffers, as for its own schedules."""

    def _build(self, *arguments: Any) -> Built:
        built = super()._build(*arguments)
        built.function.attributes = {**built.function.attributes, "is_scheduled": True, "by_address": True}
        return built


_sum_runs = Kernel(segments.sum_runs, _WORKGROUP_SIZE, check_bounds=False)
_sum_many_runs = _Scheduled(segments.sum_runs, _WORKGROUP_SIZE, check_bounds=False)
_add_carries = Kernel(segments.add_carries)


class Factor(NamedTuple):
    """A matrix, of which each entry takes one row: that of its tile's index and its own digits."""

    matrix: Array
    indices: Array | None
    digits: tuple[Digit, ...]


def fits_one_kernel(factors: int) -> bool:
    """The sums take four buffers, and each factor two more."""
    target = tracing.current().target
    return factors <= _MOST_FACTORS and (target is None or target.max_storage_buffers >= 4 + 2 * factors)


def _run_length(items: int, shares: int) -> int:
    target = tracing.current().target
    is_software = target is not None and target.kind == "software"
    length = min(items * shares // _SOFTWARE_RUNS, _LONGEST_SOFTWARE_RUN) if is_software else 0
    return max(length, _SHORTEST_RUN, -(-items // _MOST_RUNS))


def _window_pack(mean_length: float) -> int:
    """A turn ends at most one segment for each lane, so longer packs need longer segments."""
    return 16 if mean_length >= 24 else 8 if mean_length >= 2 else 4


def segment_sums(values: Array, starts: Array, dtype: DType, factors: Sequence[Factor] = (), **tiling: int) -> Array:
    """A row for each segment and layer, with a column for each of the factors'. No array may be empty.

    It is a view of a work buffer, so the step that takes it out of there is the caller's, and fuses with what follows.
    """
    columns = factors[0].matrix.shape[1] if factors else 1
    # Emulated arithmetic outweighs the loads, and unrolled copies of it are slow to compile.
    pack = WIDE if dtype.is_basic else 1
    walk = Walk(dtype, pack, 1 if columns % pack else pack, digits=tuple(f.digits for f in factors), **tiling)
    count, shares = len(starts) - 1, walk.layers * columns // walk.width
    target, is_large = tracing.current().target, len(values) * shares >= LEAST_FOR_ADDRESSES and dtype.is_basic
    (items,) = checked_size((segments.END_WEIGHT * count + len(values) // walk.layers,))
    run = _run_length(items, shares)
    runs = -(-items // run)
    # The kernel has the last word, since the trace may yet be compiled for another target.
    if is_large and columns == walk.layers == 1 and target and target.loads_by_address:
        walk, runs = walk._replace(window_pack=_window_pack(len(values) / count)), runs + -runs % _WORKGROUP_SIZE
    sums, unfinished = sk.empty((count + runs, walk.layers * columns), dtype), sk.empty(runs, sk.int32)
    buffers: list[Any] = [part for factor in factors for part in (factor.indices, factor.matrix.reshape(-1))]
    rows = [len(factor.matrix) for factor in factors]
    unused = _MOST_FACTORS - len(factors)
    sizes = run, columns // walk.width, *rows, *[0] * unused
    arrays = values, starts, *buffers, *[None, None] * unused, sums.reshape(-1), unfinished
    (_sum_many_runs if is_large else _sum_runs)(*arrays, *sizes, walk, columns == walk.width, threads=runs * shares)
    _add_carries(sums, unfinished, threads=runs * sums.shape[1])
    return sums[:count].reshape(count * walk.layers, columns)


def summed_in(dtype: DType) -> DType:
    return sk.int32 if dtype.is_bool else dtype.accumulator
