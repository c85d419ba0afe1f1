"""Uniformity analysis: how each value differs between a subgroup's lanes, and which regions all run or none."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

import numpy as np

from spvkit.base.dtypes import int32
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import FOR, IF, WHILE
from spvkit.ir.core import Constant, Function, Op, Region, Value
from spvkit.ir.memory_ops import LOAD
from spvkit.ir.opdef import Effect
from spvkit.ir.parallel_ops import ID, SUBGROUP_BROADCAST
from spvkit.ir.types import MemoryType

_UNIFORM_IDS = ("group_id", "num_groups", "subgroup_id", "num_subgroups", "subgroup_size")


class LaneValues(NamedTuple):
    """Each lane holds its offset plus a part that all share, which `multiple` divides. 0 says there is none."""

    offsets: tuple[int, ...]
    multiple: int

    @property
    def is_uniform(self) -> bool:
        return len(set(self.offsets)) == 1

    def plus(self, other: LaneValues) -> LaneValues:
        return LaneValues(tuple(map(int.__add__, self.offsets, other.offsets)), gcd(self.multiple, other.multiple))

    def times(self, factor: int) -> LaneValues:
        return LaneValues(tuple(offset * factor for offset in self.offsets), self.multiple * abs(factor))


class Uniformity:
    """For a kernel with the attribute `subgroup_size`, whose subgroups are all full."""

    def __init__(self, kernel: Function) -> None:
        self._lanes = kernel.attributes["subgroup_size"]
        self._uniform = LaneValues((0,) * self._lanes, 1)
        self._known: dict[Value, LaneValues | None] = dict.fromkeys(kernel.body.arguments, self._uniform)
        self.converged: set[Region] = set()
        self._visit(kernel.body, is_converged=True)

    def of(self, value: Value) -> LaneValues | None:
        """None if nothing is known."""
        if isinstance(value, Constant):
            return LaneValues((value.number,) * self._lanes, 0) if value.type is int32 else self._uniform
        return self._known.get(value)

    def is_uniform(self, value: Value) -> bool:
        return (values := self.of(value)) is not None and values.is_uniform

    def _visit(self, region: Region, is_converged: bool) -> None:
        (self.converged.add if is_converged else self.converged.discard)(region)
        for op in region.ops:
            if op.definition is IF:
                is_alike = self.is_uniform(op.operands[0])
                for arm in op.regions:
                    self._visit(arm, is_converged and is_alike)
                given = zip(*(arm.yields for arm in op.regions), strict=True)
                self._mark(op.results, [is_alike and all(map(self.is_uniform, pair)) for pair in given])
            elif op.definition in (FOR, WHILE):
                self._visit_loop(op, is_converged)
            elif op.results:
                self._known[op.results[0]] = self._result(op)

    def _visit_loop(self, op: Op, is_converged: bool) -> None:
        """A carried integer that starts uniform is taken to stay so, until an iteration shows otherwise."""
        *tests, body = op.regions
        carried = op.operands if tests else op.operands[1:]
        if not tests:
            self._known[body.arguments[0]] = self._uniform
        kept = [value.type is int32 and self.is_uniform(value) for value in carried]
        while True:
            for region in op.regions:
                self._mark(region.arguments[len(region.arguments) - len(kept) :], kept)
            for test in tests:
                self._visit(test, False)
            is_alike = self.is_uniform(tests[0].yields[0] if tests else op.operands[0])
            self._visit(body, is_converged and is_alike)
            assumed, kept = kept, [was and self.is_uniform(value) for was, value in zip(kept, body.yields, strict=True)]
            if kept == assumed:
                break
        self._mark(op.results, [is_alike and each for each in kept])

    def _mark(self, values: Sequence[Value], are_uniform: Sequence[bool]) -> None:
        for value, is_uniform in zip(values, are_uniform, strict=True):
            self._known[value] = self._uniform if is_uniform else None

    def _result(self, op: Op) -> LaneValues | None:
        definition = op.definition
        if definition is ID:
            kind = op.attributes["kind"]
            if kind == "subgroup_lane":
                return LaneValues(tuple(range(self._lanes)), 0)
            return self._uniform if kind in _UNIFORM_IDS else None
        if definition is SUBGROUP_BROADCAST:
            return self._uniform
        if definition is LOAD:
            is_shared = isinstance(memory := op.operands[0].type, MemoryType) and memory.space != "local"
            return self._uniform if is_shared and self.is_uniform(op.operands[1]) else None
        operands = list(filter(None, map(self.of, op.operands)))
        if definition.effect not in (Effect.NONE, Effect.PARTIAL) or len(operands) < len(op.operands):
            return None
        if all(value.type is int32 for value in op.operands) and (values := self._arithmetic(op, *operands)):
            return values
        return self._uniform if all(values.is_uniform for values in operands) else None

    def _arithmetic(self, op: Op, *operands: LaneValues) -> LaneValues | None:
        definition, a, b = op.definition, operands[0], operands[-1]
        if definition is ops.ADD:
            return a.plus(b)
        if definition is ops.SUBTRACT:
            return a.plus(b.times(-1))
        if definition is ops.MULTIPLY and isinstance(factor := op.operands[1], Constant):
            return a.times(factor.number)
        if definition is ops.LESS and (gap := a.plus(b.times(-1))).multiple:
            return self._uniform if len({offset // gap.multiple for offset in gap.offsets}) == 1 else None
        if definition.numpy and op.results[0].type is int32 and not any(values.multiple for values in operands):
            with np.errstate(all="ignore"):
                lanes = definition.numpy(*(np.array(s.offsets).astype(np.int32) for s in operands), **op.attributes)
            return LaneValues(tuple(map(int, lanes)), 0)
        return None
