"""Finds which buffers a kernel's barriers must order. Ordering buffers flushes caches, so most barriers do not."""

from __future__ import annotations

from spvkit.ir.control_ops import FOR, WHILE
from spvkit.ir.core import Function, Op, Region, Value
from spvkit.ir.memory_ops import ACCESSES, accessed_memory, written_memory
from spvkit.ir.parallel_ops import BARRIER


def ordered_buffers(kernel: Function) -> dict[Op, set[Value]]:
    """For each barrier, the written buffers that may be accessed both before and after it.

    No two invocations of a schedule touch one element of its result. Buffers that are one memory are left to
    `spirv.rewrite.allow_aliasing`.
    """
    written = set() if kernel.attributes.get("is_scheduled") else written_memory(kernel) & set(kernel.body.arguments)
    steps = _steps(kernel.body)
    first: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for position, op in enumerate(steps):
        if op.definition in ACCESSES and (buffer := accessed_memory(op)) in written:
            first.setdefault(buffer, position)
            last[buffer] = position
    ordered: dict[Op, set[Value]] = {}
    for position, op in enumerate(steps):
        if op.definition is BARRIER:
            ordered.setdefault(op, set()).update(each for each in first if first[each] < position < last[each])
    return ordered


def _steps(region: Region) -> list[Op]:
    """Its ops in an order in which they may run. An outermost loop stands twice, which shows every order inside it."""
    steps: list[Op] = []
    for op in region.ops:
        if op.definition in (FOR, WHILE):
            steps += [inner for part in op.regions for inner in part.walk()] * 2
        else:
            steps += [op, *(inner for part in op.regions for inner in _steps(part))]
    return steps
