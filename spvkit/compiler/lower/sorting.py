"""The schedules of a sort, and of selecting the first few of its results."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import ceil, isqrt, prod
from typing import Any

from spvkit.base.dtypes import int32, uint32
from spvkit.compiler.lower.lowering import OpWork
from spvkit.compiler.lower.strided import HandKernel, Strided, StridedBuilder
from spvkit.ir.lengths import is_universal, is_zero, may_exceed, typical
from spvkit.kernels import radix_sort, selection, sorting
from spvkit.kernels.radix_sort import DIGITS, Tiling
from spvkit.kernels.schedules.collectives import lanes_for
from spvkit.kernels.schedules.gpu.reductions import workgroup_for
from spvkit.kernels.schedules.registry import FAMILIES, Schedule, register
from spvkit.kernels.schedules.work import ceil_divide, next_power_of_two
from spvkit.tensor.indexed_ops import SCAN, SORT

_MOST_RUN = 1 << 24
"""A program whose rows may have any length merges until its runs are this long."""
_MOST_MERGED = 16384
"""The longest rows whose sorted tiles are merged by rank."""
_MERGED_SERIALLY = 4096
"""Some drivers would cut the loops over a longer tile off."""
_LEAST_TO_SELECT = 512
"""A shorter row has too few keys to repay the counters."""
_SERIAL_TILES = 1024, 32768
"""A shorter one spends more on its counters than on its keys, and some drivers would cut a longer loop off."""
_SERIAL_INVOCATIONS = 64
_LONGEST_SERIAL_CHUNK = 16384
_MOST_INSERTED = 16


def _sizes(work: OpWork) -> tuple[int, int]:
    """The rows, and their length."""
    (keys,) = work.operands
    return 0 if is_zero(keys.shape[-1]) else prod(keys.shape[:-1]), keys.shape[-1]


def _keys(work: OpWork) -> Strided:
    """As a matrix of whole words. A narrower type only says that there are fewer digits."""
    builder, (keys,) = work.builder, work.operands
    keys = builder.map("cast", uint32, keys) if keys.dtype.bits < 32 else keys
    return builder.reshape(builder.dense(keys), _sizes(work))


def _digits(work: OpWork) -> int:
    return work.operands[0].dtype.itemsize


def _shaped(work: OpWork, order: Strided) -> list[Strided]:
    return [work.builder.reshape(order, (*work.operands[0].shape[:-1], order.shape[-1]))]


def _launch(builder: StridedBuilder, source: Any, *arguments: Any, threads: int, size: int = 64) -> list[Strided]:
    return builder.launch(HandKernel(source, size), *arguments, threads=(threads, 1, 1))


def _merge_sort(work: OpWork, merge_span: int) -> list[Strided]:
    """Short runs are sorted in registers, and then merged in passes."""
    builder, (rows, length) = work.builder, _sizes(work)
    if is_zero(size := rows * length):
        return [builder.empty(int32, work.operands[0].shape)]
    keys = builder.reshape(_keys(work), (size,))

    def launch(source: Any, inputs: list[Strided], span: int, *numbers: int) -> list[Strided]:
        outputs = (builder.empty(dtype, (size,)) for dtype in (keys.dtype, int32))
        threads = rows * ceil_divide(length, span)
        return _launch(builder, source, *inputs, *outputs, rows, length, *numbers, threads=threads)

    state = launch(sorting.sort_runs, [keys], run := sorting.FIRST_RUN)
    while may_exceed(length, run) and (run < _MOST_RUN or run < length):
        span = min(2 * run, merge_span)
        state, run = launch(sorting.merge_runs, state, span, run, span), 2 * run
    return [builder.reshape(state[1], work.operands[0].shape)]


register(Schedule("merge_sort", SORT.name, FAMILIES, lambda work: [sorting.MERGE_SPAN], _merge_sort))


def _tilings(work: OpWork, arrays: int = 1) -> list[Tiling]:
    """Those whose keys fit shared memory beside this many arrays of words."""
    target, words = work.builder.target, work.operands[0].dtype.words + arrays
    lanes = lanes_for(target, workgroup_for(target, DIGITS))
    tilings = (Tiling(lanes, each) for each in ((8, 4, 16) if target.registers > 32 else (4, 8)))
    return [each for each in tilings if 4 * (words * each.size + 4 * DIGITS) <= target.max_shared_bytes + 2 * DIGITS]


def _sorted(work: OpWork, keys: Strided, places: Strided | None, count: int, tile: Tiling | int) -> Strided:
    """The first `count` of the places in the order of their keys, in at most two dispatches.

    A number is the size of a tile that one invocation has.
    """
    builder, (rows, length) = work.builder, (places or keys).shape
    size = tile.size if isinstance(tile, Tiling) else tile
    tiles, order = ceil_divide(length, size), builder.empty(int32, (rows, count))
    runs = order if tiles == 1 else builder.empty(int32, (rows, length))
    arguments: tuple[Any, ...]
    if isinstance(tile, Tiling):
        height, lanes = min(max(size // length, 1), DIGITS, rows), tile.lanes.size
        arguments, threads = (runs, height, _digits(work), tile), ceil_divide(rows, height) * tiles * lanes
        (runs,) = _launch(builder, radix_sort.sort_tiles, keys, places, *arguments, threads=threads, size=lanes)
    else:
        spare = builder.empty(int32, (rows, 2, length + -length % sorting.FIRST_RUN))
        arguments, threads = (spare, runs, size, count if tiles == 1 else size), rows * tiles
        _, runs = _launch(builder, sorting.sort_serially, keys, places, *arguments, threads=threads, size=16)
    if tiles == 1:
        return runs
    return _launch(builder, radix_sort.merge_by_rank, keys, runs, order, size, threads=rows * length)[0]


def _tile_sort(work: OpWork, tile: Tiling | int) -> list[Strided]:
    return _shaped(work, _sorted(work, _keys(work), None, _sizes(work)[1], tile))


def _fits_tiles(work: OpWork) -> bool:
    """Merging by rank does more work than passes do, which only a device with idle units has to spare."""
    (rows, length), target = _sizes(work), work.builder.target
    if is_universal(rows * length) or not rows or length <= sorting.FIRST_RUN or not (tilings := _tilings(work)):
        return False
    is_small = rows * length <= target.busy_groups * tilings[0].size
    return length <= (_MOST_MERGED if is_small else 2 * tilings[0].size)


register(Schedule("tile_sort", SORT.name, ("gpu",), _tilings, _tile_sort, _fits_tiles, priority=2))


def _has_many_rows(work: OpWork) -> bool:
    rows, length = _sizes(work)
    return typical(rows) >= 16 and not is_universal(length) and sorting.FIRST_RUN < length < _MERGED_SERIALLY // 2


register(Schedule("row_sort", SORT.name, ("software",), lambda work: [_MERGED_SERIALLY], _tile_sort, _has_many_rows, 2))


def _radix_sort(work: OpWork, tile: Tiling | int) -> list[Strided]:
    """A number is the size of a tile that one invocation has."""
    builder, (rows, length), keys, places = work.builder, _sizes(work), _keys(work), None
    count: Any
    move: Any
    if isinstance(tile, Tiling):
        count, move, tiles = radix_sort.count_digits, radix_sort.move_keys, ceil_divide(length, tile.size)
        launch = partial(_launch, builder, threads=rows * tiles * DIGITS, size=DIGITS)
    else:
        count, move, tiles = radix_sort.count_digits_serially, radix_sort.move_keys_serially, ceil_divide(length, tile)
        launch = partial(_launch, builder, threads=rows * tiles, size=16)
    for byte in range(_digits(work)):
        (counts,) = launch(count, keys, builder.empty(int32, (rows, DIGITS, tiles)), byte, tile)
        ends = Strided.of(builder(SCAN, builder.value(counts), combine="add", chunk=0))
        moved = builder.empty(keys.dtype, keys.shape) if byte + 1 < _digits(work) else None
        results = launch(move, keys, places, ends, moved, builder.empty(int32, keys.shape), byte, tile)
        keys, places = results[0], results[-1]
    return _shaped(work, results[-1])


def _has_bindings(work: OpWork) -> bool:
    return work.builder.target.max_storage_buffers > 4


def _fits_radix(work: OpWork) -> bool:
    (rows, length), tilings = _sizes(work), _tilings(work, 2)
    return bool(rows and tilings and tilings[0].lanes.size == DIGITS < length // 4 and _has_bindings(work))


register(Schedule("radix_sort", SORT.name, ("gpu",), partial(_tilings, arrays=2), _radix_sort, _fits_radix, priority=1))


def _serial_tiles(work: OpWork) -> list[int]:
    rows, length = _sizes(work)
    tiles = max(ceil_divide(_SERIAL_INVOCATIONS, rows), ceil_divide(length, _SERIAL_TILES[1]))
    # Tiles that lie a power of two apart would evict each other from the cache.
    return [max(ceil_divide(length, tiles), _SERIAL_TILES[0]) | 16]


def _repays_counters(work: OpWork) -> bool:
    rows, length = _sizes(work)
    # Merging takes a pass for each doubling, and a byte costs about two of those.
    is_long = length >= 4 * _SERIAL_TILES[0] and length.bit_length() >= 2 * _digits(work) + 1
    return is_long and rows * length >= 16 * _SERIAL_TILES[0] and _has_bindings(work)


register(Schedule("serial_radix_sort", SORT.name, ("software",), _serial_tiles, _radix_sort, _repays_counters, 1))


def _narrowed(
    work: OpWork, source: Any, arguments: Any, lanes: int, steps: int, spans: tuple[int, int], busy: int
) -> tuple[Strided, Strided]:
    """The keys, and the places of the least. Only the least of each chunk can be among the least of all.

    A chunk has `lanes` invocations and a length within the `spans`, so that there are `busy` of them if there can be.
    But it grows until the last of the `steps` has a whole row.
    """
    builder, keys, places, count = work.builder, _keys(work), None, work.attributes["count"]
    while True:
        rows, length = (places or keys).shape
        span = max(min(typical(rows * length) // busy, spans[1]), spans[0], 2 * count)
        chunks = max(length // max(span, ceil(count * (length / count) ** (1 / steps))), 1)
        least = builder.empty(int32, (rows, chunks, count))
        threads, size = rows * chunks * lanes, lanes if lanes > 1 else 16
        (least,) = _launch(builder, source, keys, places, least, *arguments, threads=threads, size=size)
        places, steps = builder.reshape(least, (rows, chunks * count)), steps - 1
        if chunks == 1:
            return keys, places


def _insertion(work: OpWork, shortest: int) -> list[Strided]:
    slots, spans = max(next_power_of_two(work.attributes["count"]), 4), (shortest, _LONGEST_SERIAL_CHUNK)
    return _shaped(work, _narrowed(work, selection.insert_least, [(slots,)], 1, 3, spans, _SERIAL_INVOCATIONS)[1])


def _fits_registers(work: OpWork) -> bool:
    """On a GPU, only short rows are read well by one invocation each."""
    length, target = _sizes(work)[1], work.builder.target
    most = min(_MOST_INSERTED, target.registers // 4 // work.operands[0].dtype.words)
    return _is_few(work) and work.attributes["count"] <= most and (target.kind == "software" or length <= 256)


register(Schedule("insertion", "array.least", ("software", "gpu"), lambda work: [512], _insertion, _fits_registers, 2))


def _selections(work: OpWork) -> Iterator[tuple[int, int, int]]:
    """The workgroup's size, the keys that an invocation loads at a time, and the shortest chunk."""
    target = work.builder.target
    size, chunk = workgroup_for(target, DIGITS), isqrt(_sizes(work)[1] * work.attributes["count"])
    if target.kind == "software" and target.subgroup_size and chunk < 4 * _LONGEST_SERIAL_CHUNK:
        yield max(target.subgroup_size, 8), 4, 2048
    elif target.kind != "software" and target.registers >= 128 and chunk >= _LONGEST_SERIAL_CHUNK:
        # The chunks are few, so each workgroup must have many loads in flight.
        yield size, 16, 4096
    yield from ((size, each, span) for each, span in ((4, 4096), (4, 2048), (8, 16384)))


def _radix_select(work: OpWork, setting: tuple[int, int, int]) -> list[Strided]:
    (size, each, shortest), target, count = setting, work.builder.target, work.attributes["count"]
    if _sizes(work)[1] <= max(min(2 * count, _MOST_MERGED), min(4 * count, _MERGED_SERIALLY), _LEAST_TO_SELECT):
        keys, places = _keys(work), None
    else:
        arguments = _digits(work), Tiling(lanes_for(target, size), each)
        busy = 16 if target.kind == "software" else 2 * target.busy_groups
        keys, places = _narrowed(work, selection.radix_select, arguments, size, 2, (shortest, 8 * shortest), busy)
    tile = _MERGED_SERIALLY if target.kind == "software" else _tilings(work)[0]
    return _shaped(work, _sorted(work, keys, places, count, tile))


def _is_few(work: OpWork) -> bool:
    rows, length = _sizes(work)
    return not (is_zero(rows) or is_universal(length)) and 0 < work.attributes["count"] <= _MOST_MERGED


register(Schedule("radix_select", "array.least", ("software", "gpu"), _selections, _radix_select, _is_few, priority=1))
