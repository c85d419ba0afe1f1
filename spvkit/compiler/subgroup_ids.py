"""Replaces the driver's subgroup ids where they are wrong."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.target import Target
from spvkit.compiler.library_calls import call
from spvkit.ir.core import Function, Op, Value
from spvkit.ir.parallel_ops import ID
from spvkit.ir.rewriter import Rewriter
from spvkit.kernels.subgroup_numbers import count_subgroups

_KINDS = ("subgroup_id", "num_subgroups")


def number_subgroups(kernel: Function, target: Target) -> Function:
    is_whole = target.subgroup_size and kernel.attributes["workgroup_size"][0] % target.subgroup_size == 0
    if not target.miscounts_partial_subgroups or is_whole or not any(map(_is_affected, kernel.body.walk())):
        return kernel
    rewriter = _Counted()
    with rewriter.builder.inside(kernel.body.empty_copy()) as body:
        rewriter.ids = dict(zip(_KINDS, call(rewriter.builder, count_subgroups), strict=True))
        rewriter.inline(kernel.body, body.arguments)
    return kernel.with_body(body)


def _is_affected(op: Op) -> bool:
    return op.definition is ID and op.attributes["kind"] in _KINDS


class _Counted(Rewriter):
    ids: dict[str, Value]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        return [self.ids[op.attributes["kind"]]] if _is_affected(op) else super().rewrite(op, operands)
