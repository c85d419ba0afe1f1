"""From the blocks of a file to the device's layout. It moves bits on the host, and changes no weight.

The steps work on `w`, whose first axis runs over the words of a block, so that each is one long NumPy loop. A quad is a
word with four neighbouring codes, one in each byte.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any, TypeAlias

import numpy as np

from spvkit.tensor.block_formats import EACH_BYTE, FORMATS, PANEL

Words: TypeAlias = np.ndarray[Any, Any]
_Block: TypeAlias = tuple[list[Words], list[Words]]
"""The words of its scales and factors, and its quads."""


def code_words(quads: Sequence[Any], bits: int) -> list[Any]:
    """The words of one unit from its eight quads, which are arrays of uint32 on the host or the device."""
    pieces: list[list[Any]] = [[] for _ in range(bits)]
    for number, quad in enumerate(quads):
        at, shift = divmod(number * bits, 8)
        if shift + bits > 8:
            pieces[at + 1].append(_bits(quad, 8 - shift, shift + bits - 8))
            quad = _bits(quad, 0, 8 - shift)
        pieces[at].append(quad << shift if shift else quad)
    return [reduce(or_, own) for own in pieces]


def _bits(word: Any, first: int, count: int) -> Any:
    """Of each byte."""
    return (word >> first if first else word) & ((1 << count) - 1) * EACH_BYTE


def _planes(w: Words, bits: int, run: int) -> list[Words]:
    """For each run of words: the lowest field of every byte, then the next field of every byte, and so on."""
    runs = w.reshape(len(w) // run, run, *w.shape[1:])
    return [_bits(word, first, bits) for words in runs for first in range(0, 8, bits) for word in words]


def _above(low: list[Words], high: list[Words], bits: int) -> list[Words]:
    return [a | b << bits for a, b in zip(low, high, strict=True)]


def _half(word: Words, at: int) -> Words:
    """As the bits of a float32."""
    return (word >> 16 * at).astype(np.uint16).view(np.float16).astype(np.float32).view(np.uint32)


def _five_bits(w: Words) -> list[Words]:
    # The product sets a copy of the four bits in each byte, so that the right one falls on bit 4.
    return [quad | (w[1] >> 4 * at & 15) * 0x2040810 & 0x10101010 for at, quad in enumerate(_planes(w[2:], 4, 4))]


def _mxfp4(w: Words) -> _Block:
    exponent = w[0] >> 24
    return [np.where(exponent < 2, 0x200000 << (exponent & 1), exponent - 1 << 23)], _planes(w[1:], 4, 4)


def _scale_and_offset(word: Words) -> list[Words]:
    return [_half(word, 0), _half(word, 1) ^ 1 << 31]


def _q3_k(w: Words) -> _Block:
    sixes = _above(_planes(w[24:26], 4, 2), _planes(w[26:27], 2, 1), 4)
    factors = [six + 96 * EACH_BYTE ^ 128 * EACH_BYTE for six in sixes]
    return [_half(w[27], 0), *factors], _above(_planes(w[8:24], 2, 8), _planes(w[:8], 1, 8), 2)


def _q4_k_scales(w: Words) -> list[Words]:
    """Three words hold eight factors of scales and eight of offsets, of six bits each. They come out in pairs."""
    early = [_bits(word, 0, 6) for word in w[1:3]]
    late = _above(_planes(w[3:4], 4, 1), [_bits(word, 6, 2) for word in w[1:3]], 4)

    def spread(word: Words) -> Words:
        return word & 0xFF | (word & 0xFF00) << 8

    return _scale_and_offset(w[0]) + [
        spread(a >> at) | spread(b >> at) << 8 for a, b in (early, late) for at in (0, 16)
    ]


_GGUF: dict[str, tuple[int, Callable[[Words], _Block]]] = {
    "q4_0": (2, lambda w: ([_half(w[0], 1)], _planes(w[1:], 4, 4))),
    "q4_1": (0, lambda w: ([w[0]], _planes(w[1:], 4, 4))),
    "q5_0": (2, lambda w: ([_half(w[0], 1)], _five_bits(w))),
    "q5_1": (0, lambda w: ([w[0]], _five_bits(w))),
    "q8_0": (2, lambda w: ([_half(w[0], 1)], list(w[1:] ^ 128 * EACH_BYTE))),
    "q2_k": (0, lambda w: ([*_scale_and_offset(w[20]), *w[:4]], _planes(w[4:20], 2, 8))),
    "q3_k": (0, _q3_k),
    "q4_k": (0, lambda w: (_q4_k_scales(w), _planes(w[4:], 4, 8))),
    "q5_k": (0, lambda w: (_q4_k_scales(w), _above(_planes(w[12:], 4, 8), _planes(w[4:12], 1, 8), 4))),
    "q6_k": (0, lambda w: ([_half(w[52], 0), *w[48:52]], _above(_planes(w[:32], 4, 16), _planes(w[32:48], 2, 8), 4))),
    "mxfp4": (3, _mxfp4),
}
"""The bytes to put before a block so that its codes start a word, and what takes it apart."""
_GGUF["iq4_nl"] = _GGUF["q4_0"]


def from_gguf(blocks: Words, format: str) -> Words:
    """From bytes of the shape (rows, blocks, bytes of a block)."""
    if FORMATS[format].element:
        return np.ascontiguousarray(np.moveaxis(_by_word(blocks), 0, 2))
    lead, take_apart = _GGUF[format]
    return _joined(take_apart(_by_word(blocks, lead)), format)


def from_integers(codes: Words, scales: Words, format: str) -> Words:
    """From bytes with neighbouring codes, lowest first, and float32 scales, each followed by its offset if it has one.

    Both have the shape (rows, blocks, items of a block).
    """
    bits = FORMATS[format].bits
    fields = np.stack([codes >> first & (1 << bits) - 1 for first in range(0, 8, bits)], axis=-1)
    return _joined(
        (list(_by_word(scales.view(np.uint8))), list(_by_word(fields.reshape(*codes.shape[:2], -1)))), format
    )


def _by_word(blocks: Words, lead: int = 0) -> Words:
    """Of the shape (words of a block, panels, blocks, PANEL), filled up with zeros."""
    rows, count, size = blocks.shape
    padded = np.zeros((rows + -rows % PANEL, count, -(-(lead + size) // 4) * 4), np.uint8)
    padded[:rows, :, lead : lead + size] = blocks
    return np.ascontiguousarray(
        padded.view("<u4").reshape(len(padded) // PANEL, PANEL, count, -1).transpose(3, 0, 2, 1)
    )


def _joined(block: _Block, format: str) -> Words:
    head, quads = block
    codes = (word for at in range(0, len(quads), 8) for word in code_words(quads[at : at + 8], FORMATS[format].bits))
    return np.stack([*head, *codes], axis=2)
