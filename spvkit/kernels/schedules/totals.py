"""The running total of a reduction."""

from __future__ import annotations

from typing import Any, TypeAlias

from spvkit import lang as sl
from spvkit.kernels.notation import Function, Scalar

Stage: TypeAlias = Any
"""length(*row), load(*row, column, *totals), combine(a, b), the element type, the value to start from, and whether it
is a sum that keeps its rounding errors, to add them at the end."""
Running: TypeAlias = Any


@sl.func
def in_a_tree(values: list[Scalar], combine: Function) -> Scalar:
    """Rounds less than a chain does, and has shorter dependencies."""
    for _ in sl.static_range((len(values) - 1).bit_length()):
        pairs = [combine(values[at], values[at + 1]) for at in range(0, len(values) - 1, 2)]
        values = pairs + values[2 * len(pairs) :]
    return values[0]


@sl.func
def begin(stage: Stage) -> Running:
    dtype, start, is_compensated = stage[3:]
    return (dtype(start), dtype(0)) if is_compensated else (dtype(start),)


@sl.func
def take_in(stage: Stage, running: Running, values: list[Scalar]) -> Running:
    old, value = running[0], in_a_tree(values, stage[2])
    total = stage[2](old, value)
    if len(running) == 1:
        return (total,)
    # Knuth's two-sum gives the exact error of the addition.
    taken = total - old
    return total, running[1] + ((old - (total - taken)) + (value - taken))


@sl.func
def end(running: Running) -> Scalar:
    if len(running) == 1:
        return running[0]
    # Beside an infinite total the error is NaN.
    total, error = running
    return sl.select(abs(error) > 0, total + error, total)
