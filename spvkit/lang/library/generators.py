"""`sl.rng`: random numbers in a kernel.

The generator is Doty-Humphrey's sfc32, the 32-bit form of NumPy's SFC64. One of its four words counts, so every state
has a period of at least 2**32. The state starts as pcg4d of the seed and the stream, from Jarzynski and Olano, "Hash
functions for GPU rendering". That hash is a bijection, so no two streams start alike.
"""

from __future__ import annotations

import math
from typing import Any

from spvkit.base.dtypes import float32, int32, uint32
from spvkit.lang import native
from spvkit.lang.composites import Vector, broadcast, typed
from spvkit.lang.element_types import Shaped, model
from spvkit.lang.helpers import Func
from spvkit.lang.library.glsl import type_of
from spvkit.lang.objects import Context, Intrinsic, KernelObject, describe
from spvkit.lang.scalars import compile_time_integer, is_scalar, scalar_type
from spvkit.lang.state import Variables

_STATE = "the generator"


@Func
def _seeded(seed: Any, stream: Any) -> Any:
    x, y, z, w = [uint32(word) * 1664525 + 1013904223 for word in (stream, seed, stream >> 32, seed >> 32)]
    for is_first in (True, False):
        x += y * w
        y += z * x
        z += x * y
        w += y * z
        if is_first:
            x, y, z, w = [word ^ word >> 16 for word in (x, y, z, w)]
    return x, y, z, w


@Func
def _advanced(state: Any) -> Any:
    """A random word, and the next state."""
    a, b, c, count = state
    word = a + b + count
    return word, (b ^ b >> 9, c + (c << 3), (c << 21 | c >> 11) + word, count + 1)


# Each distribution gives one number, from a function that gives the next word.


@Func
def _bits(word: Any) -> Any:
    return word()


@Func
def _random(word: Any) -> Any:
    return native.cast(int32(word() >> 8), float32) * 2.0**-24


@Func
def _uniform(word: Any, low: Any = 0.0, high: Any = 1.0) -> Any:
    return low + (high - low) * _random(word)


@Func
def _normal(word: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    """By the Box-Muller transform."""
    radius = math.sqrt(-2 * math.log(1 - _random(word)))
    return loc + scale * (radius * math.cos(math.tau * _random(word)))


@Func
def _integers(word: Any, low: Any, high: Any = None) -> Any:
    """The top word of the range's product with 64 random bits, whose bias is below 2**-32."""
    low, high = (0, low) if high is None else (low, high)
    dtype = type_of(low, high)
    assert dtype.is_integer and dtype.bits <= 32, "the bounds of integers() are integers of at most 32 bits"
    assert low < high, "integers() needs low < high"
    count, first = uint32(dtype(high)) - uint32(dtype(low)), word()
    fraction = first * count
    carry = fraction + native.multiply_high(word(), count) < fraction
    return dtype(low) + dtype(native.multiply_high(first, count) + uint32(carry))


_DISTRIBUTIONS = {"bits": _bits, "random": _random, "uniform": _uniform, "normal": _normal, "integers": _integers}


class Generator(KernelObject):
    """Its state is a variable of its own, so branches and loops carry it, whichever helper draws."""

    description = "a random generator"

    def __init__(self, context: Context, state: Any) -> None:
        self._variables = Variables(context.journal.now)
        self._variables[_STATE] = state

    def _word(self, context: Context) -> Any:
        word, state = _advanced.call(context, [self._variables[_STATE]], {})
        context.journal.write(self._variables, _STATE, state)
        return word

    def attribute(self, context: Context, name: str) -> Any:
        if name not in _DISTRIBUTIONS:
            raise context.error(f"{self.description} has no method {name}; it has {', '.join(_DISTRIBUTIONS)}")
        distribution, word = _DISTRIBUTIONS[name], Intrinsic(self._word, "word")
        names = list(distribution.signature.parameters)[1:]

        def draw(context: Context, *arguments: Any, size: Any = None, **keywords: Any) -> Any:
            if len(arguments) == len(names) + 1 and size is None:
                *arguments, size = arguments  # type: ignore[assignment]
            if len(arguments) > len(names) or not keywords.keys() <= set(names[len(arguments) :]):
                raise context.error(f"{name}() takes {', '.join([*names, 'size'])}")
            given = dict(zip(names, arguments, strict=False)) | keywords

            def one(_: Any, *values: Any) -> Any:
                return distribution.call(context, [word], dict(zip(given, values, strict=True)))

            return broadcast(context, one, _template(context, size), *given.values())

        return Intrinsic(draw, name)


def _template(context: Context, size: Any) -> Vector | None:
    if size is None:
        return None
    shape = tuple(compile_time_integer(context, n, "size") for n in (size if isinstance(size, tuple) else (size,)))
    if not shape or min(shape) < 1:
        raise context.error(f"size must be at least 1, not {size}")
    template: Vector = model(Shaped(uint32, shape))
    return template


@Intrinsic
def rng(context: Context, seed: Any, stream: Any = 0) -> Generator:
    """A generator whose numbers depend only on two integers of up to 64 bits. Give each invocation its own stream.

    Its methods have NumPy's meaning: `random()`, `uniform(low, high)`, `normal(loc, scale)` and `integers(low, high)`.
    `bits()` is a `uint32`. Each takes `size=`, and gives a vector for that or for a vector argument.
    """
    for value in (seed, stream):
        if not is_scalar(value) or not scalar_type(context, [value]).is_integer:
            raise context.error(f"a seed and a stream are integers, not {describe(value)}")
    return Generator(context, _seeded.call(context, [typed(context, seed), typed(context, stream)], {}))
