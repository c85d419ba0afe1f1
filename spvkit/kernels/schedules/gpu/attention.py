"""Attention in one pass over the keys, in tiles: FlashAttention-2 (Dao, 2023), with a split over keys to decode."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import inf, lcm
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType, float32
from spvkit.base.target import Target
from spvkit.ir.core import Attributes
from spvkit.ir.lengths import extremes, typical
from spvkit.ir.opdef import REGISTRY
from spvkit.ir.types import TensorType
from spvkit.kernels.notation import Function, Scalar
from spvkit.kernels.schedules.heuristics import heuristics_for
from spvkit.kernels.schedules.plain.attention_online import score_of
from spvkit.kernels.schedules.registry import Schedule, register
from spvkit.kernels.schedules.work import Dispatch, ceil_divide, largest_workgroup
from spvkit.lang import native
from spvkit.lang.objects import Intrinsic
from spvkit.lang.tiles.values import reduced

_LOWEST = -(2 - 2.0**-23) * 2.0**127
"""The peak of a row that has seen no key. It is finite, so that the weight of a hidden key is 0 and not NaN."""
_TALLEST = 64
_LEAST_SPLIT = 256
"""In keys. Fewer would spend more on storing and joining their sums than on computing them."""
_MOST_WORDS, _MOST_LOADS = 88, 32
"""Without matrix units, since a product in registers keeps many of its factors there too."""


class Attention(NamedTuple):
    """Its one hook is `hooks`, an `AttentionHooks`."""

    target: Target
    batches: int
    heads: int
    rows: int
    """A few queries fill no tile, so those of all the heads that share keys and values are then the rows of one."""
    keys: int
    features: int
    outputs: int
    splits: int
    factors: tuple[DType, DType]
    """The types in which the queries meet the keys, and the weights meet the values."""
    is_causal: bool
    zeroes_masked_rows: bool
    score_type: DType


class AttentionHooks(NamedTuple):
    """Each function takes a batch, a head, and a row or a key. `finish` and `store` then take a split and a column."""

    rows: Scalar
    keys: Scalar
    splits: Scalar
    query: Function
    key: Function
    value: Function
    scale: Scalar
    mask: Any
    fill: Any
    finish: Function
    store: Function


class Tiling(NamedTuple):
    queries: int
    keys: int
    invocations: int


def attention_work(target: Target, operands: Sequence[TensorType], attributes: Attributes) -> Attention:
    q, k, v = operands
    (batches, heads, length, features), (_, _, keys, outputs) = q.shape, v.shape
    groups = heads if attributes["is_causal"] or typical(length) >= _TALLEST else lcm(k.shape[1], v.shape[1])
    narrow = q.element if q.element is k.element and target.matrix_block(q.element.name) else float32
    # Integers give exact scores, and their weights are not rounded.
    factors = narrow, narrow if narrow.is_float and narrow is v.element else float32
    sizes = batches, groups, heads // groups * length, keys, int(features), int(outputs)
    return Attention(target, *sizes, factors=factors, **attributes)


@Intrinsic
def _row_peaks(context: Any, scores: Any) -> Any:
    """It may pass over NaN, which reaches the result through its weight."""
    return reduced(context, scores, REGISTRY["native.maximum"], axis=1)


@sl.func
def attention_tiled(hooks: AttentionHooks, tiling: Tiling, sizes: Any, padded: Any, factors: Any, flags: Any) -> None:
    (height, width, _), (is_causal, zeroes_masked_rows, score_type, is_split) = tiling, flags
    batch, head, (number, split) = sl.group_id(2), sl.group_id(1), divmod(sl.group_id(0), hooks.splits)
    # The last queries see the most keys, so they start first.
    top = ((hooks.rows - 1) // height - number) * height
    rows = top + sl.arange(height)
    blocks = ((min(hooks.keys, top + height) if is_causal else hooks.keys) + width - 1) // width
    share = (blocks + hooks.splits - 1) // hooks.splits
    first, stop = split * share, min(split * share + share, blocks)
    # Weights that are rounded to 16 bits need no better than the driver's own function.
    exp = sl.exp if factors[1] is float32 else native.exp

    def load(hook: Function, positions: Any, count: Scalar, side: int) -> Any:
        columns = sl.arange(padded[side])
        inside = (positions < count)[:, None] & (columns < sizes[side])
        return sl.map(lambda i, j: factors[side](hook(batch, head, i, j)), positions[:, None], columns, mask=inside)

    def score(row: Scalar, key: Scalar, product: Scalar) -> Scalar:
        entry = hooks.mask and hooks.mask(batch, head, row, key)
        return score_of(float32(product), hooks.scale, entry, hooks.fill, score_type)

    q, k = load(hooks.query, rows, hooks.rows, 0), load(hooks.key, first * width + sl.arange(width), hooks.keys, 0)
    peak, total, acc = sl.full(height, _LOWEST), sl.full(height, 0.0), sl.full((height, padded[1]), 0.0)
    for block in range(first, stop):
        keys = block * width + sl.arange(width)
        v = load(hooks.value, keys, hooks.keys, 1)
        inside = hooks.mask is None or (rows < hooks.rows)[:, None] & (keys < hooks.keys)
        scores = sl.map(score, rows[:, None], keys, q @ k.T, mask=inside)
        k = load(hooks.key, keys + width, min(hooks.keys, stop * width), 0)
        if (block + 1) * width > (min(hooks.keys, top + 1) if is_causal else hooks.keys):
            seen = sl.minimum(rows[:, None] + 1, hooks.keys) if is_causal else hooks.keys
            scores = sl.select(keys < seen, scores, -inf)
        higher = native.maximum(peak, _row_peaks(scores))
        # The total is of the rounded weights, so that they still sum to 1.
        weights, fade = factors[1](exp(scores - higher[:, None])), exp(peak - higher)
        peak, total = higher, total * fade + weights.sum(axis=1)
        acc = sl.dot(weights, v, acc * fade[:, None])

    def write(tile: Any, columns: Any, end: int) -> None:
        place, inside = (batch, head, rows[:, None], split, columns), (rows < hooks.rows)[:, None] & (columns < end)
        sl.map(hooks.store, *place, sl.map(hooks.finish, *place, tile, mask=inside), mask=inside)

    if is_split:
        write(sl.select(sl.arange(2) == 0, peak[:, None], total[:, None]), sizes[1] + sl.arange(2), sizes[1] + 2)
    else:
        acc *= (1 / (sl.select(total == 0, 1, total) if zeroes_masked_rows else total))[:, None]
    write(acc, sl.arange(padded[1]), sizes[1])


def _padded(work: Attention) -> tuple[int, ...]:
    """The features and outputs of a tile: whole blocks for matrix units, or whole vectors for every invocation."""
    sides = zip((work.features, work.outputs), work.factors, strict=True)
    return tuple(n + -n % (32 if dtype is float32 and n > 16 else 16) for n, dtype in sides)


def tilings(work: Attention) -> list[Tiling]:
    """Those that fit shared memory and registers, the largest first."""
    target, (features, outputs) = work.target, _padded(work)
    device, sizes = heuristics_for(target).tiles, [dtype.itemsize for dtype in work.factors]
    block = target.matrix_block(work.factors[0].name)
    tallest = max(min(1 << (work.rows - 1).bit_length(), _TALLEST), block[0] if block else 1)
    usual = largest_workgroup(target, min(device.attention_invocations, 16 * (target.subgroup_size or 16)))

    def staged(positions: int, depth: int, size: int) -> int:
        """In bytes. Each line is whole vectors, and one more. Narrow factors may lie either way."""
        if size == 4:
            return depth * (ceil_divide(positions, 4) + 1) * 16
        depth = max(depth, 32 // size) if size == 2 else ceil_divide(depth, 32) * 32
        return positions * depth * size + 16 * max(positions, depth)

    def fits(tiling: Tiling) -> bool:
        height, width, invocations = tiling
        weighing = staged(height, width, sizes[1]) + staged(outputs, width, sizes[1])
        scoring = max(staged(width, features, sizes[0]), staged(width, height, 4) * bool(block))
        shared = staged(height, features, sizes[0]) + max(scoring, weighing, 32 * invocations) + 1024
        loads = width * (features * sizes[0] + outputs * sizes[1]) / 4 / invocations
        words = height * (outputs + 2 * width) / invocations + loads
        if work.factors[1] is float32 and (words > _MOST_WORDS or loads > _MOST_LOADS):
            return False
        return words <= device.attention_words and shared <= target.max_shared_bytes

    heights = [tallest >> halvings for halvings in range(4) if tallest >> halvings >= (block[0] if block else 1)]
    widths = [width for width in (64, 32, 16, 8) if not block or width >= block[1]]
    counts = dict.fromkeys((usual, largest_workgroup(target, 256)))
    found = filter(fits, map(Tiling._make, product(heights, widths, counts)))
    return sorted(found, key=lambda each: (-each.queries * each.keys, abs(each.queries - 2 * each.keys)))[:8]


def key_splits(work: Attention) -> list[int]:
    """The default gives every unit of the device work."""
    target, least, keys, work = work.target, 1, work.keys, typical(work)
    if target.max_loop_iterations:
        least = ceil_divide(extremes(keys)[1] * (_padded(work)[0] // 8 + 2), target.max_loop_iterations - 8192)
    tiles = work.batches * work.heads * ceil_divide(work.rows, tilings(work)[0].queries)
    usual, most = 1 if work.is_causal else target.busy_groups // tiles, work.keys // _LEAST_SPLIT
    return list(dict.fromkeys(max(min(count, most), least) for count in (usual, 2 * usual, usual // 2, 1)))


def _dispatch(work: Attention, tiling: Tiling) -> Dispatch:
    flags = work.is_causal, work.zeroes_masked_rows, work.score_type, work.splits > 1
    parameters: dict[str, Any] = {"tiling": tiling, "sizes": (work.features, work.outputs), "padded": _padded(work)}
    parameters |= {"factors": work.factors, "flags": flags}
    groups = ceil_divide(work.rows, tiling.queries) * work.splits, work.heads, work.batches
    return Dispatch(attention_tiled, tiling.invocations, groups, parameters)


# An epilogue that is much code asks for the plain family.
register(Schedule("attention_tiled", "attention", ("gpu", "plain"), tilings, _dispatch, fits_any_size=True))
