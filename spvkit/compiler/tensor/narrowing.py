"""Computes 64-bit integers in 32 bits where interval analysis proves that they fit.

Such a value gets an int32 counterpart, which its users read. The 64-bit cast of it is dead code unless something needs
the whole type. So arithmetic on positions, and counts of truth values, cost what they would in int32.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from spvkit.base.dtypes import DType, int32
from spvkit.compiler.intervals import CASTS, Interval, at_corners, holds, mapped, union
from spvkit.ir.core import Constant, Function, LengthValue, Op, Value, constant
from spvkit.ir.lengths import extremes, surely
from spvkit.ir.rewriter import Rewriter
from spvkit.tensor.indexed_ops import CHECK, GATHER, SCAN
from spvkit.tensor.primitives import CONTRACT, IOTA, MAP, REDUCE, SPLAT, VIEW, tensor_of

_ANALYZED = SPLAT, IOTA, VIEW, GATHER, CHECK, MAP, REDUCE, SCAN, CONTRACT
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def narrow_integers(function: Function) -> Function:
    has_any = any(
        _is_wide(value.dtype) or op.definition is CHECK for op in function.body.walk() for value in op.results
    )
    return _Narrowing().function(function) if has_any else function


def _is_wide(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits == 64


class _Narrowing(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._interval = Intervals().of
        """Of the old function's values."""
        self._narrow: dict[Value, Value] = {}
        """The int32 counterparts of the old function's values."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is CHECK:
            return self._check(op, *operands)
        if op.definition not in _ANALYZED:
            return super().rewrite(op, operands)
        (old,), name = op.results, op.attributes.get("op")
        fits = _is_wide(old.dtype) and holds(int32, self._interval(old))
        narrow = [
            self._counterpart(source) if _is_wide(source.dtype) else new
            for source, new in zip(op.operands, operands, strict=True)
        ]
        if None in narrow or op.definition is IOTA or not (fits or name in (*CASTS, *_COMPARISONS)):
            (new,) = super().rewrite(op, operands)
            if fits:
                self._narrow[old] = self._cast(new, int32)
            return [new]
        given, dtype = list(filter(None, narrow)), int32 if fits else old.dtype
        if name in CASTS and (fits or given[0].dtype is dtype is int32):
            new = self._cast(given[0], int32)
        else:
            (new,) = self.builder.create(
                op.definition, given, {**op.attributes, "dtype": dtype} if name else op.attributes
            )
        if fits:
            self._narrow[old] = new
        return [self._cast(new, old.dtype)]

    def _check(self, op: Op, values: Value) -> Sequence[Value]:
        """One that cannot fail is dropped."""
        (source,), (old,), ends = op.operands, op.results, (op.attributes["low"], op.attributes["high"])
        low, high = self._interval(source)
        narrow = self._narrow.get(source) if holds(int32, ends) else None
        checked = narrow or values
        if not (surely(ends[0], low) and surely(high + 1, ends[1])):
            checked = self.builder(CHECK, checked, **op.attributes)
        if narrow:
            self._narrow[old] = checked
        return [self._cast(checked, old.dtype)]

    def _cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else self.builder(MAP, value, op="cast", dtype=dtype)

    def _counterpart(self, value: Value) -> Value | None:
        if isinstance(value, Constant) and holds(int32, self._interval(value)):
            return constant(value.number, int32)
        return self._narrow.get(value)


class Intervals:
    """Those of integer tensors, each worked out when it is first asked for."""

    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}

    def of(self, wanted: Value) -> Interval:
        pending = [wanted]
        while wanted not in self._known:
            value = pending[-1]
            op = value.op if value.op and _is_analyzed(value.op) else None
            if unknown := [source for source in (op.operands if op else ()) if source not in self._known]:
                pending.append(unknown[0])
                continue
            found = extremes(value.number) if isinstance(value, Constant | LengthValue) else op and self._inferred(op)
            whole = value.dtype.least, value.dtype.greatest
            self._known[pending.pop()] = found if found and holds(value.dtype, found) else whole
        return self._known[wanted]

    def _inferred(self, op: Op) -> Interval | None:
        """Of the exact result and of every partial one. Where that leaves the type, the result may have wrapped."""
        if op.definition is IOTA:
            return 0, max(extremes(op.attributes["length"])[1] - 1, 0)
        intervals = [self._known[value] for value in op.operands]
        if op.definition is MAP:
            return mapped(op.attributes["op"], *intervals)
        if op.definition in (SPLAT, VIEW, GATHER, CHECK):
            return intervals[0]
        _, length = extremes(op.attributes.get("chunk") or tensor_of(op.operands[0]).shape[-1])
        if op.definition is CONTRACT:
            return _summed(at_corners(operator.mul, *intervals), length)
        if op.attributes["combine"] == "add":
            total = _summed(intervals[0], length)
            return at_corners(operator.add, total, intervals[1]) if op.definition is SCAN else total
        return union(*intervals) if op.attributes["combine"] in ("minimum", "maximum") else None


def _is_analyzed(op: Op) -> bool:
    return (
        op.definition in _ANALYZED
        and op.results[0].dtype.is_integer
        and all(value.dtype.is_integer or value.dtype.is_bool for value in op.operands)
    )


def _summed(interval: Interval, length: int) -> Interval:
    return min(interval[0] * length, 0), max(interval[1] * length, 0)
