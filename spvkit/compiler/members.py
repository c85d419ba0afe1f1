"""Decides which buffers of structs the module declares with their members. The others are plain words."""

from __future__ import annotations

import json
from collections.abc import Sequence

from spvkit.base.dtypes import int32
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Constant, Function, Op, Value, constant
from spvkit.ir.layouts import struct_layouts
from spvkit.ir.memory_ops import ACCESSES, MEMBER, accessed_memory, is_member
from spvkit.ir.rewriter import Rewriter


def lower_members(kernel: Function) -> Function:
    """Turns `member` into arithmetic, except where every access to a buffer with a layout names a member."""
    layouts, accesses = struct_layouts(kernel), [op for op in kernel.body.walk() if op.definition in ACCESSES]
    if not layouts and not any(is_member(op.operands[1]) for op in accesses):
        return kernel
    for op in accesses:
        if not (is_member(op.operands[1]) or isinstance(op.operands[1], Constant)) and not op.operands[0].op:
            layouts.pop(op.operands[0].name, None)
    named = {value for value in kernel.body.arguments if value.name in layouts}
    lowered = _Members({op.operands[1] for op in accesses if accessed_memory(op) in named}).function(kernel)
    lowered.attributes = {**kernel.attributes, "structs": json.dumps(layouts)}
    return lowered


class _Members(Rewriter):
    def __init__(self, kept: set[Value]) -> None:
        super().__init__()
        self.kept = kept

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.definition is not MEMBER or op.results[0] in self.kept:
            return super().rewrite(op, operands)
        address: Value = constant(op.attributes["word"], int32)
        for index, stride in zip(operands, op.attributes["strides"], strict=True):
            address = self.builder(ops.ADD, self.builder(ops.MULTIPLY, index, constant(stride, int32)), address)
        return [address]
