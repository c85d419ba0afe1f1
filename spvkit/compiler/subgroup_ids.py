"""Replaces the driver's ids where they are wrong, or hide how the lanes of a subgroup differ."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import int32
from spvkit.base.target import Target
from spvkit.compiler.library_calls import call
from spvkit.ir import scalar_ops as ops
from spvkit.ir.core import Function, Op, Value, constant
from spvkit.ir.parallel_ops import ID
from spvkit.ir.rewriter import Rewriter
from spvkit.kernels.subgroups import count_subgroups

_KINDS = ("subgroup_id", "num_subgroups")


def number_subgroups(kernel: Function, target: Target) -> Function:
    is_whole = target.has_whole_subgroups(kernel.attributes["workgroup_size"][0])
    if not target.miscounts_partial_subgroups or is_whole or not any(map(_is_affected, kernel.body.walk())):
        return kernel
    rewriter = _Counted()
    with rewriter.builder.inside(kernel.body.empty_copy()) as body:
        rewriter.ids = dict(zip(_KINDS, call(rewriter.builder, count_subgroups), strict=True))
        rewriter.inline(kernel.body, body.arguments)
    return kernel.with_body(body)


def count_by_lanes(kernel: Function, target: Target) -> Function:
    """Prepares a kernel with the attribute `by_address` for that pass. It also spares lavapipe a division per lane."""
    (size, *others), lanes = kernel.attributes["workgroup_size"], target.subgroup_size
    is_wanted = target.loads_by_address and kernel.attributes.get("by_address")
    if not is_wanted or not lanes or not target.has_whole_subgroups(size) or others != [1, 1]:
        return kernel
    counted = _ByLanes(size, lanes).function(kernel)
    counted.attributes = {**kernel.attributes, "subgroup_size": lanes}
    return counted


class _ByLanes(Rewriter):
    def __init__(self, size: int, lanes: int) -> None:
        super().__init__()
        self.steps = {"subgroup_id": lanes, "group_id": size}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        kind = op.attributes["kind"] if op.definition is ID and not op.attributes["axis"] else None
        if kind not in ("local_id", "global_id"):
            return super().rewrite(op, operands)
        builder, total = self.builder, self.builder(ID, kind="subgroup_lane", axis=0)
        for name in ("subgroup_id", "group_id")[: 1 + (kind == "global_id")]:
            part = builder(ops.MULTIPLY, builder(ID, kind=name, axis=0), constant(self.steps[name], int32))
            total = builder(ops.ADD, part, total)
        return [total]


def _is_affected(op: Op) -> bool:
    return op.definition is ID and op.attributes["kind"] in _KINDS


class _Counted(Rewriter):
    ids: dict[str, Value]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        return [self.ids[op.attributes["kind"]]] if _is_affected(op) else super().rewrite(op, operands)
