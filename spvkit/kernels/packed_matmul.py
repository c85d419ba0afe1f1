"""Vectors times the rows of a packed matrix. Each word is decoded in registers, and serves a tile of the vectors."""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import float16, float32, int32, uint32
from spvkit.kernels.notation import Constant, Memory, Scalar
from spvkit.kernels.schedules.collectives import Lanes, all_reduce, row_and_lane
from spvkit.lang import native
from spvkit.tensor.block_formats import EACH_BYTE, PANEL, UNIT, BlockFormat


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
    splits: int = 1
    """The invocations among which the depth is divided."""


@sl.func
def _float(word: Scalar, mask: int) -> Scalar:
    return float32(sl.bitcast(word & mask, int32))


@sl.func
def _half(word: Scalar, at: int) -> Scalar:
    return float32(native.from_words(float16, word >> 16 if at else word & 0xFFFF))


@sl.func
def _block_scales(words: Any, form: BlockFormat) -> Any:
    if form.has_halves:
        return [_half(words[0], at) for at in range(2)]
    return [sl.bitcast(word, float32) for word in words]


@sl.func
def _group_scales(scales: Any, factors: Scalar, form: BlockFormat) -> Any:
    """For the groups of the unit whose factors are the low 16 bits."""
    bits, mask, bias = form.factor_bits, (1 << form.factor_bits) - 1, 0 if form.has_offset else 128
    signless = factors ^ bias * 0x101
    return [
        (_float(signless, mask << bits * at) * 2.0 ** (-bits * at) - bias) * scales[at % form.per_group]
        for at in range(16 // bits)
    ]


@sl.func
def _four_codes(words: Any, number: int, bits: int) -> tuple[Scalar, int]:
    """A word that has one in each byte, and their first bit there."""
    at, shift = divmod(number * bits, 8)
    if shift + bits <= 8:
        return words[at], shift
    low = (1 << 8 - shift) - 1
    return words[at] >> shift & low * EACH_BYTE | words[at + 1] << 8 - shift & ((1 << bits) - 1 - low) * EACH_BYTE, 0


@sl.func
def _weight(words: Any, scales: Any, depth: int, form: BlockFormat) -> Scalar:
    """One of a unit. A code is converted where it lies in its half of the word, and the scale makes up for that."""
    if form.element is float32:
        return sl.bitcast(words[depth], float32)
    if form.element is float16:
        return _half(words[depth // 2], depth % 2)
    if form.element:
        return sl.bitcast(words[depth // 2] & 0xFFFF0000 if depth % 2 else words[depth // 2] << 16, float32)
    four, first = _four_codes(words, depth // 4, form.bits)
    half, shift, group = four >> 16 if depth & 2 else four, first + depth % 2 * 8, depth // form.group * form.per_group
    scale = scales[group]
    if form.levels:
        code, table = half >> shift, [uint32(word) for word in form.level_words]
        low, high = (sl.select(code & 4 == 0, table[at], table[at + 1]) for at in (0, 2))
        level = native.shift_right(sl.select(code & 8 == 0, low, high), (code & 3) << 3)
        return (_float(level, 0xFF) - 128) * scale
    offset = scales[group + 1] if form.has_offset else scale * -form.zero
    return sl.fma(_float(half, (1 << form.bits) - 1 << shift), scale * 2.0**-shift, offset)


@sl.func
def _unit_of(x: Memory, start: Scalar, sharers: int) -> Any:
    """Gives a function of the depth."""
    if sharers == 1:
        return lambda depth: x[start + depth]
    each = UNIT // sharers
    own = [x[start + sl.subgroup_lane() * each + at] for at in range(each)]
    return lambda depth: sl.subgroup_broadcast(own[depth % each], depth // each)


def packed_matmul(
    x: Memory, words: Memory, out: Memory, m: int, n: int, blocks: int, form: Constant, tile: Constant
) -> None:
    """The buffers are flat. x has m vectors, and `out` has n results for each, which are whole panels."""
    lanes, across, units = Lanes(tile.splits, is_across=True), PANEL // tile.rows, form.block // UNIT
    number, split = (sl.global_id(0), 0) if tile.splits == 1 else row_and_lane(lanes)
    panel, lane = divmod(number, across)
    rows = [lane + at * across if tile.is_spread else lane * tile.rows + at for at in range(tile.rows)]
    # Idle invocations repeat the last panel, since the others need them for broadcasts and barriers.
    first_block, first_vector = min(panel, n // PANEL - 1) * blocks, sl.group_id(1) * tile.vectors
    vectors = [min(first_vector + at, m - 1) for at in range(tile.vectors)]

    def load(block: Scalar, first: Scalar, count: int) -> Any:
        start = ((first_block + block) * form.words + first) * PANEL
        return [[sl.bitcast(words[start + at * PANEL + row], uint32) for at in range(count)] for row in rows]

    def load_scales(block: Scalar) -> Any:
        return [_block_scales(own, form) for own in load(block, 0, form.scale_words)]

    def add_unit(accs: Any, block: Scalar, unit: Scalar, scales: Any) -> Any:
        if form.factor_bits:
            pairs = load(block, form.scale_words + unit // 2, 1)
            factors = [sl.select(unit % 2 == 0, own[0], own[0] >> 16) for own in pairs]
            scales = [_group_scales(own, part, form) for own, part in zip(scales, factors, strict=True)]
        codes = load(block, form.first_code + unit * form.bits, form.bits)
        values = [_unit_of(x, ((vector * blocks + block) * units + unit) * UNIT, tile.sharers) for vector in vectors]
        for depth in sl.static_range(UNIT):
            weights = [_weight(own, scale, depth, form) for own, scale in zip(codes, scales, strict=True)]
            terms = [(value, weight) for value in [at(depth) for at in values] for weight in weights]
            accs = [*accs[1:], [sl.fma(*term, acc) for term, acc in zip(terms, accs[0], strict=True)]]
        return accs

    accs = [[float32(0)] * (tile.vectors * tile.rows)] * tile.chains
    if tile.splits == 1:
        for block in range(blocks):
            scales = load_scales(block)
            if units == 1:
                accs = add_unit(accs, block, 0, scales)
            else:
                # The bound is no constant, or the loop would be unrolled.
                for unit in range(units + min(block, 0)):
                    accs = add_unit(accs, block, unit, scales)
    else:
        for step in range(split, blocks * units, tile.splits):
            accs = add_unit(accs, step // units, step % units, load_scales(step // units))
    totals = all_reduce([sum(parts[1:], parts[0]) for parts in zip(*accs, strict=True)], "add", lanes)
    for at in sl.static_range(tile.vectors):
        if (split == at % tile.splits) & (panel < n // PANEL) & (first_vector + at < m):
            for place, row in enumerate(rows):
                out[((first_vector + at) * (n // PANEL) + panel) * PANEL + row] = totals[at * tile.rows + place]
