"""Proves, from one launch's scalars and grid, that a kernel cannot fail. It can then run without its assertions.

Most indices are made of ids, loop counters and sizes, and interval analysis bounds those. The padding of a grid is
left out, since it has no faults.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spvkit.base.dtypes import DType, int32
from spvkit.compiler.bounds import guard_accesses
from spvkit.compiler.grid import Grid
from spvkit.compiler.intervals import Interval, holds, mapped
from spvkit.compiler.simplify import simplify
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF
from spvkit.ir.core import Constant, Function, Op, Region, Value
from spvkit.ir.memory_ops import may_fault
from spvkit.ir.opdef import Effect
from spvkit.ir.parallel_ops import ID
from spvkit.ir.report_ops import ASSERT

_TRUE, _FALSE = (1, 1), (0, 0)
_ON_NATURAL_NUMBERS = {
    "native.divide": "floor_divide",
    "native.modulo": "remainder",
    "native.shift_right": "bitwise_right_shift",
}


class Proof:
    def __init__(self, kernel: Function) -> None:
        self._attributes, self._needed = kernel.attributes, set[Op | Value]()
        simple = kernel
        if any(map(may_fault, kernel.body.walk())):
            self._collect((simple := simplify(guard_accesses(kernel, True))).body)
        self._body = simple.body
        self.is_needed = bool(self._needed)
        """Whether some launch might fail."""
        self._parameters = {
            old: new
            for old, new in zip(kernel.body.arguments, simple.body.arguments, strict=True)
            if new in self._needed
        }
        self.parameters = list(self._parameters)
        """The scalars that it depends on."""

    def _collect(self, region: Region) -> bool:
        """Notes the assertions, the ops around them, and the arithmetic that leads to those. Says if there are any."""
        asserts = False
        for op in reversed(region.ops):
            if op.definition is ASSERT or any([self._collect(inner) for inner in op.regions]):  # noqa: C419
                asserts, operands = True, op.operands[:1]
            elif op.definition.effect in (Effect.NONE, Effect.PARTIAL) and op.results[0] in self._needed:
                operands = op.operands
            else:
                continue
            self._needed.update([op, *filter(_is_integral, operands)])
        return asserts

    def holds(self, groups: Grid, threads: Grid, scalars: Mapping[Value, Any]) -> bool:
        """A scalar that is not given may be anything."""
        given = ((new, scalars.get(old)) for old, new in self._parameters.items())
        known = {value: (number, number) for value, number in given if isinstance(number, int) and value.dtype.is_basic}
        size = self._attributes["workgroup_size"]
        if self._attributes.get("checks_padding"):
            threads = groups[0] * size[0], groups[1] * size[1], groups[2] * size[2]
        ids = {"global_id": threads, "local_id": tuple(map(min, size, threads)), "group_id": groups}
        return _Analysis(self._needed, known, ids).proves(self._body)


def _is_integral(value: Value) -> bool:
    return isinstance(value.type, DType) and (value.type.is_integer or value.type.is_bool)


class _Analysis:
    def __init__(
        self, needed: set[Op | Value], known: dict[Value, Interval], ids: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.needed, self.known, self.ids = needed, known, ids

    def interval(self, value: Value) -> Interval:
        if isinstance(value, Constant):
            return int(value.number), int(value.number)
        return self.known.get(value) or (int(value.dtype.least), int(value.dtype.greatest))

    def proves(self, region: Region) -> bool:
        for op in filter(self.needed.__contains__, region.ops):
            if op.definition is ASSERT:
                proved = self.interval(op.operands[0]) == _TRUE
            elif op.definition is IF:
                (condition,), (then, otherwise) = op.operands, op.regions
                proved = self._arm(then, condition, _TRUE) and self._arm(otherwise, condition, _FALSE)
            elif op.definition is FOR:
                most = self.interval(op.operands[0])[1]
                self.known[op.regions[0].arguments[0]] = 0, most - 1
                proved = most <= 0 or self.proves(op.regions[0])
            elif op.regions:
                proved = all(map(self.proves, op.regions))
            else:
                proved, found = True, self._result(op) if all(map(_is_integral, op.operands)) else None
                if found and holds(op.results[0].dtype, found):
                    self.known[op.results[0]] = found
            if not proved:
                return False
        return True

    def _arm(self, region: Region, condition: Value, truth: Interval) -> bool:
        before: dict[Value, Interval] = {}
        facts, is_reached = [(condition, truth)], True
        while facts and is_reached:
            value, (least, most) = facts.pop()
            low, high = self.interval(value)
            before.setdefault(value, (low, high))
            self.known[value] = low, high = max(low, least), min(high, most)
            is_reached = low <= high
            if value.op and value.dtype.is_bool:
                facts += self._implied(value.op, (low, high))
        proved = not is_reached or self.proves(region)
        self.known.update(before)
        return proved

    def _implied(self, test: Op, truth: Interval) -> list[tuple[Value, Interval]]:
        if test.definition is ops.INVERT:
            return [(test.operands[0], _FALSE if truth == _TRUE else _TRUE)]
        if test.definition is (ops.AND if truth == _TRUE else ops.OR):
            return [(operand, truth) for operand in test.operands]
        if test.definition not in (ops.LESS, ops.EQUAL, ops.NOT_EQUAL) or test.operands[0].type is not int32:
            return []
        a, b = test.operands
        if test.definition is not ops.LESS:
            is_equal = (test.definition is ops.EQUAL) == (truth == _TRUE)
            return [(a, self.interval(b)), (b, self.interval(a))] * is_equal
        (a, b), gap = ((a, b), 1) if truth == _TRUE else ((b, a), 0)
        return [(a, (int32.least, self.interval(b)[1] - gap)), (b, (self.interval(a)[0] + gap, int32.greatest))]

    def _result(self, op: Op) -> Interval | None:
        name, intervals = op.definition.name, list(map(self.interval, op.operands))
        if op.definition is ID:
            kind, axis = op.attributes["kind"], op.attributes["axis"]
            if kind == "num_groups":
                return self.ids["group_id"][axis], self.ids["group_id"][axis]
            return (0, self.ids[kind][axis] - 1) if kind in self.ids else None
        (low, high), (last_low, last_high) = intervals[0], intervals[-1]
        if op.definition is ops.LESS:
            return int(high < last_low), int(low < last_high)
        if op.definition is ops.NOT_EQUAL:
            return int(high < last_low or last_high < low), 1
        if op.definition is ops.INVERT and op.results[0].dtype.is_bool:
            return 1 - high, 1 - low
        if op.definition in (ops.AND, ops.OR) and op.results[0].dtype.is_bool:
            return mapped("minimum" if op.definition is ops.AND else "maximum", *intervals)
        if op.definition is ops.SELECT and low == high:
            return intervals[2 - low]
        return mapped(_ON_NATURAL_NUMBERS.get(name, name) if min(low, last_low) >= 0 else name, *intervals)
