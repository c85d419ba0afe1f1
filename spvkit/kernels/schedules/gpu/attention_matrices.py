"""Attention on a GPU's matrix units, for 16-bit floats and 8-bit integers. Each subgroup has one block of queries.

Sums in a cooperative matrix cannot be rescaled row by row. So a first pass over the keys finds each row's greatest
score, and a second sums the weighted values. The scores never leave shared memory.

Integers give exact scores. Their result is float32, so each weight meets the values as the sum of two float16 terms.
"""

from __future__ import annotations

from math import inf, nan
from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType, float16, float32, uint32
from spvkit.base.target import Target
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.kernels.schedules.gpu.matmul_cooperative import PADDING
from spvkit.kernels.schedules.plain.attention_online import score_of
from spvkit.kernels.schedules.work import ceil_divide, largest_workgroup
from spvkit.lang.library import matrices

_SUBGROUPS = 4
_LIFT = 2.0**15
"""Keeps the second term of a weight clear of float16's subnormals."""


class Tiling(NamedTuple):
    block: matrices.Block
    invocations: int
    queries: int
    keys: int
    """Those that the workgroup meets at a time."""
    features: int
    outputs: int
    """Both are rounded up to whole blocks."""
    integer_block: matrices.Block | None
    """That of the scores, if the inputs are integers."""

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Of shared memory, in words.

        They hold the queries and later the keys above the values; the scores; the weights; and any integer scores.
        """
        inputs = max(self.queries, 2 * self.keys), max(self.features, self.outputs) // 2 + PADDING
        scores = self.queries, self.keys + PADDING
        return (
            (inputs, *[scores] * 3)
            if self.integer_block
            else (inputs, scores, (self.queries, self.keys // 2 + PADDING))
        )


def tiling_for(target: Target, dtype: DType, features: int, outputs: int) -> Tiling | None:
    """None unless the target has matrices of that type, and room for them."""
    scoring, size, is_float = target.matrix_block(dtype.name), target.subgroup_size, dtype.is_float
    block = scoring if is_float else target.matrix_block(float16.name)
    if not scoring or not block or scoring[:2] != block[:2] or not size or size % block[0] or not features:
        return None
    rounded = ceil_divide(features, scoring[2]) * scoring[2], ceil_divide(outputs, block[1]) * block[1]
    sizes = _SUBGROUPS * size, _SUBGROUPS * block[0], 2 * max(block[1:]), *rounded
    tiling = Tiling(block, *sizes, None if is_float else scoring)
    fits = 4 * sum(lines * words for lines, words in tiling.shapes) <= target.max_shared_bytes
    return tiling if fits and largest_workgroup(target, tiling.invocations) == tiling.invocations else None


@sl.func
def _stage(tile: Memory, line: int, array: Any, first: Scalar, shape: tuple[int, int], dtype: DType) -> None:
    """Packs this many rows and columns of the array, from its row `first`, with zeros past its edges."""
    each = 4 // dtype.itemsize
    words = shape[1] // each
    for item in range(sl.local_id(0), shape[0] * words, sl.workgroup_size(0)):
        row, word = divmod(item, words)
        columns, is_there = [each * word + at for at in range(each)], first + row < len(array)
        own = [array[first + row, at] if is_there & (at < array.shape[1]) else array.dtype(0) for at in columns]
        tile[line + row, word] = matrices.packed(own, dtype)[0]


@sl.func
def _over_row(scratch: Memory, row: Scalar, part: Scalar, parts: int, value: Scalar, combine: Function) -> Scalar:
    """Combines what the invocations that share a row have."""
    sl.barrier()
    scratch[row, part] = value
    sl.barrier()
    total = scratch[row, 0]
    for other in sl.static_range(1, parts):
        total = combine(total, scratch[row, other])
    return total


def attend(
    queries: Any, keys: Any, values: Any, mask: Any, scale: Any, fill: Any, out: Any, tile: sl.Const, flags: sl.Const
) -> None:
    """The arrays are (batch, heads, positions, features). `mask` and `fill` may be None."""
    known: Any = tile, flags
    tiling, (is_causal, zeroes_masked_rows, score_type), dtype = Tiling(*known[0]), known[1], queries.dtype
    block, (heads, length) = tiling.block, out.shape[1:3]
    top, head, batch = sl.group_id(0) * tiling.queries, sl.group_id(1), sl.group_id(2)
    query, key, value = [x[min(batch, len(x) - 1), head // (heads // x.shape[1])] for x in (queries, keys, values)]
    inputs, scores = sl.shared(tiling.shapes[0], uint32), sl.shared(tiling.shapes[1], float32)
    weights = sl.shared(tiling.shapes[2], uint32)
    is_split = tiling.integer_block is not None
    scoring, narrow = tiling.integer_block or block, float16 if is_split else dtype
    products = sl.shared(tiling.shapes[3], dtype.accumulator) if is_split else scores
    own, parts = sl.subgroup_id() * block[0], tiling.invocations // tiling.queries
    row, part = divmod(sl.local_id(0), parts)
    columns = [part * (tiling.keys // parts) + at for at in range(tiling.keys // parts)]
    stop = min(len(key), top + tiling.queries) if is_causal else len(key)
    seen = min(stop, top + row + 1) if is_causal else stop
    depths = range(0, tiling.features, scoring[2])

    _stage(inputs, 0, query, top, (tiling.queries, tiling.features), dtype)
    sl.barrier()
    lefts = [matrices.load_factor("a", inputs, (own, depth), dtype, scoring) for depth in depths]
    sl.barrier()

    def score_block(column: Scalar) -> None:
        sums = matrices.zero_accumulator(dtype, scoring)
        for left, depth in zip(lefts, depths, strict=True):
            matrices.multiply_add(sums, left, matrices.load_factor("b", inputs, (depth, column), dtype, scoring, True))
        matrices.store_accumulator(sums, products, (own, column))

    def own_scores(start: Scalar) -> Any:
        _stage(inputs, 0, key, start, (tiling.keys, tiling.features), dtype)
        sl.barrier()
        for column in range(0, tiling.keys, block[1]):
            score_block(column)
        sl.barrier()
        line = [
            score_of(float32(products[row, at]), scale, mask, fill, (batch, head, top + row, start + at), score_type)
            for at in columns
        ]
        return [sl.select(start + at < seen, x, -inf) for x, at in zip(line, columns, strict=True)]

    peak = float32(-inf)
    for start in range(0, stop, tiling.keys):
        peak = max(peak, *own_scores(start))
    peak = _over_row(scores, row, part, parts, peak, sl.maximum)
    # A row that sees no key has weights of 0.
    shift, total = sl.select(peak == -inf, 0, peak), float32(0)
    results = [matrices.zero_accumulator(narrow, block) for _ in range(tiling.outputs // block[1])]

    def add_values(depth: Scalar) -> None:
        left = matrices.load_factor("a", weights, (own, depth), narrow, block)
        for at, sums in enumerate(results):
            corner = tiling.keys + depth % tiling.keys, at * block[1]
            matrices.multiply_add(sums, left, matrices.load_factor("b", inputs, corner, narrow, block))

    for start in range(0, stop, tiling.keys):
        _stage(inputs, tiling.keys, value, start, (tiling.keys, tiling.outputs), narrow)
        powers = [sl.exp(score - shift) * (_LIFT if is_split else 1) for score in own_scores(start)]
        for term in sl.static_range(1 + is_split):
            # The total is of the rounded weights, so that they still sum to 1.
            rounded = [narrow(power) for power in powers]
            total += sum([float32(weight) for weight in rounded])
            for at, word in enumerate(matrices.packed(rounded, narrow)):
                weights[row, (term * tiling.keys + columns[0]) // 2 + at] = word
            powers = [power - float32(weight) for power, weight in zip(powers, rounded, strict=True)]
        sl.barrier()
        for depth in range(0, (1 + is_split) * tiling.keys, block[2]):
            add_values(depth)
        sl.barrier()

    total = _over_row(scores, row, part, parts, total, lambda a, b: a + b)
    inverse = sl.select(total == 0, 0 if zeroes_masked_rows else nan, 1 / total)
    for number, sums in enumerate(results):
        sl.barrier()
        matrices.store_accumulator(sums, scores, (own, 0))
        sl.barrier()
        for at in range(part, block[1], parts):
            if (top + row < length) & (number * block[1] + at < out.shape[3]):
                out[batch, head, top + row, number * block[1] + at] = scores[row, at] * inverse
