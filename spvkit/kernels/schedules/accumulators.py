"""The hooks of a reduction, and its accumulator: a running total, and for a compensated sum its rounding error."""

from __future__ import annotations

from typing import Any, NamedTuple

from spvkit import lang as sl
from spvkit.base.dtypes import DType, Number
from spvkit.kernels.notation import Function, Scalar


class Stage(NamedTuple):
    """One reduction: length(*row), load(*row, column, *totals of earlier stages) and combine(a, b)."""

    length: Function
    load: Function
    combine: Function
    op: str
    """The name of the scalar op that combines."""
    dtype: DType
    identity: Number
    is_compensated: bool
    multiply_add: Function = None
    """For a window's sum of products: like `load`, but it adds one more argument, in one fused op."""


class Rows(NamedTuple):
    """After the stages come compute(row, column, *totals) and store(row, column, value)."""

    size: Scalar
    columns: Scalar
    """The results for each row, or None for one."""
    stages: tuple[Stage, ...]
    compute: Function
    store: Function


@sl.func
def tree_reduce(values: list[Scalar], combine: Function) -> Scalar:
    """Rounds less than a chain does, and has shorter dependencies."""
    for _ in sl.static_range((len(values) - 1).bit_length()):
        pairs = [combine(values[at], values[at + 1]) for at in range(0, len(values) - 1, 2)]
        values = pairs + values[2 * len(pairs) :]
    return values[0]


@sl.func
def new_accumulator(stage: Stage) -> Any:
    return (stage.dtype(stage.identity), stage.dtype(0)) if stage.is_compensated else (stage.dtype(stage.identity),)


@sl.func
def accumulate(stage: Stage, acc: Any, values: list[Scalar]) -> Any:
    old, value = acc[0], tree_reduce(values, stage.combine)
    total = stage.combine(old, value)
    if len(acc) == 1:
        return (total,)
    # Knuth's two-sum gives the exact error of the addition.
    taken = total - old
    return total, acc[1] + ((old - (total - taken)) + (value - taken))


@sl.func
def total_of(acc: Any) -> Scalar:
    if len(acc) == 1:
        return acc[0]
    # Beside an infinite total the error is NaN.
    total, error = acc
    return sl.select(abs(error) > 0, total + error, total)
