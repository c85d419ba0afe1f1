"""Decoding packed weights in registers. `tensor/block_formats.py` has their layout."""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.base.dtypes import float16, float32, int32, uint32
from spvkit.kernels.notation import Constant, Function, Memory, Scalar
from spvkit.lang import native
from spvkit.tensor.block_formats import EACH_BYTE, PANEL, UNIT, BlockFormat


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
def _words(load: Function, block: Scalar, rows: Any, first: Scalar, count: int, form: BlockFormat) -> Any:
    start = (block * form.words + first) * PANEL
    return [[sl.bitcast(load(start + at * PANEL + row), uint32) for at in range(count)] for row in rows]


@sl.func
def scales_of(load: Function, block: Scalar, rows: Any, form: BlockFormat) -> Any:
    """`load` gives a word by its number. Blocks are counted through all the panels, and rows within one."""
    return [_block_scales(own, form) for own in _words(load, block, rows, 0, form.scale_words, form)]


@sl.func
def unit_of(load: Function, block: Scalar, unit: Scalar, rows: Any, scales: Any, form: BlockFormat) -> Any:
    """Loads its words, and gives a function from a depth to the weight of each row."""
    if form.factor_bits:
        pairs = _words(load, block, rows, form.scale_words + unit // 2, 1, form)
        factors = [sl.select(unit % 2 == 0, own[0], own[0] >> 16) for own in pairs]
        scales = [_group_scales(own, part, form) for own, part in zip(scales, factors, strict=True)]
    codes = _words(load, block, rows, form.first_code + unit * form.bits, form.bits, form)
    return lambda depth: [_weight(own, scale, depth, form) for own, scale in zip(codes, scales, strict=True)]


def unpack(words: Memory, out: Memory, panels: int, blocks: int, form: Constant) -> None:
    """The buffers are flat. An invocation has one unit of one row, and its neighbours have the panel's other rows."""
    units, (number, row) = form.block // UNIT, divmod(sl.global_id(0), PANEL)
    if number < panels * blocks * units:
        block, unit = divmod(number, units)
        scales = scales_of(lambda at: words[at], block, [row], form)
        weights = unit_of(lambda at: words[at], block, unit, [row], scales, form)
        panel, step = divmod(number, blocks * units)
        for depth in sl.static_range(UNIT):
            out[((panel * PANEL + row) * blocks * units + step) * UNIT + depth] = out.dtype(weights(depth)[0])
