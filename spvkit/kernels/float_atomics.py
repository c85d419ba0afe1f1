"""Float atomics as compare-and-swap loops on words, by the atomic's kind."""

from __future__ import annotations

from spvkit import lang as sl
from spvkit.kernels.notation import Memory, Scalar
from spvkit.lang.atomics import update


@sl.func
def add(words: Memory, address: Scalar, value: Scalar) -> Scalar:
    return update(words, address, lambda a, b: a + b, value)


@sl.func
def minimum(words: Memory, address: Scalar, value: Scalar) -> Scalar:
    return update(words, address, min, value)


@sl.func
def maximum(words: Memory, address: Scalar, value: Scalar) -> Scalar:
    return update(words, address, max, value)


LOOPS = {"add": add, "minimum": minimum, "maximum": maximum}
