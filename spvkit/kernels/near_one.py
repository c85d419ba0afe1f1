"""exp(-a) + exp(-z) - 1 where nearly all of it cancels, which is where logaddexp(-a, -z) is near zero.

It is computed in fixed point. A long number is a tuple of uint32, most significant first. A fraction counts in units of
its last word; it may be shorter than the number that it multiplies. SwiftShader runs a branch even when no invocation
takes it, but a loop's body only once then, so the work is in a loop with a short body.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

from spvkit import lang as sl
from spvkit.base.dtypes import float32, int32, uint32
from spvkit.kernels.notation import Scalar
from spvkit.lang import native

Long: TypeAlias = Any


def _long(number: int, length: int) -> tuple[int, ...]:
    return tuple(number >> 32 * place & 0xFFFFFFFF for place in reversed(range(length)))


class Precision(NamedTuple):
    words: int
    terms: int
    """Of Taylor's series. Every term is multiplied by `scale`, which makes its coefficient a whole number."""

    @property
    def last_coefficient(self) -> tuple[int, ...]:
        return _long(self.scale // math.factorial(self.terms), self.words)

    @property
    def scale(self) -> int:
        """The last multiple of terms! that leaves room for a carry and a sign."""
        most = 1 << 32 * self.words - 2
        return most - most % math.factorial(self.terms)

    @property
    def ln2(self) -> tuple[int, ...]:
        bits = 32 * self.words + 16
        return _long(sum((1 << bits - k) // k for k in range(1, bits)) >> 16, self.words)


@sl.func
def _subtract(a: Long, b: Long) -> Long:
    words: list[Scalar] = []
    borrow = uint32(0)
    for x, y in zip(a[::-1], b[::-1], strict=True):
        words = [x - y - borrow, *words]
        borrow = uint32((x < y) | (x - y < borrow))
    return tuple(words)


@sl.func
def _times_word(a: Long, factor: Scalar, addend: Long = None) -> Long:
    """a * factor + addend, which is one word longer than they are."""
    words: list[Scalar] = []
    carry = uint32(0)
    for place in sl.static_range(len(a) - 1, -1, -1):
        low, high = uint32(a[place]) * factor, native.multiply_high(uint32(a[place]), factor)
        for term in (carry,) if addend is None else (carry, addend[place]):
            low += term
            high += uint32(low < term)
        words, carry = [low, *words], high
    return (carry, *words)


@sl.func
def _times_fraction(a: Long, fraction: Long) -> Long:
    """It may be a few units too small: each word of the fraction meets only those of `a` that reach the result."""
    total: Long = None
    for place in sl.static_range(len(fraction) - 1, -1, -1):
        total = _times_word(a[: len(a) - place], fraction[place], total)
    return total[:-1]


@sl.func
def _choose(condition: Scalar, a: Long, b: Long) -> Long:
    padded = (*a, *[uint32(0)] * (len(b) - len(a)))
    return tuple([sl.select(condition, x, y) for x, y in zip(padded, b, strict=True)])


@sl.func
def halvings(z: Scalar) -> Scalar:
    """An n for which z - n log(2) is from 0 to 0.72, given z as a float32 from 0.5 to 1000."""
    return native.cast(sl.fma(z, float32(1 / math.log(2)), -0.02), int32)


@sl.func
def excess(needed: Scalar, a: Long, scaled_a: Long, z: Long, n: Scalar, precision: Precision) -> tuple[Scalar, Long]:
    """The sign and size of 2**n (exp(-a) + exp(-z) - 1), in units of 1 / `precision.scale`. The sum must be near 0.

    `a` is under 0.75, `scaled_a` is a * 2**(n - 1), and `z` is only z's fraction. It loops only if `needed`.
    """
    zero = tuple([uint32(0)] * precision.words)
    rest = _subtract((*z, *zero[len(z) :]), _times_word(precision.ln2, uint32(n))[1:])
    coefficient = tuple([uint32(word) for word in precision.last_coefficient])
    # By Horner's rule, `of_a` becomes (1 - exp(-a)) / a and `of_z` exp(-rest). The last factor of a is scaled.
    of_a, of_z = coefficient, coefficient
    for iteration in range(sl.select(needed, precision.terms, 0)):
        power = precision.terms - iteration
        coefficient = _times_word(coefficient, uint32(power))[1:]
        of_z = _subtract(coefficient, _times_fraction(of_z, rest))
        product = _times_fraction(of_a, _choose(power == 1, scaled_a, a))
        of_a = _choose(power == 1, product, _subtract(coefficient, product))
    difference = _subtract(_subtract(of_z, of_a), of_a)
    is_negative = int32(difference[0]) < 0
    return is_negative, tuple([sl.select(is_negative, ~word, word) for word in difference])
