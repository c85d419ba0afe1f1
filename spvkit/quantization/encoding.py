"""From floats to the words of a packed matrix, as tensor code.

A scale follows from a group's extremes. That is GGUF's own rule for the types of 32 weights but IQ4_NL; for the others
llama.cpp also searches near it.
"""

from __future__ import annotations

from itertools import pairwise

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType, float16, float32, int32, uint32
from spvkit.quantization.repacking import code_words
from spvkit.tensor.block_formats import FORMATS, PANEL, UNIT, BlockFormat

_MOST_FACTOR = {"q2_k": 15, "q3_k": 32, "q4_k": 63, "q5_k": 63, "q6_k": 128}


def encoded(rows: Array, format: str) -> Array:
    form, (count, depth) = FORMATS[format], rows.shape
    outer = (count + -count % PANEL) // PANEL, PANEL, depth // form.block
    blocks = sk.pad(rows.astype(float32), ((0, -count % PANEL), (0, 0))).reshape(*outer, form.block)
    if form.element:
        words = _joined(_bits_of(blocks, form.element), 16)
    else:
        groups = blocks.reshape(*outer, form.block // form.group, form.group)
        rule = _two_levels if form.factor_bits else _nearest if form.levels else _uniform
        head, codes = rule(groups, format)
        quads = _joined(codes.reshape(*outer, form.block // UNIT, UNIT), 8)
        units = sk.stack(code_words([quads[..., at] for at in range(8)], form.bits), axis=-1)
        words = sk.concat([*head, units.reshape(*outer, form.words - form.first_code)], axis=-1)
    return sk.copy(sk.moveaxis(sk.bitcast(words, int32), 1, -1))


def _joined(fields: Array, bits: int) -> Array:
    """Words from the low bits of neighbours."""
    each = 32 // bits
    parts = (fields.astype(int32) & (1 << bits) - 1).reshape(*fields.shape[:-1], fields.shape[-1] // each, each)
    return sk.bitcast(sk.sum(parts << iota(each) * bits, -1, int32), uint32)


def _bits_of(x: Array, dtype: DType) -> Array:
    return sk.bitcast(x.astype(dtype), sk.uint16)


def _stored(scale: Array) -> Array:
    return scale.astype(float16).astype(float32)


def _extreme(x: Array) -> Array:
    """The first with the greatest magnitude, along the last axis."""
    return sk.take_along_axis(x, sk.argmax(abs(x), -1, keepdims=True), -1)[..., 0]


def _in_steps(x: Array, step: Array) -> Array:
    return x * sk.where(step == 0, 0, 1 / step)[..., None]


def _code(x: Array, form: BlockFormat) -> Array:
    return sk.clip(sk.astype(x, int32, saturate=True), 0, (1 << form.bits) - 1)


def _uniform(x: Array, format: str) -> tuple[list[Array], Array]:
    form = FORMATS[format]
    if form.has_offset:
        least = sk.min(x, -1)
        scale = (sk.max(x, -1) - least) / ((1 << form.bits) - 1)
        head = _joined(_bits_of(sk.concat([scale, least], axis=-1), float16), 16)
        return [head], _code(_in_steps(x - least[..., None], scale) + 0.5, form)
    scale = sk.max(abs(x), -1) / 127 if format == "q8_0" else _extreme(x) / -form.zero
    steps = _in_steps(x, scale)
    # Q8_0 rounds halves away from zero.
    shifted = sk.trunc(steps) + sk.trunc(2 * (steps - sk.trunc(steps))) if format == "q8_0" else steps
    return [sk.bitcast(_stored(scale), uint32)], _code(shifted + (form.zero + 0.5 * (format != "q8_0")), form)


def _nearest(x: Array, format: str) -> tuple[list[Array], Array]:
    levels = FORMATS[format].levels
    if format == "mxfp4":
        # The exponent leaves out the two subnormal scales, so weights below 2**-127 become 0.
        scale = sk.bitcast(sk.maximum((sk.bitcast(sk.max(abs(x), -1), int32) >> 23) - 3, 1) << 23, float32)
        steps, levels = _in_steps(abs(x), scale), levels[:8]
    else:
        steps = _in_steps(x, scale := _stored(_extreme(x) / levels[0]))
    first, *others = ((steps > (a + b) / 2).astype(int32) for a, b in pairwise(levels))
    codes = sum(others, first)
    return [sk.bitcast(scale, uint32)], sk.where(x < 0, codes | 8, codes) if format == "mxfp4" else codes


def _two_levels(x: Array, format: str) -> tuple[list[Array], Array]:
    """The groups' scales are quantized in turn, and the codes are chosen for what is left of them."""
    form, most = FORMATS[format], _MOST_FACTOR[format]
    if form.has_offset:
        least = sk.minimum(sk.min(x, -1), 0)
        wanted = [(sk.max(x, -1) - least) / ((1 << form.bits) - 1), least]
        scales, limits = [_stored(_extreme(own) / most) for own in wanted], (0, most)
    else:
        wanted = [_extreme(x) / -form.zero]
        scales, limits = [_stored(_extreme(wanted[0]) / -most)], (-most, most - 1)
    factors = [sk.clip(sk.round(_in_steps(own, scale)), *limits) for own, scale in zip(wanted, scales, strict=True)]
    scale, *offset = (own * scale[..., None] for own, scale in zip(factors, scales, strict=True))
    codes = _code(_in_steps(x - offset[0][..., None] if offset else x, scale) + (form.zero + 0.5), form)
    in_order = sk.stack(factors, axis=-1).reshape(*x.shape[:-2], x.shape[-2] * form.per_group)
    return [sk.bitcast(sk.stack(scales, axis=-1), uint32), _joined(in_order, form.factor_bits)], codes
