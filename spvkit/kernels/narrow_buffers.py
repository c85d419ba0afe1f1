"""Elements of 8 or 16 bits in a buffer of words. Each is passed as a uint32 with zeros above it.

This code goes in after legalization, so it uses only the driver's own shifts.
"""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint32
from spvkit.kernels.notation import Memory, Scalar
from spvkit.lang import native


@sl.func
def _place(address: Scalar, bits: int) -> tuple[Scalar, Scalar]:
    """The element's word, and its first bit there."""
    per_word = 32 // bits
    return native.shift_right(address, per_word.bit_length() - 1), uint32(bits * (address & per_word - 1))


@sl.func
def load(words: Memory, address: Scalar, bits: int) -> Scalar:
    word, shift = _place(address, bits)
    return native.shift_right(words[word], shift) & (1 << bits) - 1


@sl.func
def store(words: Memory, address: Scalar, value: Scalar, bits: int) -> None:
    # Atomic, because other invocations may be writing the word's other elements.
    word, shift = _place(address, bits)
    sl.atomic_and(words, word, ~native.shift_left(value ^ (1 << bits) - 1, shift))
    sl.atomic_or(words, word, native.shift_left(value, shift))


@sl.func
def load_four(words: Memory, address: Scalar, bits: int) -> tuple[Scalar, ...]:
    loaded = [words[_place(address, bits)[0] + k] for k in range(bits // 8)]
    return tuple(native.shift_right(word, shift) & (1 << bits) - 1 for word in loaded for shift in range(0, 32, bits))


@sl.func
def store_four(words: Memory, address: Scalar, a: Scalar, b: Scalar, c: Scalar, d: Scalar, bits: int) -> None:
    moved = [native.shift_left(value, k * bits % 32) for k, value in enumerate((a, b, c, d))]
    first, _ = _place(address, bits)
    if bits == 8:
        words[first] = moved[0] | moved[1] | moved[2] | moved[3]
    else:
        words[first], words[first + 1] = moved[0] | moved[1], moved[2] | moved[3]
