"""Vectors times the rows of a packed matrix. Each word is decoded in registers, and serves a tile of the vectors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import float32
from spvkit.base.target import Target
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.packed_weights import scales_of, unit_of
from spvkit.kernels.schedules.accumulators import tree_reduce
from spvkit.kernels.schedules.gpu.reductions import workgroup_for
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, ceil_divide, next_power_of_two
from spvkit.tensor.block_formats import PANEL, UNIT, BlockFormat

_SOFTWARE_WORKGROUP = 32
_MOST_SPLITS = 128
_MOST_SHARED = 4096
"""The partial sums of a workgroup, in the shared memory that every device has."""
_PER_GROUP = 256
"""The invocations that hide the memory's latency, for each of `Target.busy_groups`."""


class PackedMatmul(NamedTuple):
    """Its one hook is `product`, a `PackedProduct`."""

    target: Target
    vectors: int
    panels: int
    depth: int
    form: BlockFormat
    by_address: bool


class PackedProduct(NamedTuple):
    """The loads take flat positions. `finish` and `store` take a vector, a row of the weights, and a number."""

    vectors: Scalar
    panels: Scalar
    blocks: Scalar
    load_x: Function
    load_word: Function
    finish: Function
    store: Function


class Tile(NamedTuple):
    """The work of one invocation."""

    rows: int
    vectors: int
    chains: int = 1
    """The accumulators for each result, so that a multiply-add need not wait for the one before."""
    is_spread: bool = False
    """Whether neighbouring rows go to neighbouring lanes. Otherwise a lane's own are neighbours."""
    sharers: int = 1
    """The lanes of a subgroup, if each is to load a part of the vectors and broadcast it."""


