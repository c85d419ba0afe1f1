"""Buffers of bool hold a byte for each element, as NumPy's do. Few drivers address bytes, so these work on words."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint32
from spvkit.kernels.notation import Memory, Scalar


@sl.func
def load(words: Memory, address: Scalar) -> Scalar:
    return (words[address >> 2] >> 8 * (address & 3)) & 0xFF != 0


@sl.func
def store(words: Memory, address: Scalar, value: Scalar) -> None:
    # Atomic, because other invocations may be writing the word's other bytes.
    shift = 8 * (address & 3)
    sl.atomic_and(words, address >> 2, ~((0xFF - uint32(value)) << shift))
    sl.atomic_or(words, address >> 2, uint32(value) << shift)


@sl.func
def load_word(words: Memory, address: Scalar) -> tuple[Scalar, ...]:
    word = words[address >> 2]
    return tuple(word & (0xFF << 8 * byte) != 0 for byte in range(4))


@sl.func
def store_word(words: Memory, address: Scalar, a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> None:
    words[address >> 2] = uint32(a) | uint32(b) << 8 | uint32(c) << 16 | uint32(d) << 24
