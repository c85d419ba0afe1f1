"""Strip mining: a strip is a run of neighbours along an axis, which one invocation takes together.

The last strip of an axis moves back to end where the axis does. So a strip is always whole and in range, its addresses
differ by constants, and overlapping loads can be shared. It stores only what the strip before it has not.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.ir.lengths import surely, varies
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar

ANY_LENGTH = 0


class Strip(NamedTuple):
    size: int
    """At most the length of the axis."""
    alignment: int
    """It divides both. With `ANY_LENGTH` the last strip stays in place, and positions past the end repeat the last."""


def strip_for(length: int, size: int, is_static: bool = True) -> Strip:
    """A kernel for many shapes knows of a length only whether it is whole vectors."""
    divisors = (size, WIDE, 2, 1) if is_static else (WIDE, 2, 1) if length % WIDE == 0 else (1,)
    return Strip(size, next(divisor for divisor in divisors if length % divisor == size % divisor == 0))


def refitted(strip: Strip, length: int) -> Strip:
    """For a length that varies, where the strip was chosen for a typical one."""
    if not varies(length):
        return strip
    return strip_for(length, strip.size) if surely(strip.size, length) else Strip(strip.size, ANY_LENGTH)


@sl.func
def strips_in(length: Scalar, size: int) -> Scalar:
    return (length + (size - 1)) // size


@sl.func
def place_strip(number: Scalar, length: Scalar, strip: Strip) -> tuple[list[Scalar], list[Scalar]]:
    """Its positions, and for each aligned part whether this strip is the one to store it."""
    size, alignment = strip
    first = number * size
    if alignment == ANY_LENGTH:
        return [min(first + at, length - 1) for at in range(size)], [first + at < length for at in range(size)]
    if alignment != size:
        first = min(number * (size // alignment), (length - size) // alignment) * alignment
    owned = [at + alignment == size or first + at >= number * size for at in range(0, size, alignment)]
    return [first + at for at in range(size)], owned


@sl.func
def place_interleaved(number: Scalar, lane: Scalar, length: Scalar, size: int, lanes: int) -> tuple[Any, Any]:
    """Like `place_strip`, where the strips of several lanes are interleaved, so that each load is a vector."""
    first = min(number * (size * lanes), length - size * lanes)
    positions = [first + at * lanes + lane for at in range(size)]
    return positions, [position >= number * (size * lanes) for position in positions]


@sl.func
def store_strip(positions: Any, owned: Any, values: Any, store: Function) -> None:
    alignment = len(positions) // len(owned)
    for part, is_own in enumerate(owned):
        if is_own:
            for at in sl.static_range(part * alignment, (part + 1) * alignment):
                store(positions[at], values[at])
