"""The bounds policy: a read with a bad index gives zero, a write with one is dropped, and either is a fault."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import IF
from spvkit.ir.core import Function, Op, Region, Value, constant
from spvkit.ir.memory_ops import LOAD, bad_index_text, has_bounds, may_fault, split_bounds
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

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is ASSERT and not self.reports_faults:
            return []
        if not has_bounds(op):
            return super().rewrite(op, operands)
        own, bounds = split_bounds(op.definition, operands)
        attributes = {name: value for name, value in op.attributes.items() if name != "masked"}
        builder, zero = self.builder, constant(0, dtypes.int32)
        valid: Value = constant(True, dtypes.bool)
        for axis, (index, extent) in enumerate(zip(bounds[::2], bounds[1::2], strict=True)):
            inside = builder(ops.AND, builder(ops.GREATER_EQUAL, index, zero), builder(ops.LESS, index, extent))
            valid = builder(ops.AND, valid, inside) if axis else inside
            if self.reports_faults and may_fault(op):
                builder.do(ASSERT, inside, index, extent, text=bad_index_text(op, axis), error="index")
        nothing: list[Value] = [constant(0, result.dtype) for result in op.results]
        if op.definition is LOAD:
            # Every binding has an element 0, even for an empty array, so a read needs no branch.
            loaded = builder(LOAD, own[0], builder(ops.SELECT, valid, own[1], zero), **attributes)
            return [builder(ops.SELECT, valid, loaded, *nothing)]
        then, otherwise = Region(), Region()
        with builder.inside(then):
            then.yields = list(builder.create(op.definition, own, attributes))
        otherwise.yields = nothing
        return builder.create(IF, [valid], {}, [then, otherwise])
