"""The bounds policy: a read with a bad index gives zero, a write with one is dropped, and either is a fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from spvkit.base import dtypes
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Attributes, Function, Op, Region, Value, constant
from spvkit.ir.image_ops import IMAGE_LOAD
from spvkit.ir.memory_ops import LOAD, bad_index_text, has_bounds, is_at_address, is_member, may_fault, split_bounds
from spvkit.ir.opdef import Effect
from spvkit.ir.report_ops import ASSERT
from spvkit.ir.rewriter import Rewriter


def guard_accesses(function: Function, reports_faults: bool = False) -> Function:
    """Turns the bounds of every access into explicit tests. Simplification removes those that cannot fail.

    Where faults are reported each test is also asserted; otherwise the kernel's own assertions go too.
    """
    if not any(op.definition is ASSERT or has_bounds(op) for op in function.body.walk()):
        return function
    return _Guard(reports_faults).function(function)


class _Guard(Rewriter):
    def __init__(self, reports_faults: bool) -> None:
        super().__init__()
        self.reports_faults = reports_faults

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        self.replaced.update(zip(region.arguments, arguments, strict=True))
        for group in _grouped(region.ops):
            if len(group) == 1:
                self.copy(group[0])
            else:
                self.builder.location = group[0].location
                self.replaced.update(zip((op.results[0] for op in group), self._branch(group), strict=True))
        return [self.current(value) for value in region.yields]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is ASSERT and not self.reports_faults:
            return []
        if not has_bounds(op):
            return super().rewrite(op, operands)
        if op.definition not in (LOAD, IMAGE_LOAD) or is_at_address(operands[0]) or is_member(operands[1]):
            return self._branch([op])
        # Every binding has an element 0, even for an empty array, so a lone read needs no branch.
        builder, valid = self.builder, self._tested(op)
        memory, *indices = split_bounds(op.definition, operands)[0]
        chosen = (builder(ops.SELECT, valid, index, constant(0, dtypes.int32)) for index in indices)
        loaded = builder.create(op.definition, [memory, *chosen], _unmasked(op))
        return [builder(ops.SELECT, valid, value, constant(0, value.dtype)) for value in loaded]

    def _branch(self, accesses: list[Op]) -> Sequence[Value]:
        """They have the same bounds."""
        valid, then, otherwise = self._tested(accesses[0]), Region(), Region()
        with self.builder.inside(then):
            for op in accesses:
                own = [self.current(value) for value in split_bounds(op.definition, op.operands)[0]]
                then.yields += self.builder.create(op.definition, own, _unmasked(op))
        otherwise.yields = [constant(0, value.dtype) for value in then.yields]
        return self.builder.create(IF, [valid], {}, [then, otherwise])

    def _tested(self, op: Op) -> Value:
        bounds = [self.current(value) for value in split_bounds(op.definition, op.operands)[1]]
        builder, zero = self.builder, constant(0, dtypes.int32)
        valid: Value = constant(True, dtypes.bool)
        for axis, (index, extent) in enumerate(zip(bounds[::2], bounds[1::2], strict=True)):
            inside = builder(ops.AND, builder(ops.GREATER_EQUAL, index, zero), builder(ops.LESS, index, extent))
            valid = builder(ops.AND, valid, inside) if axis else inside
            if self.reports_faults and may_fault(op):
                builder.do(ASSERT, inside, index, extent, text=bad_index_text(op, axis), error="index")
        return valid


def _unmasked(op: Op) -> Attributes:
    return {name: value for name, value in op.attributes.items() if name != "masked"}


def _grouped(sequence: Sequence[Op]) -> Iterator[list[Op]]:
    """The ops in a valid order, each alone, but for the loads of one vector or struct.

    Under one test their addresses stay neighbours, so that they can become a wide load.
    """
    start = 0
    while start < len(sequence):
        first = sequence[start]
        loads, pending, end = [first], set(first.results), start + 1
        for at in range(end, len(sequence)) if first.definition is LOAD and has_bounds(first) else ():
            op = sequence[at]
            is_free = pending.isdisjoint(op.operands)
            if is_free and op.definition is LOAD and _element_of(op) == _element_of(first):
                loads.append(op)
                end = at + 1
            elif op.definition.effect is not Effect.NONE:
                break
            if op is loads[-1] or not is_free:
                pending.update(op.results)
        between = [op for op in sequence[start:end] if op.definition.effect is Effect.NONE and op is not first]
        yield from ([op] for op in between if pending.isdisjoint(op.results))
        yield loads
        yield from ([op] for op in between if not pending.isdisjoint(op.results))
        start = end


def _element_of(load: Op) -> object:
    return load.location, load.operands[0], load.operands[2:]
