"""Atomics on types that the device cannot update itself, as compare-and-swap loops on the word that holds them."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.base.dtypes import uint32
from spvkit.kernels.notation import Function, Memory, Scalar
from spvkit.lang import native
from spvkit.lang.atomics import update


@sl.func
def _update(words: Memory, address: Scalar, value: Scalar, combine: Function, per_word: int) -> Scalar:
    dtype, shift = value.dtype, uint32(address % per_word * (32 // per_word) if per_word > 1 else 0)
    mask = uint32(2 ** (32 // per_word) - 1) << shift

    def merged(word: Scalar, _: Scalar) -> Scalar:
        return word & ~mask | native.word(combine(native.from_words(dtype, word >> shift), value)) << shift

    return native.from_words(dtype, update(words, address // per_word, merged, uint32(0)) >> shift)


@sl.func
def atomic(words: Memory, address: Scalar, value: Scalar, combine: Function, per_word: int) -> Scalar:
    """With no `combine`, it is an exchange."""
    return _update(words, address, value, lambda old, new: combine(old, new) if combine else new, per_word)


@sl.func
def compare_exchange(words: Memory, address: Scalar, expected: Scalar, value: Scalar, per_word: int) -> Scalar:
    def choose(old: Scalar, new: Scalar) -> Scalar:
        return sl.select(native.word(old) == native.word(expected), new, old)

    return _update(words, address, value, choose, per_word)
