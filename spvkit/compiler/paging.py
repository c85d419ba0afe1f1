"""Lets a kernel use a buffer that is larger than one binding, by binding it as several pages.

Each access picks its page by its address, so this works for any kernel. Neighbouring invocations almost always pick
the same one. Only here may an address be an int64, which becomes an int32 within its page.
"""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import int32
from spvkit.base.target import Target
from spvkit.ir import scalar_ops as ops
from spvkit.ir.control_ops import IF
from spvkit.ir.conversion_ops import CAST
from spvkit.ir.core import Function, Op, Region, Value, constant
from spvkit.ir.memory_ops import ACCESSES, LOAD_WIDE, WIDE, accessed_memory
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import MemoryType


def page_buffers(kernel: Function, pages: Sequence[int], target: Target) -> Function:
    """`pages` has a count for each of the first buffers. Each page's parameter follows the one before."""
    buffers = [value for value in kernel.body.arguments if isinstance(value.type, MemoryType)]
    later = {
        buffer: [Value(buffer.type, name=f"{buffer.name}.page{page}") for page in range(1, count)]
        for buffer, count in zip(buffers, pages, strict=False)
    }
    rewriter = _Paging(later, target.page_bytes)
    paged = rewriter.function(kernel)
    paged.body.arguments = [new for old in kernel.body.arguments for new in rewriter.pages_of(old)]
    return paged


class _Paging(Rewriter):
    def __init__(self, later: dict[Value, list[Value]], nbytes: int) -> None:
        super().__init__()
        self.later, self.nbytes = later, nbytes

    def pages_of(self, buffer: Value) -> list[Value]:
        return [self.current(buffer), *self.later.get(buffer, ())]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition not in ACCESSES or not self.later.get(buffer := accessed_memory(op)):
            return super().rewrite(op, operands)
        results = self._access(op, operands, list(enumerate(self.pages_of(buffer))))
        return [self.builder(ops.VECTOR, *results)] if op.definition is LOAD_WIDE else results

    def _access(self, op: Op, operands: list[Value], pages: list[tuple[int, Value]]) -> Sequence[Value]:
        """A branch gives only scalars, so a wide load gives its lanes."""
        builder, (memory, address, *rest) = self.builder, operands
        elements, half = self.nbytes // memory.dtype.itemsize, len(pages) // 2
        if half:
            arms = Region(), Region()
            for arm, part in zip(arms, (pages[:half], pages[half:]), strict=True):
                with builder.inside(arm):
                    arm.yields = list(self._access(op, operands, part))
            is_early = builder(ops.LESS, address, constant(pages[half][0] * elements, address.dtype))
            return builder.create(IF, [is_early], {}, arms)
        ((number, page),) = pages
        if memory.op:
            (page,) = builder.create(memory.op.definition, [page], memory.op.attributes)
        own = builder(ops.SUBTRACT, address, constant(number * elements, address.dtype))
        own = own if own.dtype is int32 else builder(CAST, own, to=int32)
        results = builder.create(op.definition, [page, own, *rest], op.attributes)
        if op.definition is LOAD_WIDE:
            return [builder(ops.EXTRACT, *results, lane=lane) for lane in range(WIDE)]
        return results
