"""Proves that a while loop never ends, for the usual cause: nothing that its condition depends on changes."""

from __future__ import annotations

from spvkit.ir.core import Op, Value
from spvkit.ir.memory_ops import ACCESSES, LOAD
from spvkit.ir.opdef import Effect


def deciding_values(loop: Op) -> list[int] | None:
    """The positions of the carried values that alone decide whether the loop goes on; None if more does.

    If a turn leaves those as they were, so will every later turn.
    """
    test, body = loop.regions
    inside = {op for region in loop.regions for op in region.walk()}
    writes = any(op.definition in ACCESSES and op.definition.effect is Effect.WRITE for op in inside)
    positions = {argument: k for region in loop.regions for k, argument in enumerate(region.arguments)}
    seen: set[Value] = set()
    pending = list(test.yields)
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if value in positions:
            pending.append(body.yields[positions[value]])
        elif (op := value.op) and op in inside:
            if op.definition.effect in (Effect.READ, Effect.WRITE) and (writes or op.definition is not LOAD):
                return None
            pending += op.operands
            for region in op.regions:
                pending += region.yields
    return sorted({positions[value] for value in seen if value in positions})
