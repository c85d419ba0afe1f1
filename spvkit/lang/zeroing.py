"""Clears the user's shared and local arrays, which Vulkan leaves with whatever an earlier kernel put there."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod
from typing import Any

from spvkit.ir.core import Constant, Function, Op, Value
from spvkit.ir.memory_ops import ALLOCATE, STORE
from spvkit.ir.parallel_ops import ID
from spvkit.ir.rewriter import Rewriter
from spvkit.lang.arrays import row_major
from spvkit.lang.helpers import Func
from spvkit.lang.intrinsics import barrier, local_index, static_range
from spvkit.lang.objects import Context

_MOST_UNROLLED = 256
"""With constant indices, a driver keeps a local array in registers and drops the stores that nothing reads."""


@Func
def _clear_shared(arrays: Any, invocations: int) -> None:
    for array, zero in arrays:
        for start in range(0, len(array), invocations):
            if len(array) % invocations == 0 or start + local_index() < len(array):
                array[start + local_index()] = zero
    barrier()


@Func
def _clear_local(array: Any, zero: Any) -> None:
    for position in (static_range if len(array) <= _MOST_UNROLLED else range)(len(array)):
        array[position] = zero


def zeroed(kernel: Function, memories: Collection[Value]) -> Function:
    arrays = [op for op in kernel.body.walk() if op.definition is ALLOCATE and op.results[0] in memories]
    arrays = [op for op in arrays if not _is_filled_first(kernel, op)]
    return _Zeroing(kernel, arrays).zeroed() if arrays else kernel


def _is_filled_first(kernel: Function, array: Op) -> bool:
    """As by `tile[sl.local_id(0)] = ...`."""
    first = next((op for op in kernel.body.walk() if array.results[0] in op.operands), None)
    if not first or first.definition is not STORE or first not in kernel.body.ops:
        return not first
    index, fits = first.operands[1].op, array.attributes["length"] <= kernel.attributes["workgroup_size"][0]
    is_lane = index and index.definition is ID and index.attributes == {"kind": "local_id", "axis": 0}
    return bool(is_lane) and fits and array.attributes["space"] == "shared"


class _Zeroing(Rewriter):
    def __init__(self, kernel: Function, arrays: list[Op]) -> None:
        super().__init__()
        self.kernel, self.arrays = kernel, arrays
        self.builder.region = kernel.body.empty_copy()
        self.context = Context(self.builder, kernel.attributes["workgroup_size"], "unchecked")

    def zeroed(self) -> Function:
        """The shared ones come first, where the whole workgroup is."""
        shared = [op for op in self.arrays if op.attributes["space"] == "shared"]
        for op in shared:
            self.copy(op)
        if shared:
            arrays = [self._with_zero(op, self.current(op.results[0])) for op in shared]
            _clear_shared.call(self.context, [arrays, prod(self.context.workgroup_size)], {})
        self.inline(self.kernel.body, self.context.body.arguments)
        return self.kernel.with_body(self.context.body)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is ALLOCATE and op.results[0] in self.replaced:
            return [self.replaced[op.results[0]]]
        results = super().rewrite(op, operands)
        if op.definition is ALLOCATE and op.attributes["space"] == "local" and op in self.arrays:
            _clear_local.call(self.context, [*self._with_zero(op, results[0])], {})
        return results

    def _with_zero(self, op: Op, memory: Value) -> tuple[Any, Constant]:
        return row_major(self.context, memory, (op.attributes["length"],)), Constant.zero(op.attributes["dtype"])