@sl.func
def _values(load: Function, start: Scalar, sharers: int) -> Any:
    """Those of a vector for one unit, as a function of the depth."""
    if sharers == 1:
        return lambda depth: float32(load(start + depth))
    each = UNIT // sharers
    own = [float32(load(start + sl.subgroup_lane() * each + at)) for at in range(each)]
    return lambda depth: sl.subgroup_broadcast(own[depth % each], depth // each)


@sl.func
def _add_unit(accs: Any, product: PackedProduct, step: Scalar, weights_at: Any, units: int, tile: Tile) -> Any:
    """`step` counts units along the depth, and a block has `units`."""
    vectors = [min(sl.group_id(1) * tile.vectors + at, product.vectors - 1) for at in range(tile.vectors)]
    values = [_values(product.load_x, (own * product.blocks * units + step) * UNIT, tile.sharers) for own in vectors]
    for depth in sl.static_range(UNIT):
        weights = weights_at(depth)
        terms = [(value, weight) for value in [at(depth) for at in values] for weight in weights]
        accs = [*accs[1:], [sl.fma(*term, acc) for term, acc in zip(terms, accs[0], strict=True)]]
    return accs


@sl.func
def packed_rows(product: PackedProduct, form: BlockFormat, tile: Tile) -> None:
    """Each invocation has whole rows."""
    load, across, units = product.load_word, PANEL // tile.rows, form.block // UNIT
    panel, lane = divmod(sl.global_id(0), across)
    rows = [lane + at * across if tile.is_spread else lane * tile.rows + at for at in range(tile.rows)]
    # Idle invocations repeat the last panel, since the others need them for broadcasts.
    first = min(panel, product.panels - 1) * product.blocks
    accs = [[float32(0)] * (tile.vectors * tile.rows)] * tile.chains
    for block in range(product.blocks):
        scales = scales_of(load, first + block, rows, form)
        if units == 1:
            accs = _add_unit(accs, product, block, unit_of(load, first + block, 0, rows, scales, form), 1, tile)
        else:
            # The bound is no constant, or the loop would be unrolled.
            for unit in range(units + min(block, 0)):
                weights = unit_of(load, first + block, unit, rows, scales, form)
                accs = _add_unit(accs, product, block * units + unit, weights, units, tile)
    totals = [sum(parts[1:], parts[0]) for parts in zip(*accs, strict=True)]
    for at in sl.static_range(tile.vectors):
        vector = sl.group_id(1) * tile.vectors + at
        if (panel < product.panels) & (vector < product.vectors):
            own = [(panel * PANEL + row, totals[at * tile.rows + place]) for place, row in enumerate(rows)]
            for row, result in [(row, product.finish(vector, row, total)) for row, total in own]:
                product.store(vector, row, result)


@sl.func
def packed_split(product: PackedProduct, form: BlockFormat, tile: Tile, splits: int) -> None:
    """A workgroup has one panel, and its invocations take turns at the units along the depth."""
    load, panel, units = product.load_word, sl.group_id(0), form.block // UNIT
    split, lane = divmod(sl.local_id(0), PANEL // tile.rows)
    rows, results = [lane * tile.rows + at for at in range(tile.rows)], tile.vectors * PANEL
    accs = [[float32(0)] * (tile.vectors * tile.rows)]
    for step in range(split, product.blocks * units, splits):
        block = panel * product.blocks + step // units
        weights = unit_of(load, block, step % units, rows, scales_of(load, block, rows, form), form)
        accs = _add_unit(accs, product, step, weights, units, tile)
    shared = sl.shared((splits, results), float32)
    for at, acc in enumerate(accs[0]):
        shared[split, at // tile.rows * PANEL + rows[at % tile.rows]] = acc
    sl.barrier()
    for result in range(sl.local_id(0), results, sl.workgroup_size(0)):
        total = tree_reduce([shared[other, result] for other in range(splits)], lambda a, b: a + b)
        vector, row = sl.group_id(1) * tile.vectors + result // PANEL, panel * PANEL + result % PANEL
        if vector < product.vectors:
            product.store(vector, row, product.finish(vector, row, total))


def _vectors(count: int, most: int) -> int:
    """For each tile, so that the last has little to spare."""
    return ceil_divide(count, ceil_divide(count, most))


def _row_tiles(work: PackedMatmul) -> Iterator[Tile]:
    target = work.target
    can_share = "ballot" in target.subgroup_operations and target.has_whole_subgroups(_SOFTWARE_WORKGROUP)
    for vectors in dict.fromkeys(_vectors(work.vectors, most) for most in ((6, 4, 8) if work.by_address else (8, 4))):
        chains = 2 if vectors == 1 else 1
        if work.by_address:
            yield Tile(2, vectors, chains, is_spread=True)
        else:
            yield Tile(WIDE, vectors, chains, sharers=(can_share and target.subgroup_size) or 1)


def _by_rows(work: PackedMatmul, tile: Tile) -> Dispatch:
    across = ceil_divide(work.panels * PANEL // tile.rows, _SOFTWARE_WORKGROUP)
    groups = across, ceil_divide(work.vectors, tile.vectors), 1
    return Dispatch(packed_rows, _SOFTWARE_WORKGROUP, groups, {"form": work.form, "tile": tile})


def _split_tiles(work: PackedMatmul) -> Iterator[tuple[Tile, int]]:
    """With the splits of the depth, which is divided until the device is busy."""
    target, device = work.target, heuristics_for(work.target).streaming
    widest = next((rows for rows in (WIDE, 2) if rows * work.form.bits <= device.resident), 1)
    vectors, size = (
        _vectors(work.vectors, max(device.resident // 8, 1)),
        workgroup_for(target, device.largest_workgroup),
    )
    most = min(next_power_of_two(work.depth // UNIT), _MOST_SPLITS, _MOST_SHARED // PANEL // next_power_of_two(vectors))
    for rows in dict.fromkeys((widest, max(widest // 2, 1), 1)):
        across = PANEL // rows
        wanted = next_power_of_two(ceil_divide(target.busy_groups * _PER_GROUP, work.panels * across))
        each = max(wanted, 64 // across), 16, 32, 64, _MOST_SPLITS
        for splits in dict.fromkeys(min(splits, most, size // across) for splits in each):
            yield Tile(rows, vectors), splits


def _by_splits(work: PackedMatmul, setting: tuple[Tile, int]) -> Dispatch:
    tile, splits = setting
    groups = work.panels, ceil_divide(work.vectors, tile.vectors), 1
    parameters = {"form": work.form, "tile": tile, "splits": splits}
    return Dispatch(packed_split, PANEL // tile.rows * splits, groups, parameters)


# An epilogue that is much code asks for the plain family.
register(Schedule("packed_rows", "packed_matmul", ("software", "plain"), _row_tiles, _by_rows, fits_any_size=True))
register(Schedule("packed_split", "packed_matmul", ("gpu",), _split_tiles, _by_splits, fits_any_size=True))
