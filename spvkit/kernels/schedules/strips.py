"""Strips: runs of neighbours along an axis, which one invocation takes together.

The last strip of an axis moves back to end where the axis does. So a strip is always whole and in range, its addresses
differ by constants, and overlapping loads can be shared. It stores only what the strip before it has not.
"""

from __future__ import annotations

from typing import Any

from spvkit import lang as sl
from spvkit.ir.memory_ops import WIDE
from spvkit.kernels.notation import Function, Scalar

Strip = tuple[int, int]
"""A span, at most the length of the axis, and a grain that divides both.

With the grain `ANY_LENGTH` nothing is known of the axis: the strip stays, and positions past the end repeat the last.
"""
ANY_LENGTH = 0


def strip_for(length: int, span: int, is_static: bool = True) -> Strip:
    """A kernel for many shapes knows of a length only whether it is whole packs."""
    grains = (span, WIDE, 2, 1) if is_static else (WIDE, 2, 1) if length % WIDE == 0 else (1,)
    return span, next(grain for grain in grains if length % grain == span % grain == 0)


@sl.func
def strips_in(length: Scalar, strip: Strip) -> Scalar:
    return (length + (strip[0] - 1)) // strip[0]


@sl.func
def place_strip(number: Scalar, length: Scalar, strip: Strip) -> tuple[list[Scalar], list[Scalar]]:
    """Its positions, and for each grain whether this strip is the one to store it."""
    span, grain = strip
    first = number * span
    if grain == ANY_LENGTH:
        return [min(first + at, length - 1) for at in range(span)], [first + at < length for at in range(span)]
    if grain != span:
        first = min(number * (span // grain), (length - span) // grain) * grain
    owned = [at + grain == span or first + at >= number * span for at in range(0, span, grain)]
    return [first + at for at in range(span)], owned


@sl.func
def place_braid(number: Scalar, lane: Scalar, length: Scalar, span: int, lanes: int) -> tuple[Any, Any]:
    """Like `place_strip`, where lanes share one strip and take its positions in turn, so that each load is a vector."""
    first = min(number * (span * lanes), length - span * lanes)
    positions = [first + at * lanes + lane for at in range(span)]
    return positions, [position >= number * (span * lanes) for position in positions]


@sl.func
def store_strip(positions: Any, owned: Any, values: Any, store: Function) -> None:
    grain = len(positions) // len(owned)
    for part, is_own in enumerate(owned):
        if is_own:
            for at in sl.static_range(part * grain, (part + 1) * grain):
                store(positions[at], values[at])
