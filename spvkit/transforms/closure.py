"""Makes a region independent of its trace, so that another trace can use it."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.api.array import tracing
from spvkit.base.dtypes import DType
from spvkit.ir.core import Constant, Op, Region, Value
from spvkit.ir.rewriter import Rewriter
from spvkit.tensor.dependencies import ops_behind
from spvkit.tensor.movement import BROADCAST, VIEWS
from spvkit.tensor.opaque_ops import TARGET_HAS, outer_tensors
from spvkit.tensor.primitives import GENERATED, SPLAT, VIEW

_FREE = (*VIEWS, VIEW, *GENERATED, TARGET_HAS)
"""These are made again, since their results may be far larger than what they read."""


def closed(region: Region) -> tuple[Region, list[Value]]:
    """A copy with one more argument for each value that it uses from outside, and the tensors to pass for those."""
    whole = Region(region.arguments)
    remade = ops_behind(outer_tensors(region), lambda value: not value.op or value.op.definition not in _FREE)
    whole.ops, whole.yields = [*remade, *region.ops], region.yields
    operands = (operand for op in whole.walk() for operand in op.operands)
    numbers = [
        x for x in dict.fromkeys(operands) if isinstance(x.type, DType) and not (x.op or isinstance(x, Constant))
    ]
    tensors = outer_tensors(whole)
    passed = [*tensors, *(tracing.apply(SPLAT, number, shape=()) for number in numbers)]
    rewriter = _NumbersAsTensors()
    with rewriter.builder.inside(Region([Value(x.type) for x in (*region.arguments, *passed)])) as copy:
        whole.arguments += [*tensors, *numbers]
        copy.yields = rewriter.inline(whole, copy.arguments)
    return copy, passed


class _NumbersAsTensors(Rewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is SPLAT and not isinstance(operands[0].type, DType):
            return self.builder.create(BROADCAST, operands, op.attributes)
        return super().rewrite(op, operands)
