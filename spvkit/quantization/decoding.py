"""What is done with the words of a packed matrix, as tensor code. `tensor/block_formats.py` has their layout.

Every product here is exact, since scales come from float16 and factors and codes are short. So only the sum with an
offset rounds, and a fused multiply-add gives the same bits.
"""

from __future__ import annotations

import spvkit as sk
from spvkit.api.array.array import Array
from spvkit.api.array.composite import composite
from spvkit.api.numpy.ranges import iota
from spvkit.base.dtypes import DType, bfloat16, float16, float32, int32
from spvkit.ir.opdef import require
from spvkit.ir.types import TensorType, tensor_type
from spvkit.tensor.block_formats import FORMATS, PANEL, UNIT, BlockFormat, rounded_weights

VECTOR_TYPES = float32, float16, bfloat16
_LEAST_NORMAL = 1 << 23


def _product_type(x: TensorType, words: TensorType, *, format: str) -> TensorType:
    form, (count, depth), (panels, blocks, *block) = FORMATS[format], x.shape, words.shape
    require(x.element in VECTOR_TYPES and words.element is int32, "multiplies floats by words")
    require(block == [form.words, PANEL] and depth == blocks * form.block, "needs whole blocks of its format")
    return tensor_type(float32, (count, panels * PANEL))


@composite("quantization.matmul", _product_type)
def times_rows(x: Array, words: Array, *, format: str) -> Array:
    """Each vector of x times each row, also those that fill the last panel."""
    rows = all_rows(words, format).astype(rounded_weights(FORMATS[format], x.dtype), copy=False)
    return x.astype(float32, copy=False) @ rows.astype(float32, copy=False).T


def all_rows(words: Array, format: str) -> Array:
    rows = decoded(sk.moveaxis(words, -1, 1), format)
    return rows.reshape(len(words) * PANEL, rows.shape[-1])


def decoded(blocks: Array, format: str) -> Array:
    """Rows of float32 from words of the shape (..., blocks, words of a block)."""
    form, (*rows, count, _) = FORMATS[format], blocks.shape
    if form.element:
        return _halves(blocks, form.element).reshape(*rows, count * UNIT)
    codes = _codes(blocks[..., form.first_code :], form)
    steps = _levels(codes, form) if form.levels else codes - form.zero
    steps = steps.reshape(*rows, count, form.block // form.group, form.group)
    scale, *offset = (part[..., None] for part in _scales(blocks, form))
    values = _scaled_exactly(steps, scale) if format == "mxfp4" else steps.astype(float32) * scale
    return (values + offset[0] if offset else values).reshape(*rows, count * form.block)


def _fields(words: Array, bits: int) -> Array:
    """Those of all the words along the last axis, lowest first."""
    fields = words[..., None] >> iota(32 // bits) * bits & (1 << bits) - 1
    return fields.reshape(*words.shape[:-1], words.shape[-1] * 32 // bits)


def _halves(words: Array, dtype: DType) -> Array:
    return sk.bitcast(_fields(words, 16).astype(sk.uint16), dtype).astype(float32)


def _codes(words: Array, form: BlockFormat) -> Array:
    """Of the shape (..., units, 8, 4)."""
    bits, outer = form.bits, (*words.shape[:-1], form.block // UNIT)
    units, byte, shift = words.reshape(*outer, bits), iota(4) * 8, iota(8)[:, None] * bits & 7

    def bytes_at(first_bit: int) -> Array:
        """For each code, the byte of its stream that has this bit of it."""
        every_bit = sk.broadcast_to(units[..., None], (*outer, bits, 8)).reshape(*outer, 8, bits)
        return every_bit[..., first_bit, None] >> byte & 0xFF

    stream = bytes_at(0) if 8 % bits == 0 else bytes_at(0) | bytes_at(bits - 1) << 8
    return stream >> shift & (1 << bits) - 1


def _levels(codes: Array, form: BlockFormat) -> Array:
    table = [sk.full((), (word ^ 1 << 31) - (1 << 31), int32) for word in form.level_words]
    word = sk.where(codes < 8, sk.where(codes < 4, *table[:2]), sk.where(codes < 12, *table[2:]))
    return (word >> (codes & 3) * 8 & 0xFF) - 128


def _scales(blocks: Array, form: BlockFormat) -> list[Array]:
    """The scale of each group, and its offset if it has one."""
    head, each = blocks[..., : form.scale_words], form.per_group
    numbers = _halves(head, sk.float16) if form.has_halves else sk.bitcast(head, float32)
    scales = [numbers[..., at::each] for at in range(each)]
    if not form.factor_bits:
        return scales
    factors = _fields(blocks[..., form.scale_words : form.first_code], form.factor_bits)
    factors = factors if form.has_offset else (factors ^ 128) - 128
    return [scale * factors[..., at::each].astype(float32) for at, scale in enumerate(scales)]


def _scaled_exactly(steps: Array, power: Array) -> Array:
    """A driver may take subnormal floats for 0. Their bits count units of 2**-149, so those multiply as integers."""
    units = sk.bitcast(power, int32)
    count = abs(steps) * sk.minimum(units, _LEAST_NORMAL)
    normal = sk.bitcast(count.astype(float32), int32) - (149 << 23)
    small = sk.where(count < _LEAST_NORMAL, count, normal) | steps & -(1 << 31)
    usual = sk.bitcast(steps.astype(float32) * power, int32)
    return sk.bitcast(sk.where(units < _LEAST_NORMAL, small, usual), float32)
