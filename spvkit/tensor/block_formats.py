"""The formats of packed weights, and their one layout on the device.

A packed matrix is words of the shape (panels, blocks, words of a block, PANEL). A panel interleaves neighbouring rows
word by word, so lanes with a row each load whole vectors, and a product needs no sum across them.

A block has its scales first, then any factors, then `bits` words for each UNIT of weights. Byte `b` of those words,
taken in order and lowest bit first, is a stream of the eight codes `b`, `b + 4` and so on. So one op on a word moves
four codes.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from spvkit.base.dtypes import DType, bfloat16, float16
from spvkit.ir.types import Shape

PANEL = 16
UNIT = 32
EACH_BYTE = 0x01010101
PART_BYTES = 1 << 27
"""The binding that every Vulkan device has. A larger matrix is kept in parts, so no limit of one array applies."""
_CHUNK_BYTES = 1 << 20


class BlockFormat(NamedTuple):
    """A weight is `(code - zero) * scale + offset`."""

    bits: int
    zero: int = 0
    has_offset: bool = False
    block: int = UNIT
    group: int = UNIT
    """The weights that share a scale and an offset."""
    factor_bits: int = 0
    """If given, a block has one scale and offset, and each group an integer factor for each: 16 bits for a unit.
    Without offsets the factors are signed bytes."""
    has_halves: bool = False
    """Whether a scale and its offset share a word as float16. Otherwise each is a float32."""
    levels: tuple[int, ...] = ()
    """If given, a code is an index into these."""
    element: DType | None = None
    """If given, a block is only floats of this type, in their order."""

    @property
    def per_group(self) -> int:
        return 1 + self.has_offset

    @property
    def scale_words(self) -> int:
        if self.element or self.has_halves:
            return int(self.has_halves)
        return self.per_group * (1 if self.factor_bits else self.block // self.group)

    @property
    def first_code(self) -> int:
        return self.scale_words + (self.block // (2 * UNIT) if self.factor_bits else 0)

    @property
    def words(self) -> int:
        return self.first_code + self.block // UNIT * self.bits

    @property
    def level_words(self) -> tuple[int, ...]:
        """The levels as bytes, each 128 too high."""
        table = bytes(level + 128 for level in self.levels)
        return tuple(int.from_bytes(table[at : at + 4], "little") for at in range(0, len(table), 4))


GGUF_FORMATS = {
    "q4_0": BlockFormat(4, zero=8),
    "q4_1": BlockFormat(4, has_offset=True, has_halves=True),
    "q5_0": BlockFormat(5, zero=16),
    "q5_1": BlockFormat(5, has_offset=True, has_halves=True),
    "q8_0": BlockFormat(8, zero=128),
    "q2_k": BlockFormat(2, has_offset=True, block=256, group=16, factor_bits=4),
    "q3_k": BlockFormat(3, zero=4, block=256, group=16, factor_bits=8),
    "q4_k": BlockFormat(4, has_offset=True, block=256, factor_bits=8),
    "q5_k": BlockFormat(5, has_offset=True, block=256, factor_bits=8),
    "q6_k": BlockFormat(6, zero=32, block=256, group=16, factor_bits=8),
    "iq4_nl": BlockFormat(4, levels=(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)),
    "mxfp4": BlockFormat(4, levels=(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)),
    "f16": BlockFormat(16, element=float16),
    "bf16": BlockFormat(16, element=bfloat16),
}


def integer_format(bits: int, group: int, has_offset: bool) -> str:
    """The name of one with float32 scales, as in ONNX. Without offsets its zero is the middle code."""
    return f"{'uint' if has_offset else 'int'}{bits}_by_{group}"


FORMATS = GGUF_FORMATS | {
    integer_format(bits, group, has_offset): BlockFormat(
        bits, 0 if has_offset else 1 << bits - 1, has_offset, max(group, UNIT), group
    )
    for bits in (2, 4, 8)
    for group in (16, 32, 64, 128, 256)
    for has_offset in (False, True)
}


def rounded_weights(form: BlockFormat, vectors: DType) -> DType:
    """The type to which a product with such vectors may round its weights. Floats are left as they are."""
    return form.element or vectors


class Packing(NamedTuple):
    """What a `QuantizedArray` is besides its words. Its leading axes together are the rows of one matrix."""

    format: str
    shape: Shape
    """As it is stored, with the blocks along the last axis."""
    is_transposed: bool = False

    def __str__(self) -> str:
        return f"QuantizedArray of {self.format} with the shape {self.shape}{', transposed' * self.is_transposed}"

    @property
    def rows(self) -> int:
        return prod(self.shape[:-1])

    def words_shape(self, rows: int) -> Shape:
        form = FORMATS[self.format]
        return -(-rows // PANEL), self.shape[-1] // form.block, form.words, PANEL

    def part_rows(self) -> list[range]:
        """Those of each array of words."""
        return self._divided(range(self.rows), PART_BYTES) or [range(self.rows)]

    def chunks(self, rows: range) -> list[range]:
        """Those that the host repacks at a time."""
        return self._divided(rows, _CHUNK_BYTES)

    def _divided(self, rows: range, nbytes: int) -> list[range]:
        """Each but the last is whole panels."""
        step = max(nbytes // max(4 * prod(self.words_shape(1)), 1), 1) * PANEL
        return [rows[first : first + step] for first in range(0, len(rows) if self.shape[-1] else 0, step)]
